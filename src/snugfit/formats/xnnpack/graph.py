"""An XNNPACK delegate's graph as plain data. Nodes name values by their place in `values`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from snugfit.formats.blob import Span

BACKEND = "XnnpackBackend"
MAX_RANK = 6

# Flags of a node.
TRANSPOSED_WEIGHTS = 0x1  # also of a product's second operand
SAME_PADDING = 0x4
TRANSIENT_INDIRECTION = 0x20
KEEP_DIMS = 0x40
LEGACY_RESIZE, ALIGN_CORNERS = 0x4, 0x8

Shape = tuple[int, ...]

# For each type of element, in the order that files number them from 1: its size.
BITS = {
    "fp32": 32,
    "fp16": 16,
    "qint8": 8,
    "quint8": 8,
    "qint32": 32,
    "qcint8": 8,
    "qcint32": 32,
    "qcint4": 4,
    "qdint8": 8,
    "qbint4": 4,
    "qpint8": 8,
    "int32": 32,
    "pfp32": 32,
    "bf16": 16,
}


@dataclass(frozen=True)
class Data:
    """A constant's bytes: named data of the program or of a .ptd, or else part of the delegate's own data."""

    size: int
    key: str | None = None
    inline: Span | None = None


@dataclass(frozen=True)
class PerTensor:
    scale: float
    zero_point: int


@dataclass(frozen=True)
class PerChannel:
    channel_dim: int
    scales: tuple[float, ...] | None = None
    scale_data: Data | None = None  # in place of `scales`
    scale_count: int = 0


@dataclass(frozen=True)
class PerGroup:
    channel_dim: int
    group_size: int
    scales: tuple[float, ...] | None = None
    scale_data: Data | None = None
    scale_count: int = 0


@dataclass(frozen=True)
class PerToken:
    """Found at run time, over the last so many dims."""

    nonbatch_dims: int


Quantization = PerTensor | PerChannel | PerGroup | PerToken


@dataclass(frozen=True)
class Value:
    """Only a constant's `dims` are sure. The others follow from the arguments of each call."""

    datatype: str
    dims: Shape
    quantization: Quantization | None = None
    data: Data | None = None
    position: int | None = None  # among the call's arguments
    is_output: bool = False

    @property
    def is_input(self) -> bool:
        return self.position is not None and not self.is_output


@dataclass(frozen=True)
class Node:
    kind: str
    inputs: tuple[int, ...]  # an absent bias is left out
    outputs: tuple[int, ...]
    options: tuple[tuple[str, Any], ...] = ()  # as `kinds.py` names them
    flags: int = 0
    limits: tuple[float, float] | None = None  # of its result
    debug_handle: int = field(default=0, compare=False)

    def __getitem__(self, option: str) -> Any:
        return self._options[option]

    @cached_property
    def _options(self) -> dict[str, Any]:
        return dict(self.options)

    def with_options(self, **changes: Any) -> Node:
        assert changes.keys() <= self._options.keys()
        return replace(self, options=tuple((self._options | changes).items()))

    def renumbered(self, numbers: Mapping[int, int]) -> Node:
        inputs, outputs = (tuple(numbers[value] for value in side) for side in (self.inputs, self.outputs))
        return replace(self, inputs=inputs, outputs=outputs)


@dataclass(frozen=True, eq=False)
class Graph:
    """Each value that a node reads is a constant, an input or the result of one earlier node."""

    nodes: tuple[Node, ...]
    values: tuple[Value, ...]
    unknown: tuple[str, ...] = ()  # what the data holds that was not understood; such a graph is never written

    @cached_property
    def arguments(self) -> dict[int, int]:
        """The value at each position of a call, in order."""
        return dict(sorted((v.position, number) for number, v in enumerate(self.values) if v.position is not None))

    @cached_property
    def readers(self) -> list[list[int]]:
        """For each value, the nodes that read it."""
        readers: list[list[int]] = [[] for _ in self.values]
        for at, node in enumerate(self.nodes):
            for value in dict.fromkeys(node.inputs):
                readers[value].append(at)
        return readers

    @cached_property
    def writers(self) -> dict[int, int]:
        return {value: at for at, node in enumerate(self.nodes) for value in node.outputs}
