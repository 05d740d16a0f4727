"""How each operator can compute a range of its result, along one axis, from ranges of its operands.

No rule offers an axis that the operator reduces over, so no sum is ever reordered.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from snugfit.ops.in_place import is_contiguous
from snugfit.ops.signatures import SIGNATURES
from snugfit.pte.program import Tensor

_MATRIX_ROWS = 8  # with fewer, a BLAS spends its time repacking the other operand


@dataclass(frozen=True)
class Follow:
    """Grain g of the result needs rows [g * stride - padding, g * stride - padding + span) of this operand."""

    axis: int
    stride: int = 1
    span: int = 1
    padding: int = 0


@dataclass(frozen=True)
class Cut:
    """Arguments that do not follow are needed whole. Further results are cut along the same axis."""

    follows: Mapping[int, Follow]  # by position; a list's members all follow alike
    grain: int = 1  # rows of the result come in multiples of this
    # New literal arguments by position, given the rows of the piece and whether it keeps the padding on this axis.
    literals: Callable[[int, bool], Mapping[int, Any]] = lambda rows, padded: {}
    rounds_up: bool = False  # a last, partial window counts
    fewest_rows: int = 1
    work: int = 1  # multiplications for each element of the result
    scratch: Callable[[Sequence[Any]], int] | None = None  # bytes, given the arguments of the piece

    def rows_from(self, rows: int, follow: Follow) -> int:
        """How many rows the operator makes of so many, padded at both ends."""
        count = (rows + 2 * follow.padding - follow.span + (follow.stride - 1) * self.rounds_up) // follow.stride + 1
        return count - (self.rounds_up and (count - 1) * follow.stride >= rows + follow.padding)


Rule = Callable[..., Cut | None]  # takes the axis, the first result, and the arguments


def _with(sizes: Sequence[int], axis: int, rows: int) -> tuple[int, ...]:
    return (*sizes[:axis], rows, *sizes[axis + 1 :])


def pointwise(axis: int, result: Tensor, *args: Any) -> Cut:
    follows = {}
    for position, arg in enumerate(args):
        own = axis - len(result.sizes) + len(arg.sizes) if isinstance(arg, Tensor) else -1
        if own >= 0 and arg.sizes[own] > 1:
            follows[position] = Follow(own)
    return Cut(follows)


def _resized(position: int, rule: Rule) -> Rule:
    """For an operator that is told its result's shape."""

    def cut(axis: int, result: Tensor, *args: Any) -> Cut | None:
        found = rule(axis, result, *args)
        return found and replace(found, literals=lambda rows, _: {position: _with(result.sizes, axis, rows)})

    return cut


def _except_along(position: int) -> Rule:
    """For an operator that works along the axis named by one argument, and keeps the others."""
    return lambda axis, result, *args: None if args[position] % len(result.sizes) == axis else Cut({0: Follow(axis)})


def _reduction(axis: int, result: Tensor, source: Tensor, dims: Any, *_: Any) -> Cut | None:
    rank = len(source.sizes)
    reduced = {dim % rank for dim in ((dims,) if isinstance(dims, int) else dims or range(rank))}
    kept = [dim for dim in range(rank) if len(result.sizes) == rank or dim not in reduced]
    return Cut({0: Follow(kept[axis])}, work=math.prod(source.sizes[dim] for dim in reduced))


def _transposed(axis: int, result: Tensor, source: Tensor, first: int, second: int) -> Cut:
    first, second = first % len(source.sizes), second % len(source.sizes)
    return Cut({0: Follow({first: second, second: first}.get(axis, axis))})


def _joined(axis: int, result: Tensor, parts: Sequence[Tensor], dim: int) -> Cut | None:
    regular = all(part.nbytes and part.dtype == result.dtype for part in parts)
    return Cut({0: Follow(axis)}) if regular and dim % len(result.sizes) != axis else None


def _padded(axis: int, result: Tensor, source: Tensor, pads: Sequence[int], *_: Any) -> Cut | None:
    at = 2 * (len(result.sizes) - 1 - axis)
    return None if any(pads[at : at + 2]) else Cut({0: Follow(axis)})


def _batch_norm(axis: int, result: Tensor, *args: Any) -> Cut:
    statistics = {position: Follow(0) for position in range(1, 5) if axis == 1 and args[position]}
    return Cut({0: Follow(axis), **statistics})


