"""Delegates that can be read enter the graph as their units, and leave it as one small delegate for each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from snugfit.formats import program as p
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.pool import DelegatePool
from snugfit.formats.xnnpack.shapes import in_memory_order
from snugfit.ir.model import Arg, Graph, Home, Items, Kind, Node, Scalar, View, fresh, literal
from snugfit.ops.facts import READ, is_contiguous
from snugfit.ops.xnnpack.cuts import INPUTS
from snugfit.ops.xnnpack.opening import OpenedCall
from snugfit.ops.xnnpack.records import SEVERAL, name_of, signature_for, takes_a_list
from snugfit.ops.xnnpack.unit import Unit
from snugfit.shapes.result import Shapes
from snugfit.symbolic import Size

_ABSENT = literal(None)


def unit_call(unit: Unit, inputs: Sequence[View], results: Sequence[View], origins: tuple[int, ...]) -> Node:
    name = name_of(unit)
    given: tuple[Arg, ...] = (Items(p.TensorList, tuple(inputs)),)
    if not takes_a_list(name):
        given = (*inputs, *(_ABSENT for _ in INPUTS[len(inputs) :]))
    result = Items(p.TensorList, tuple(results)) if name == SEVERAL else results[0]
    signature = signature_for(unit, is_dynamic=not all(view.tensor.is_static for view in inputs))
    return Node(Kind.KERNEL, name, signature, (*given, Scalar(unit), result, result), origins)


def expand(graph: Graph, opened: Mapping[int, OpenedCall], shapes: Shapes) -> None:
    """`opened` are by instruction."""
    nodes = []
    for node in graph.nodes:
        call = opened.get(node.origins[0]) if node.kind is Kind.DELEGATE else None
        nodes += _units(node, call, shapes.delegates.get(node.origins[0], ())) if call else [node]
        if call:
            graph.opened |= {node.delegate}
    graph.nodes = nodes


def _units(node: Node, call: OpenedCall, sizes: Sequence[tuple[Size, ...] | None]) -> list[Node]:
    args = [arg for arg in node.args if isinstance(arg, View)]
    views = dict(zip(call.graph.arguments.values(), map(_as_the_delegate_sees, args), strict=True))
    arenas = [view.storage.mem_id for view in args if view.storage.home is Home.ARENA and not view.storage.shared]
    mem_id = min(arenas, default=0)
    views |= {number: fresh(tensor, mem_id) for number, tensor in call.between.items()}
    for number in (number for number, tensor in call.between.items() if sizes and not tensor.is_static):
        views[number].shape = sizes[number]
    return [
        unit_call(unit, [views[number] for number in inputs], [views[number] for number in outputs], node.origins)
        for unit, inputs, outputs in call.steps
    ]


def _as_the_delegate_sees(view: View) -> View:
    """A channels-last image is a row-major NHWC one. Where it cannot be named so, no rule applies to it."""
    if is_contiguous(view.tensor) or not view.is_plain or view.storage.home not in (Home.ARENA, Home.FILE):
        return view
    sizes = in_memory_order(view.tensor)
    return view.storage.view(p.Tensor(view.tensor.dtype, sizes, tuple(range(len(sizes)))), view.offset)


def input_shapes(node: Node) -> tuple[x.Shape, ...]:
    return tuple(in_memory_order(view.tensor) for view, role, _ in node.operands if role == READ)


def _sized(unit: Unit, calls: list[Node]) -> x.Graph:
    return unit.graph_for(input_shapes(max(calls, key=lambda call: call.results[0].nbytes)))


class DelegateTable:
    """A method's delegates. New ones take the places of those that were opened, so that the others keep theirs."""

    def __init__(self, graph: Graph, pool: DelegatePool | None) -> None:
        calls: dict[Unit, list[Node]] = defaultdict(list)
        for node in graph.nodes if graph.opened else ():
            if unit := node.unit:
                calls[unit].append(node)
        self._of_unit = {unit: pool.delegate(_sized(unit, nodes)) for unit, nodes in calls.items() if pool}
        new = iter(dict.fromkeys(self._of_unit.values()))
        places = {at: next(new, None) if at in graph.opened else old for at, old in enumerate(graph.delegates)}
        self._of_old = {at: number for number, at in enumerate(at for at in places if places[at])}
        self.delegates = (*filter(None, places.values()), *new)
        self._numbers = {delegate: number for number, delegate in enumerate(self.delegates)}

    def number(self, node: Node) -> int:
        return self._numbers[self._of_unit[node.unit]] if node.unit else self._of_old[node.delegate]
