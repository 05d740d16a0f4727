"""Which elements of its operands each element of a node's result depends on. As for kernels, silence is strictest."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.verifier.reading_rules import broadcast, same
from snugfit.verifier.reads import Along, Arg, Axes, Reads
from snugfit.verifier.rules import require
from snugfit.verifier.xnnpack.sizes import span_of
from snugfit.verifier.xnnpack.stages import Work

_EXACT_ROWS = 1 << 20  # up to here, a resize finds its place exactly in float32


def _dims_per_token(value: x.Value) -> int:
    """The last so many dims share a scale that is found at run time."""
    if value.datatype not in ("qdint8", "qpint8"):
        return 0
    require(isinstance(value.quantization, x.PerToken) and value.quantization.nonbatch_dims > 0)
    assert isinstance(value.quantization, x.PerToken)
    return value.quantization.nonbatch_dims


def _elementwise(work: Work, result: Arg, *operands: Arg) -> list[Axes]:
    *inputs, made = work.values
    require(len(operands) == len(inputs) and not any(map(_dims_per_token, inputs)))
    if dims := _dims_per_token(made):
        return [same(range(result.rank - dims))]
    require(all(isinstance(value.quantization, x.PerTensor | None) for value in work.values))
    return [broadcast(operand, result) for operand in operands]


def _rows(work: Work, result: Arg, *_: Arg) -> list[Axes]:
    require(_dims_per_token(work.values[0]) <= 1)
    return [same(range(result.rank - 1))]


def _product(work: Work, result: Arg, left: Arg, right: Arg | None = None) -> list[Axes]:
    require(_dims_per_token(work.values[0]) <= 1 and not _dims_per_token(work.values[1]))
    rows = broadcast(left, result) | {left.rank - 2: Along(result.rank - 2)}
    del rows[left.rank - 1]
    if not right:
        require(all(size == 1 for size in work.sizes[1][:-2]))
        return [rows]
    require(isinstance(work.values[1].quantization, x.PerTensor | None))
    batch = {axis: along for axis, along in broadcast(right, result).items() if axis < right.rank - 2}
    return [rows, batch | {right.rank - (2 if work.node.flags & x.TRANSPOSED_WEIGHTS else 1): Along(result.rank - 1)}]


def _image(rows: Callable[[x.Node, int, int], Along | None]) -> Callable[..., list[Axes]]:
    def rule(work: Work, result: Arg, source: Arg, *_: Arg) -> list[Axes]:
        if dims := _dims_per_token(work.values[0]):
            require(dims == 3)
            return [same((0,))]
        along = rows(work.node, source.sizes[1], result.sizes[1])
        return [same((0,)) | ({1: along} if along else {})]

    return rule


def _windows(node: x.Node, _: int, __: int) -> Along | None:
    if node.flags & x.SAME_PADDING:
        return None
    return Along(1, node["stride_height"], span_of(node, "height"), node["top"], after=node["bottom"])


def _spread(node: x.Node, height: int, made: int) -> Along | None:
    """Row i adds to the rows from `i * stride - top` on, so each `stride` rows read a few around their own."""
    stride, top = node["stride_height"], node["top"]
    if made != stride * height or node.flags & x.SAME_PADDING:
        return None
    before, after = max(span_of(node, "height") - 1 - top, 0) // stride, (stride - 1 + top) // stride
    return Along(1, 1, before + 1 + after, before, grain=stride, phased=True, after=after)


def _interpolated(node: x.Node, height: int, made: int) -> Along | None:
    """Between pixel centres, and by a power of two, each row's weights depend only on its place in its group."""
    factor, left = divmod(made, height)
    if node.flags & (x.LEGACY_RESIZE | x.ALIGN_CORNERS) or left or factor.bit_count() != 1 or made > _EXACT_ROWS:
        return None
    return Along(1, 1, 3, 1, grain=factor, phased=True)


def _mean(_: Work, __: Arg, source: Arg) -> list[Axes]:
    return [same(range(source.rank - 3))]


def _padded(work: Work, _: Arg, __: Arg) -> list[Axes]:
    pairs = zip(work.node["before"], work.node["after"], strict=True)
    return [same([axis for axis, pair in enumerate(pairs) if not any(pair)])]


_RULES: dict[str, Callable[..., list[Axes]]] = {
    **dict.fromkeys(kinds.UNARY | kinds.BINARY, _elementwise),
    **dict.fromkeys(kinds.CONVOLUTIONS | kinds.POOLS, _image(_windows)),
    "BatchMatrixMultiply": _product,
    "ConvTranspose2d": _image(_spread),
    "FullyConnected": _rows,
    "GlobalAvgPooling2d": _mean,
    "Softmax": _rows,
    "StaticConstantPad": _padded,
    "StaticResizeBilinear2D": _image(_interpolated),
}


def reads_of(work: Work, result: Arg, operands: Sequence[Arg]) -> tuple[Reads, bool]:
    """Also whether the rule accounts for the options that the recipe leaves out. Raises Unfit if there is no rule."""
    require(work.node.kind in _RULES and work.operands[:1] == (0,))
    found = _RULES[work.node.kind](work, result, *operands)
    return Reads(dict(zip(operands, found, strict=False))), 1 in found[0]
