"""Bands of rows through a window. A node's padding is fixed, so each kind has its own way to serve the edges.

convolution   loses its padding, and a band at an edge is given rows of zeros: one node, so one copy of the weights
pool          has no weights, so inner bands get a second node without padding
resize and transposed convolution   are given a row or so more on each side, and what that makes is dropped
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.formats.xnnpack.graph import Node, Shape
from snugfit.formats.xnnpack.shapes import window_span
from snugfit.ops.cut_rule import Follow, NamedCut, with_size
from snugfit.ops.xnnpack.unit import Unit, adding_rows
from snugfit.ops.xnnpack_facts import fewest_rows

ROWS = 1  # the axis, in NHWC
_COSTLIER = 4  # times the rows in a band, where the spare ones take multiplications


def band_of(unit: Unit, at: int, shapes: Sequence[Shape]) -> NamedCut | None:
    """For a unit with one input, which the node at `at` reads directly or through a pad."""
    node = unit.graph.nodes[at]
    if node.kind in kinds.CONVOLUTIONS:
        return _of_convolution(unit, at, shapes)
    if node.inputs[0] != unit.inputs[0]:
        return None
    source, result = shapes[node.inputs[0]], shapes[node.outputs[0]]
    if node.kind in kinds.POOLS:
        return _of_pool(unit, at, source)
    if node.kind not in ("StaticResizeBilinear2D", "ConvTranspose2d") or result[ROWS] % source[ROWS]:
        return None
    if node.kind == "StaticResizeBilinear2D":
        return _of_resize(unit, at, result[ROWS] // source[ROWS])
    return _of_transposed(node, result[ROWS] // source[ROWS])


def _window(node: Node, rows: int, above: int, below: int) -> Follow | None:
    span = window_span(node, "height")
    if node.flags & x.SAME_PADDING or max(above, below) >= span or rows + above + below < span:
        return None
    return Follow(ROWS, node["stride_height"], span, above, below - above)


def _of_convolution(unit: Unit, at: int, shapes: Sequence[Shape]) -> NamedCut | None:
    node, [source] = unit.graph.nodes[at], unit.inputs
    above, below, changes = node["top"], node["bottom"], {}
    banded = node.with_options(top=0, bottom=0)
    if node.inputs[0] != source:
        place = unit.graph.writers.get(node.inputs[0], at)
        pad = unit.graph.nodes[place]
        if not _pads_image_with_zeros(pad) or pad.inputs != (source,) or above or below:
            return None
        above, below = pad["before"][ROWS], pad["after"][ROWS]
        sides = pad.with_options(before=with_size(pad["before"], ROWS, 0), after=with_size(pad["after"], ROWS, 0))
        changes[place] = sides
    follow = _window(node, shapes[source][ROWS], above, below)
    if not follow or isinstance(unit.graph.values[source].quantization, x.PerToken):
        return None
    value = unit.graph.values[source]
    filler = partial(adding_rows, x.Value(value.datatype, (), value.quantization))
    literals = {"unit": unit.with_nodes({**changes, at: banded})}
    return NamedCut({"input": follow}, literals=lambda *_: literals, filler=filler)


def _pads_image_with_zeros(node: Node) -> bool:
    if node.kind != "StaticConstantPad" or node["value"] or math.copysign(1, node["value"]) < 0:
        return False
    return not any(node[side][axis] for side in ("before", "after") for axis in (0, 3))


def _of_pool(unit: Unit, at: int, source: Shape) -> NamedCut | None:
    node = unit.graph.nodes[at]
    follow = _window(node, source[ROWS], node["top"], node["bottom"])
    if not follow or follow.excess or (node.kind == "MaxPooling2d" and node["dilation_height"] > 1):
        return None
    inner = unit.with_nodes({at: node.with_options(top=0, bottom=0)})
    return NamedCut(
        {"input": follow},
        literals=lambda _, padded: {} if padded else {"unit": inner},
        multiple=max(fewest_rows(node), 1),
        work=node["kernel_height"] * node["kernel_width"],
    )


def _of_resize(unit: Unit, at: int, factor: int) -> NamedCut | None:
    """The kernel finds each row's sources in floating point, which is exact only for a power of two."""
    node = unit.graph.nodes[at]
    if node.flags & (x.ALIGN_CORNERS | x.LEGACY_RESIZE) or factor.bit_count() != 1:
        return None

    return _with_spare_rows(factor, 1, lambda rows, _: {"unit": unit.with_nodes({at: node.with_options(height=rows)})})


def _of_transposed(node: Node, factor: int) -> NamedCut | None:
    span, stride = window_span(node, "height"), node["stride_height"]
    if factor != stride or span + node["extra_height"] - node["top"] - node["bottom"] != stride:
        return None
    # Row i of the operand reaches rows [i * stride - top, i * stride - top + span) of the result.
    cut = _with_spare_rows(factor, max(-(-node["top"] // stride), (span - 1 - node["top"]) // stride))
    return replace(cut, fewest_rows=cut.fewest_rows * _COSTLIER)


def _with_spare_rows(
    factor: int, spare: int, literals: Callable[[int, bool], dict[str, Unit]] = lambda *_: {}
) -> NamedCut:
    fewest = max(2 * spare, 1) * factor  # or else most of a band's work is thrown away
    return NamedCut(
        {"input": Follow(ROWS, 1, 2 * spare + 1, spare)}, factor, literals, always_pads=True, fewest_rows=fewest
    )