def _layer_norm(axis: int, result: Tensor, source: Tensor, shape: Sequence[int], *_: Any) -> Cut | None:
    return Cut({0: Follow(axis)}) if axis < len(source.sizes) - len(shape) else None


def _rows(axis: int, result: Tensor, left: Tensor, *_: Any) -> Cut | None:
    last = axis == len(result.sizes) - 1
    return None if last else Cut({0: Follow(axis)}, fewest_rows=_MATRIX_ROWS, work=left.sizes[-1])


def _mm(axis: int, _: Tensor, left: Tensor, __: Tensor) -> Cut:
    """Rows come from rows of the left operand, and columns from columns of the right."""
    return Cut({axis: Follow(axis)}, fewest_rows=_MATRIX_ROWS, work=left.sizes[-1])


def _addmm(axis: int, result: Tensor, bias: Tensor, left: Tensor, right: Tensor, *_: Any) -> Cut:
    follows = {**pointwise(axis, result, bias).follows, 1 + axis: Follow(axis)}
    return replace(_mm(axis, result, left, right), follows=follows)


def _bmm(axis: int, result: Tensor, left: Tensor, _: Tensor) -> Cut | None:
    return Cut({0: Follow(0), 1: Follow(0)}, work=left.sizes[-1]) if axis == 0 else _rows(axis, result, left)


def _looked_up(axis: int, result: Tensor, table: Tensor, indices: Any, *_: Any) -> Cut | None:
    if isinstance(indices, tuple):
        if len(indices) != 1 or indices[0].dtype.name not in ("int32", "int64"):
            return None
        indices = indices[0]
    return Cut({1: Follow(axis)}) if axis < len(indices.sizes) else None


