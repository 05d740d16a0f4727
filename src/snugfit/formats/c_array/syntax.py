"""The little of C that it takes to find an array, and the numbers around it."""

from __future__ import annotations

import re

# One that is never closed runs to the end, so that no text is searched twice.
COMMENT = rb"//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)"
QUOTED = rb""""[^"\\\r\n]*(?:\\.[^"\\\r\n]*){0,1000}"?|'(?:\\.[0-9a-fA-F]{0,2}|[^'\\\r\n])'"""
NAME = rb"[A-Za-z_]\w*"
_INTEGER = re.compile(rb"(-?)(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9][0-9]{0,19})([uUlLzZ]{0,3})")


def integer(literal: bytes) -> int | None:
    """None unless it is an integer literal."""
    if not (match := _INTEGER.fullmatch(literal.replace(b"'", b""))):
        return None
    sign, digits, _ = match.groups()
    return int(sign + digits, 8 if digits.isdigit() and digits.startswith(b"0") else 0)


def respelled(literal: bytes, number: int) -> bytes:
    """`number` with the suffix of `literal`, and in hexadecimal if that is."""
    digits = literal.rstrip(b"uUlLzZ")
    return (b"0x%x" if digits[:2].lower() == b"0x" else b"%d") % number + literal[len(digits) :]


def line_of(text: bytes, position: int) -> int:
    return 1 + (text.count(b"\n", 0, position) or text.count(b"\r", 0, position))
