"""The sizes of a node's result, from those of its operands. The verifier's own rules, apart from the planner's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest

from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.verifier.rules import Ints, require


def span_of(node: x.Node, side: str) -> int:
    """How far a window reaches in `height` or `width`."""
    dilation = 1 if node.kind == "AvgPooling2d" else node[f"dilation_{side}"]
    require(min(node[f"kernel_{side}"], node[f"stride_{side}"], dilation) > 0)
    return int((node[f"kernel_{side}"] - 1) * dilation + 1)


def _broadcast(_: x.Node, first: Ints, second: Ints) -> Ints:
    pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=1))
    require(all(a == b or 1 in (a, b) for a, b in pairs))
    return tuple(map(max, pairs[::-1]))


def _same(_: x.Node, source: Ints) -> Ints:
    return source


def _softmax(_: x.Node, source: Ints) -> Ints:
    require(source)
    return source


def _fully_connected(node: x.Node, source: Ints, weight: Ints, *_: Ints) -> Ints:
    require(source and len(weight) == 2)
    outputs, inputs = weight[::-1] if node.flags & x.TRANSPOSED_WEIGHTS else weight
    require(source[-1] == inputs)
    return *source[:-1], outputs


def _product(node: x.Node, left: Ints, right: Ints) -> Ints:
    require(min(len(left), len(right)) >= 2)
    inner, columns = right[:-3:-1] if node.flags & x.TRANSPOSED_WEIGHTS else right[-2:]
    require(left[-1] == inner)
    return *_broadcast(node, left[:-2], right[:-2]), left[-2], columns


def _sides(node: x.Node, image: Ints) -> list[tuple[str, int, int]]:
    """The name, size and padding of each."""
    require(len(image) == 4)
    return [("height", image[1], node["top"] + node["bottom"]), ("width", image[2], node["left"] + node["right"])]


def _pool(node: x.Node, source: Ints) -> Ints:
    counts = []
    for side, size, padding in _sides(node, source):
        span = span_of(node, side)
        last = size - 1 if node.flags & x.SAME_PADDING else max(size + padding - span, 0)
        counts.append(last // node[f"stride_{side}"] + 1)
    return source[0], *counts, source[3]


def _tiled(node: x.Node, source: Ints) -> Ints:
    require(node["kernel_height"] and node["kernel_width"] and not node.flags & x.SAME_PADDING)
    counts = [(size + padding) // node[f"kernel_{side}"] for side, size, padding in _sides(node, source)]
    return source[0], *counts, source[3]


def _channels(node: x.Node, source: Ints) -> int:
    require(source[-1] == node["groups"] * node["group_inputs"])
    require(node.kind != "DepthwiseConv2d" or node["group_inputs"] == 1)
    return int(node["groups"] * node["group_outputs"])


def _convolution(node: x.Node, source: Ints, *_: Ints) -> Ints:
    return *_pool(node, source)[:3], _channels(node, source)


def _transposed_convolution(node: x.Node, source: Ints, *_: Ints) -> Ints:
    counts = [
        (size - 1) * node[f"stride_{side}"] + span_of(node, side) + node[f"extra_{side}"] - padding
        for side, size, padding in _sides(node, source)
    ]
    return source[0], *counts, _channels(node, source)


def _mean(node: x.Node, source: Ints) -> Ints:
    require(len(source) >= 3)
    return *source[:-3], *((1, 1) if node.flags & x.KEEP_DIMS else ()), source[-1]


def _resized(node: x.Node, source: Ints) -> Ints:
    require(len(source) == 4)
    return source[0], node["height"], node["width"], source[3]


def _padded(node: x.Node, source: Ints) -> Ints:
    require(len(node["before"]) == len(node["after"]) == len(source))
    return tuple(map(sum, zip(node["before"], source, node["after"], strict=True)))


def _transposed(node: x.Node, source: Ints) -> Ints:
    require(source and node["rank"] == len(source) and sorted(node["perm"]) == list(range(len(source))))
    return tuple(source[axis] for axis in node["perm"])


def _reshaped(node: x.Node, source: Ints) -> Ints:
    shape = node["shape"]
    require(node["rank"] == len(shape) and shape.count(0) <= 1)
    inferred = math.prod(source) // math.prod(filter(None, shape))
    sizes = tuple(size or inferred for size in shape)
    require(math.prod(sizes) == math.prod(source))
    return sizes


def _sliced(node: x.Node, source: Ints) -> Ints:
    require(source and node["rank"] == len(node["offsets"]) == len(node["sizes"]) == len(source))
    axes = list(zip(node["offsets"], node["sizes"], source, strict=True))
    # A size of 0 keeps the whole axis. Releases differ on one that also has an offset, or reaches past the end.
    require(all(offset + size <= whole if size else not offset for offset, size, whole in axes))
    return tuple(size or whole for _, size, whole in axes)


def _joined(node: x.Node, first: Ints, *others: Ints) -> Ints:
    axis = node["axis"]
    require(axis < len(first) and all(len(other) == len(first) for other in others))
    require(all((other[:axis], other[axis + 1 :]) == (first[:axis], first[axis + 1 :]) for other in others))
    return *first[:axis], first[axis] + sum(other[axis] for other in others), *first[axis + 1 :]


_RULES: dict[str, Callable[..., Ints]] = {
    **dict.fromkeys(kinds.UNARY, _same),
    **dict.fromkeys(kinds.BINARY, _broadcast),
    **dict.fromkeys(kinds.CONVOLUTIONS, _convolution),
    **dict.fromkeys(kinds.POOLS, _pool),
    **dict.fromkeys(kinds.CONCATENATIONS, _joined),
    "ArgMaxPooling2d": _tiled,
    "BatchMatrixMultiply": _product,
    "ConvTranspose2d": _transposed_convolution,
    "FullyConnected": _fully_connected,
    "GlobalAvgPooling2d": _mean,
    "Softmax": _softmax,
    "StaticConstantPad": _padded,
    "StaticReshape": _reshaped,
    "StaticResizeBilinear2D": _resized,
    "StaticSlice": _sliced,
    "StaticTranspose": _transposed,
}


def has_rule(node: x.Node) -> bool:
    return node.kind in _RULES


def result_sizes(node: x.Node, operands: Sequence[Ints]) -> Ints:
    """Raises Unfit if the operands do not suit the node, or anything is empty."""
    require(all(map(all, operands)))
    sizes = _RULES[node.kind](node, *operands)
    require(min(sizes, default=1) > 0 and len(sizes) <= x.MAX_RANK)
    return sizes
