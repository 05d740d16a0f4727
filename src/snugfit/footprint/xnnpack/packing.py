"""The size of weights once they are laid out for a kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass

from snugfit.errors import UnsupportedError
from snugfit.footprint.xnnpack.machines import Machine, Tile
from snugfit.footprint.xnnpack.rewrites import Operator, Slot
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.sizes import align_up

FILTERS = frozenset({*kinds.CONVOLUTIONS, "ConvTranspose2d"})

_DEPTHWISE_TAPS = {"fp32": (3, 4, 9, 25), "fp16": (3, 4, 9, 25), "qcint8": (3, 9, 25)}
_SCALE, _GROUP_SCALE = 4, 2


@dataclass(frozen=True)
class Layout:
    tile: Tile
    bits: int  # of each weight
    bias: int  # bytes for each output channel, with its scales
    group_size: int | None = None

    def channel_bytes(self, depth: int, taps: int = 1) -> int:
        group_scales = depth // self.group_size * _GROUP_SCALE if self.group_size else 0
        return taps * align_up(depth, self.tile.depth) * self.bits // 8 + self.bias + group_scales

    def size(self, channels: int, depth: int, taps: int = 1) -> int:
        return align_up(channels, self.tile.columns) * self.channel_bytes(depth, taps)


class Packer:
    """For one operator whose second operand is a matrix or a filter."""

    def __init__(self, operator: Operator, slots: list[Slot], graph: x.Graph, machine: Machine) -> None:
        self._operator, self._node, self._machine = operator, operator.node, machine
        operand, weight = (slots[value] for value in operator.inputs[:2])
        self._weight = graph.values[weight.shaped_like]
        self._is_dynamic = operator.quantizes is not None or operand.datatype == "qdint8"
        self._is_float = operand.datatype in ("fp32", "fp16")
        # Floats are packed in the operand's type, and all 8-bit weights alike.
        self._type = "qcint8" if x.BITS[weight.datatype] == 8 else weight.datatype
        if self._type in ("fp32", "fp16") and self._is_float:
            self._type = operand.datatype
        if self._type not in (machine.dynamic_tiles if self._is_dynamic else machine.tiles):
            raise UnsupportedError(
                f"its node {operator.at} ({self._node.kind}) has {weight.datatype} weights for {operand.datatype}"
            )

    def layout(self, channels: int) -> Layout:
        machine, bits = self._machine, x.BITS[self._type]
        if self._is_dynamic:
            tiles = machine.kleidi_tiles if self._operator.quantizes == "fp32" else {}
            tile = tiles.get(self._type, machine.dynamic_tiles[self._type])
            if isinstance(groups := self._weight.quantization, x.PerGroup):
                return Layout(tile, bits, 4 + _SCALE, groups.group_size)
            return Layout(tile, bits, 4 + 2 * _SCALE)
        if self._type in ("fp32", "fp16"):
            return Layout(
                machine.narrow_tile if self._is_narrow(channels) else machine.tiles[self._type], bits, bits // 8
            )
        return Layout(machine.tiles["fp32" if self._is_float else self._type], bits, 4 + _SCALE)

    def _is_narrow(self, channels: int) -> bool:
        if self._type != "fp32" or self._operator.kind == "BatchMatrixMultiply":
            return False
        wide, narrow = self._machine.tiles["fp32"].columns, self._machine.narrow_tile.columns
        wastes = -channels % narrow < -channels % wide and -channels % wide * 100 > channels
        return channels < wide or (wastes and self._operator.kind == "FullyConnected")

    @property
    def taps(self) -> int:
        return int(self._node["kernel_height"] * self._node["kernel_width"])

    @property
    def group(self) -> tuple[int, int]:
        """The input and output channels of each of a filter's groups."""
        inputs, outputs = self._node["group_inputs"], self._node["group_outputs"]
        return (1, outputs // max(inputs, 1)) if self._node.kind == "DepthwiseConv2d" else (inputs, outputs)

    @property
    def depthwise_taps(self) -> int | None:
        """Of the depthwise kernel that runs this filter, if one does."""
        if self._node.kind == "ConvTranspose2d" or self.group != (1, 1) or self._is_dynamic:
            return None
        return next((taps for taps in _DEPTHWISE_TAPS.get(self._type, ()) if taps >= self.taps), None)

    @property
    def phases(self) -> int:
        """A transposed convolution with a stride runs as so many smaller ones."""
        node = self._node
        splits = node.kind == "ConvTranspose2d" and all(
            node[f"dilation_{side}"] == 1 and 0 < node[f"stride_{side}"] <= node[f"kernel_{side}"]
            for side in ("height", "width")
        )
        return int(node["stride_height"] * node["stride_width"]) if splits else 1

    def filter_bytes(self) -> int:
        (inputs, outputs), groups = self.group, int(self._node["groups"])
        self.require_weights(groups * inputs * outputs * self.taps)
        layout = self.layout(outputs)
        if taps := self.depthwise_taps:
            return align_up(groups, self._machine.depthwise_channels[self._type]) * (
                taps * layout.bits // 8 + layout.bias
            )
        more_biases = (self.phases - 1) * align_up(outputs, layout.tile.columns) * layout.bias
        return groups * (layout.size(outputs, inputs, self.taps) + more_biases)

    def matrix_bytes(self, shape: x.Shape) -> int:
        """`shape` is that of the node's second operand."""
        channels, depth = self.sides(shape)
        batches = math.prod(shape[:-2]) if self._operator.kind == "BatchMatrixMultiply" else 1
        return batches * self.layout(channels).size(channels, depth)

    def sides(self, shape: x.Shape) -> tuple[int, int]:
        """A matrix's output channels and depth."""
        node = self._node
        if node.kind == "Conv2d":
            return node["group_outputs"], node["group_inputs"]
        if len(shape) < 2:
            raise UnsupportedError(f"its node {self._operator.at} ({node.kind}) has weights that are no matrix")
        channels_first = bool(node.flags & x.TRANSPOSED_WEIGHTS) == (node.kind == "BatchMatrixMultiply")
        return (shape[-2], shape[-1]) if channels_first else (shape[-1], shape[-2])

    def require_weights(self, count: int) -> None:
        """So that a damaged size is not taken for a need of terabytes."""
        if (data := self._weight.data) and count * x.BITS[self._weight.datatype] > 8 * data.size:
            raise UnsupportedError(f"its node {self._operator.at} ({self._node.kind}) has too few weights")
