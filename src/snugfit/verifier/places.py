"""Where the file puts a method's tensors in its arenas."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from snugfit.formats.program import Method, Tensor
from snugfit.ranges import RangeMap
from snugfit.verifier.terms import Place, Space

T = TypeVar("T", bound=Hashable)


class PlaceIndex(Generic[T]):
    """Finds the items whose places overlap a given one."""

    def __init__(self, entries: Iterable[tuple[Place, T]] = ()) -> None:
        self._spaces: dict[Space, RangeMap[tuple[T, ...]]] = {}
        for place, item in entries:
            self.add(place, item)

    def copy(self) -> PlaceIndex[T]:
        twin: PlaceIndex[T] = PlaceIndex()
        twin._spaces = {space: ranges.copy() for space, ranges in self._spaces.items()}
        return twin

    def add(self, place: Place, item: T) -> None:
        ranges = self._spaces.setdefault(place.space, RangeMap())
        taken = ranges.within(place.start, place.stop)
        ranges.assign(place.start, place.stop, (item,))
        for start, stop, items in taken:
            ranges.assign(start, stop, (*items, item))

    def at(self, place: Place) -> list[T]:
        ranges = self._spaces.get(place.space)
        found = ranges.within(place.start, place.stop) if ranges else ()
        return list(dict.fromkeys(item for _, _, items in found for item in items))

    def take(self, place: Place) -> list[T]:
        """The items there, which will no longer be found at those bytes."""
        if items := self.at(place):
            self._spaces[place.space].clear(place.start, place.stop)
        return items


def planned_places(method: Method) -> Iterator[tuple[int, Tensor, Place]]:
    for index, value in enumerate(method.values):
        if isinstance(value, Tensor) and value.allocation and value.nbytes:
            start = value.allocation.offset
            yield index, value, Place(value.allocation.mem_id, start, start + value.nbytes)


def named_places(method: Method) -> dict[str, Place]:
    """The runtime finds the first tensor of a name."""
    return {tensor.name: place for _, tensor, place in reversed(list(planned_places(method))) if tensor.name}


def held_jointly(ours: Mapping[str, Place], theirs: Mapping[str, Place]) -> dict[str, Place]:
    """The bytes that two methods' `named_places` have under one name at one offset."""
    return {
        name: place._replace(stop=min(place.stop, other.stop))
        for name, place in ours.items()
        if (other := theirs.get(name)) and (other.space, other.start) == (place.space, place.start)
    }


def own_part(place: Place, joint: Collection[Place]) -> list[Place]:
    if not joint:
        return [place] if place.start < place.stop else []
    covered: RangeMap[bool] = RangeMap()
    for other in filter(place.overlaps, joint):
        covered.assign(other.start, other.stop, True)
    return [Place(place.space, start, stop) for start, stop in covered.gaps(place.start, place.stop)]
