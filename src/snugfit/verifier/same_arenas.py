"""Extend the proof of each method to a runtime that gives all methods the same arenas.

A method's proof holds from call to call as long as nothing else writes its state. So a method that wrote no byte of
another's state tensor in the original must write none now. State that two methods have under one name at one offset
is proved equal at the entry and the exit of both, so it only has to be at one place again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice

from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Method
from snugfit.ops.facts import COPY_INTO
from snugfit.ranges import RangeMap
from snugfit.verifier.examine import Examined
from snugfit.verifier.findings import DIFFERS, Finding
from snugfit.verifier.moved import Moved
from snugfit.verifier.places import PlaceIndex, held_jointly, named_places, own_part, planned_places
from snugfit.verifier.terms import Place, Space

_PAIRS_NAMED = 4


class _Writes:
    """All that loading a method, setting its inputs and running it may write."""

    def __init__(self, examined: Examined, method: Method) -> None:
        trace = examined.traces.get(method.name)
        places = {place for _, tensor, place in planned_places(method) if not trace or tensor.is_initialised}
        places.update(place for write in (trace.writes if trace else ()) for place in write.places)
        self._spaces: dict[Space, RangeMap[bool]] = defaultdict(RangeMap)
        for space, start, stop in places:
            self._spaces[space].assign(start, stop, True)
        # State that a method only writes is known by the copy that the exporter ends it with.
        copies = (call.args[0] for call in (trace.calls if trace else ()) if call and call.name == COPY_INTO)
        self.assigned = {trace.tensors.home(index) for index in copies if trace}

    def reach(self, place: Place) -> bool:
        return bool(self._spaces[place.space].within(place.start, place.stop))


class SameArenas:
    """`moved` has each method that was proved. One that cannot be followed is a copy, and all of it may be state."""

    def __init__(self, old: Examined, new: Examined, moved: Mapping[str, Sequence[Moved]], shared_bytes: int) -> None:
        self._old, self._new, self._shared = old, new, Place(SHARED_MEM_ID, 0, shared_bytes)
        self._after = {method.name: method for method in new.program.methods}
        self._before = {m.name: m for m in old.program.methods if m.name in self._after and any(m.arena_sizes[1:])}
        several = self._before if len(self._before) > 1 else {}
        self._state = {name: self._state_tensors(method, moved.get(name)) for name, method in several.items()}
        self._old_writes = {name: _Writes(old, method) for name, method in several.items()}
        self._new_writes = {name: _Writes(new, self._after[name]) for name in several}
        self._old_names = {name: named_places(method) for name, method in several.items()}
        self._new_names = {name: named_places(self._after[name]) for name in several}
        self._owners = [name for name in several if self._state[name] or self._old_names[name]]

    def _owners_and_others(self) -> Iterator[tuple[str, str]]:
        return ((owner, other) for owner in self._owners for other in self._state if other != owner)

    def _state_tensors(self, method: Method, moved: Sequence[Moved] | None) -> dict[Place, list[Place]]:
        """Each tensor that holds state in the original, and where that state is now."""
        trace = self._old.traces.get(method.name)
        places = {place for _, _, place in planned_places(method) if not place.overlaps(self._shared)}
        if not trace:
            return {place: [place] for place in sorted(places)}
        used = {*(place for _, place in trace.contents()), *named_places(method).values()}
        found: dict[Place, list[Place]] = defaultdict(list)
        pairs = [pair for pair in moved or () if not pair.old.overlaps(self._shared)]
        index = PlaceIndex((place, place) for place in places & used if pairs)
        for pair in pairs:
            tensors = sorted(index.at(pair.old))
            for place in (*tensors, *own_part(pair.old, tensors)):
                found[place].append(pair.part(place))
        return found

    def mismatches(self) -> Iterator[Finding]:
        for owner, other in self._owners_and_others():
            spared = (now for was, now in self._state[owner].items() if not self._old_writes[other].reach(was))
            if hit := next((place for now in spared for place in now if self._new_writes[other].reach(place)), None):
                message = (
                    f"if methods are given the same arenas, it overwrites the state of {owner!r} in {hit}, "
                    "which the original does not"
                )
                yield Finding(DIFFERS, other, message)
        for first, second in combinations(self._owners, 2):
            now = held_jointly(self._new_names[first], self._new_names[second])
            for name in sorted(held_jointly(self._old_names[first], self._old_names[second]).keys() - now.keys()):
                message = (
                    f"if methods are given the same arenas, it shares the state {name!r} with {second!r} in the "
                    "original, and now the two have it at different places"
                )
                yield Finding(DIFFERS, first, message)

    def parted(self) -> Iterator[Finding]:
        """State without a name that two methods had in the very same bytes may or may not have been meant as one."""
        told = set()
        for owner, other in self._owners_and_others():
            if {owner, other} <= self._old.traces.keys() and (other, owner) not in told:
                for was in islice(self._parted_from(owner, other), 1):
                    told.add((owner, other))
                    message = (
                        f"its state without a name in {was} was also that of {other!r} if methods were given the "
                        "same arenas, and is no longer; to share it, export with share_mutable_buffers=True"
                    )
                    yield Finding("parted-state", owner, message)

    def _parted_from(self, owner: str, other: str) -> Iterator[Place]:
        named = [place for name in (owner, other) for place in self._old_names[name].values()]
        for was, now in self._state[owner].items():
            if any(map(was.overlaps, named)):
                continue
            if theirs := self._state[other].get(was):
                if not any(a.overlaps(b) for a in now for b in theirs):
                    yield was
            elif was in self._old_writes[other].assigned and not any(map(self._new_writes[other].reach, now)):
                yield was

    def ways_proved(self) -> Iterator[str]:
        if not self._state:
            return
        clashes, joint, was_safe = [], set[str](), True
        for owner, other in self._owners_and_others():
            held = held_jointly(self._old_names[owner], self._old_names[other])
            joint.update(name for name, place in held.items() if not place.overlaps(self._shared))
            own = (part for was in self._state[owner] for part in own_part(was, held.values()))
            if any(map(self._old_writes[other].reach, own)):
                was_safe = False
                now = held_jointly(self._new_names[owner], self._new_names[other])
                kept = [place for name, place in now.items() if name in held]
                places = (place for places in self._state[owner].values() for place in places)
                if any(self._new_writes[other].reach(part) for place in places for part in own_part(place, kept)):
                    clashes.append(f"{other} may write over state of {owner}")
        if len(clashes) > _PAIRS_NAMED:
            clashes[_PAIRS_NAMED:] = [f"{len(clashes) - _PAIRS_NAMED} more"]
        apart = "this holds if each method has its own arenas"
        if was_safe:
            yield f"{apart}, and also if all are given the same arenas"
        elif not clashes:
            parted = "state that methods overwrite or share there without a name is now kept apart"
            yield f"{apart}; in the same arenas, {parted}"
        elif self._old is self._new:
            yield f"{apart}; in the same arenas, {', '.join(clashes)}"
        else:
            yield (
                f"{apart}; in the same arenas it holds only for the state that was safe there, "
                f"since {', '.join(clashes)}, as in the original"
            )
        if joint:
            names = ", ".join(sorted(joint)[:_PAIRS_NAMED]) + (", ..." if len(joint) > _PAIRS_NAMED else "")
            yield f"in the same arenas, methods share the state that has one name and one offset: {names}"
        yield "in the same arenas, a method's inputs and outputs last only until another is given inputs or runs"
