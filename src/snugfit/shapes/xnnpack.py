"""The size of every value in one call of an XNNPACK graph.

XNNPACK checks little of what its nodes take for granted, so these rules mostly just `expect` sizes to be equal.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.formats.xnnpack.graph import Node
from snugfit.formats.xnnpack.shapes import window_span
from snugfit.ops.shaping.rule import Needs
from snugfit.shapes.result import Sizes
from snugfit.symbolic import Size, maximum, minimum, product

MALFORMED = (ArithmeticError, IndexError, TypeError, ValueError)  # from a rule given a call that no kernel accepts


def xnnpack_shapes(graph: x.Graph, inputs: Mapping[int, Sizes], need: Needs | None = None) -> list[Sizes | None]:
    """By value, given the inputs' by position and in memory order. None where it cannot be told."""
    need = need or Needs()
    shapes: list[Sizes | None] = [value.dims if value.data else None for value in graph.values]
    for position, number in graph.arguments.items():
        if graph.values[number].is_input:
            shapes[number] = inputs.get(position)
    for node in graph.nodes:
        operands = [shapes[value] for value in node.inputs]
        if None not in operands:
            with suppress(*MALFORMED):
                shape = _RULES[node.kind](need, node, *operands)
                for value in node.outputs:
                    shapes[value] = shape
    return shapes


def _fully_connected(need: Needs, node: Node, source: Sizes, weight: Sizes, *_: Sizes) -> Sizes:
    outputs, inputs = weight[::-1] if node.flags & x.TRANSPOSED_WEIGHTS else weight
    need.expect(source[-1], inputs)
    return (*source[:-1], outputs)


def _product(need: Needs, node: Node, left: Sizes, right: Sizes) -> Sizes:
    inner, columns = right[:-3:-1] if node.flags & x.TRANSPOSED_WEIGHTS else right[-2:]
    need.expect(left[-1], inner)
    return (*need.broadcast(left[:-2], right[:-2]), left[-2], columns)


def _image(node: Node, source: Sizes, size_of: Callable[[Size, int, str], Size]) -> Sizes:
    """All but its channels. `size_of` takes the operand's size along one side, and its padding there."""
    batch, height, width, _ = source
    rows = size_of(height, node["top"] + node["bottom"], "height")
    return batch, rows, size_of(width, node["left"] + node["right"], "width")


def _slid(node: Node, source: Sizes) -> Sizes:
    def size_of(size: Size, padding: int, side: str) -> Size:
        stride: int = node[f"stride_{side}"]
        if node.flags & x.SAME_PADDING:
            return -(-size // stride)
        return maximum(size + padding - window_span(node, side), 0) // stride + 1

    return _image(node, source, size_of)


def _convolution(need: Needs, node: Node, source: Sizes, *_: Sizes) -> Sizes:
    shared = node["group_inputs"] if node.kind == "DepthwiseConv2d" else 1
    need.expect(source[3], node["groups"] * node["group_inputs"] // shared)
    return (*_slid(node, source), node["groups"] * (node["group_outputs"] // shared))


def _transposed_convolution(need: Needs, node: Node, source: Sizes, *_: Sizes) -> Sizes:
    def size_of(size: Size, padding: int, side: str) -> Size:
        return maximum(
            node[f"stride_{side}"] * (size - 1) + node[f"extra_{side}"] + window_span(node, side) - padding, 0
        )

    need.expect(source[3], node["groups"] * node["group_inputs"])
    return (*_image(node, source, size_of), node["groups"] * node["group_outputs"])


def _largest_with_index(_: Needs, node: Node, source: Sizes) -> Sizes:
    return (*_image(node, source, lambda size, padding, side: (size + padding) // node[f"kernel_{side}"]), source[3])


def _global_pool(_: Needs, node: Node, source: Sizes) -> Sizes:
    return (*source[:-3], 1, 1, source[-1]) if node.flags & x.KEEP_DIMS else (*source[:-3], source[-1])


def _padded(_: Needs, node: Node, source: Sizes) -> Sizes:
    return tuple(map(sum, zip(source, node["before"], node["after"], strict=True)))


def _reshaped(need: Needs, node: Node, source: Sizes) -> Sizes:
    """A 0 stands for whatever is left."""
    if node["shape"].count(0) > 1:
        raise ValueError("two sizes are left open")
    shape = tuple(size or product(source) // product(filter(None, node["shape"])) for size in node["shape"])
    need.equal(product(shape), product(source))
    return shape


def _sliced(need: Needs, node: Node, source: Sizes) -> Sizes:
    """A size of 0 stands for all of that axis. A slice stops at its operand's end."""
    sizes = []
    for whole, offset, size in zip(source, node["offsets"], node["sizes"], strict=True):
        if offset and not size:
            raise ValueError("all of an axis does not start at 0")
        need.at_most(offset + size, whole)
        sizes.append(minimum(size or whole, maximum(whole - offset, 0)))
    return tuple(sizes)


def _joined(need: Needs, node: Node, *parts: Sizes) -> Sizes:
    axis = node["axis"]
    for part in parts[1:]:
        need.expect_shapes(part[:axis] + part[axis + 1 :], parts[0][:axis] + parts[0][axis + 1 :])
    return (*parts[0][:axis], sum(part[axis] for part in parts), *parts[0][axis + 1 :])


_RULES: dict[str, Callable[..., Sizes]] = {
    **dict.fromkeys((*kinds.UNARY, "Softmax"), lambda need, node, source: source),
    **dict.fromkeys(kinds.BINARY, lambda need, node, first, second: need.broadcast(first, second)),
    **dict.fromkeys(kinds.CONVOLUTIONS, _convolution),
    **dict.fromkeys(kinds.POOLS, lambda need, node, source: (*_slid(node, source), source[3])),
    **dict.fromkeys(kinds.CONCATENATIONS, _joined),
    "ArgMaxPooling2d": _largest_with_index,
    "BatchMatrixMultiply": _product,
    "ConvTranspose2d": _transposed_convolution,
    "FullyConnected": _fully_connected,
    "GlobalAvgPooling2d": _global_pool,
    "ScaledDotProductAttention": lambda need, node, query, key, value, *_: (*query[:-1], value[-1]),
    "StaticConstantPad": _padded,
    "StaticReshape": _reshaped,
    "StaticResizeBilinear2D": lambda need, node, source: (source[0], node["height"], node["width"], source[3]),
    "StaticSlice": _sliced,
    "StaticTranspose": lambda need, node, source: tuple(source[axis] for axis in node["perm"]),
}
