"""Operators that combine the elements along some axes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Follow, NamedCut
from snugfit.ops.facts import Kernels, Path, is_float
from snugfit.ops.families.common import EXCEPT_ALONG_DIM
from snugfit.ops.record import CutRule, Operator
from snugfit.ops.shaping import reductions as shapes
from snugfit.ops.shaping.rule import like_input, single

_TOPK_ENTRY_BYTES = 16  # an element and its 64-bit index


def _cut(axis: int, input: Tensor, dim: int | Sequence[int] | None, result: Tensor) -> NamedCut | None:
    rank = len(input.sizes)
    reduced = {each % rank for each in ((dim,) if isinstance(dim, int) else dim or range(rank))}
    kept = [each for each in range(rank) if len(result.sizes) == rank or each not in reduced]
    if len(kept) != len(result.sizes):
        return None
    return NamedCut({"input": Follow(kept[axis])}, work=math.prod(input.sizes[each] for each in reduced))


def _cut_any(axis: int, input: Tensor, dim: Sequence[int] | None, result: Tensor) -> NamedCut | None:
    """Unlike the others, it reduces over nothing if its list is empty."""
    return _cut(axis, input, dim, result) if dim or dim is None else None


def _sum_path(kernels: Kernels, input: Tensor, dim: Sequence[int] | None, result: Tensor) -> Path | None:
    if not kernels.may_be_optimized or not dim or len(dim) != 1 or input.dtype != result.dtype:
        return None
    if math.prod(input.sizes[dim[0] % len(input.sizes) + 1 :]) == 1:
        # It adds integers as floats too, so that a large sum depends on the order.
        return Path("the optimized kernel adds adjacent elements in another order", only_rounds=is_float(input))
    return None


def _topk_bytes(input: Tensor, dim: int) -> int:
    sizes = input.sizes or (1,)
    return _TOPK_ENTRY_BYTES * sizes[dim % len(sizes)] if input.nbytes else 0


def _total(inputs: str) -> Operator:
    """It has an answer for no elements too."""
    return Operator(f"{inputs} -> out", writes_from_nothing=True, shape=shapes.reduced)


_CUT = CutRule(_cut)
_MEAN = replace(_total("input, dim: dims?, keepdim: bool, dtype: int?"), cut=_CUT)

RECORDS = {
    "mean.out": _MEAN,
    "sum.IntList_out": replace(_MEAN, path=_sum_path),
    "mean.dtype_out prod.out": _total("input, dtype: int?"),
    "prod.int_out": _total("input, dim: dim, keepdim: bool, dtype: int?"),
    "var.out": replace(_total("input, dim: dims?, unbiased: bool, keepdim: bool"), cut=_CUT),
    "var.correction_out": replace(_total("input, dim: dims?, correction: number?, keepdim: bool"), cut=_CUT),
    "var_mean.correction_out": Operator(
        "input, dim: dims?, correction: number?, keepdim: bool -> out0, out1", shape=shapes.reduced
    ),
    "any.all_out": _total("input"),
    "any.out": replace(_total("input, dim: dim, keepdim: bool"), cut=_CUT),
    "any.dims_out": replace(
        _total("input, dim: dims?, keepdim: bool"), cut=CutRule(_cut_any), shape=shapes.reduced_if_named
    ),
    "amax.out amin.out": Operator("input, dim: dims, keepdim: bool -> out", cut=_CUT, shape=shapes.reduced),
    "argmax.out argmin.out": Operator(
        "input, dim: dim?, keepdim: bool -> out", is_step=True, cut=_CUT, shape=shapes.reduced
    ),
    "max.unary_out min.unary_out": Operator("input -> out", is_step=True, shape=single),
    "max.dim_max": Operator("input, dim: dim, keepdim: bool -> max, max_values", is_step=True, shape=shapes.reduced),
    "min.dim_min": Operator("input, dim: dim, keepdim: bool -> min, min_indices", is_step=True, shape=shapes.reduced),
    "topk.values": Operator(
        "input, k: int, dim: int, largest: bool, sorted: bool -> values, indices",
        is_step=True,
        temp_bytes=_topk_bytes,
        shape=shapes.largest,
    ),
    "cumsum.out": Operator("input, dim: dim, dtype: int? -> out", cut=EXCEPT_ALONG_DIM, shape=like_input),
    "_fft_c2r.out": Operator("input, dim: dims, normalization: int, last_dim_size: int -> out", shape=shapes.signal),
    "_fft_r2c.out": Operator("input, dim: dims, normalization: int, onesided: bool -> out", shape=shapes.spectrum),
    "_cdist_forward.out": Operator("x1, x2, p: number, compute_mode: int? -> out", shape=shapes.distances),
    "_pdist_forward.out": Operator("input, p: number -> out", shape=lambda input: (input[0] * (input[0] - 1) // 2,)),
}
