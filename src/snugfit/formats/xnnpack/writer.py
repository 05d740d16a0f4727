"""A graph to a delegate's bytes."""

from __future__ import annotations

import struct

from snugfit.formats.blob import Blob, Span, join
from snugfit.formats.flat import Encoder
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import tables as t
from snugfit.formats.xnnpack.kinds import FIELDS
from snugfit.sizes import align_up

_ALIGNMENT = 16
_DATATYPES = {name: number for number, name in enumerate(x.BITS, 1)}
_KEYED = 2**64 - 1  # the offset of a constant that is named data
_OVER_READ = 16  # XNNPACK may read so far past a constant that it does not pack


def encode_graph(graph: x.Graph) -> Blob:
    """Inline constants are streamed from where they lie."""
    assert not graph.unknown
    constants = _Constants()
    values = [_value(number, value, constants) for number, value in enumerate(graph.values)]
    inputs = [number for number in graph.arguments.values() if graph.values[number].is_input]
    outputs = [number for number in graph.arguments.values() if graph.values[number].is_output]
    nodes, count = list(map(_node, graph.nodes)), max(graph.arguments, default=-1) + 1
    encoder = Encoder(8, _ALIGNMENT)
    flat = encoder.root(t.StoredGraph("0", nodes, values, count, inputs, outputs, None, None, constants.table), t.GRAPH)
    encoder.head[4:8] = t.IDENTIFIERS[-1]

    header_size = struct.calcsize(t.HEADER)
    start = align_up(header_size, _ALIGNMENT)
    inline_start = align_up(start + flat.size, _ALIGNMENT)
    inline_size = constants.size and constants.size + _OVER_READ
    header = struct.pack(t.HEADER, t.MAGIC, header_size, start, flat.size, inline_start, inline_size)
    head = header.ljust(start, b"\0") + flat.read().ljust(inline_start - start, b"\0")
    if not constants.parts:
        return Span.of(head)
    parts = [(inline_start + offset, blob) for offset, blob in constants.parts]
    return join([(0, Span.of(head)), *parts, (inline_start + inline_size, Span.of(b""))])


class _Constants:
    def __init__(self) -> None:
        self.table = [t.StoredConstant(0, 0, None)]  # entry 0 means none
        self.parts: list[tuple[int, Blob]] = []
        self.size = 0
        self._numbers: dict[object, int] = {}

    def number(self, data: x.Data | None) -> int:
        if data is None:
            return 0
        span = data.inline
        key = (id(span.source), span.start, span.size) if span else data
        if key not in self._numbers:
            self._numbers[key] = len(self.table)
            self.table.append(t.StoredConstant(self.size if span else _KEYED, data.size, data.key))
            if span:
                self.parts.append((self.size, span))
                self.size = align_up(self.size + span.size, _ALIGNMENT)
        return self._numbers[key]


def _value(number: int, value: x.Value, constants: _Constants) -> t.StoredTensor | t.StoredQuantized:
    tensor = t.StoredTensor(
        datatype=_DATATYPES[value.datatype],
        rank=len(value.dims),
        dims=value.dims,
        constant=constants.number(value.data),
        position=t.ABSENT if value.position is None else value.position,
        flags=t.OUTPUT if value.is_output else t.INPUT if value.is_input else 0,
        number=number,
        dynamic_datatype=0,
    )
    return t.StoredQuantized(tensor, _quantization(value.quantization, constants)) if value.quantization else tensor


def _quantization(q: x.Quantization, constants: _Constants) -> t.StoredQuantization:
    if isinstance(q, x.PerTensor):
        return t.StoredPerTensor(q.scale, q.zero_point)
    if isinstance(q, x.PerToken):
        return t.StoredPerToken(q.nonbatch_dims)
    constant = constants.number(q.scale_data)
    if isinstance(q, x.PerChannel):
        return t.StoredPerChannel(q.scales, q.channel_dim, constant, q.scale_count)
    return t.StoredPerGroup(q.scales, q.channel_dim, q.group_size, None, constant, q.scale_count)


def _node(node: x.Node) -> t.StoredNode:
    inputs, outputs = iter(node.inputs), iter(node.outputs)

    def stored(name: str) -> object:
        if name[0] == "<":
            return next(inputs, t.ABSENT)
        if name in (">", "_"):
            return next(outputs) if name == ">" else t.ABSENT
        return node.flags if name == "flags" else node[name.partition(":")[0]]

    fields = t.STORED_KINDS[node.kind](map(stored, FIELDS[node.kind].split()))
    return t.StoredNode(fields, node.debug_handle, node.limits)
