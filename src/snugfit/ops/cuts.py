"""How each operator can compute a range of its result, along one axis, from ranges of its operands.

No rule offers an axis that the operator reduces over, so no sum is ever reordered.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Cut, Follow, Rule, with_size
from snugfit.ops.cuts_windows import convolution, nearest, planes, pool
from snugfit.ops.facts import Kernels, Path, is_contiguous, lanes, special_path
from snugfit.ops.table import SIGNATURES

_MATRIX_ROWS = 8  # with fewer, a BLAS spends its time repacking the other operand
_JOINABLE = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")


def pointwise(axis: int, result: Tensor, *args: Any) -> Cut:
    follows = {}
    for position, arg in enumerate(args):
        own = axis - len(result.sizes) + len(arg.sizes) if isinstance(arg, Tensor) else -1
        if own >= 0 and arg.sizes[own] > 1:
            follows[position] = Follow(own)
    return Cut(follows)


def _broadcasting(axis: int, result: Tensor, *args: Any) -> Cut | None:
    """The kernels broadcast as if the result were row-major. In another order, their answer depends on the shape."""
    tensors = [result, *(arg for arg in args if isinstance(arg, Tensor))]
    alike = len({(tensor.sizes, tensor.dim_order) for tensor in tensors}) == 1
    return pointwise(axis, result, *args) if alike or all(map(is_contiguous, tensors)) else None


def _resized(position: int, rule: Rule) -> Rule:
    """For an operator that is told its result's shape."""

    def cut(axis: int, result: Tensor, *args: Any) -> Cut | None:
        found = rule(axis, result, *args)
        return found and replace(found, literals=lambda rows, _: {position: with_size(result.sizes, axis, rows)})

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


def _group_norm(axis: int, result: Tensor, source: Tensor, *args: Any) -> Cut | None:
    weight, bias, _, channels, _, groups, _ = args
    if axis != 1:
        return Cut({0: Follow(0)}, literals=lambda rows, _: {3: rows}) if axis == 0 else None
    grain = channels // groups
    follows = {position: Follow(0, grain, grain) for position, arg in ((1, weight), (2, bias)) if arg}
    return Cut({0: Follow(1, grain, grain), **follows}, grain, lambda rows, _: {4: rows, 6: rows // grain})


def _selected(axis: int, result: Tensor, source: Tensor, dim: int, indices: Tensor) -> Cut | None:
    if len(indices.sizes) != 1:
        return None
    return Cut({2: Follow(0)} if dim % len(result.sizes) == axis else {0: Follow(axis)})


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


def _named(names: str, rule: Rule, namespace: str = "aten") -> dict[str, Rule]:
    return {f"{namespace}::{name}": rule for name in names.split()}


_ANY_DIM_ORDER: dict[str, Rule] = {
    **{name: _broadcasting for name, signature in SIGNATURES.items() if signature.broadcasts},
    **_named("_clone_dim_order.out _to_dim_order_copy.out", pointwise, "dim_order_ops"),
    "aten::convolution.out": convolution,
}
_ROW_MAJOR: dict[str, Rule] = {
    **_named("_to_copy.out clone.out", pointwise),
    **_named("quantize_per_tensor.out dequantize_per_tensor.out", pointwise, "quantized_decomposed"),
    **_named("_softmax.out _log_softmax.out slice_copy.Tensor_out", _except_along(1)),
    **_named("amax.out amin.out any.out mean.out sum.IntList_out var.correction_out var.out", _reduction),
    **_named("argmax.out argmin.out", _reduction),
    **_named("reflection_pad2d.out replication_pad2d.out", planes),
    **_named("embedding.out index.Tensor_out", _looked_up),
    **_named("_adaptive_avg_pool2d.out upsample_bilinear2d.vec_out", planes),
    "aten::_native_batch_norm_legit_no_training.out": _batch_norm,
    # Unlike the others, it reduces over nothing if its list is empty.
    "aten::any.dims_out": lambda axis, result, x, dims, _: None if dims == () else _reduction(axis, result, x, dims),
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
    "aten::index_select.out": _selected,
    "aten::linear.out": _rows,
    "aten::mm.out": _mm,
    "aten::max_pool2d_with_indices.out": lambda axis, result, _, *args: pool(axis, axis - len(result.sizes) + 2, *args),
    "aten::native_group_norm.out": _group_norm,
    "aten::native_layer_norm.out": _layer_norm,
    "aten::permute_copy.out": lambda axis, result, _, dims: Cut({0: Follow(dims[axis] % len(dims))}),
    "aten::select_copy.int_out": lambda axis, _, source, dim, __: Cut(
        {0: Follow(axis + (dim % len(source.sizes) <= axis))}
    ),
    "aten::transpose_copy.int_out": _transposed,
    "aten::upsample_nearest2d.vec_out": nearest,
}


def cut_along(
    name: str, inputs: Sequence[Any], results: Sequence[Tensor], axis: int, more: Mapping[str, Rule]
) -> Cut | None:
    """`inputs` are the arguments before the results. `more` has rules that depend on the target."""
    rule = more.get(name) or _ANY_DIM_ORDER.get(name)
    members = (t for arg in (*inputs, *results) for t in (arg if isinstance(arg, tuple) else (arg,)))
    tensors = [member for member in members if isinstance(member, Tensor)]
    if not rule and all(map(is_contiguous, tensors)):
        rule = _ROW_MAJOR.get(name)
    if any(tensor.dtype.name not in _JOINABLE for tensor in tensors):
        return None  # the cat kernel could not put the pieces together
    if any(isinstance(arg, Tensor) and not arg.nbytes for arg in inputs[:2]):
        return None  # kernels have paths of their own for nothing
    try:
        cut = rule(axis, results[0], *inputs) if rule else None
        if not cut or not _is_consistent(cut, inputs, results[0].sizes[axis]):
            return None
        return _on_the_same_path(name, cut, inputs, results[0], axis)
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
        return None  # arguments that the kernel would refuse


def _on_the_same_path(name: str, cut: Cut, inputs: Sequence[Any], result: Tensor, axis: int) -> Cut | None:
    """Kernels tell a size of 1 from all others, and count elements in vectors, so two sizes of piece say it all."""

    def path(grains: int) -> Path | None:
        args = [*inputs, replace(result, sizes=with_size(result.sizes, axis, grains * cut.grain))]
        for position, follow in cut.follows.items():
            if isinstance(operand := args[position], Tensor):
                rows = (grains - 1) * follow.stride + follow.span
                args[position] = replace(operand, sizes=with_size(operand.sizes, follow.axis, rows))
        return special_path(SIGNATURES[name], args, Kernels())

    whole, width = special_path(SIGNATURES[name], [*inputs, result], Kernels()), lanes(SIGNATURES[name], Kernels())
    grains = next((count for count in (1, 2) if path(count) == whole), None)
    if grains is None:
        return None
    row = math.prod(result.sizes) // result.sizes[axis]
    multiple = math.lcm(grains * cut.grain, width // math.gcd(width, row))
    return replace(cut, multiple=multiple) if result.sizes[axis] >= 2 * multiple or multiple == cut.grain else None


def _is_consistent(cut: Cut, inputs: Sequence[Any], rows: int) -> bool:
    """The rule, applied to whole operands, must give the whole result."""
    return all(
        follow.stride > 0 and cut.rows_from(tensor.sizes[follow.axis], follow) * cut.grain == rows
        for position, follow in cut.follows.items()
        for tensor in (inputs[position] if isinstance(inputs[position], tuple) else (inputs[position],))
    )
