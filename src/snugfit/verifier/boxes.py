"""Linked bytes of two tensors, as boxes of indices that are shifted against each other."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from operator import add, le, sub
from typing import NamedTuple

from snugfit.formats.program import Tensor
from snugfit.verifier.links import NEW, OLD, Link, Step, without_carries
from snugfit.verifier.rules import Ints


class Box(NamedTuple):
    """The indices from `low` up to `high`, on each axis."""

    low: Ints
    high: Ints

    def hull(self, other: Box) -> Box:
        return Box(tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high)))


class Layout(NamedTuple):
    """A tensor as an array of bytes: its axes, then one for the bytes of an element."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    rows: tuple[int, ...]  # the strides that an address can carry into, shortest first

    def index_of(self, address: int) -> Ints:
        return tuple([address // stride % size for size, stride in zip(self.sizes, self.strides, strict=True)])


def layout_of(tensor: Tensor) -> Layout:
    return _layout((*tensor.sizes, tensor.dtype.itemsize), (*tensor.dim_order, len(tensor.sizes)))


@functools.lru_cache(maxsize=4096)
def _layout(sizes: tuple[int, ...], order: tuple[int, ...]) -> Layout:
    strides, step = [0] * len(sizes), 1
    for axis in reversed(order):
        strides[axis], step = step, step * sizes[axis]
    return Layout(sizes, tuple(strides), tuple(sorted({stride for stride in strides if 1 < stride < step})))


def boxes(old: Layout, new: Layout, link: Link) -> Iterator[tuple[Box, Ints | None]]:
    """Boxes of the new tensor that cover the link, and how far each is shifted in the old. None if it is no shift."""
    for there, here, extent in _parts(old, new, link):
        shift = tuple(map(sub, there, here))
        box = Box(here[:-1], tuple(map(add, here[:-1], extent or ())))
        yield box, shift[:-1] if extent and not shift[-1] else None


def _parts(old: Layout, new: Layout, link: Link) -> Iterator[tuple[Ints, Ints, Ints | None]]:
    """The first index on each side, and the extent. Most links are a box that was seen before, in another place."""
    there, here = old.index_of(link.old), new.index_of(link.new)
    extent = _extent_at_start(old, new, link.steps)
    if extent and all(map(le, map(add, there + here, extent * 2), old.sizes + new.sizes)):
        yield there, here, extent
    else:
        for part in _linear_parts(old, new, link):
            yield old.index_of(part.old), new.index_of(part.new), _extent(old, new, part.steps)


@functools.lru_cache(maxsize=4096)
def _extent_at_start(old: Layout, new: Layout, steps: tuple[Step, ...]) -> Ints | None:
    parts = _linear_parts(old, new, Link(steps, 0, 0))
    first = next(parts)
    return None if next(parts, None) else _extent(old, new, first.steps)


def _linear_parts(old: Layout, new: Layout, link: Link) -> Iterator[Link]:
    for part in without_carries(link, OLD, old.rows):
        yield from without_carries(part, NEW, new.rows)


def _extent(old: Layout, new: Layout, steps: tuple[Step, ...]) -> Ints | None:
    """For steps that carry on neither side. None if they go different ways."""
    extent = [1] * len(new.sizes)
    for count, old_stride, new_stride in steps:
        if (step := new.index_of(new_stride)) != old.index_of(old_stride):
            return None
        extent = [size + (count - 1) * by for size, by in zip(extent, step, strict=True)]
    return tuple(extent)
