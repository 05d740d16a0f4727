"""Which XNNPACK delegates a plan may open, and what it does for those that it keeps whole."""

from __future__ import annotations

from collections.abc import Mapping

from snugfit.formats.program import Delegate, Method, Program
from snugfit.formats.xnnpack.graph import BACKEND
from snugfit.formats.xnnpack.pool import DelegatePool
from snugfit.ir.model import Graph, Kind
from snugfit.ops.facts import DMA_STARTS
from snugfit.ops.pins import matches_operator
from snugfit.ops.xnnpack.opening import OpenedCall, open_delegates
from snugfit.ops.xnnpack.unit import with_transient_indirection
from snugfit.planner.options import Options


def has_xnnpack(program: Program) -> bool:
    return any(delegate.backend == BACKEND for method in program.methods for delegate in method.delegates)


def openable(
    program: Program, method: Method, options: Options, *, splits_float16: bool
) -> tuple[dict[int, OpenedCall], dict[int, str]]:
    """Calls by instruction; and by delegate, why the others stay as they are."""
    if options.moves_kernels:
        why = "kernels are being moved to a device"
    elif any(pin.kind == "op" and matches_operator(BACKEND, pin.subject) for pin in options.target.pins):
        why = "a pin names its calls"
    elif any(str(operator) in DMA_STARTS for operator in method.operators):
        why = "its method has DMA transfers"
    else:
        return open_delegates(program, method, splits_float16=splits_float16)
    return {}, {number: why for number, delegate in enumerate(method.delegates) if delegate.backend == BACKEND}


def with_transient_buffers(graph: Graph, calls: Mapping[int, OpenedCall], pool: DelegatePool) -> tuple[Delegate, ...]:
    """The graph's delegates. Those that could be opened and are not have their indirection moved to the workspace."""
    delegates = list(graph.delegates)
    for node in graph.nodes if calls else ():
        call = calls.get(node.origins[0]) if node.kind is Kind.DELEGATE else None
        if call and (flagged := with_transient_indirection(call.graph)) is not call.graph:
            delegates[node.delegate] = pool.delegate(flagged)
    return tuple(delegates)
