"""Operators that read or write the elements that another tensor, or a range, picks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Follow, NamedCut
from snugfit.ops.families.common import Array
from snugfit.ops.record import CutRule, FoldRule, Operator
from snugfit.ops.shaping import indexing as shapes
from snugfit.ops.shaping.rule import Unknown, like_input


def _in_range(indices: Array, count: int) -> bool:
    return indices.dtype.kind == "i" and not ((indices < 0) | (indices >= count)).any()


def _taken(input: Array, dim: int, index: Array) -> Array | None:
    return input.take(index, dim) if _in_range(index, input.shape[dim]) else None


def _can_be_gathered(input: Tensor, dim: int, index: Tensor) -> bool:
    rank = len(input.sizes)
    others = (axis for axis in range(rank) if axis != dim % rank)
    return len(index.sizes) == rank and all(index.sizes[axis] <= input.sizes[axis] for axis in others)


def _gathered(np: Any, input: Array, dim: int, index: Array) -> Array | None:
    used = tuple(slice(None if axis == dim % input.ndim else size) for axis, size in enumerate(index.shape))
    return np.take_along_axis(input[used], index, dim) if _in_range(index, input.shape[dim]) else None


def _cut_look_up(axis: int, indices: Tensor) -> NamedCut | None:
    return NamedCut({"indices": Follow(axis)}) if axis < len(indices.sizes) else None


def _cut_index(axis: int, indices: Sequence[Tensor | None]) -> NamedCut | None:
    only = indices[0] if len(indices) == 1 else None
    return _cut_look_up(axis, only) if only and only.dtype.name in ("int32", "int64") else None


def _cut_selection(axis: int, input: Tensor, dim: int, index: Tensor) -> NamedCut | None:
    if len(index.sizes) != 1:
        return None
    return NamedCut({"index": Follow(0)} if dim % len(input.sizes) == axis else {"input": Follow(axis)})


def _update(inputs: str) -> Operator:
    """It copies `input` whole, then changes parts of the copy. In place, the copy is a memcpy onto itself, which GCC
    and Clang require every C library to allow. index_put_ avoids it, but fails on negative indices."""
    return Operator(f"input, {inputs} -> out", in_place="input", shape=like_input)


RECORDS = {
    "embedding.out": Operator(
        "weight: 2d, indices, padding_idx: int, scale_grad_by_freq: bool, sparse: bool -> out",
        fold=FoldRule(lambda weight, indices: _taken(weight, 0, indices)),
        cut=CutRule(_cut_look_up),
        shape=shapes.looked_up,
    ),
    "index.Tensor_out": Operator("input, indices: indices -> out", cut=CutRule(_cut_index), shape=shapes.indexed),
    "index_select.out": Operator(
        "input, dim: dim, index -> out", fold=FoldRule(_taken), cut=CutRule(_cut_selection), shape=shapes.index_selected
    ),
    "gather.out": Operator(
        "input, dim: dim, index, sparse_grad: bool -> out",
        valid=_can_be_gathered,
        fold=FoldRule(_gathered),
        shape=lambda index: index,
    ),
    "masked_select.out": Operator("input, mask -> out", shape=shapes.masked),
    "masked_scatter.out": Operator(
        "input, mask, source -> out", shape=lambda need, input, mask: need.broadcast(input, mask)
    ),
    "nonzero.out": Operator("input -> out", shape=shapes.nonzero),
    "repeat_interleave.Tensor_out": Operator(
        "repeats, output_size: int? -> out",
        shape=lambda output_size: (Unknown() if output_size is None else output_size,),
    ),
    "index_put.out": replace(_update("indices: indices, values, accumulate: bool"), writes_from_nothing=True),
    "index_put_": Operator(
        "input: modified, indices: indices, values, accumulate: bool -> out: alias",
        updates_input=True,
        shape=like_input,
    ),
    "scatter.src_out scatter_add.out": replace(_update("dim: dim, index, src"), writes_from_nothing=True),
    "scatter.value_out": replace(_update("dim: dim, index, value: number"), writes_from_nothing=True),
    "select_scatter.out": _update("src, dim: dim, index: int"),
    "slice_scatter.out": _update("src, dim: dim, start: int?, end: int?, step: positive"),
}
