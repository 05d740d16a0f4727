"""XNNPACK's own placement of intermediates and scratch: in-place reuse, then the largest first in the tightest gap."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from snugfit.footprint.xnnpack.buffers import ROW_PARAMETERS, Call
from snugfit.footprint.xnnpack.loading import OVERREAD
from snugfit.footprint.xnnpack.results import WorkspacePeak, WorkspaceTensor
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.sizes import align_up

_IN_PLACE = frozenset({*kinds.UNARY, *kinds.BINARY, "Softmax", "StaticReshape"})
_SPARE_ROWS, _ROW_SUM = 15, 4


@dataclass(eq=False)
class Block:
    size: int
    first: int  # operators
    last: int
    values: list[int]  # that have it in turn; none for scratch
    offset: int = 0


def plan_workspace(call: Call, scratch: list[int]) -> tuple[int, WorkspacePeak | None]:
    """`scratch` is by operator."""
    blocks, live = place_blocks(call, scratch)
    if not blocks:
        return 0, None
    busiest = max(range(len(live)), key=lambda at: sum(block.size for block in live[at]))
    return max(block.offset + block.size for block in blocks) + 2 * OVERREAD, _peak(call, busiest, live[busiest])


def place_blocks(call: Call, scratch: list[int]) -> tuple[list[Block], list[list[Block]]]:
    """All of them, and those that are live at each operator."""
    blocks = _tensor_blocks(call, scratch)
    blocks += (Block(align_up(size, call.machine.alignment), at, at, []) for at, size in enumerate(scratch) if size)
    blocks = sorted((block for block in blocks if block.size), key=lambda block: -block.size)
    live: list[list[Block]] = [[] for _ in scratch]
    for block in blocks:
        steps = live[block.first : block.last + 1]
        block.offset = _tightest_gap({other for step in steps for other in step}, block.size)
        for step in steps:
            step.append(block)
    return blocks, live


def _tensor_blocks(call: Call, scratch: list[int]) -> list[Block]:
    operators, slots = call.runtime.operators, call.runtime.slots
    last = {value: at for at, operator in enumerate(operators) for value in operator.inputs}
    readers = Counter(value for operator in operators for value in set(operator.inputs))
    blocks: dict[int, Block] = {}
    for at, operator in enumerate(operators):
        for result in operator.outputs:
            if not slots[result].in_workspace:
                continue
            block = None
            if operator.kind in _IN_PLACE and readers[result] == 1 and slots[result].datatype != "qdint8":
                free = (value for value in operator.inputs if value in blocks and readers[value] == 1)
                block = next((blocks[value] for value in free if _bytes(call, value) == _bytes(call, result)), None)
            block = blocks[result] = block or Block(_room(call, result, has_scratch=scratch[at] > 0), at, at, [])
            block.last = last.get(result, at)
            block.values.append(result)
    return sorted(dict.fromkeys(blocks.values()), key=lambda block: block.values[0])


def _bytes(call: Call, value: int, shape: x.Shape | None = None) -> int:
    slot = call.runtime.slots[value]
    return math.prod(call.shapes[slot.shaped_like] if shape is None else shape) * x.BITS[slot.datatype] // 8


def _room(call: Call, value: int, *, has_scratch: bool) -> int:
    """A value starts at the size that the file gives it. It shrinks only along with new scratch for its operator."""
    slot, alignment = call.runtime.slots[value], call.machine.alignment
    written, size = call.graph.values[slot.shaped_like], _bytes(call, value)
    if not has_scratch and (value == slot.shaped_like or slot.datatype != written.datatype):
        size = max(size, _bytes(call, value, written.dims))
    size = align_up(size, alignment)
    if isinstance(written.quantization, x.PerToken):
        shape = call.shapes[slot.shaped_like]
        rows = math.prod(shape[: max(len(shape) - written.quantization.nonbatch_dims, 0)]) + _SPARE_ROWS
        size += align_up(rows * ROW_PARAMETERS, alignment) + align_up(rows * _ROW_SUM, alignment)
    return size


def _tightest_gap(others: set[Block], size: int) -> int:
    gaps, end = [], 0
    for start, stop in sorted((other.offset, other.offset + other.size) for other in others):
        if start - end >= size:
            gaps.append((start - end, end))
        end = max(end, stop)
    return min(gaps)[1] if gaps else end


def _peak(call: Call, at: int, blocks: list[Block]) -> WorkspacePeak:
    operators, slots = call.runtime.operators, call.runtime.slots
    made = {value: operator for operator in operators[: at + 1] for value in operator.outputs}
    tensors = []
    for block in blocks:
        if held := [value for value in block.values if value in made]:
            slot = slots[held[-1]]
            shape = call.shapes[slot.shaped_like]
            tensors.append(
                WorkspaceTensor(slot.shaped_like, slot.datatype, shape, block.size, made[held[-1]].node.kind)
            )
    scratch = sum(block.size for block in blocks if not block.values)
    return WorkspacePeak(operators[at].at, operators[at].node.kind, scratch, tuple(tensors))
