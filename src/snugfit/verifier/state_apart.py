"""Methods that run in one buffer must leave each other's state alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Program
from snugfit.verifier.findings import Finding
from snugfit.verifier.places import held_jointly, own_part, planned_places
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
    private = [
        (method.name, place)
        for method in program.methods
        for place in (state[method.name] if method.name in state else [p for _, _, p in planned_places(method)])
        if share_arenas or place.space == SHARED_MEM_ID
    ]
    private = [
        (name, Place(p.space, max(p.start, shared_bytes), p.stop) if p.space == SHARED_MEM_ID else p)
        for name, p in private
        if p.space != SHARED_MEM_ID or p.stop > shared_bytes
    ]
    before = {method.name: method for method in (original or program).methods}
    for method in program.methods:
        joint: dict[str, list[Place]] = defaultdict(list)
        for owner in program.methods if share_arenas else ():
            meant = held_jointly(before.get(method.name, method), before.get(owner.name, owner))
            joint[owner.name] = [place for name, place in held_jointly(method, owner).items() if name in meant]
        foreign = [
            (name, part) for name, place in private if name != method.name for part in own_part(place, joint[name])
        ]
        for index, tensor, place in planned_places(method) if foreign else ():
            for name, other in foreign:
                if place.overlaps(other):
                    what = "the state" if name in state else "what may be state"
                    message = f"value {index} ({tensor.describe()}) overlaps {what} of {name!r} in {other}"
                    yield Finding("overlap", method.name, message, None, (index,))
                    break
