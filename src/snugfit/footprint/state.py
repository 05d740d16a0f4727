"""The bytes of a method's arenas that must survive from one call to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from snugfit.formats import program as p
from snugfit.formats.constants import ConstantPool
from snugfit.ir.lift import lift
from snugfit.ir.webs import address
from snugfit.ops import facts as s
from snugfit.ops.calls import Call, members, operands, resolve_calls
from snugfit.ops.sharing import SHARED_MEM_ID, arena_size
from snugfit.ranges import RangeMap, merged

Ranges = list[tuple[int, int]]


@dataclass(frozen=True)
class State:
    ranges: dict[int, Ranges]  # by mem_id
    guessed: bool  # a call that is not understood may only write what it was taken to read


def find_state(program: p.Program, method: p.Method, shared_bytes: int) -> State:
    """Raise UnsupportedError if the method has control flow that cannot be understood."""
    calls = resolve_calls(program, method)
    branches = any(isinstance(i, p.JumpFalse | p.Move) for chain in method.chains for i in chain.instructions)
    # Lifting gives the same answer for a straight line, but would take half of an estimate's time.
    found = lifted_state(program, method, shared_bytes) if branches else _straight_line_state(method, calls)
    if shared_bytes and arena_size(method, SHARED_MEM_ID):
        found[SHARED_MEM_ID] = [(0, shared_bytes)]
    return State(found, any(call and call.guessed for call in calls))


def lifted_state(program: p.Program, method: p.Method, shared_bytes: int) -> dict[int, Ranges]:
    found: dict[int, Ranges] = defaultdict(list)
    for storage in lift(program, method, ConstantPool(program), shared_bytes=shared_bytes).storages():
        if storage.persistent:
            base = storage.source_offset or 0
            found[storage.mem_id] += [(base + view.offset, base + view.stop) for view in storage.views]
    return {mem_id: merged(ranges) for mem_id, ranges in found.items()}


def _straight_line_state(method: p.Method, calls: list[Call | None]) -> dict[int, Ranges]:
    """What is named or initialised, what is read before it is written, and what is copied into and never read."""
    spans, state = {}, []
    for index, tensor in enumerate(method.values):
        if isinstance(tensor, p.Tensor) and tensor.allocation:
            start = address(tensor.allocation.mem_id, tensor.allocation.offset)
            spans[index] = (start, start + tensor.nbytes)
            if tensor.name or tensor.is_initialised:
                state.append(spans[index])
    written: RangeMap[bool] = RangeMap()
    unread_copies: RangeMap[bool] = RangeMap()
    for call, uses in _steps(method, calls):
        touched = [(spans[index], role) for index, role in uses if index in spans]
        for span, role in touched:
            if role in s.READS:
                state += written.gaps(*span)
                unread_copies.clear(*span)
        for span, role in touched:
            if role in (s.WRITE, s.SCRATCH):
                written.assign(*span, True)
                if call and call.name == s.COPY_INTO:
                    unread_copies.assign(*span, True)
        if call:
            spans.update((index, spans.get(call.args[0], (0, 0))) for index, role in uses if role == s.ALIAS)
    found = defaultdict(list)
    for start, stop in merged([*state, *(entry[:2] for entry in unread_copies)]):
        mem_id, offset = divmod(start, address(1, 0))
        found[mem_id].append((offset, offset + stop - start))
    return dict(found)


def _steps(method: p.Method, calls: list[Call | None]) -> Iterator[tuple[Call | None, list[tuple[int, str]]]]:
    yield None, [(index, s.WRITE) for arg in method.inputs for index in members(method.values, arg)]
    for call in filter(None, calls):
        yield call, [(index, role) for _, index, role in operands(method.values, call)]
    yield None, [(index, s.READ) for arg in method.outputs for index in members(method.values, arg)]
