"""Where each intermediate of one delegate lies in the workspace, and when, for drawing it."""

from __future__ import annotations

from dataclasses import dataclass

from snugfit.footprint.xnnpack.buffers import buffers_of
from snugfit.footprint.xnnpack.call import call_of
from snugfit.footprint.xnnpack.heap import input_shapes
from snugfit.footprint.xnnpack.results import WorkspaceTensor
from snugfit.footprint.xnnpack.workspace import place_blocks
from snugfit.formats import program as p
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.target import Target


@dataclass(frozen=True)
class Placed:
    tensor: WorkspaceTensor | None  # None is the scratch of a step
    offset: int
    size: int
    first: int  # steps
    last: int


@dataclass(frozen=True)
class Layout:
    """A step is an operator that XNNPACK runs. It fuses and drops nodes, so steps and nodes are numbered apart."""

    steps: tuple[tuple[int, str], ...]  # the number and kind of the node that each comes from
    placed: tuple[Placed, ...]


def workspace_layout(program: p.Program, method: p.Method, call: p.DelegateCall, target: Target) -> Layout:
    """For a call of a delegate that can be read."""
    graph = graph_of(program, method.delegates[call.delegate])
    running = call_of(graph, input_shapes(graph, method, call), target.xnnpack, target.pointer_bits)
    operators = running.runtime.operators
    made_at = {value: at for at, operator in enumerate(operators) for value in operator.outputs}
    blocks, _ = place_blocks(running, [buffers_of(operator, running).scratch for operator in operators])
    placed = [Placed(None, each.offset, each.size, each.first, each.last) for each in blocks if not each.values]
    for block in blocks:
        starts = [made_at[value] for value in block.values]
        # A result that is written in place takes the block over from its operand.
        for value, first, stop in zip(block.values, starts, [*starts[1:], block.last + 1], strict=False):
            slot = running.runtime.slots[value]
            shape, kind = running.shapes[slot.shaped_like], operators[first].node.kind
            tensor = WorkspaceTensor(slot.shaped_like, slot.datatype, shape, block.size, kind)
            placed.append(Placed(tensor, block.offset, block.size, first, stop - 1))
    return Layout(tuple((operator.at, operator.node.kind) for operator in operators), tuple(placed))
