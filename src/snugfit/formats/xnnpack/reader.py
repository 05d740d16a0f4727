"""A delegate's bytes to its graph."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from snugfit.errors import InputError, SnugfitError, UnsupportedError
from snugfit.formats.blob import Blob, Span
from snugfit.formats.flat import Decoder
from snugfit.formats.program import Delegate, Program
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import tables as t
from snugfit.formats.xnnpack.kinds import FIELDS

_DATATYPES = dict(enumerate(x.BITS, 1))
_READ: WeakKeyDictionary[Blob, x.Graph | str] = WeakKeyDictionary()


def graph_of(program: Program, delegate: Delegate) -> x.Graph:
    """Raise UnsupportedError, with the reason, if it cannot be read. The same data gives the same object."""
    if delegate.backend != x.BACKEND:
        raise UnsupportedError(f"it is for {delegate.backend}")
    blob = (program.segments if delegate.in_segment else program.inline_delegate_data)[delegate.data_index]
    if blob not in _READ:
        try:
            _READ[blob] = read_graph(program.delegate_data(delegate))
        except SnugfitError as error:
            _READ[blob] = str(error)
    if isinstance(found := _READ[blob], str):
        raise UnsupportedError(found)
    return found


def read_graph(data: Span) -> x.Graph:
    """Raise InputError if it is damaged, and UnsupportedError for a kind of node or value that is not known."""
    flat, inline = _parts(data)
    if flat.size < 8 or bytes(flat.view()[4:8]) not in t.IDENTIFIERS:
        raise UnsupportedError("its data is of a version that this snugfit does not know")
    decoder = Decoder(flat)
    stored: t.StoredGraph = decoder.root(t.GRAPH)
    if stored.nodes is None or stored.values is None:
        raise InputError("its graph has no nodes or no values")
    reader = _Reader(stored, inline)
    values = tuple(map(reader.value, stored.values))
    nodes = tuple(map(reader.node, stored.nodes))
    graph = x.Graph(nodes, values, (*decoder.unknown, *reader.unknown))
    _require_well_formed(graph, stored.argument_count)
    return graph


def _parts(data: Span) -> tuple[Span, Span | None]:
    if data.size < struct.calcsize(t.HEADER) or data.view()[4:8] != t.MAGIC:
        return data, None
    _, _, start, size, inline_start, inline_size = struct.unpack_from(t.HEADER, data.view())
    try:
        return data.part(start, size), data.part(inline_start, inline_size)
    except IndexError as error:
        raise InputError("its header points outside its data") from error


class _Reader:
    def __init__(self, stored: t.StoredGraph, inline: Span | None) -> None:
        self._stored, self._inline = stored, inline
        self._numbers: dict[int, int] = {}
        self.unknown: dict[str, None] = {}

    def value(self, stored: t.StoredTensor | t.StoredQuantized) -> x.Value:
        tensor, quantization = stored if isinstance(stored, t.StoredQuantized) else (stored, None)
        if tensor is None or tensor.number in self._numbers or tensor.number == t.ABSENT:
            raise InputError("one of its values is empty, or has another's number")
        if tensor.datatype not in _DATATYPES:
            raise UnsupportedError(f"it has a type of element ({tensor.datatype}) that this snugfit does not know")
        dims = tensor.dims or ()
        if tensor.flags not in (0, t.INPUT, t.OUTPUT) or tensor.dynamic_datatype or tensor.rank != len(dims):
            raise UnsupportedError(f"its value {tensor.number} has flags or fields that this snugfit does not know")
        if len(dims) > x.MAX_RANK:
            raise InputError(f"its value {tensor.number} has more than {x.MAX_RANK} dims")
        if not tensor.flags and tensor.position != t.ABSENT:
            self.unknown["a value with an argument's number that is neither input nor output"] = None
        self._numbers[tensor.number] = len(self._numbers)
        return x.Value(
            _DATATYPES[tensor.datatype],
            dims,
            self._quantization(quantization) if quantization is not None else None,
            self._data(tensor.constant),
            tensor.position if tensor.flags else None,
            tensor.flags == t.OUTPUT,
        )

    def _quantization(self, stored: t.StoredQuantization) -> x.Quantization:
        if isinstance(stored, t.StoredPerTensor):
            return x.PerTensor(*stored)
        if isinstance(stored, t.StoredPerToken):
            return x.PerToken(*stored)
        scales = (stored.scales, self._data(stored.constant), stored.scale_count)
        if isinstance(stored, t.StoredPerChannel):
            return x.PerChannel(stored.channel_dim, *scales)
        if stored.group_size <= 0:
            raise InputError("one of its weights has groups of no elements")
        return x.PerGroup(stored.channel_dim, stored.group_size, *scales)

    def _data(self, index: int) -> x.Data | None:
        if not index:
            return None
        try:
            if self._inline is None:
                buffer = (self._stored.buffers or ())[index] or Span.of(b"")
                return x.Data(buffer.size, inline=buffer)
            offset, size, key = (self._stored.constants or ())[index]
            return x.Data(size, inline=self._inline.part(offset, size)) if key is None else x.Data(size, key)
        except IndexError as error:
            raise InputError(f"its constant {index} is not in its data") from error

    def node(self, stored: t.StoredNode) -> x.Node:
        kind = stored.fields.kind
        fields = list(zip(FIELDS[kind].split(), stored.fields, strict=True))
        inputs = [value for name, value in fields if name == "<" or (name == "<?" and value != t.ABSENT)]
        outputs = [value for name, value in fields if name == ">"]
        options: dict[str, Any] = {
            name.partition(":")[0]: () if value is None else value for name, value in fields if name[0].isalpha()
        }
        flags = options.pop("flags")
        ends = (self._numbered(inputs), self._numbered(outputs))
        return x.Node(kind, *ends, tuple(options.items()), flags, stored.limits, stored.debug_handle)

    def _numbered(self, values: Sequence[int]) -> tuple[int, ...]:
        try:
            return tuple(self._numbers[value] for value in values)
        except KeyError as error:
            raise InputError(f"one of its nodes names the value {error}, which it does not have") from None


def _require_well_formed(graph: x.Graph, argument_count: int) -> None:
    positions = [value.position for value in graph.values if value.position is not None]
    if len(set(positions)) < len(positions) or max(positions, default=-1) >= argument_count:
        raise InputError("its values do not each have an argument of their own")
    if any(value.data and value.position is not None for value in graph.values):
        raise UnsupportedError("one of its constants is also an argument")
    ready = {number for number, value in enumerate(graph.values) if value.data or value.is_input}
    for at, node in enumerate(graph.nodes):
        if not ready.issuperset(node.inputs) or not ready.isdisjoint(node.outputs):
            raise UnsupportedError(f"its node {at} ({node.kind}) reads a value before it is made, or makes one twice")
        ready.update(node.outputs)
    if any(value.is_output and number not in ready for number, value in enumerate(graph.values)):
        raise UnsupportedError("none of its nodes makes one of its outputs")
