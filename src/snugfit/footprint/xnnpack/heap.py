"""The memory of all of a program's XNNPACK delegates, as they load and then run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from snugfit.errors import UnsupportedError
from snugfit.footprint.malloc import block_bytes
from snugfit.footprint.method_allocator import malloc_surplus
from snugfit.footprint.xnnpack.call import CallNeeds, call_needs
from snugfit.footprint.xnnpack.loading import EXECUTOR, WORKSPACE_HANDLE, Loaded, load
from snugfit.footprint.xnnpack.results import DelegateMemory, DelegateParts, MethodDelegates, UnreadDelegate
from snugfit.formats import program as p
from snugfit.formats.xnnpack.graph import BACKEND, Graph, Shape
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.formats.xnnpack.shapes import in_memory_order
from snugfit.ops.remembered import Remembered
from snugfit.target import Target


@dataclass(frozen=True)
class _Delegate:
    index: int
    nodes: int
    loaded: Loaded
    calls: dict[int, CallNeeds]  # by instruction


@dataclass(frozen=True)
class _Survey:
    delegates: list[_Delegate]
    unread: tuple[UnreadDelegate, ...]
    tables: int  # what malloc adds to the method's own tables

    @property
    def workspace(self) -> int:
        return max((needs.workspace for each in self.delegates for needs in each.calls.values()), default=0)


_SURVEYS: Remembered[_Survey] = Remembered()


def delegate_parts(program: p.Program, target: Target) -> DelegateParts:
    """With all methods loaded, and run one at a time."""
    return _parts([_survey(program, method, target) for method in program.methods if method.delegates], target)


def method_delegates(program: p.Program, method: p.Method, target: Target) -> MethodDelegates:
    survey = _survey(program, method, target)
    cached: set[Hashable] = set()
    found = []
    for each in survey.delegates:
        calls = each.calls
        at, largest = max(calls.items(), key=lambda call: call[1].workspace, default=(None, CallNeeds(0, 0, None)))
        memory = DelegateMemory(
            method=method.name,
            delegate=each.index,
            instruction=at,
            calls=len(calls),
            nodes=each.nodes,
            packed_weights=_newly_packed(each.loaded, cached, target),
            workspace=block_bytes(largest.workspace),
            indirection=max((needs.indirection for needs in calls.values()), default=0),
            overhead=each.loaded.overhead,
            method_allocator=EXECUTOR,
            peak=largest.peak,
        )
        found.append(memory)
    return MethodDelegates(method.name, _parts([survey], target), tuple(found), survey.unread)


def _survey(program: p.Program, method: p.Method, target: Target) -> _Survey:
    graphs = {at: _read(program, each) for at, each in enumerate(method.delegates) if each.backend == BACKEND}
    if not graphs:
        return _Survey([], (), 0)
    given = graphs, target.xnnpack, target.pointer_bits, target.method_allocator, target.has_temp_allocator
    return _SURVEYS.get(method, lambda: _surveyed(method, graphs, target), given)


def _read(program: p.Program, delegate: p.Delegate) -> Graph | str:
    try:
        return graph_of(program, delegate)
    except UnsupportedError as error:
        return str(error)


def _surveyed(method: p.Method, graphs: dict[int, Graph | str], target: Target) -> _Survey:
    calls: dict[int, dict[int, p.DelegateCall]] = defaultdict(dict)
    for at, call in enumerate(instruction for chain in method.chains for instruction in chain.instructions):
        if isinstance(call, p.DelegateCall):
            calls[call.delegate][at] = call
    delegates, unread = [], []
    for index, graph in graphs.items():
        try:
            if isinstance(graph, str):
                raise UnsupportedError(graph)
            needs = {
                at: call_needs(graph, input_shapes(graph, method, call), target.xnnpack, target.pointer_bits)
                for at, call in calls[index].items()
            }
            delegates.append(_Delegate(index, len(graph.nodes), load(graph, target.xnnpack.arch), needs))
        except UnsupportedError as error:
            unread.append(UnreadDelegate(method.name, index, str(error)))
    has_pool = target.method_allocator is not None or not delegates
    surplus = (
        0 if has_pool else malloc_surplus(method, target.pointer_bits, has_temp_allocator=target.has_temp_allocator)
    )
    return _Survey(delegates, tuple(unread), surplus)


def input_shapes(graph: Graph, method: p.Method, call: p.DelegateCall) -> dict[int, Shape]:
    return {
        position: in_memory_order(tensor)
        for position, number in graph.arguments.items()
        if position < len(call.args)
        and not graph.values[number].is_output
        and isinstance(tensor := method.values[call.args[position]], p.Tensor)
    }


def _newly_packed(loaded: Loaded, cached: set[Hashable], target: Target) -> int:
    size = 0
    for packed in loaded.weights:
        if packed.name not in cached:
            size += packed.size
        if target.xnnpack.weights_cache and packed.name is not None:
            cached.add(packed.name)
    return size


def _parts(surveys: Sequence[_Survey], target: Target) -> DelegateParts:
    delegates = [each for survey in surveys for each in survey.delegates]
    if not delegates:
        return DelegateParts()
    cached: set[Hashable] = set()
    run = _Run(target.xnnpack.workspace)
    # Nothing says in which order methods run. Smallest first has the largest old workspace beside the last.
    for number, survey in enumerate(sorted(surveys, key=lambda survey: survey.workspace)):
        calls = {at: (each.index, needs) for each in survey.delegates for at, needs in each.calls.items()}
        for at in sorted(calls):
            run.call(number, *calls[at])
    overhead = sum(each.loaded.overhead for each in delegates) + sum(survey.tables for survey in surveys)
    workspace = sum(run.workspaces.values())
    return DelegateParts(
        packed_weights=sum(_newly_packed(each.loaded, cached, target) for each in delegates),
        workspace=workspace,
        indirection=run.held - workspace,
        overhead=overhead + WORKSPACE_HANDLE * len(run.workspaces),
        transient=max(run.peak, *(each.loaded.draft for each in delegates)) - run.held,
        method_allocator=EXECUTOR * len(delegates),
    )


class _Run:
    """Follows the heap through a sequence of calls. An indirection buffer is counted at its largest so far."""

    def __init__(self, sharing: str) -> None:
        self._sharing = sharing
        self._indirection: dict[tuple[int, int], int] = {}
        self._asked: dict[Hashable, int] = {}
        self.workspaces: dict[Hashable, int] = {}
        self.held = self.peak = 0

    def call(self, method: int, delegate: int, needs: CallNeeds) -> None:
        if (more := needs.indirection - self._indirection.get((method, delegate), 0)) > 0:
            self._indirection[method, delegate] = needs.indirection
            self.held += more
        owner = None if self._sharing == "global" else method if self._sharing == "method" else (method, delegate)
        old, new = self.workspaces.setdefault(owner, 0), block_bytes(needs.workspace)
        if needs.workspace > self._asked.get(owner, 0):  # even if malloc rounds both to one size
            self._asked[owner] = needs.workspace
            self.peak = max(self.peak, self.held + new)  # the old one is freed only once the new one is there
            self.workspaces[owner] = new
            self.held += new - old
        self.peak = max(self.peak, self.held)
