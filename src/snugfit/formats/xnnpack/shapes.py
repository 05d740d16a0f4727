"""The shape of every value in one call, as XNNPACK works it out from the arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import zip_longest

from snugfit.errors import UnsupportedError
from snugfit.formats.program import Tensor
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.formats.xnnpack.graph import Node, Shape


class _Unfit(Exception):
    pass


def in_memory_order(tensor: Tensor) -> Shape:
    """How a delegate sees an argument."""
    return tuple(tensor.sizes[dim] for dim in tensor.dim_order)


def shapes_of(graph: x.Graph, inputs: Mapping[int, Shape]) -> list[Shape]:
    """By value, given the inputs' by position. Raise UnsupportedError if they do not suit the graph."""
    shapes = [value.dims for value in graph.values]
    for position, number in graph.arguments.items():
        if graph.values[number].is_input:
            if position not in inputs or len(inputs[position]) > x.MAX_RANK:
                raise UnsupportedError(f"its argument {position} is not a tensor that XNNPACK takes")
            shapes[number] = inputs[position]
    for at, node in enumerate(graph.nodes):
        try:
            shape = _RULES[node.kind](node, *(shapes[value] for value in node.inputs))
        except _Unfit:
            raise UnsupportedError(f"its node {at} ({node.kind}) does not suit the shapes that it is given") from None
        for value in node.outputs:
            shapes[value] = shape
    return shapes


def window_span(node: Node, side: str) -> int:
    """`side` is "height" or "width"."""
    dilation = 1 if node.kind in ("AvgPooling2d", "ArgMaxPooling2d") else node[f"dilation_{side}"]
    return int((node[f"kernel_{side}"] - 1) * dilation + 1)


def _require(condition: object) -> None:
    if not condition:
        raise _Unfit


def _same(_: Node, source: Shape, *__: Shape) -> Shape:
    return source


def _broadcast(first: Shape, second: Shape) -> Shape:
    pairs = list(zip_longest(reversed(first), reversed(second), fillvalue=1))
    _require(all(a == b or 1 in (a, b) for a, b in pairs))
    return tuple(b if a == 1 else a for a, b in reversed(pairs))


def _fully_connected(node: Node, source: Shape, weight: Shape, *_: Shape) -> Shape:
    _require(source and len(weight) == 2)
    outputs, inputs = weight[::-1] if node.flags & x.TRANSPOSED_WEIGHTS else weight
    _require(source[-1] == inputs)
    return (*source[:-1], outputs)


def _product(node: Node, left: Shape, right: Shape) -> Shape:
    _require(min(len(left), len(right)) >= 2)
    inner, columns = right[:-3:-1] if node.flags & x.TRANSPOSED_WEIGHTS else right[-2:]
    _require(left[-1] == inner)
    return (*_broadcast(left[:-2], right[:-2]), left[-2], columns)


def _image(node: Node, source: Shape, size_of: Callable[[int, int, str], int]) -> Shape:
    """All but its channels. `size_of` takes the operand's size along one side, and its padding there."""
    _require(len(source) == 4 and node["kernel_height"] and node["kernel_width"])
    height = size_of(source[1], node["top"] + node["bottom"], "height")
    return source[0], height, size_of(source[2], node["left"] + node["right"], "width")


def _slid(node: Node, source: Shape) -> Shape:
    def size_of(size: int, padding: int, side: str) -> int:
        stride: int = node[f"stride_{side}"]
        _require(stride and window_span(node, side) > 0)
        if node.flags & x.SAME_PADDING:
            return -(-size // stride)
        return max(size + padding - window_span(node, side), 0) // stride + 1

    return _image(node, source, size_of)


def _convolution(node: Node, source: Shape, *_: Shape) -> Shape:
    image = _slid(node, source)
    if node.kind == "DepthwiseConv2d":
        _require(node["group_inputs"] and source[3] == node["groups"])
        return (*image, node["groups"] * (node["group_outputs"] // node["group_inputs"]))
    _require(source[3] == node["groups"] * node["group_inputs"])
    return (*image, node["groups"] * node["group_outputs"])


def _transposed_convolution(node: Node, source: Shape, *_: Shape) -> Shape:
    def size_of(size: int, padding: int, side: str) -> int:
        return int(
            max(node[f"stride_{side}"] * (size - 1) + node[f"extra_{side}"] + window_span(node, side) - padding, 0)
        )

    image = _image(node, source, size_of)
    _require(source[3] == node["groups"] * node["group_inputs"])
    return (*image, node["groups"] * node["group_outputs"])


def _largest_with_index(node: Node, source: Shape) -> Shape:
    return (*_image(node, source, lambda size, padding, side: (size + padding) // node[f"kernel_{side}"]), source[3])


def _global_pool(node: Node, source: Shape) -> Shape:
    _require(len(source) >= 3)
    return (*source[:-3], 1, 1, source[-1]) if node.flags & x.KEEP_DIMS else (*source[:-3], source[-1])


def _resized(node: Node, source: Shape) -> Shape:
    _require(len(source) == 4)
    return source[0], node["height"], node["width"], source[3]


def _transposed(node: Node, source: Shape) -> Shape:
    _require(sorted(node["perm"]) == list(range(len(source))))
    return tuple(source[axis] for axis in node["perm"])


def _padded(node: Node, source: Shape) -> Shape:
    _require(len(source) == len(node["before"]) == len(node["after"]))
    return tuple(map(sum, zip(source, node["before"], node["after"], strict=True)))


def _reshaped(node: Node, source: Shape) -> Shape:
    """A 0 stands for whatever is left."""
    _require(node["shape"].count(0) <= 1 and len(node["shape"]) <= x.MAX_RANK)
    shape = tuple(size or math.prod(source) // math.prod(filter(None, node["shape"])) for size in node["shape"])
    _require(math.prod(shape) == math.prod(source))
    return shape


def _sliced(node: Node, source: Shape) -> Shape:
    """A size of 0 stands for all of that axis."""
    _require(len(source) == len(node["offsets"]) == len(node["sizes"]))
    axes = list(zip(source, node["offsets"], node["sizes"], strict=True))
    _require(all(offset + (size or whole) <= whole for whole, offset, size in axes))
    return tuple(size or whole for whole, _, size in axes)


def _joined(node: Node, *parts: Shape) -> Shape:
    axis = node["axis"]
    _require(all(axis < len(part) for part in parts) and len({(p[:axis], p[axis + 1 :]) for p in parts}) == 1)
    return (*parts[0][:axis], sum(part[axis] for part in parts), *parts[0][axis + 1 :])


_RULES: dict[str, Callable[..., Shape]] = {
    **dict.fromkeys((*kinds.UNARY, "Softmax"), _same),
    **dict.fromkeys(kinds.BINARY, lambda _, first, second: _broadcast(first, second)),
    **dict.fromkeys(kinds.CONVOLUTIONS, _convolution),
    **dict.fromkeys(kinds.POOLS, lambda node, source: (*_slid(node, source), source[3])),
    **dict.fromkeys(kinds.CONCATENATIONS, _joined),
    "ArgMaxPooling2d": _largest_with_index,
    "BatchMatrixMultiply": _product,
    "ConvTranspose2d": _transposed_convolution,
    "FullyConnected": _fully_connected,
    "GlobalAvgPooling2d": _global_pool,
    "ScaledDotProductAttention": lambda _, query, key, value, *__: (*query[:-1], *value[-1:]),
    "StaticConstantPad": _padded,
    "StaticReshape": _reshaped,
    "StaticResizeBilinear2D": _resized,
    "StaticSlice": _sliced,
    "StaticTranspose": _transposed,
}
