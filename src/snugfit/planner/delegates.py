"""Which XNNPACK delegates a plan may open, and what it does for those that it keeps whole."""

from __future__ import annotations

from contextlib import suppress

from snugfit.errors import UnsupportedError
from snugfit.formats.program import Delegate, Method, Program
from snugfit.formats.xnnpack.graph import BACKEND
from snugfit.formats.xnnpack.pool import DelegatePool
from snugfit.ir.model import Graph, Kind
from snugfit.ops.pins import matches_operator
from snugfit.ops.xnnpack.opening import OpenedCall, open_delegates, rewritable_graph
from snugfit.ops.xnnpack.unit import with_transient_indirection
from snugfit.planner.options import Options


def has_xnnpack(program: Program) -> bool:
    return any(delegate.backend == BACKEND for method in program.methods for delegate in method.delegates)


def openable(program: Program, method: Method, options: Options) -> tuple[dict[int, OpenedCall], dict[int, str]]:
    """Calls by instruction; and by delegate, why the others stay whole."""
    if options.moves_kernels:
        why = "kernels are being moved to a device"
    elif any(pin.kind == "op" and matches_operator(BACKEND, pin.subject) for pin in options.target.pins):
        why = "a pin names its calls"
    else:
        return open_delegates(program, method)
    return {}, {number: why for number, delegate in enumerate(method.delegates) if delegate.backend == BACKEND}


def with_transient_buffers(program: Program, graph: Graph, pool: DelegatePool) -> tuple[Delegate, ...]:
    """The graph's delegates, with the indirection buffers of those that stay whole moved into the workspace."""

    calls = [node for node in graph.nodes if node.kind is Kind.DELEGATE]
    dynamic = {node.delegate for node in calls if any(not operand.view.tensor.is_static for operand in node.operands)}

    def rewritten(number: int, delegate: Delegate) -> Delegate:
        with suppress(UnsupportedError):
            old = rewritable_graph(program, delegate, is_dynamic=number in dynamic)
            if (new := with_transient_indirection(old)) is not old:
                return pool.delegate(new)
        return delegate

    return tuple(
        old if number in graph.opened else rewritten(number, old) for number, old in enumerate(graph.delegates)
    )
