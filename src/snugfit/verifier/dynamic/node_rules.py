"""What XNNPACK's nodes make of operands whose sizes are symbols."""

from __future__ import annotations

from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.verifier.dynamic import moves
from snugfit.verifier.dynamic.arguments import Given, Made
from snugfit.verifier.dynamic.knowledge import Knowledge
from snugfit.verifier.dynamic.polynomials import Shape, Size, total
from snugfit.verifier.rules import Unfit, require
from snugfit.verifier.xnnpack.sizes import span_of
from snugfit.verifier.xnnpack.stages import Work

# Unfolding has checked ranks and options, at the bounds.


def moved_by_node(known: Knowledge, work: Work, operands: list[Given]) -> Made:
    """Raises Unfit unless it only moves elements."""
    node, source = work.node, operands[0]
    require(work.only_moves and node.kind != "StaticConstantPad" and source.view)
    if node.kind in kinds.CONCATENATIONS:
        return moves.join(known, operands, node["axis"])
    if node.kind == "StaticTranspose":
        return moves.permute(known, source, tuple(node["perm"]))
    if node.kind == "StaticReshape":
        return moves.reshape(known, source, tuple(size or -1 for size in node["shape"]))
    for axis, length in enumerate(node["sizes"] if node.kind == "StaticSlice" else ()):
        if length:
            require(known.is_at_most(node["offsets"][axis] + length, source.shape[axis]))
            source = Given(source.tensor, *moves.part(source, axis, node["offsets"][axis], length))
    assert source.view
    return Made(source.shape, source.view)


def node_shape(known: Knowledge, work: Work, operands: list[Given]) -> Shape:
    """Of each of its results. Raises Unfit if there is no rule."""
    given = dict(zip(work.operands, operands, strict=True))
    shapes: list[Shape] = [given[at].shape if at in given else sizes for at, sizes in enumerate(work.sizes)]
    node, source = work.node, shapes[0]
    is_transposed = node.flags & x.TRANSPOSED_WEIGHTS
    if node.kind in kinds.UNARY or node.kind == "Softmax":
        return source
    if node.kind in kinds.BINARY:
        return known.broadcast(*shapes)
    if node.kind == "FullyConnected":
        outputs, inputs = shapes[1][::-1] if is_transposed else shapes[1]
        known.require_equal(source[-1], inputs)
        return *source[:-1], outputs
    if node.kind == "BatchMatrixMultiply":
        inner, columns = shapes[1][:-3:-1] if is_transposed else shapes[1][-2:]
        known.require_equal(source[-1], inner)
        return *known.broadcast(source[:-2], shapes[1][:-2]), source[-2], columns
    if node.kind in kinds.POOLS:
        return source[0], *_image(known, node, source), source[3]
    if node.kind in kinds.CONVOLUTIONS or node.kind == "ConvTranspose2d":
        known.require_equal(source[3], node["groups"] * node["group_inputs"])
        return source[0], *_image(known, node, source), node["groups"] * node["group_outputs"]
    if node.kind == "GlobalAvgPooling2d":
        return *source[:-3], *((1, 1) if node.flags & x.KEEP_DIMS else ()), source[-1]
    if node.kind == "StaticResizeBilinear2D":
        return source[0], node["height"], node["width"], source[3]
    if node.kind == "StaticConstantPad":
        return tuple(map(total, zip(node["before"], source, node["after"], strict=True)))
    if node.kind == "StaticTranspose":
        return tuple(source[axis] for axis in node["perm"])
    if node.kind in kinds.CONCATENATIONS:
        return moves.with_size(source, node["axis"], total(shape[node["axis"]] for shape in shapes))
    raise Unfit


def _image(known: Knowledge, node: x.Node, source: Shape) -> list[Size]:
    sizes: list[Size] = []
    paddings = (node["top"] + node["bottom"], node["left"] + node["right"])
    for side, size, padding in zip(("height", "width"), source[1:3], paddings, strict=True):
        stride, span = node[f"stride_{side}"], span_of(node, side)
        known.require_at_most(1, size)
        if node.kind == "ConvTranspose2d":
            sizes.append(known.greatest((size - 1) * stride + span + node[f"extra_{side}"] - padding, 0))
        else:
            last = size - 1 if node.flags & x.SAME_PADDING else known.greatest(size + padding - span, 0)
            sizes.append(known.floor(last, stride) + 1)
    return sizes