def each(values: Sequence[int], count: int, default: Sequence[int] = ()) -> tuple[int, ...]:
    """An argument with one entry for each spatial axis; it may give one for all, or none."""
    return tuple(values or default) * (count // len(values or default))


def band(axis: int, spatial: int, kernel: Sequence[int], steps: Sequence[Sequence[int]], position: int) -> Cut | None:
    """Rows of a sliding window. `steps` are stride, padding and dilation; the padding is argument `position`."""
    stride, padding, dilation = (each(values, len(kernel)) for values in steps)
    span = dilation[spatial] * (kernel[spatial] - 1) + 1
    if not 0 <= padding[spatial] < span:
        return None
    follow = Follow(axis, stride[spatial], span, padding[spatial])
    return Cut({0: follow}, literals=lambda _, padded: {} if padded else {position: _with(padding, spatial, 0)})


def _convolution(
    axis: int, result: Tensor, source: Tensor, weight: Tensor, bias: Tensor | None, *args: Any
) -> Cut | None:
    stride, padding, dilation, transposed, _, groups = args
    cut: Cut | None
    if axis == 0:
        cut = Cut({0: Follow(0)})
    elif transposed:
        return None
    elif axis > 1:
        cut = band(axis, axis - 2, weight.sizes[2:], (stride or (1,), padding or (0,), dilation or (1,)), 4)
    else:
        grain = result.sizes[1] // groups if groups > 1 else 1
        filters, channels = Follow(0, grain, grain), Follow(1, weight.sizes[1], weight.sizes[1])
        follows = {1: filters, **({2: filters} if bias else {}), **({0: channels} if groups > 1 else {})}
        cut = Cut(follows, grain, lambda rows, _: {8: rows // grain} if groups > 1 else {})
    return cut and replace(cut, work=math.prod(weight.sizes[1:]))


def pool(
    axis: int, spatial: int, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], *rest: Any
) -> Cut | None:
    """`rest` is the dilation and whether the output size rounds up. A negative `spatial` is a batch or channel axis."""
    kernel = each(kernel, 2)
    cut = Cut({0: Follow(axis)})
    found = (
        band(axis, spatial, kernel, (stride or kernel, padding or (0,), rest[0] or (1,)), 3) if spatial >= 0 else cut
    )
    return found and replace(found, rounds_up=bool(rest[1]), work=math.prod(kernel))


def _planes(axis: int, result: Tensor, *_: Any) -> Cut | None:
    return Cut({0: Follow(axis)}) if axis < len(result.sizes) - 2 else None


def _nearest(axis: int, result: Tensor, source: Tensor, size: Sequence[int] | None, scales: Any) -> Cut | None:
    factors = [new / old for new, old in zip(result.sizes[2:], source.sizes[2:], strict=True)]
    # The kernel finds the source row in floating point, which is exact only for a power of two.
    if axis < 2 or not all(factor in (1, 2, 4, 8, 16) for factor in factors) or (scales and list(scales) != factors):
        return _planes(axis, result)
    return Cut(
        {0: Follow(axis)}, int(factors[axis - 2]), lambda rows, _: {1: _with(size, axis - 2, rows)} if size else {}
    )


def _named(names: str, rule: Rule, namespace: str = "aten") -> dict[str, Rule]:
    return {f"{namespace}::{name}": rule for name in names.split()}


_ANY_DIM_ORDER: dict[str, Rule] = {
    **{name: pointwise for name, signature in SIGNATURES.items() if signature.broadcasts},
    **_named("_clone_dim_order.out _to_dim_order_copy.out", pointwise, "dim_order_ops"),
    "aten::convolution.out": _convolution,
}
_ROW_MAJOR: dict[str, Rule] = {
    **_named("_to_copy.out clone.out", pointwise),
    **_named("quantize_per_tensor.out dequantize_per_tensor.out", pointwise, "quantized_decomposed"),
    **_named("_softmax.out _log_softmax.out slice_copy.Tensor_out", _except_along(1)),
    **_named("amax.out amin.out any.dims_out any.out mean.out sum.IntList_out var.correction_out var.out", _reduction),
    **_named("embedding.out index.Tensor_out", _looked_up),
    **_named("_adaptive_avg_pool2d.out upsample_bilinear2d.vec_out", _planes),
    "aten::_native_batch_norm_legit_no_training.out": _batch_norm,
    "aten::addmm.out": _addmm,
    "aten::avg_pool2d.out": lambda axis, result, _, *a: pool(
        axis, axis - len(result.sizes) + 2, a[0], a[1], a[2], (), a[3]
    ),
    "aten::bmm.out": _bmm,
    "aten::cat.out": _joined,
    "aten::constant_pad_nd.out": _padded,
    "aten::expand_copy.out": _resized(1, pointwise),
    "aten::full.out": _resized(0, pointwise),
    "aten::full_like.out": lambda *_: Cut({}),
    "aten::linear.out": _rows,
    "aten::mm.out": _mm,
    "aten::max_pool2d_with_indices.out": lambda axis, result, _, *args: pool(axis, axis - len(result.sizes) + 2, *args),
    "aten::native_layer_norm.out": _layer_norm,
    "aten::permute_copy.out": lambda axis, result, _, dims: Cut({0: Follow(dims[axis] % len(dims))}),
    "aten::select_copy.int_out": lambda axis, _, source, dim, __: Cut(
        {0: Follow(axis + (dim % len(source.sizes) <= axis))}
    ),
    "aten::transpose_copy.int_out": _transposed,
    "aten::upsample_nearest2d.vec_out": _nearest,
}


def cut_along(
    name: str, inputs: Sequence[Any], results: Sequence[Tensor], axis: int, more: Mapping[str, Rule]
) -> Cut | None:
    """`inputs` are the arguments before the results. `more` has rules that depend on the target."""
    rule = _ANY_DIM_ORDER.get(name) or more.get(name)
    if not rule:
        tensors = (t for arg in (*inputs, *results) for t in (arg if isinstance(arg, tuple) else (arg,)))
        rule = _ROW_MAJOR.get(name) if all(is_contiguous(t) for t in tensors if isinstance(t, Tensor)) else None
    try:
        cut = rule(axis, results[0], *inputs) if rule else None
        return cut if cut and _is_consistent(cut, inputs, results[0].sizes[axis]) else None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
        return None  # arguments that the kernel would refuse


def _is_consistent(cut: Cut, inputs: Sequence[Any], rows: int) -> bool:
    """The rule, applied to whole operands, must give the whole result."""
    return all(
        follow.stride > 0 and cut.rows_from(tensor.sizes[follow.axis], follow) * cut.grain == rows
        for position, follow in cut.follows.items()
        for tensor in (inputs[position] if isinstance(inputs[position], tuple) else (inputs[position],))
    )
