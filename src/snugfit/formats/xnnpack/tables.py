"""The FlatBuffers tables of a graph, as they are stored: with the file's own numbers for values and constants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from snugfit.formats.flat import Table, Union, unwrapped, wrapped
from snugfit.formats.xnnpack.kinds import FIELDS

ABSENT = 0xFFFFFFFF
INPUT, OUTPUT = 1, 2
MAGIC, IDENTIFIERS = b"XH00", (b"XN00", b"XN01")
HEADER = "<4x4sHIIIQ"  # the magic, its own size, and the offset and size of the graph and then of inline constants


class StoredTensor(NamedTuple):
    datatype: int
    rank: int
    dims: tuple[int, ...] | None
    constant: int
    position: int
    flags: int
    number: int
    dynamic_datatype: int  # how the earliest files asked for dynamic quantization


class StoredPerChannel(NamedTuple):
    scales: tuple[float, ...] | None
    channel_dim: int
    constant: int
    scale_count: int


class StoredPerTensor(NamedTuple):
    scale: float
    zero_point: int


class StoredPerToken(NamedTuple):
    nonbatch_dims: int


class StoredPerGroup(NamedTuple):
    scales: tuple[float, ...] | None
    channel_dim: int
    group_size: int
    unused_scales: tuple[int, ...] | None
    constant: int
    scale_count: int


StoredQuantization = StoredPerChannel | StoredPerTensor | StoredPerToken | StoredPerGroup


class StoredQuantized(NamedTuple):
    tensor: StoredTensor | None
    quantization: StoredQuantization


class StoredFields(tuple[Any, ...]):
    """Each kind of node has a subclass, since a union tells its members by their class."""

    kind: str


class StoredNode(NamedTuple):
    fields: StoredFields
    debug_handle: int
    limits: tuple[float, float] | None


class StoredConstant(NamedTuple):
    offset: int
    size: int
    key: str | None


class StoredGraph(NamedTuple):
    version: str | None
    nodes: Sequence[StoredNode] | None
    values: Sequence[StoredTensor | StoredQuantized] | None
    argument_count: int
    inputs: Sequence[int] | None
    outputs: Sequence[int] | None
    buffers: Sequence[Any] | None  # the constants, in data that has no header
    unused_sizes: Sequence[int] | None
    constants: Sequence[StoredConstant] | None


STORED_KINDS: dict[str, type[StoredFields]] = {kind: type(kind, (StoredFields,), {"kind": kind}) for kind in FIELDS}


def _node_table(kind: str) -> Table:
    codes = [field.partition(":")[2] or "I" for field in FIELDS[kind].split()]
    return Table(f"a {kind} node", codes, lambda *fields: STORED_KINDS[kind](fields))


_TENSOR = Table("a tensor", ["h", "I", "[I", "I", "I", "I", "I", "h"], StoredTensor)
_QUANTIZATIONS = Union(
    (StoredPerChannel, Table("a quantization", ["[f", "i", "I", "I"], StoredPerChannel)),
    (StoredPerTensor, Table("a quantization", ["f", "i"], StoredPerTensor)),
    (StoredPerToken, Table("a quantization", ["i"], StoredPerToken)),
    (StoredPerGroup, Table("a quantization", ["[f", "i", "i", "[H", "I", "I"], StoredPerGroup)),
)
_QUANTIZED = Table("quantization", [_TENSOR, _QUANTIZATIONS], StoredQuantized)
_VALUE = Table("value", [Union((StoredTensor, _TENSOR), (StoredQuantized, _QUANTIZED))], unwrapped, wrapped)
_KINDS = Union(*((STORED_KINDS[kind], _node_table(kind)) for kind in FIELDS))
_NODE = Table("node", [_KINDS, "I", Table("a node's limits", ["f", "f"])], StoredNode)
_BUFFER = Table("a buffer", ["blob"], unwrapped, wrapped)
_CONSTANT = Table("a constant", ["Q", "Q", "text"], StoredConstant)
GRAPH = Table("the graph", ["text", [_NODE], [_VALUE], "I", "[I", "[I", [_BUFFER], "[I", [_CONSTANT]], StoredGraph)
