"""A map from byte ranges to values."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from snugfit.sizes import align_up

T = TypeVar("T")


class RangeMap(Generic[T]):
    """Disjoint half-open ranges, each with a value. A range that is cut keeps its value in both parts."""

    __slots__ = ("_starts", "_stops", "_values")

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._stops: list[int] = []
        self._values: list[T] = []

    def __iter__(self) -> Iterator[tuple[int, int, T]]:
        return zip(self._starts, self._stops, self._values, strict=True)

    def __bool__(self) -> bool:
        return bool(self._starts)

    def copy(self) -> RangeMap[T]:
        twin: RangeMap[T] = RangeMap()
        twin._starts, twin._stops, twin._values = self._starts[:], self._stops[:], self._values[:]
        return twin

    def within(self, start: int, stop: int) -> list[tuple[int, int, T]]:
        """What is mapped in [start, stop), clipped to it."""
        if start >= stop:
            return []
        starts, stops, values = self._starts, self._stops, self._values
        return [
            (max(start, starts[i]), min(stop, stops[i]), values[i])
            for i in range(bisect_right(stops, start), bisect_left(starts, stop))
        ]

    def gaps(self, start: int, stop: int) -> list[tuple[int, int]]:
        """What is not mapped in [start, stop)."""
        starts, stops, found = self._starts, self._stops, []
        for i in range(bisect_right(stops, start), bisect_left(starts, stop)):
            if start < starts[i]:
                found.append((start, starts[i]))
            start = stops[i]
        if start < stop:
            found.append((start, stop))
        return found

    def take(self, start: int, stop: int) -> list[tuple[int, int, T]]:
        """Unmap [start, stop), and return what was mapped there."""
        starts, stops = self._starts, self._stops
        i = bisect_right(stops, start)
        if i == len(starts) or stop <= starts[i]:
            return []
        if starts[i] == start and stops[i] == stop:
            return [(starts.pop(i), stops.pop(i), self._values.pop(i))]
        found = self.within(start, stop)
        self.clear(start, stop)
        return found

    def assign(self, start: int, stop: int, value: T) -> None:
        if start >= stop:
            return
        starts, stops = self._starts, self._stops
        i = bisect_right(stops, start)
        if i < len(starts) and starts[i] < stop:
            if starts[i] == start and stops[i] == stop:
                self._values[i] = value
                return
            i = self.clear(start, stop)
        starts.insert(i, start)
        stops.insert(i, stop)
        self._values.insert(i, value)

    def clear(self, start: int, stop: int) -> int:
        """Unmap [start, stop); return the position that such a range would take."""
        starts, stops, values = self._starts, self._stops, self._values
        first, last = bisect_right(stops, start), bisect_left(starts, stop)
        if first >= last or start >= stop:
            return first
        if starts[first] < start:
            starts.insert(first + 1, start)
            stops.insert(first, start)
            values.insert(first, values[first])
            first, last = first + 1, last + 1
        if stops[last - 1] > stop:
            last -= 1
            starts[last] = stop
        del starts[first:last], stops[first:last], values[first:last]
        return first


def merged(ranges: Iterable[tuple[int, int]], *, touching: bool = True) -> list[tuple[int, int]]:
    """The union of `ranges`, in order. Ranges that only touch are joined unless `touching` is false."""
    union: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if union and start < union[-1][1] + touching:
            union[-1] = (union[-1][0], max(stop, union[-1][1]))
        elif start < stop:
            union.append((start, stop))
    return union


def first_gap(taken: Iterable[tuple[int, int]], size: int, alignment: int) -> int:
    """The lowest aligned offset at which `size` bytes are clear of `taken`."""
    offset = 0
    for start, stop in sorted(taken):
        if offset + size <= start:
            break
        offset = max(offset, align_up(stop, alignment))
    return offset
