"""How much of the heap one allocation takes. These are glibc's sizes; other allocators round in other ways."""

from __future__ import annotations

from snugfit.sizes import align_up

_HEADER, _SMALLEST, _MAPPED_FROM, _PAGE = 8, 24, 128 * 1024, 4096


def block_bytes(size: int) -> int:
    if size >= _MAPPED_FROM:
        return align_up(size + _HEADER, _PAGE)
    return size and max(align_up(size + _HEADER, 16) - _HEADER, _SMALLEST)
