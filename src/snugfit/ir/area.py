"""Rectangles of ticks and bytes, kept so that those which meet another are found without looking at the rest."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Sequence

Rectangle = tuple[int, int, int, int]  # ticks from first to last, both included, and bytes [start, stop)

_FEW = 12  # are quicker to read through than to index


class Area:
    __slots__ = ("_indexed", "_rows", "rectangles")

    def __init__(self, rectangles: Sequence[Rectangle] = ()) -> None:
        self.rectangles = list(rectangles)  # may be added to
        self._rows: dict[int, list[tuple[int, int, Rectangle]]] = {}  # by size, and sorted by start and last tick
        self._indexed = 0

    def moved(self, shift: int) -> list[Rectangle]:
        """All of them, `shift` bytes further on."""
        if not shift:
            return self.rectangles
        return [(first, last, start + shift, stop + shift) for first, last, start, stop in self.rectangles]

    def meeting(self, first: int, last: int, start: int, stop: int) -> list[tuple[int, int]]:
        """The first and last ticks of those that share a tick and a byte with this one."""
        found = []
        for since, until, low, high in (
            self.rectangles if len(self.rectangles) <= _FEW else self._near(first, start, stop)
        ):
            if since <= last and first <= until and low < stop and start < high:
                found.append((since, until))
        return found

    def _near(self, first: int, start: int, stop: int) -> list[Rectangle]:
        for rectangle in self.rectangles[self._indexed :]:
            _, until, low, high = rectangle
            insort(self._rows.setdefault(high - low, []), (low, until, rectangle))
        self._indexed, near = len(self.rectangles), []
        for size, row in self._rows.items():
            low, high = bisect_left(row, (start - size + 1,)), bisect_left(row, (stop,))
            if low < high:  # a long chain in place has used the same bytes many times before
                near += [rectangle for _, _, rectangle in row[bisect_left(row, (row[low][0], first), low) : high]]
        return near
