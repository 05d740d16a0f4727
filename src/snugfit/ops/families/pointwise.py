"""Operators that make each element of the result from the same element of their broadcast operands."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import NamedCut
from snugfit.ops.facts import Kernels, Path, is_contiguous
from snugfit.ops.families.common import Array, broadcast_follows, broadcasts_to
from snugfit.ops.record import CopyRule, CutRule, FoldRule, Operator, always
from snugfit.ops.shaping.moves import copied_into
from snugfit.ops.shaping.rule import like_all, like_input


def _cut(axis: int, result: Tensor, **inputs: Any) -> NamedCut | None:
    """The kernels broadcast as if the result were row-major. In another order, their answer depends on the shape."""
    tensors = [result, *(arg for arg in inputs.values() if isinstance(arg, Tensor))]
    if all(map(is_contiguous, tensors)) or len({(tensor.sizes, tensor.dim_order) for tensor in tensors}) == 1:
        return NamedCut(broadcast_follows(axis, result, inputs))
    return None


def _pointwise(inputs: str, in_place: str = "input") -> Operator:
    """Element i of each operand is loaded before element i of the result is stored."""
    return Operator(
        f"{inputs} -> out", in_place=in_place, broadcasts=True, cut=CutRule(_cut, any_dim_order=True), shape=like_all
    )


def _vectorised(record: Operator) -> Operator:
    """What is left over after the last vector goes to scalar code, which may differ in the last bit or in the sign
    of a zero. Which elements those are depends on the shape and on the number of threads."""
    return replace(record, rounds=always)


def _step(record: Operator) -> Operator:
    return replace(record, is_step=True)


def _is_scaled(alpha: float) -> bool:
    """Only some paths fuse the multiplication by alpha with the addition."""
    return alpha != 1


def _is_single(tensor: Tensor) -> bool:
    return math.prod(tensor.sizes) == 1


def _is_optimized(kernels: Kernels, *tensors: Tensor) -> bool:
    """The optimized binary kernels leave mixed and 16-bit types to the portable code."""
    alike = len({tensor.dtype for tensor in tensors}) == 1
    return kernels.may_be_optimized and alike and tensors[0].dtype.name not in ("float16", "bfloat16")


def _add_path(kernels: Kernels, input: Tensor, other: Tensor, alpha: float) -> Path | None:
    if kernels.may_be_optimized and alpha != 1 and _is_single(input) and not _is_single(other):
        return Path("the optimized kernel applies alpha to the first operand if that has one element")
    return None


def _divide_path(kernels: Kernels, input: Tensor, other: Tensor, result: Tensor) -> Path | None:
    if _is_single(other) and not _is_single(input) and _is_optimized(kernels, input, other, result):
        return Path("the optimized kernel multiplies by the reciprocal of a divisor of one element")
    return None


def _significant(tensor: Tensor) -> tuple[int, ...]:
    return tensor.sizes[next((dim for dim, size in enumerate(tensor.sizes) if size != 1), len(tensor.sizes)) :]


def _less_or_equal_path(kernels: Kernels, input: Tensor, other: Tensor, result: Tensor) -> Path | None:
    left, right = _significant(input), _significant(other)
    if len(left) == len(right):
        ones = [dim for dim in range(len(left)) if 1 in (left[dim], right[dim])]
        swaps = len(ones) == 1 and right[ones[0]] != 1
    else:
        swaps = len(right) == 2 and left == right[1:]
    if swaps and _is_optimized(kernels, input, other, result):
        return Path("the optimized kernel swaps its operands if only the first is broadcast, along one axis")
    return None


def _comparison(compare: Callable[[Array, int], Array]) -> Operator:
    def fold(input: Array, other: float) -> Array | None:
        is_exact = input.dtype in ("int32", "int64") and type(other) is int and abs(other) < 2**31
        return compare(input, int(other)) if is_exact else None

    return replace(_WITH_NUMBER, is_step=True, fold=FoldRule(fold))


def _fold_where(np: Any, condition: Array, input: Array, other: Array, result: Tensor) -> Array | None:
    fit = all(broadcasts_to(array.shape, result.sizes) for array in (condition, input, other))
    return np.where(condition, input, other) if fit else None


def _copied(src: Tensor, result: Tensor) -> tuple[int] | None:
    return (0,) if (src.sizes, src.dim_order) == (result.sizes, result.dim_order) else None


def _cut_copy(axis: int, input: Tensor, src: Tensor, result: Tensor) -> NamedCut | None:
    """A piece of a broadcast may be a plain copy, which the proof cannot match with a call."""
    return _cut(axis, result, input=input, src=src) if src.sizes == result.sizes else None


_UNARY = _pointwise("input")
_WITH_NUMBER = _pointwise("input, other: number")
_BINARY = _pointwise("input, other", "input other")
_SCALED = replace(_pointwise("input, other, alpha: number", "input other"), rounds=_is_scaled)

RECORDS = {
    "abs.out bitwise_not.out isinf.out isnan.out neg.out reciprocal.out relu.out sqrt.out": _UNARY,
    "ceil.out floor.out round.out sign.out trunc.out": _step(_UNARY),
    "acos.out acosh.out asin.out asinh.out atan.out atanh.out cos.out cosh.out erf.out exp.out expm1.out log.out "
    "log10.out log1p.out log2.out rsqrt.out sigmoid.out sin.out sinh.out tan.out tanh.out": _vectorised(_UNARY),
    "logical_not.out": replace(_UNARY, fold=FoldRule(lambda np, input: np.logical_not(input))),
    "elu.out": _vectorised(_pointwise("input, alpha: number, scale: number, input_scale: number")),
    "gelu.out": _vectorised(_pointwise("input, approximate: str")),
    "hardtanh.out": _pointwise("input, min_val: number, max_val: number"),
    "leaky_relu.out": _pointwise("input, negative_slope: number"),
    "logit.out": _pointwise("input, eps: number?"),
    "clamp.out": _vectorised(_pointwise("input, min: number?, max: number?")),
    "clamp.Tensor_out": _vectorised(_pointwise("input, min: tensor?, max: tensor?", "input min max")),
    "add.out": replace(_SCALED, path=_add_path),
    "sub.out": _SCALED,
    "add.Scalar_out rsub.Scalar_out sub.Scalar_out": replace(
        _pointwise("input, other: number, alpha: number"), rounds=_is_scaled
    ),
    "div.out": replace(_BINARY, path=_divide_path),
    "div.out_mode": _pointwise("input, other, rounding_mode: str?", "input other"),
    "div.Scalar_mode_out": _pointwise("input, other: number, rounding_mode: str?"),
    "pow.Scalar_out": _vectorised(_pointwise("input: number, exponent", "exponent")),
    "pow.Tensor_Scalar_out": _vectorised(_pointwise("input, exponent: number")),
    "pow.Tensor_Tensor_out": _vectorised(_pointwise("input, exponent", "input exponent")),
    "bitwise_and.Tensor_out bitwise_or.Tensor_out bitwise_xor.Tensor_out logical_and.out logical_or.out "
    "logical_xor.out mul.out": _BINARY,
    "bitwise_and.Scalar_out bitwise_or.Scalar_out bitwise_xor.Scalar_out div.Scalar_out mul.Scalar_out": _WITH_NUMBER,
    "atan2.out maximum.out minimum.out": _vectorised(_BINARY),
    "floor_divide.out fmod.Tensor_out remainder.Tensor_out": _step(_BINARY),
    "fmod.Scalar_out remainder.Scalar_out": _step(_WITH_NUMBER),
    "eq.Tensor_out ge.Tensor_out gt.Tensor_out lt.Tensor_out ne.Tensor_out": _step(_BINARY),
    "le.Tensor_out": replace(_step(_BINARY), path=_less_or_equal_path),
    "eq.Scalar_out": _comparison(operator.eq),
    "ge.Scalar_out": _comparison(operator.ge),
    "gt.Scalar_out": _comparison(operator.gt),
    "le.Scalar_out": _comparison(operator.le),
    "lt.Scalar_out": _comparison(operator.lt),
    "ne.Scalar_out": _comparison(operator.ne),
    "masked_fill.Scalar_out": _pointwise("input, mask, value: number"),
    "where.self_out": replace(
        _pointwise("condition, input, other", "condition input other"), picks="input other", fold=FoldRule(_fold_where)
    ),
    "copy.out": replace(
        _pointwise("input, src, non_blocking: bool"),
        copy=CopyRule(_copied, whole="src", any_dim_order=True),
        cut=CutRule(_cut_copy, any_dim_order=True),
        shape=copied_into,
    ),
    "bitwise_left_shift.Tensor_out bitwise_right_shift.Tensor_out": Operator("input, other -> out", shape=like_all),
    "bitwise_left_shift.Tensor_Scalar_out bitwise_right_shift.Tensor_Scalar_out": Operator(
        "input, other: number -> out", shape=like_input
    ),
    "_conj_physical.out": Operator("input -> out", shape=like_input),
}
