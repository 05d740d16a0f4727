"""Rectangles of ticks and bytes, kept so that those which meet another are found without looking at the rest."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable

Rectangle = tuple[int, int, int, int]  # ticks from first to last, both included, and bytes [start, stop)


class Area:
    __slots__ = ("_rows",)

    def __init__(self, rectangles: Iterable[Rectangle] = ()) -> None:
        self._rows: dict[int, list[tuple[int, int, int]]] = {}  # by size: (start, last, first), sorted
        for first, last, start, stop in rectangles:
            insort(self._rows.setdefault(stop - start, []), (start, last, first))

    def include(self, other: Area, shift: int) -> None:
        for size, row in other._rows.items():
            own = self._rows.setdefault(size, [])
            for start, last, first in row:
                insort(own, (start + shift, last, first))

    def moved(self, shift: int) -> list[Rectangle]:
        """All of them, `shift` bytes further on."""
        return [
            (first, last, start + shift, start + shift + size)
            for size, row in self._rows.items()
            for start, last, first in row
        ]

    def meeting(self, first: int, last: int, start: int, stop: int) -> list[tuple[int, int]]:
        """The first and last ticks of those that share a tick and a byte with this one."""
        found = []
        for size, row in self._rows.items():
            low, high = bisect_left(row, (start - size + 1,)), bisect_left(row, (stop,))
            if high - low > 1:  # a long chain in place has used the same bytes many times before
                low = bisect_left(row, (row[low][0], first), low)
            for _, until, since in row[low:high]:
                if since <= last and first <= until:
                    found.append((since, until))
        return found
