"""What the state of each method can count on, in the original, if all methods are given the same arenas.

step    [ temporaries ........ ][ total ]     `total` is spared by `helper`, and must stay so
helper  [ temporaries ]

prefill [ keys ][ temporaries ....... ]       both hold `keys`, which must stay at one place
decode  [ keys ][ temporaries ]
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from snugfit.formats.program import Allocation, Method, Tensor
from snugfit.ir.model import Graph, Home, Storage, View
from snugfit.ops import facts as s
from snugfit.ranges import RangeMap


class Extent(NamedTuple):
    mem_id: int
    start: int
    stop: int


@dataclass(eq=False)
class State:
    """One method's state that moves in one piece, where the original has it."""

    method: str
    key: Storage | None  # None if it cannot move
    extent: Extent
    tensors: list[tuple[str | None, Extent]]  # with their names


@dataclass
class Usage:
    """How one method of the original uses its arenas."""

    method: str
    states: list[State]
    written: list[Extent]  # by loading it, by setting its inputs or by running it
    movable: bool = True


@dataclass(eq=False)
class Claim:
    """State that is at one place in all the methods that hold it, and that others must not write over."""

    states: list[State]
    spared_by: set[str] = field(default_factory=set)  # methods that can move
    keep_off: list[Extent] = field(default_factory=list)  # what methods that cannot move write
    at: Allocation | None = None  # if it must stay where it is

    @property
    def name(self) -> str | None:
        return next((name for state in self.states for name, _ in state.tensors if name), None)


def remapped(claims: Iterable[Claim], storages: Mapping[Storage, Storage]) -> list[Claim]:
    """The same claims on copies of the graphs. A storage that is not in `storages` stays itself."""
    return [
        replace(claim, states=[replace(st, key=st.key and storages.get(st.key, st.key)) for st in claim.states])
        for claim in claims
    ]


def joint_storages(claims: Iterable[Claim]) -> list[Storage]:
    """Named state that several methods hold at one place."""
    joint = (claim for claim in claims if claim.name and (claim.at or len(claim.states) > 1))
    return [state.key for claim in joint for state in claim.states if state.key]


def graph_usage(graph: Graph) -> Usage:
    """For a graph as it was lifted."""

    def extent(view: View) -> Extent:
        base = view.storage.source_offset or 0
        return Extent(view.storage.mem_id, base + view.offset, base + view.stop)

    name, inputs = graph.name, {operand.view.storage for operand in graph.nodes[0].operands}
    states = []
    for storage in graph.storages():
        if storage.persistent and storage.size and not storage.shared and storage not in inputs:
            start = storage.source_offset or 0
            tensors = [(view.tensor.name, extent(view)) for view in storage.views if view.nbytes]
            states.append(State(name, storage, Extent(storage.mem_id, start, start + storage.size), tensors))
    written = [operand.view for node in graph.nodes for operand in node.operands if operand.role in s.WRITES]
    written += (view for view in graph.views() if view.tensor.is_initialised)
    return Usage(name, states, [extent(view) for view in written if view.storage.home is Home.ARENA])


def unknown_usage(method: Method, shared: Extent) -> Usage:
    """For a method that is left alone: any tensor may be written, and any may be state."""
    tensors = {
        (value.name, Extent(at.mem_id, at.offset, at.offset + value.nbytes)): None
        for value in method.values
        if isinstance(value, Tensor) and (at := value.allocation) and value.nbytes
        if at.mem_id != shared.mem_id or at.offset >= shared.stop
    }
    states = [State(method.name, None, extent, [(name, extent)]) for name, extent in tensors]
    return Usage(method.name, states, [state.extent for state in states], movable=False)


def find_claims(usages: Sequence[Usage], *, join_unnamed: bool) -> list[Claim]:
    """With `join_unnamed`, state without a name is also held jointly where methods have it in the very same bytes."""
    written = {usage.method: _by_arena(usage.written) for usage in usages}

    def spares(method: str, state: State) -> bool:
        return any(not written[method][at.mem_id].within(at.start, at.stop) for _, at in state.tensors)

    claims = []
    for group in _groups([state for usage in usages for state in usage.states], join_unnamed):
        holders = {state.method for state in group}
        sparing = [u for u in usages if u.method not in holders and any(spares(u.method, state) for state in group)]
        if len(holders) == 1 and not sparing:
            continue
        spared_by = {usage.method for usage in sparing if usage.movable}
        starts = {Allocation(state.extent.mem_id, state.extent.start) for state in group}
        if len(starts) == 1 and len(holders) == len(group) and all(state.key is not None for state in group):
            claims.append(Claim(group, spared_by, [at for u in sparing if not u.movable for at in u.written]))
        else:
            claims += (Claim([st], spared_by, at=Allocation(st.extent.mem_id, st.extent.start)) for st in group)
    return claims


def _by_arena(extents: Iterable[Extent]) -> dict[int, RangeMap[bool]]:
    ranges: dict[int, RangeMap[bool]] = defaultdict(RangeMap)
    for mem_id, start, stop in set(extents):
        ranges[mem_id].assign(start, stop, True)
    return ranges


def _groups(states: Sequence[State], join_unnamed: bool) -> list[list[State]]:
    group_of = {state: [state] for state in states}
    first: dict[Hashable, State] = {}
    # Results that nothing reads count as state, and one method may have several in the same bytes.
    rivals = Counter((state.method, state.extent) for state in states)
    for state in states:
        marks: list[Hashable] = [(name, at.mem_id, at.start) for name, at in state.tensors if name]
        if not marks and join_unnamed and state.key is not None and rivals[state.method, state.extent] == 1:
            marks = [state.extent]
        for mark in marks:
            ours, theirs = group_of[state], group_of[first.setdefault(mark, state)]
            if ours is not theirs:
                theirs += ours
                group_of.update(dict.fromkeys(ours, theirs))
    return list({id(group): group for group in group_of.values()}.values())
