"""A graph, and a place for each of its storages, back to a method."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter

from snugfit.formats import program as p
from snugfit.formats.constants import ConstantPool
from snugfit.formats.xnnpack.pool import DelegatePool
from snugfit.ir.model import Arg, Graph, Home, Kind, Node, Scalar, Storage, View, leaves
from snugfit.ir.units import DelegateTable
from snugfit.ops.xnnpack.unit import Unit

Places = Mapping[Storage, p.Allocation]

_fields = attrgetter(*(field.name for field in fields(p.Tensor)))


@dataclass(frozen=True)
class Lowered:
    """The method still has its old arena sizes. Each old number maps to none, one or several new ones."""

    method: p.Method
    instruction_origins: Sequence[tuple[int, ...]]  # by new number
    value_origins: Sequence[tuple[int, int]]  # (old, new)
    repeats: tuple[p.Value, ...] = ()  # the entries that sharing saved

    @cached_property
    def instructions(self) -> dict[int, list[int]]:
        return _grouped((old, new) for new, origins in enumerate(self.instruction_origins) for old in origins)

    @cached_property
    def values(self) -> dict[int, list[int]]:
        return _grouped(sorted(set(self.value_origins)))


def _grouped(pairs: Iterable[tuple[int, int]]) -> dict[int, list[int]]:
    groups = defaultdict(list)
    for old, new in pairs:
        groups[old].append(new)
    return groups


def planned_anchor(pointer: View) -> View | None:
    """A cond's result needs no bytes, but as an output it must look planned if it did; it borrows a source's."""
    fitting = (t for t in pointer.targets if t.storage.home is Home.ARENA and t.tensor.nbytes >= pointer.tensor.nbytes)
    return next(fitting, None)


def _stored(tensor: p.Tensor, allocation: p.Allocation | None, data_index: int) -> p.Tensor:
    if tensor.allocation is allocation and tensor.data_index == data_index:
        return tensor
    dtype, sizes, dim_order, _, _, *rest = _fields(tensor)  # `replace` takes twice as long
    return p.Tensor(dtype, sizes, dim_order, allocation, data_index, *rest)


def _tensor(view: View, places: Places, pool: ConstantPool, outputs: set[Arg]) -> p.Tensor:
    tensor, storage = view.tensor, view.storage
    if view.redirected:
        anchor = planned_anchor(view) if storage.home is Home.POINTER else view
        if view not in outputs or not tensor.allocation or not anchor or anchor.storage.home is not Home.ARENA:
            return tensor if tensor.is_external else _stored(tensor, None, 0)
        view, storage = anchor, anchor.storage
    if storage.home is Home.ARENA:
        place = places[storage]
        return _stored(tensor, p.Allocation(place.mem_id, place.offset + view.offset), tensor.data_index)
    if storage.constant:
        return _stored(tensor, None, pool.number(storage.constant, view.offset))
    return tensor


def with_new_offsets(graph: Graph, method: p.Method, places: Places, pool: ConstantPool) -> Lowered:
    """For a graph that was lifted from `method` with `keep_table`, and whose nodes are as they were."""
    values, outputs = list(method.values), set(graph.outputs)
    for arg in graph.retained:
        if isinstance(arg, View) and arg.origin is not None and arg.tensor.allocation:
            values[arg.origin] = _tensor(arg, places, pool, outputs)
    return unchanged(replace(method, values=tuple(values)))


def unchanged(method: p.Method) -> Lowered:
    return Lowered(method, [(i,) for i in range(method.instruction_count)], [(i, i) for i in range(len(method.values))])


def lower(
    graph: Graph,
    method: p.Method,
    places: Places,
    pool: ConstantPool,
    *,
    share: bool,
    delegates: DelegatePool | None = None,
) -> Lowered:
    """`method` is what the graph was lifted from. A graph with units needs a pool for their `delegates`.

    With `share`, equal entries of the value table become one, unless they have an identity at run time.
    """
    table = _Table(places, pool, set(graph.outputs), share)
    table.numbers(_leading(graph))
    inputs = table.numbers(graph.inputs)
    operators: dict[str, int] = {}
    positions: dict[Node, int] = {}  # of the marks, where jumps go
    emitted: list[Node] = []
    for node in graph.nodes:
        if node.kind is Kind.MARK:
            positions[node] = len(emitted)
        else:
            emitted.append(node)
    called = DelegateTable(graph, delegates)
    instructions = tuple(_instruction(node, table, operators, called, positions) for node in emitted)
    outputs = table.numbers(graph.outputs)

    chain = method.chains[0]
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
        table.numbers(ends[index] for index in chain.inputs if index in ends),
        table.numbers(ends[index] for index in chain.outputs if index in ends),
        frames,
    )
    known = {str(operator): operator for operator in method.operators}
    used = tuple(known.get(name) or p.Operator(*name.split(".", 1)) for name in operators)
    method = replace(
        method,
        values=tuple(table.values),
        inputs=inputs,
        outputs=outputs,
        chains=(chain,),
        operators=used,
        delegates=called.delegates,
    )
    return Lowered(method, [node.origins for node in emitted], table.origins, tuple(table.repeats))


def _leading(graph: Graph) -> list[View]:
    """State and named tensors open the table in their old order; lookup by name and the verifier rely on it."""
    leading = [
        view for arg in graph.retained for view in leaves(arg) if isinstance(view, View) and view.origin is not None
    ]
    for storage in graph.storages():
        if storage.persistent and not storage.shared:
            leading.append(min(storage.views, key=lambda view: (view.origin is None, view.origin)))
    return sorted(leading, key=lambda view: view.origin or 0)


def _instruction(
    node: Node, table: _Table, operators: dict[str, int], delegates: DelegateTable, positions: dict[Node, int]
) -> p.Instruction:
    if node.unit:
        return p.DelegateCall(delegates.number(node), table.numbers(operand.view for operand in node.operands))
    args = table.numbers(node.args)
    if node.kind is Kind.KERNEL:
        return p.KernelCall(operators.setdefault(node.name, len(operators)), args)
    if node.kind is Kind.DELEGATE:
        return p.DelegateCall(delegates.number(node), args)
    if node.label:
        return p.JumpFalse(args[0], positions[node.label])
    return p.Move(*args) if node.kind is Kind.MOVE else p.Free(*args)


class _Table:
    def __init__(self, places: Places, pool: ConstantPool, outputs: set[Arg], share: bool) -> None:
        self._places, self._pool, self._outputs, self._share = places, pool, outputs, share
        self.values: list[p.Value] = []
        self.repeats: list[p.Value] = []
        self._numbers: dict[Arg | None, int] = {None: -1}
        self.origins: list[tuple[int, int]] = []
        self._by_content: dict[object, int] = {}

    def numbers(self, args: Iterable[Arg | None]) -> tuple[int, ...]:
        known = self._numbers
        return tuple([known[arg] if arg in known else self._add(arg) for arg in args])

    def _add(self, arg: Arg | None) -> int:
        value: p.Value
        key: object  # None if it may not be shared
        if isinstance(arg, Scalar):
            assert not isinstance(arg.value, Unit)
            value, key = arg.value, None if arg.variable else _literal_key(arg.value)
        elif isinstance(arg, View):
            value = _tensor(arg, self._places, self._pool, self._outputs)
            key = None if arg.unique else value
        else:
            assert arg
            value = arg.kind(self.numbers(arg.members))
            private = [m for m in arg.members if m and (m.variable if isinstance(m, Scalar) else m.unique)]
            key = None if private else (arg.kind, value.items)
        count = len(self.values)
        number = self._numbers[arg] = self._by_content.setdefault(key, count) if self._share and key else count
        (self.values if number == count else self.repeats).append(value)
        if arg.origin is not None:
            self.origins.append((arg.origin, number))
        return number


def _literal_key(value: p.Null | p.Literal) -> object:
    if isinstance(value, p.Int):
        return p.Int, value.value  # hashes faster than the value does
    if isinstance(value, p.Double | p.DoubleList):  # by bits, since -0.0 == 0.0
        numbers = value.value if isinstance(value, p.DoubleList) else (value.value,)
        return type(value), struct.pack(f"{len(numbers)}d", *numbers)
    return value
