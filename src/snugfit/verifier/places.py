"""Where the file puts a method's tensors in its arenas."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from snugfit.formats.program import Method, Tensor
from snugfit.ranges import RangeMap
from snugfit.verifier.terms import Place


def planned_places(method: Method) -> Iterator[tuple[int, Tensor, Place]]:
    for index, value in enumerate(method.values):
        if isinstance(value, Tensor) and value.allocation and value.nbytes:
            start = value.allocation.offset
            yield index, value, Place(value.allocation.mem_id, start, start + value.nbytes)


def named_places(method: Method) -> dict[str, Place]:
    """The runtime finds the first tensor of a name."""
    return {tensor.name: place for _, tensor, place in reversed(list(planned_places(method))) if tensor.name}


def held_jointly(first: Method, second: Method) -> dict[str, Place]:
    """The bytes that both methods have under one name at one offset."""
    ours, theirs = named_places(first), named_places(second)
    return {
        name: place._replace(stop=min(place.stop, other.stop))
        for name, place in ours.items()
        if (other := theirs.get(name)) and (other.space, other.start) == (place.space, place.start)
    }


def own_part(place: Place, joint: Iterable[Place]) -> list[Place]:
    covered: RangeMap[bool] = RangeMap()
    for other in filter(place.overlaps, joint):
        covered.assign(other.start, other.stop, True)
    return [Place(place.space, start, stop) for start, stop in covered.gaps(place.start, place.stop)]
