"""The buffers that one operator needs for given shapes, besides its operands and results."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from snugfit.footprint.xnnpack.loading import OVERREAD, packs_each_call
from snugfit.footprint.xnnpack.machines import Machine
from snugfit.footprint.xnnpack.packing import FILTERS, Packer
from snugfit.footprint.xnnpack.rewrites import PRODUCTS, SIDES, Operator, Runtime
from snugfit.formats.xnnpack import graph as x
from snugfit.sizes import align_up

ROW_PARAMETERS = 8  # the scale and zero point of a row that is quantized at run time


class Buffers(NamedTuple):
    scratch: int = 0  # in the workspace, while it runs
    kept: int = 0  # an indirection buffer, and what goes with it


@dataclass(frozen=True)
class Call:
    graph: x.Graph
    runtime: Runtime
    shapes: list[x.Shape]  # of the graph's values
    machine: Machine
    threads: int
    pointer: int  # bytes


def buffers_of(operator: Operator, call: Call) -> Buffers:
    kind, node = operator.kind, operator.node
    result = call.shapes[node.outputs[0]]
    element = x.BITS[call.runtime.slots[operator.inputs[0]].datatype] // 8
    if kind in PRODUCTS:
        return Buffers(scratch=_product_scratch(operator, call))
    if kind in FILTERS:
        size = call.pointer * _filter_pointers(operator, call, result)
        return Buffers(kept=size) if kind == "ConvTranspose2d" else _where_flagged(node, size)
    if kind == "StaticResizeBilinear2D":  # four corners and two weights for each pixel
        return _where_flagged(node, result[1] * result[2] * (4 * call.pointer + 2 * max(element, 2)))
    if kind in ("MaxPooling2d", "ArgMaxPooling2d"):
        return Buffers(kept=call.pointer * _window_pointers(node, result[1], result[2]))
    if kind == "AvgPooling2d":  # the rows that touch no padding share one row of pointers
        rows = 1 + sum(-(-node[side] // node["stride_height"]) for side in ("top", "bottom"))
        divisors = result[1] * result[2] * element if any(node[side] for side in SIDES) else 0
        return Buffers(kept=call.pointer * _window_pointers(node, rows, result[2]) + divisors + result[3] * element)
    if kind == "GlobalAvgPooling2d":
        return Buffers(4 * math.prod(result) + OVERREAD if element < 4 else 0, result[-1] * element + OVERREAD)
    return Buffers()


def _where_flagged(node: x.Node, size: int) -> Buffers:
    return Buffers(scratch=size) if node.flags & x.TRANSIENT_INDIRECTION else Buffers(kept=size)


def _window_pointers(node: x.Node, rows: int, columns: int) -> int:
    """Neighbouring windows in a row share the pointers of the columns that they have in common."""
    height, width = node["kernel_height"], node["kernel_width"]
    overlaps = node.kind == "AvgPooling2d" or (node.kind != "ArgMaxPooling2d" and node["dilation_width"] == 1)
    step = min(node["stride_width"], width) if overlaps else width
    return int(rows * height * (width + max(columns - 1, 0) * step) + height * width)


def _filter_pointers(operator: Operator, call: Call, result: x.Shape) -> int:
    """Those of one image serve the whole batch."""
    packer, node = Packer(operator, call.runtime.slots, call.graph, call.machine), operator.node
    batch, rows, columns, _ = result
    if packer.depthwise_taps:
        return _window_pointers(node, rows, columns)
    at_once = packer.layout(packer.group[1]).tile.rows
    if packer.phases > 1:
        stride: int = node["stride_width"]
        return packer.taps * rows * stride * align_up(-(-columns // stride), max(min(batch, at_once), 1))
    return packer.taps * align_up(rows * columns, at_once)


def _product_scratch(operator: Operator, call: Call) -> int:
    """A right operand that is no constant is packed in each call, and a left one may be quantized."""
    packs = packs_each_call(operator, call.runtime)
    if not packs and not operator.quantizes:
        return 0
    packer = Packer(operator, call.runtime.slots, call.graph, call.machine)
    left, right = (call.shapes[value] for value in operator.node.inputs[:2])
    scratch = packer.matrix_bytes(right) if packs else 0
    if operator.quantizes:
        channels, depth = packer.sides(right)
        layout = packer.layout(channels)
        at_once, row = layout.tile.rows, align_up(depth, layout.tile.depth) + ROW_PARAMETERS
        rows = math.prod(left[:-1])
        rows = align_up(rows, at_once) if rows > 1 else rows
        # Each thread quantizes a few rows as it goes, but only if they fit in the cache beside all the weights.
        fits = channels * layout.channel_bytes(depth) + at_once * (row + 4 * channels) <= call.machine.cache
        scratch += row * (min(rows, call.threads * at_once) if fits else rows)
    return scratch
