"""Text that came from a user's file, made safe to show."""

from __future__ import annotations


def plain(text: object) -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal or start a new line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
