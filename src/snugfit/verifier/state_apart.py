"""Methods that run in one buffer must leave each other's state alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Program
from snugfit.verifier.findings import Finding
from snugfit.verifier.places import PlaceIndex, held_jointly, named_places, own_part, planned_places
from snugfit.verifier.terms import Place


def check_state_apart(
    program: Program,
    state: Mapping[str, Sequence[Place]],
    shared_bytes: int,
    *,
    share_arenas: bool,
    original: Program | None = None,
) -> Iterator[Finding]:
    """In a buffer that methods share, none may touch another's own state. Of a method not in `state`, all may be."""
    if len(program.methods) < 2 or not (share_arenas or shared_bytes):
        return
    private: PlaceIndex[tuple[str, Place]] = PlaceIndex()
    for method in program.methods:
        for place in state[method.name] if method.name in state else [p for _, _, p in planned_places(method)]:
            if place.space == SHARED_MEM_ID:
                place = place._replace(start=max(place.start, shared_bytes))
            if share_arenas or place.space == SHARED_MEM_ID:
                private.add(place, (method.name, place))
    names = {method.name: named_places(method) for method in program.methods}
    before = names | {method.name: named_places(method) for method in (original or program).methods}

    @cache
    def joint(first: str, second: str) -> list[Place]:
        meant = held_jointly(before[first], before[second]) if share_arenas else {}
        return [place for name, place in held_jointly(names[first], names[second]).items() if name in meant]

    for method in program.methods:
        for index, tensor, place in planned_places(method):
            foreign = ((name, held) for name, held in private.at(place) if name != method.name)
            parts = ((name, part) for name, held in foreign for part in own_part(held, joint(method.name, name)))
            for name, other in parts:
                if place.overlaps(other):
                    what = "the state" if name in state else "what may be state"
                    message = f"value {index} ({tensor.describe()}) overlaps {what} of {name!r} in {other}"
                    yield Finding("overlap", method.name, message, None, (index,))
                    break
