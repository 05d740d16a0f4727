"""Byte counts, as people write and read them."""

from __future__ import annotations

import re
from fractions import Fraction

from snugfit.errors import InputError

MAX_SIZE = 2**62

_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_DECIMAL = re.compile(r"(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})\s*(?:([kmgt])i?)?(?:b|bytes?)?", re.ASCII)
_HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,30}")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\s*(b|bytes?))?", re.ASCII)


def parse_size(size: int | str) -> int:
    """Bytes in `262144`, `0x40000`, `256KiB`, `256K` or `0.25 MiB`. KB and MB are binary, as in linker scripts."""
    text = str(size).strip().lower().replace("_", "").replace("\u00a0", " ")
    if _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    if _HEXADECIMAL.fullmatch(text):
        count = Fraction(int(text, 16))
    elif (match := _DECIMAL.fullmatch(text)) and (match[2] or "." not in match[1]):
        count = Fraction(match[1]) * _UNITS[match[2] or ""]
    else:
        raise InputError(f"{size!r} is not a size; write it like 262144, 0x40000, 256KiB or 0.25MiB")
    if count > MAX_SIZE:
        raise InputError(f"the size {size!r} is too large")
    return int(count)


def parse_growth(growth: int | str, whole: int) -> int:
    """Bytes in a size, or in a percentage such as `10%` of `whole`."""
    text = str(growth).strip()
    if not text.endswith("%"):
        return parse_size(growth)
    if not re.fullmatch(r"(\d{1,30}(\.\d{0,30})?|\.\d{1,30})\s*%", text, re.ASCII):
        raise InputError(f"{growth!r} is not a percentage; write it like 10% or 2.5%")
    return int(whole * Fraction(text[:-1].strip()) / 100)


def format_size(count: int) -> str:
    """`count` bytes, rounded for reading."""
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= scale:
            return f"{count / scale:.{1 if unit == 'KiB' else 2}f} {unit}"
    return f"{count} B"


def align_up(count: int, alignment: int) -> int:
    return -(-count // alignment) * alignment
