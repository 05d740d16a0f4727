"""Operators that move elements by a fixed pattern: copies, conversions, views, splits and joins."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Follow, NamedCut, with_size
from snugfit.ops.families.common import (
    EACH_ELEMENT,
    EACH_ELEMENT_OF_SIZE,
    EXCEPT_ALONG_DIM,
    Array,
    broadcasts_to,
    cast,
)
from snugfit.ops.record import CopyRule, CutRule, FoldRule, Operator, ShapeRule
from snugfit.ops.shaping import moves as shapes
from snugfit.ops.shaping.rule import like_input, not_resized, of_size

_Offsets = tuple[int, ...] | None


def _same(input: Tensor, result: Tensor) -> _Offsets:
    return (0,) if (input.sizes, input.dim_order) == (result.sizes, result.dim_order) else None


def _reshaped(input: Tensor, result: Tensor) -> _Offsets:
    return (0,) if input.nbytes == result.nbytes else None


def _is_permutation(input: Tensor, dims: Sequence[int], result: Tensor) -> bool:
    return len(dims) == len(input.sizes) == len(result.sizes) == len({dim % len(input.sizes) for dim in dims})


def _permuted(input: Tensor, dims: Sequence[int], result: Tensor) -> _Offsets:
    moved = [dim % len(dims) for dim in dims if input.sizes[dim] != 1]
    return _reshaped(input, result) if moved == sorted(moved) else None


def _swapped(input: Tensor, dim0: int, dim1: int) -> list[int]:
    dims = list(range(len(input.sizes)))
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return dims


def _row_bytes(tensor: Tensor, dim: int) -> int | None:
    """The bytes in one step along `dim`, if nothing lies outside it."""
    dim %= len(tensor.sizes)
    outer, inner = tensor.sizes[:dim], tensor.sizes[dim + 1 :]
    return math.prod(inner) * tensor.dtype.itemsize if math.prod(outer) == 1 else None


def _sliced(input: Tensor, dim: int, start: int | None, end: int | None, step: int) -> _Offsets:
    rows, size = range(input.sizes[dim])[start:end:step], _row_bytes(input, dim)
    if len(rows) == input.sizes[dim]:
        return (0,)
    return (rows.start * size,) if size and (step == 1 or len(rows) == 1) else None


def _from_row(input: Tensor, dim: int, index: int) -> _Offsets:
    size = _row_bytes(input, dim) if input.sizes[dim] > 1 else input.nbytes
    return (index % input.sizes[dim] * size,) if size else None


def _along(array: Array, dim: int, index: int | slice) -> Array:
    return array[(slice(None),) * (dim % array.ndim) + (index, ...)]


def _laid_end_to_end(parts: Sequence[Tensor]) -> tuple[int, ...]:
    return tuple(accumulate((part.nbytes for part in parts), initial=0))[:-1]


def _joined(tensors: Sequence[Tensor], dim: int, result: Tensor) -> _Offsets:
    complete = sum(part.nbytes for part in tensors) == result.nbytes
    return _laid_end_to_end(tensors) if complete and _row_bytes(result, dim) else None


def _can_be_joined(tensors: Sequence[Tensor], dim: int, result: Tensor) -> bool:
    """The kernel skips an empty part, whatever its shape."""
    rank = len(result.sizes)
    others = with_size(result.sizes, dim % rank, 0)
    shapes = {part.sizes for part in tensors if part.nbytes}
    return all(len(sizes) == rank and with_size(sizes, dim % rank, 0) == others for sizes in shapes)


def _can_be_stacked(tensors: Sequence[Tensor], dim: int, result: Tensor) -> bool:
    dim %= len(result.sizes)
    return {part.sizes for part in tensors} == {result.sizes[:dim] + result.sizes[dim + 1 :]}


def _fold_cat(np: Array, tensors: Sequence[Array], dim: int) -> Array | None:
    parts = [array for array in tensors if array.size]
    return np.concatenate(parts, dim) if parts else None


def _cut_cat(axis: int, tensors: Sequence[Tensor], dim: int, result: Tensor) -> NamedCut | None:
    regular = all(part.nbytes and part.dtype == result.dtype for part in tensors)
    return NamedCut({"tensors": Follow(axis)}) if regular and dim % len(result.sizes) != axis else None


def _cut_padding(axis: int, pad: Sequence[int], result: Tensor) -> NamedCut | None:
    at = 2 * (len(result.sizes) - 1 - axis)
    return None if any(pad[at : at + 2]) else NamedCut({"input": Follow(axis)})


def _reshape(inputs: str, shape: ShapeRule) -> Operator:
    return Operator(
        f"{inputs} -> out",
        valid=lambda input, result: math.prod(input.sizes) == math.prod(result.sizes),
        copy=CopyRule(_reshaped),
        fold=FoldRule(lambda input, result: input.reshape(result.sizes), moves=True),
        shape=shape,
    )


_SAME = CopyRule(_same, any_dim_order=True)
_JOINED = CopyRule(_joined, whole="result", parts="tensors")
_SPLIT = CopyRule(lambda input, dim, result: _laid_end_to_end(result) if _row_bytes(input, dim) else None)
_DIM_ORDER_COPY = Operator(
    "input, non_blocking: bool, dim_order: ints? -> out",
    copy=_SAME,
    cut=replace(EACH_ELEMENT, any_dim_order=True),
    shape=like_input,
)

RECORDS = {
    "alias_copy.out detach_copy.out lift_fresh_copy.out": Operator("input -> out", copy=_SAME, shape=like_input),
    "clone.out": Operator("input, memory_format: int? -> out", copy=_SAME, cut=EACH_ELEMENT, shape=like_input),
    "copy_": Operator(
        "input: overwritten, src, non_blocking: bool -> out: alias",
        updates_input=True,
        copy=CopyRule(lambda input, src: _same(src, input), whole="src", parts="input", any_dim_order=True),
        shape=shapes.copied_into,
    ),
    "_to_copy.out": Operator(
        "input, non_blocking: bool, memory_format: int? -> out",
        copy=_SAME,
        fold=FoldRule(cast),
        cut=EACH_ELEMENT,
        shape=like_input,
    ),
    "dim_order_ops::_to_dim_order_copy.out": replace(_DIM_ORDER_COPY, fold=FoldRule(cast, any_dim_order=True)),
    "dim_order_ops::_clone_dim_order.out": replace(
        _DIM_ORDER_COPY, fold=FoldRule(lambda input: input, moves=True, any_dim_order=True)
    ),
    "squeeze_copy.dim_out": _reshape("input, dim: int", shapes.squeezed),
    "unsqueeze_copy.out": _reshape("input, dim: int", shapes.unsqueezed),
    "squeeze_copy.dims_out": _reshape("input, dim: ints", shapes.squeezed),
    "view_copy.out": _reshape("input, size: ints", shapes.viewed),
    "expand_copy.out": Operator(
        "input, size: ints, implicit: bool -> out",
        valid=lambda input, result: broadcasts_to(input.sizes, result.sizes),
        copy=CopyRule(_reshaped),
        fold=FoldRule(lambda np, input, result: np.broadcast_to(input, result.sizes), moves=True),
        cut=EACH_ELEMENT_OF_SIZE,
        shape=shapes.expanded,
    ),
    "permute_copy.out": Operator(
        "input, dims: dims -> out",
        valid=_is_permutation,
        copy=CopyRule(_permuted),
        fold=FoldRule(lambda input, dims: input.transpose(dims), moves=True),
        cut=CutRule(lambda axis, dims: NamedCut({"input": Follow(dims[axis] % len(dims))})),
        shape=shapes.permuted,
    ),
    "transpose_copy.int_out": Operator(
        "input, dim0: dim, dim1: dim -> out",
        valid=lambda input, result: len(input.sizes) == len(result.sizes),
        copy=CopyRule(lambda input, dim0, dim1, result: _permuted(input, _swapped(input, dim0, dim1), result)),
        fold=FoldRule(lambda input, dim0, dim1: input.swapaxes(dim0, dim1), moves=True),
        cut=CutRule(lambda axis, input, dim0, dim1: NamedCut({"input": Follow(_swapped(input, dim0, dim1)[axis])})),
        shape=shapes.transposed,
    ),
    "t_copy.out": Operator(
        "input -> out",
        valid=lambda input: len(input.sizes) <= 2,
        copy=CopyRule(lambda input: (0,) if 1 in input.sizes else None),
        fold=FoldRule(lambda input: input.T, moves=True),
        shape=lambda input: input[::-1],
    ),
    "slice_copy.Tensor_out": Operator(
        "input, dim: dim, start: int?, end: int?, step: positive -> out",
        copy=CopyRule(_sliced),
        fold=FoldRule(lambda input, dim, start, end, step: _along(input, dim, slice(start, end, step)), moves=True),
        cut=EXCEPT_ALONG_DIM,
        shape=shapes.sliced,
    ),
    "narrow_copy.out": Operator(
        "input, dim: dim, start: int, length: int -> out",
        copy=CopyRule(lambda input, dim, start: _from_row(input, dim, start)),
        shape=shapes.narrowed,
    ),
    "select_copy.int_out": Operator(
        "input, dim: dim, index: int -> out",
        valid=lambda input, dim, index: -input.sizes[dim] <= index < input.sizes[dim],
        copy=CopyRule(_from_row),
        fold=FoldRule(lambda input, dim, index: _along(input, dim, index), moves=True),
        cut=CutRule(lambda axis, input, dim: NamedCut({"input": Follow(axis + (dim % len(input.sizes) <= axis))})),
        shape=shapes.selected,
    ),
    "split_copy.Tensor_out": Operator(
        "input, split_size: int, dim: dim -> out: tensors", is_split=True, copy=_SPLIT, shape=not_resized
    ),
    "split_with_sizes_copy.out": Operator(
        "input, split_sizes: ints, dim: dim -> out: tensors", is_split=True, copy=_SPLIT, shape=shapes.split_by_sizes
    ),
    "unbind_copy.int_out": Operator("input, dim: dim -> out: tensors", copy=_SPLIT, shape=not_resized),
    "cat.out": Operator(
        "tensors: tensors, dim: result_dim -> out",
        valid=_can_be_joined,
        writes_from_nothing=True,
        copy=_JOINED,
        fold=FoldRule(_fold_cat, moves=True),
        cut=CutRule(_cut_cat),
        shape=shapes.joined,
    ),
    "stack.out": Operator(
        "tensors: tensors, dim: result_dim -> out",
        valid=_can_be_stacked,
        copy=_JOINED,
        fold=FoldRule(lambda np, tensors, dim: np.stack(tensors, dim), moves=True),
        shape=shapes.stacked,
    ),
    "constant_pad_nd.out": Operator(
        "input, pad: ints, value: number -> out",
        writes_from_nothing=True,
        cut=CutRule(_cut_padding),
        shape=shapes.padded,
    ),
    "as_strided_copy.out": Operator("input, size: ints, stride: ints, storage_offset: int? -> out", shape=of_size),
    "diagonal_copy.out": Operator("input, offset: int, dim1: dim, dim2: dim -> out", shape=shapes.diagonal),
    "flip.out": Operator("input, dims: dims -> out", shape=like_input),
    "pixel_shuffle.out": Operator("input, upscale_factor: positive -> out", shape=shapes.shuffled),
    "pixel_unshuffle.out": Operator("input, downscale_factor: positive -> out", shape=shapes.unshuffled),
    "repeat.out": Operator("input, repeats: ints -> out", shape=shapes.repeated),
    "roll.out": Operator("input, shifts: ints, dims: dims -> out", shape=like_input),
    "tril.out": Operator("input, diagonal: int -> out", shape=like_input),
    "unfold_copy.out": Operator("input, dimension: dim, size: int, step: positive -> out", shape=shapes.unfolded),
    "view_as_real_copy.out": Operator("input -> out", shape=lambda input: (*input, 2)),
}
