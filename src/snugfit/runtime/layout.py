"""Arithmetic on sizes and strides, which count elements."""

from __future__ import annotations

from collections.abc import Sequence

Extents = tuple[int, ...]


def dense_strides(sizes: Sequence[int], dim_order: Sequence[int] | None = None) -> Extents:
    """Strides without gaps. `dim_order` lists the axes from the outermost in memory to the innermost."""
    strides = [0] * len(sizes)
    step = 1
    for axis in reversed(range(len(sizes)) if dim_order is None else dim_order):
        strides[axis] = step
        step *= max(sizes[axis], 1)
    return tuple(strides)


def reach(sizes: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from the first to the last, gaps included."""
    return 0 if 0 in sizes else 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))


def same_order(sizes: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(sizes, first, second, strict=True))


def may_overlap_itself(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    """False if each axis steps over everything inside it, so that no two elements share an address."""
    covered = 1
    for stride, size in sorted(zip(strides, sizes, strict=True)):
        if size > 1 and stride < covered:
            return 0 not in sizes
        covered += (size - 1) * stride
    return False
