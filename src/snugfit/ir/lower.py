"""A graph, and a place for each of its storages, back to a method."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from snugfit.formats import program as p
from snugfit.formats.constants import ConstantPool
from snugfit.ir.model import Arg, Graph, Home, Items, Kind, Node, Scalar, Storage, View, leaves

Places = Mapping[Storage, p.Allocation]


@dataclass(frozen=True)
class Lowered:
    """The method still has its old arena sizes. Each old number maps to none, one or several new ones."""

    method: p.Method
    instructions: dict[int, list[int]]
    values: dict[int, list[int]]


def planned_anchor(pointer: View) -> View | None:
    """A cond's result needs no bytes, but as an output it must look planned if it did; it borrows a source's."""
    fitting = (t for t in pointer.targets if t.storage.home is Home.ARENA and t.tensor.nbytes >= pointer.tensor.nbytes)
    return next(fitting, None)


def _tensor(view: View, places: Places, pool: ConstantPool, outputs: set[Arg]) -> p.Tensor:
    tensor, storage = view.tensor, view.storage
    if view.redirected:
        anchor = planned_anchor(view) if storage.home is Home.POINTER else view
        if view not in outputs or not tensor.allocation or not anchor or anchor.storage.home is not Home.ARENA:
            return tensor if tensor.is_external else replace(tensor, allocation=None, data_index=0)
        view, storage = anchor, anchor.storage
    if storage.home is Home.ARENA:
        place = places[storage]
        return replace(tensor, allocation=p.Allocation(place.mem_id, place.offset + view.offset))
    if storage.constant:
        return replace(tensor, allocation=None, data_index=pool.number(storage.constant, view.offset))
    return tensor


def with_new_offsets(graph: Graph, places: Places, pool: ConstantPool) -> Lowered:
    """For a graph that was lifted with `keep_table`, and whose nodes are as they were."""
    method, outputs = graph.method, set(graph.outputs)
    values = list(method.values)
    for arg in graph.retained:
        if isinstance(arg, View) and arg.origin is not None and arg.tensor.allocation:
            values[arg.origin] = _tensor(arg, places, pool, outputs)
    return unchanged(replace(method, values=tuple(values)))


def unchanged(method: p.Method) -> Lowered:
    count = method.instruction_count
    return Lowered(method, {i: [i] for i in range(count)}, {i: [i] for i in range(len(method.values))})


def lower(graph: Graph, places: Places, pool: ConstantPool, *, share: bool) -> Lowered:
    """With `share`, equal entries of the value table become one, unless they have an identity at run time."""
    table = _Table(places, pool, set(graph.outputs), share)
    for view in _leading(graph):
        table.number(view)
    inputs = tuple(map(table.number, graph.inputs))
    operators: dict[str, int] = {}
    positions, count = {}, 0
    for node in graph.nodes:
        positions[node], count = count, count + (node.kind is not Kind.MARK)
    emitted = [node for node in graph.nodes if node.kind is not Kind.MARK]
    instructions = tuple(_instruction(node, table, operators, positions) for node in emitted)
    outputs = tuple(map(table.number, graph.outputs))

    method, chain = graph.method, graph.method.chains[0]
    retained = {arg.origin: arg for arg in graph.retained}
    ends = {**{arg.origin: arg for arg in (*graph.inputs, *graph.outputs)}, **retained}
    ends |= dict(zip(method.inputs + method.outputs, graph.inputs + graph.outputs, strict=True))
    frames = chain.stacktrace
    if frames:
        frames = tuple(
            frames[node.origins[0]] if node.origins and node.origins[0] < len(frames) else () for node in emitted
        )
    chain = p.Chain(
        instructions,
        tuple(table.number(ends[index]) for index in chain.inputs if index in ends),
        tuple(table.number(ends[index]) for index in chain.outputs if index in ends),
        frames,
    )
    known = {str(operator): operator for operator in method.operators}
    used = tuple(known.get(name) or p.Operator(*name.split(".", 1)) for name in operators)
    method = replace(
        method, values=tuple(table.values), inputs=inputs, outputs=outputs, chains=(chain,), operators=used
    )
    moved = defaultdict(list)
    for position, node in enumerate(emitted):
        for origin in node.origins:
            moved[origin].append(position)
    return Lowered(method, moved, {origin: sorted(numbers) for origin, numbers in table.origins.items()})


def _leading(graph: Graph) -> list[View]:
    """State and named tensors open the table in their old order; lookup by name and the verifier rely on it."""
    leading = [
        view for arg in graph.retained for view in leaves(arg) if isinstance(view, View) and view.origin is not None
    ]
    for storage in graph.storages():
        if storage.persistent and not storage.shared:
            leading.append(min(storage.views, key=lambda view: (view.origin is None, view.origin)))
    return sorted(leading, key=lambda view: view.origin or 0)


def _instruction(node: Node, table: _Table, operators: dict[str, int], positions: dict[Node, int]) -> p.Instruction:
    args = tuple([table.number(arg) for arg in node.args])
    if node.kind is Kind.KERNEL:
        return p.KernelCall(operators.setdefault(node.name, len(operators)), args)
    if node.kind is Kind.DELEGATE:
        return p.DelegateCall(node.delegate, args)
    if node.label:
        return p.JumpFalse(args[0], positions[node.label])
    return p.Move(*args) if node.kind is Kind.MOVE else p.Free(*args)


class _Table:
    def __init__(self, places: Places, pool: ConstantPool, outputs: set[Arg], share: bool) -> None:
        self._places, self._pool, self._outputs, self._share = places, pool, outputs, share
        self.values: list[p.Value] = []
        self.origins: dict[int, set[int]] = defaultdict(set)
        self._numbers: dict[Arg, int] = {}
        self._by_content: dict[Hashable, int] = {}

    def number(self, arg: Arg) -> int:
        if (known := self._numbers.get(arg)) is not None:
            return known
        value, key = self._entry(arg)
        number = self._by_content.setdefault(key, len(self.values)) if self._share and key else len(self.values)
        if number == len(self.values):
            self.values.append(value)
        self._numbers[arg] = number
        if arg.origin is not None:
            self.origins[arg.origin].add(number)
        return number

    def _entry(self, arg: Arg) -> tuple[p.Value, Hashable | None]:
        """The value, and a key if it may be shared."""
        if isinstance(arg, View):
            tensor = _tensor(arg, self._places, self._pool, self._outputs)
            return tensor, None if arg.unique else tensor
        if isinstance(arg, Items):
            listed = arg.kind(tuple([self.number(member) if member else -1 for member in arg.members]))
            private = any(m.variable if isinstance(m, Scalar) else m.unique for m in leaves(arg))
            return listed, None if private else listed
        value = arg.value
        if isinstance(value, p.Double | p.DoubleList):
            numbers = value.value if isinstance(value, p.DoubleList) else (value.value,)
            return value, None if arg.variable else (type(value).__name__, struct.pack(f"{len(numbers)}d", *numbers))
        return value, None if arg.variable else value
