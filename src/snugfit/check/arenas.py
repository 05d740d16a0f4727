"""Whether the original's state survives when all its methods are given the same arenas."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Method, Move, Program, Tensor
from snugfit.ops import facts as s
from snugfit.ops.calls import operands, resolve_calls
from snugfit.ops.sharing import shared_state_bytes
from snugfit.ranges import RangeMap


@dataclass(frozen=True)
class _Extent:
    mem_id: int
    start: int
    end: int
    name: str | None

    def meets(self, other: _Extent) -> bool:
        return self.mem_id == other.mem_id and self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class Sharing:
    shares_state: bool  # on purpose, so that the answers may depend on how methods are loaded
    clash: str | None  # how one method overwrites another's state


def sharing_of(program: Program) -> Sharing:
    has_shared_arena = shares_state = bool(shared_state_bytes(program))
    extents = {method.name: _extents(method) for method in program.methods}
    states = {method.name: _state(program, method, extents[method.name]) for method in program.methods}
    for owner, other in itertools.permutations(extents, 2):
        for state in states[owner]:
            if has_shared_arena and state.mem_id == SHARED_MEM_ID:
                continue
            # Without a name, state in the very same bytes is taken to be one, as planning takes it.
            if any(twin.meets(state) for twin in states[owner] & states[other]):
                shares_state = True
            elif any(map(state.meets, extents[other].values())):
                return Sharing(shares_state, f"{other} overwrites the state of {owner}")
    return Sharing(shares_state, None)


def _extents(method: Method) -> dict[int, _Extent]:
    return {
        index: _Extent(at.mem_id, at.offset, at.offset + value.nbytes, value.name)
        for index, value in enumerate(method.values)
        if isinstance(value, Tensor) and (at := value.allocation) and value.nbytes
    }


def _state(program: Program, method: Method, extents: dict[int, _Extent]) -> set[_Extent]:
    """What is named, initialised, or read before anything writes it."""
    state = {
        extent
        for index, extent in extents.items()
        if isinstance(value := method.values[index], Tensor) and (value.name or value.is_initialised)
    }
    uses = [(index, s.WRITE) for index in method.inputs]
    for call in filter(None, resolve_calls(program, method)):
        named = [(index, role) for _, index, role in operands(method.values, call)]
        uses += [(index, s.READ) for index, role in named if role in s.READS or call.name == s.COPY_INTO]
        uses += [(index, s.WRITE) for index, role in named if role in s.WRITES]
    moved = {step.destination for chain in method.chains for step in chain.instructions if isinstance(step, Move)}
    written: dict[int, RangeMap[bool]] = {}
    for index, role in (*uses, *((index, s.READ) for index in method.outputs)):
        if (extent := extents.get(index)) and index not in moved:
            arena = written.setdefault(extent.mem_id, RangeMap())
            if role == s.WRITE:
                arena.assign(extent.start, extent.end, True)
            elif arena.gaps(extent.start, extent.end):
                state.add(extent)
    return state
