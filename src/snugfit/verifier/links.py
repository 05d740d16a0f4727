"""Strided ranges of bytes in the two programs, linked byte for byte, and exact ways to take them apart."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

Side = Literal[1, 2]  # the position of its start in a link, and of its stride in a step
OLD: Side = 1
NEW: Side = 2

Step = tuple[int, int, int]  # a count, and a stride on each side; none is negative


class Link(NamedTuple):
    """For every index i below the counts, byte `old + i . old strides` goes with byte `new + i . new strides`."""

    steps: tuple[Step, ...]
    old: int
    new: int

    def reach(self, side: Side) -> int:
        """From the first byte to the last."""
        return sum((step[0] - 1) * step[side] for step in self.steps)

    def is_one_shift(self) -> bool:
        return all(old == new for _, old, new in self.steps)

    def shifted(self, side: Side, by: int) -> Link:
        return Link(self.steps, self.old + by, self.new) if side == OLD else Link(self.steps, self.old, self.new + by)

    def redirected(self, side: Side, start: int, strides: Iterable[int]) -> Link:
        pairs = zip(self.steps, strides, strict=True)
        if side == OLD:
            return Link(tuple([(count, stride, new) for (count, _, new), stride in pairs]), start, self.new)
        return Link(tuple([(count, old, stride) for (count, old, _), stride in pairs]), self.old, start)

    def cut(self, at: int, first: int) -> tuple[Link, Link]:
        """The `first` indices of one step, and the others."""
        count, old, new = self.steps[at]
        return (
            Link(self._with(at, (first, old, new)), self.old, self.new),
            Link(self._with(at, (count - first, old, new)), self.old + first * old, self.new + first * new),
        )

    def in_rows(self, at: int, length: int) -> tuple[Link, ...]:
        """One step as whole rows of this length, and what is left over."""
        count, old, new = self.steps[at]
        rows, left = divmod(count, length)
        whole = Link(self._with(at, (length, old, new), (rows, old * length, new * length)), self.old, self.new)
        return (whole, self.cut(at, count - left)[1]) if left else (whole,)

    def _with(self, at: int, *steps: Step) -> tuple[Step, ...]:
        return (*self.steps[:at], *[step for step in steps if step[0] > 1], *self.steps[at + 1 :])


def simplest(steps: Iterable[Step], old: int, new: int) -> Link:
    """The same pairs of bytes in the fewest steps, shortest strides first."""
    kept: list[Step] = []
    for step in sorted(steps, key=_strides):
        count, old_stride, new_stride = step
        if count == 1 or not (old_stride or new_stride):
            continue
        if kept and (last := kept[-1])[0] * last[1] == old_stride and last[0] * last[2] == new_stride:
            kept[-1] = (last[0] * count, last[1], last[2])
        else:
            kept.append(step)
    return Link(tuple(kept), old, new)


def _strides(step: Step) -> tuple[int, int]:
    return step[NEW], step[OLD]


def parted(link: Link, side: Side, ends: Sequence[int]) -> Iterator[tuple[int, Link]]:
    """Memory is rows of `ends[-1]` bytes, each divided at the `ends`. Yields parts, and the division of each.

    So in a part, both `address // ends[-1]` and `address % ends[-1]` are linear in the index.
    """
    pending, row = [link], ends[-1]
    while pending:
        link = pending.pop()
        start = link[side] % row
        division = bisect_right(ends, start)
        excess = start + 1 - ends[division]
        for step in link.steps:
            excess += (step[0] - 1) * (step[side] % row)
        if excess > 0:
            pending += reversed(_split(link, side, row, excess))
        else:
            yield division, link


def _split(link: Link, side: Side, row: int, excess: int) -> tuple[Link, ...]:
    longest = longest_at = 0
    for at, step in enumerate(link.steps):
        if stride := step[side] % row:
            cycle = row // math.gcd(stride, row)
            if step[0] > cycle:
                return link.in_rows(at, cycle)
            if stride > longest and step[0] > 1:
                longest, longest_at = stride, at
    return link.cut(longest_at, max(link.steps[longest_at][0] + -excess // longest, 1))


def without_carries(link: Link, side: Side, rows: Sequence[int]) -> Iterator[Link]:
    """Parts in which a tensor's indices are linear. `rows` are its strides in bytes."""
    start, steps = link[side], link.steps
    for at, row in enumerate(rows):
        last = start % row
        for step in steps:
            last += (step[0] - 1) * (step[side] % row)
        if last >= row:
            for _, part in parted(link, side, (row,)):
                yield from without_carries(part, side, rows[at + 1 :])
            return
    yield link
