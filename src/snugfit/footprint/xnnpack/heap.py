"""The memory of all of a program's XNNPACK delegates."""

from __future__ import annotations

from snugfit.errors import UnsupportedError
from snugfit.footprint.xnnpack.call import call_needs
from snugfit.footprint.xnnpack.results import DelegateMemory, DelegateParts, MethodDelegates, UnreadDelegate
from snugfit.formats import program as p
from snugfit.formats.xnnpack.graph import BACKEND
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.formats.xnnpack.shapes import in_memory_order
from snugfit.target import Target


def delegate_parts(program: p.Program, target: Target) -> DelegateParts:
    """With all methods loaded, and each run in turn."""
    return _parts([d for method in program.methods for d in method_delegates(program, method, target).delegates])


def _parts(found: list[DelegateMemory]) -> DelegateParts:
    return DelegateParts(sum(d.packed_weights for d in found), max((d.workspace for d in found), default=0))


def method_delegates(program: p.Program, method: p.Method, target: Target) -> MethodDelegates:
    found, unread = [], []
    instructions = list(enumerate(i for chain in method.chains for i in chain.instructions)) if method.delegates else []
    for index, delegate in enumerate(method.delegates):
        if delegate.backend != BACKEND:
            continue
        try:
            graph = graph_of(program, delegate)
            calls = {
                at: call_needs(graph, _shapes(method, call), target.xnnpack)
                for at, call in instructions
                if isinstance(call, p.DelegateCall) and call.delegate == index
            }
        except UnsupportedError as error:
            unread.append(UnreadDelegate(method.name, index, str(error)))
            continue
        at = max(calls, key=lambda at: calls[at].workspace, default=None)
        weights = sum(value.data.size for value in graph.values if value.data)
        size, peak = (0, None) if at is None else (calls[at].workspace, calls[at].peak)
        found.append(DelegateMemory(method.name, index, at, len(calls), len(graph.nodes), weights, size, 0, 0, 0, peak))
    return MethodDelegates(method.name, _parts(found), tuple(found), tuple(unread))


def _shapes(method: p.Method, call: p.DelegateCall) -> dict[int, tuple[int, ...]]:
    values = (method.values[arg] for arg in call.args)
    return {at: in_memory_order(value) for at, value in enumerate(values) if isinstance(value, p.Tensor)}
