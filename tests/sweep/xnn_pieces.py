"""One delegate called on pieces, in each of the forms that a cut may take."""

from dataclasses import replace

import numpy as np

from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.formats.xnnpack.shapes import window_span
from snugfit.ops import xnnpack_facts as facts


def try_pieces(bench, graph, arrays, whole, draw):
    """The graph is one node, after any dynamic quantization."""
    node = graph.nodes[-1]
    shape = graph.values[node.outputs[0]].dims
    kept = max(facts.whole_axes(graph, other) for other in graph.nodes)
    cutter = _Cutter(bench, graph, arrays, whole, draw)
    for axis in range(0 if facts.needs_one_size(graph, node) else len(shape) - kept):
        if shape[axis] > 1 and (axes := _operand_axes(graph, node, axis)):
            cutter.along(axis, axes)
    if node.kind == "DepthwiseConv2d" and bench.special:
        return  # it multiplies pixels beside its window by zero, so bands and whole spread a NaN differently
    if node.kind in _BANDS and kept == 0 and shape[1] > 1 and not (node.flags & (x.SAME_PADDING | x.ALIGN_CORNERS)):
        _BANDS[node.kind](cutter, node, arrays[0])


def _operand_axes(graph, node, axis):
    """For each input of the graph, the axis that goes with this one of the result. Empty if it cannot be cut so."""
    ranks = [len(graph.values[value].dims) for value in node.inputs]
    shape = graph.values[node.outputs[0]].dims
    back = len(shape) - axis
    aligned = [rank - back if rank >= back else None for rank in ranks]
    if node.kind in facts.ELEMENTWISE or (node.kind == "Softmax" and back > 1):
        axes = aligned
    elif node.kind == "BatchMatrixMultiply":
        columns = ranks[1] - (2 if node.flags & x.TRANSPOSED_WEIGHTS else 1)
        axes = {1: [None, columns], 2: [aligned[0], None]}.get(back, aligned)
    elif node.kind in facts.PRODUCTS:
        axes = [axis, None, None] if (back > 1 if node.kind == "FullyConnected" else axis == 0) else []
    elif node.kind in (*kinds.POOLS, "GlobalAvgPooling2d", "StaticResizeBilinear2D"):
        axes = [0] if axis == 0 else [3] if back == 1 else []
    elif node.kind in kinds.CONCATENATIONS:
        axes = aligned if axis != node["axis"] else []
    elif node.kind == "StaticConstantPad":
        axes = [] if node["before"][axis] or node["after"][axis] else aligned
    else:
        axes = [node["perm"][axis]] if node.kind == "StaticTranspose" else []
    found = {}
    for value, own in zip(node.inputs, axes, strict=False):
        value = graph.values[graph.nodes[0].inputs[0] if value in graph.writers else value]
        if own is not None and value.dims[own] > 1:
            if value.data:
                return {}
            found[value.position] = own
    return found


def _part(array, axis, start, stop):
    return array.take(range(start, stop), axis)


class _Cutter:
    def __init__(self, bench, graph, arrays, whole, draw):
        self.bench, self.graph, self.arrays, self.whole, self.draw = bench, graph, arrays, whole, draw
        self.shape = graph.values[graph.nodes[-1].outputs[0]].dims
        self._delegates = {}

    def spans(self, rows):
        """They grow and shrink."""
        starts = [self.draw.randrange(rows) for _ in range(5)]
        return [(start, self.draw.choice((start + 1, self.draw.randint(start + 1, rows)))) for start in (*starts, 0)]

    def call(self, arrays, **options):
        node = self.graph.nodes[-1].with_options(**options)
        if node not in self._delegates:
            variant = replace(self.graph, nodes=(*self.graph.nodes[:-1], node))
            self._delegates[node] = variant, self.bench.b.add_delegate(variant)
        return self.bench.call(*self._delegates[node], arrays)[0]

    def expect(self, form, axis, start, stop, piece, dropped=0):
        self.bench.expect(
            f"{form}: {start} to {stop} of axis {axis}",
            lambda outputs: _part(self.whole(outputs), axis, start, stop),
            lambda outputs: _part(piece(outputs), axis, dropped, dropped + stop - start),
            facts.may_round(self.graph),
        )

    def along(self, axis, axes):
        for start, stop in self.spans(self.shape[axis]):
            parts = [_part(a, axes[at], start, stop) if at in axes else a for at, a in enumerate(self.arrays)]
            self.expect("pieces", axis, start, stop, self.call(parts))

    def needed(self, node, start, stop):
        """The operand's rows for these of the result, counting from its first real one."""
        stride = node["stride_height"]
        return start * stride - node["top"], (stop - 1) * stride - node["top"] + window_span(node, "height")

    def convolution(self, node, image):
        quantization = self.graph.values[node.inputs[0]].quantization
        border = ((0, 0), (node["top"], node["bottom"]), (0, 0), (0, 0))
        padded = np.pad(image, border, constant_values=quantization.zero_point if quantization else 0)
        for start, stop in self.spans(self.shape[1]):
            first, end = (row + node["top"] for row in self.needed(node, start, stop))
            self.expect("bands", 1, start, stop, self.call([padded[:, first:end]], top=0, bottom=0))

    def pool(self, node, image):
        stride = node["stride_height"]
        for start, stop in self.spans(self.shape[1]):
            first, end = self.needed(node, start, stop)
            if first >= 0 and end <= image.shape[1]:
                self.expect("bands", 1, start, stop, self.call([image[:, first:end]], top=0, bottom=0))
                continue
            skipped = max(first, 0) // stride
            band = image[:, skipped * stride : max(end, 0)]
            spare = band.shape[1] + node["top"] + node["bottom"] - window_span(node, "height")
            if band.size and spare >= 0 and spare // stride + 1 >= facts.fewest_rows(node):
                self.expect("edge bands", 1, start, stop, self.call([band]), start - skipped)

    def upscaled(self, node, image):
        factor, rest = divmod(self.shape[1], image.shape[1])
        resizes = node.kind == "StaticResizeBilinear2D"
        if rest or (resizes and factor & (factor - 1)):
            return
        if not resizes and window_span(node, "height") + node["extra_height"] - node["top"] - node["bottom"] != factor:
            return
        margin = 1 if resizes else -(-window_span(node, "height") // node["stride_height"])
        if not resizes and factor != node["stride_height"]:
            return
        for start, stop in self.spans(image.shape[1]):
            first = max(start - margin, 0)
            band = image[:, first : stop + margin]
            piece = self.call([band], **({"height": band.shape[1] * factor} if resizes else {}))
            self.expect("bands", 1, start * factor, stop * factor, piece, (start - first) * factor)


_BANDS = {
    **dict.fromkeys(kinds.CONVOLUTIONS, _Cutter.convolution),
    **dict.fromkeys(kinds.POOLS, _Cutter.pool),
    **dict.fromkeys(("ConvTranspose2d", "StaticResizeBilinear2D"), _Cutter.upscaled),
}
