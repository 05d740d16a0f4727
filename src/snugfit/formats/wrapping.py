"""What a .pte may come in: a bundle, a C array, or a bundle in a C array."""

from __future__ import annotations

from dataclasses import dataclass

from snugfit.formats import identify
from snugfit.formats.blob import Span
from snugfit.formats.bundle import Bundle, is_bundle, read_bundle
from snugfit.formats.c_array.reader import CArray, read_c_array


@dataclass(frozen=True)
class Wrapping:
    bundle: Bundle | None = None
    array: CArray | None = None


def unwrap(file: Span) -> tuple[Span, Wrapping]:
    """The .pte, or `file` itself if it is in nothing that is known."""
    array = None
    if not identify.kind_of(file) and (found := read_c_array(file)):
        array, file = found[0], Span.of(found[1])
    bundle = read_bundle(file) if is_bundle(file) else None
    return bundle.program if bundle else file, Wrapping(bundle, array)
