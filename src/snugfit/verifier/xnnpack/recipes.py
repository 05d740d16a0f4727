"""All that decides what a node computes, but for its operands' sizes and what they hold."""

from __future__ import annotations

import hashlib
import math
import struct
from typing import NamedTuple

from snugfit.formats import program as p
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.ops import xnnpack_facts as facts

_WEIGHTED = kinds.CONVOLUTIONS | {"ConvTranspose2d", "FullyConnected"}
_MAY_BE_TRANSIENT = kinds.CONVOLUTIONS | {"StaticResizeBilinear2D"}
_PADDING = ("top", "right", "bottom", "left")
_ZERO_POINTS = {"qint8": range(-128, 128), "quint8": range(256)}
_SMALLEST_SCALE = 2.0**-126
# The options that say only which rows are read, and so may differ in a piece.
_ROWS = {
    **dict.fromkeys(kinds.CONVOLUTIONS | kinds.POOLS, ("top", "bottom")),
    "StaticResizeBilinear2D": ("height",),
}


class Recipe(NamedTuple):
    """Digests, which are equal in any two files if what they stand for is."""

    kind: str
    options: bytes
    limits: bytes
    types: bytes
    weights: bytes
    fusion: bytes

    def difference(self, other: Recipe) -> str | None:
        words = ("kind", "options", "limits", "types or quantization", "weights", "what XNNPACK fuses them with")
        return next((word for word, a, b in zip(words, self, other, strict=True) if a != b), None)


def rows_of(node: x.Node) -> tuple[int, ...]:
    """The options that its recipe leaves out."""
    return tuple(node[option] for option in _ROWS.get(node.kind, ()))


def zero_of(value: x.Value) -> int | None:
    """The byte that fills a tensor of zeros. None unless XNNPACK can move values of this type."""
    quantization = value.quantization
    if quantization is None:
        return 0 if value.datatype in ("fp32", "fp16") else None
    if isinstance(quantization, x.PerTensor) and quantization.zero_point in _ZERO_POINTS.get(value.datatype, ()):
        return quantization.zero_point % 256 if _SMALLEST_SCALE <= quantization.scale < math.inf else None
    return None


def _exact(thing: object) -> object:
    """Numbers by their bits: 0.0 is not -0.0, a NaN is itself, and a float that a file leaves out is read as 0."""
    if isinstance(thing, tuple):
        return tuple(map(_exact, thing))
    return struct.pack("<d", thing) if type(thing) in (int, float) else thing


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(_exact(parts)).encode()).digest()


class Recipes:
    """Of one delegate's nodes."""

    def __init__(self, program: p.Program, delegate: p.Delegate, graph: x.Graph, *, float16_kernels: bool) -> None:
        self._program, self._specs, self.graph = program, delegate.compile_specs, graph
        self._fused = facts.inseparable(graph, float16_kernels=float16_kernels)
        self._recipes: dict[tuple[int, bool], Recipe] = {}

    def is_weight(self, node: x.Node, value: int) -> bool:
        """A constant that belongs to the recipe. Any other is an operand, of which a piece may read a part."""
        found = self.graph.values[value]
        return bool(found.data) and (zero_of(found) is None or (node.kind in _WEIGHTED and value != node.inputs[0]))

    def only_moves(self, node: x.Node) -> bool:
        """Does it copy elements, and zeros, whatever they are?"""
        if node.kind not in facts.MOVES or node.flags or node.limits not in (None, (-math.inf, math.inf)):
            return False
        if node.kind == "StaticConstantPad" and _exact(node["value"]) != _exact(0.0):
            return False
        values = [self.graph.values[number] for number in (*node.inputs, *node.outputs)]
        return len({(v.datatype, v.quantization) for v in values}) == 1 and zero_of(values[0]) is not None

    def of(self, at: int, *, is_static: bool) -> Recipe:
        if (at, is_static) not in self._recipes:
            node = self.graph.nodes[at]
            flags = node.flags & ~x.TRANSIENT_INDIRECTION if node.kind in _MAY_BE_TRANSIENT else node.flags
            options = tuple(option for option in node.options if option[0] not in _ROWS.get(node.kind, ()))
            repeats = tuple(map(node.inputs.index, node.inputs))  # a product of a value with itself is a square
            self._recipes[at, is_static] = Recipe(
                node.kind,
                _digest(options, flags, repeats, self._specs, self._pointwise_padding(node)),
                _digest(node.limits or (-math.inf, math.inf)),
                _digest(*(self._type(self.graph.values[value]) for value in (*node.inputs, *node.outputs))),
                _digest(*(self._constant(node, value) for value in node.inputs)),
                _digest(self._fused_before(node, is_static), *map(self._fused_after, node.outputs)),
            )
        return self._recipes[at, is_static]

    def of_value(self, value: x.Value) -> bytes:
        return _digest(self._type(value), value.dims, self._identity(value.data))

    def _identity(self, data: x.Data | None) -> object:
        """Named data is compared once, for the whole file."""
        if data and data.inline:
            return data.inline.digest()
        return data and data.key is not None and (data.key, data.size, self._program.named(data.key) is None)

    def _type(self, value: x.Value) -> object:
        fields = vars(value.quantization).values() if value.quantization else ()
        described = (self._identity(field) if isinstance(field, x.Data) else field for field in fields)
        return value.datatype, len(value.dims) or 1, type(value.quantization).__name__, *described

    def _constant(self, node: x.Node, number: int) -> object:
        value = self.graph.values[number]
        # XNNPACK also checks the declared dims of a weight that is no constant.
        if self.is_weight(node, number) or (node.kind in kinds.CONVOLUTIONS and number != node.inputs[0]):
            return value.dims, self._identity(value.data)
        return value.data and math.prod(value.dims) == 1  # XNNPACK rewrites some nodes that read one number

    def _fused_from(self, value: int) -> x.Node | None:
        writer = self.graph.writers.get(value) if value in self._fused else None
        return None if writer is None else self.graph.nodes[writer]

    def _pointwise_padding(self, node: x.Node) -> object:
        """Any padding, its own or fused, gives a convolution of one pixel another kernel."""
        if node.kind not in kinds.CONVOLUTIONS or node["kernel_height"] * node["kernel_width"] != 1:
            return None
        pad = self._fused_from(node.inputs[0])
        is_fused = bool(pad and pad.kind == "StaticConstantPad" and any((*pad["before"], *pad["after"])))
        return any(node[side] for side in _PADDING), is_fused

    def _fused_before(self, node: x.Node, is_static: bool) -> object:
        """A move has no recipe of its own, so what is fused with one says which."""
        found: list[object] = []
        pending, seen = list(enumerate(node.inputs)), set()
        while pending:
            position, value = pending.pop()
            if (position, value) in seen or not (writer := self._fused_from(value)):
                continue
            seen.add((position, value))
            if not self.only_moves(writer):
                found.append((position, writer.kind))
                continue
            if not (is_static and writer.kind == "StaticConstantPad" and node.kind in kinds.CONVOLUTIONS):
                is_constant = tuple(bool(self.graph.values[each].data) for each in writer.inputs)
                found.append((position, writer.kind, writer.options, is_constant))
            pending += ((position, each) for each in writer.inputs)
        return tuple(found)

    def _fused_after(self, value: int) -> object:
        if value not in self._fused:
            return None
        return self.graph.values[value].is_output, *(self.graph.nodes[at].kind for at in self.graph.readers[value])
