"""Which kind of file a plan is written as: the one that the suffix names, or else the kind that was read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from snugfit.errors import InputError, UnsupportedError
from snugfit.files import PathLike
from snugfit.formats import bundle
from snugfit.formats.blob import Span
from snugfit.formats.c_array import writer as c_array
from snugfit.formats.wrapping import Wrapping

_HEADERS, _SOURCES = {".h", ".hh", ".hpp", ".hxx"}, {".c", ".cc", ".cpp", ".cxx"}
SUFFIXES = {".pte", ".bpte", *_HEADERS, *_SOURCES}
_BARE = "To write the program alone, give the output the suffix .pte"


def suffix_of(path: PathLike | None) -> str:
    return os.path.splitext(path or "")[1]


@dataclass(frozen=True)
class Saver:
    """`unfit` says why the bundle's test cases cannot go with the planned program."""

    read: Wrapping = field(default_factory=Wrapping)
    unfit: str | None = None

    def wrapping(self, suffix: str) -> Wrapping:
        """Raise if that kind of file cannot be written."""
        suffix, chosen = suffix.lower(), self.read
        if suffix == ".pte":
            return Wrapping()
        if suffix == ".bpte":
            if not chosen.bundle:
                raise InputError(f"a .bpte holds test cases, and the input has none. {_BARE}")
            chosen = replace(chosen, array=None)
        if suffix in _HEADERS | _SOURCES and not chosen.array:
            chosen = replace(chosen, array=c_array.new_array(is_header=suffix in _HEADERS))
        if chosen.bundle and self.unfit:
            raise UnsupportedError(f"the bundle's test cases do not fit the planned program: {self.unfit}. {_BARE}")
        try:
            if chosen.bundle:
                bundle.require_writable(chosen.bundle)
            if chosen.array:
                c_array.require_writable(chosen.array)
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}. {_BARE}") from None
        return chosen

    def chunks(self, program: Span, suffix: str) -> Iterator[bytes]:
        chosen = self.wrapping(suffix)
        data = bundle.encode_bundle(replace(chosen.bundle, program=program)) if chosen.bundle else program
        return c_array.array_source(chosen.array, data) if chosen.array else data.chunks()
