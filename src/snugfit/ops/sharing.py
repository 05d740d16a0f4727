"""Recognise state that several methods share. Nothing in a file marks it."""

from __future__ import annotations

from snugfit.formats.methods import SHARED_MEM_ID, arena_size
from snugfit.formats.program import Method, Program, Tensor
from snugfit.ops import facts as s
from snugfit.ops.calls import operands, resolve_calls
from snugfit.ops.remembered import Remembered
from snugfit.ranges import RangeMap

_SHARED: Remembered[int] = Remembered()


def shared_state_bytes(program: Program) -> int:
    """The size of arena 2 if it holds shared state: it is then on the host, and equal in every method that has it."""
    return _SHARED.get(program, lambda: _shared_state_bytes(program))


def _shared_state_bytes(program: Program) -> int:
    methods = [method for method in program.methods if arena_size(method, SHARED_MEM_ID)]
    sizes = {arena_size(method, SHARED_MEM_ID) for method in methods}
    if len(methods) < 2 or len(sizes) > 1 or not all(m.arena_device(SHARED_MEM_ID).is_cpu for m in methods):
        return 0
    return sizes.pop() if any(_keeps_state(program, method) for method in methods) else 0


def _keeps_state(program: Program, method: Method) -> bool:
    spans = {
        index: (value.allocation.offset, value.allocation.offset + value.nbytes)
        for index, value in enumerate(method.values)
        if isinstance(value, Tensor) and value.allocation and value.allocation.mem_id == SHARED_MEM_ID
    }
    if any(isinstance(value := method.values[i], Tensor) and (value.name or value.is_initialised) for i in spans):
        return True
    written: RangeMap[bool] = RangeMap()
    for index in spans.keys() & method.inputs:
        written.assign(*spans[index], True)
    for call in filter(None, resolve_calls(program, method)):
        for _, index, role in operands(method.values, call):
            if index not in spans:
                continue
            if written.gaps(*spans[index]) and (role in s.READS or call.name == s.COPY_INTO):
                return True
            if role == s.WRITE:
                written.assign(*spans[index], True)
    return any(written.gaps(*spans[index]) for index in spans.keys() & method.outputs)
