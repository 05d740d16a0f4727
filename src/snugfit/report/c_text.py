"""The text of a header for C and C++. Names from the files appear only in identifiers and string literals."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Mapping

from snugfit.errors import InputError

_MAX_STEM = 40
_MAX_STRING_BYTES = 4095  # what a C99 compiler must accept
_NORMAL_FLOATS = (1.2e-38, 3.4e38)


def require_prefix(prefix: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*_?", prefix, re.ASCII):
        raise InputError(
            f"the prefix {prefix!r} must be letters, digits and single underscores, starting with a letter"
        )


class Header:
    def __init__(self, prefix: str) -> None:
        require_prefix(prefix)
        self._prefix = prefix.rstrip("_")
        self._guard = f"{self._prefix}_MEMORY_H"
        self._defined = {self._guard}
        self._lines: list[str] = []

    def section(self, *comment: str) -> None:
        self._lines += ["", "/* " + "\n   ".join(comment) + " */"]

    def define(self, stem: str, macros: Mapping[str, str]) -> str:
        """Names that differ only in what an identifier cannot hold are told apart by a number. Gives the stem used."""
        count = 1
        while True:
            used = "_".join(filter(None, (stem, str(count) if count > 1 else "")))
            named = {"_".join(filter(None, (self._prefix, used, suffix))): value for suffix, value in macros.items()}
            if self._defined.isdisjoint(named):
                break
            count += 1
        self._defined.update(named)
        width = max(map(len, named))
        self._lines += (f"#define {name:<{width}} {value}" for name, value in named.items())
        return used

    def require(self, condition: str, message: str) -> None:
        self._lines += [f"#if !({condition})", f"#error {string(message)}", "#endif"]

    def text(self) -> str:
        opening = [
            "/* Pool sizes of an ExecuTorch program, in bytes. Written by snugfit; do not edit. */",
            f"#ifndef {self._guard}",
            f"#define {self._guard}",
            "",
            "#include <stddef.h>",
        ]
        return "\n".join([*opening, *self._lines, "", f"#endif /* {self._guard} */", ""])


def number(count: int) -> str:
    return f"{count}u"


def numbers(counts: Iterable[int]) -> str:
    return "{" + ", ".join(map(number, counts)) + "}"


def signed(value: int) -> str:
    return f"({value})" if value < 0 else str(value)


def real(value: float) -> str:
    """The float that the kernels cast a scale to. A compiler warns of one out of range, so that stays a double."""
    if _NORMAL_FLOATS[0] < value < _NORMAL_FLOATS[1]:
        return f"{struct.unpack('f', struct.pack('f', value))[0]:#.9g}f"
    return f"({value!r})"


def flag(is_set: object) -> str:
    return "1" if is_set else "0"


def stem(name: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", name)).upper()[:_MAX_STEM].rstrip("_") or "UNNAMED"


def string(text: str) -> str:
    """Octal escapes have a fixed length, so no later character extends one; `?` could start a trigraph."""
    data = text.encode(errors="surrogateescape")[:_MAX_STRING_BYTES]
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'
