"""Where a real kernel computes another function at another shape. tests/sweep holds the stock ones to this.

Each function takes an operator's arguments up to its first result: tensor descriptions, numbers, tuples and None.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.facts import Kernels as Kernels
from snugfit.ops.facts import Path as Path
from snugfit.target import KNOWN_LIBRARIES

_HELIUM_LANES = 16


def _count(tensor: Tensor) -> int:
    return math.prod(tensor.sizes)


def _is_float(tensor: Tensor) -> bool:
    return "float" in tensor.dtype.name or "complex" in tensor.dtype.name


def _is_vectorised(*tensors: Tensor) -> bool:
    """The optimized binary kernels leave mixed and 16-bit types to the portable code."""
    return len({tensor.dtype for tensor in tensors}) == 1 and tensors[0].dtype.name not in ("float16", "bfloat16")


def _add(first: Tensor, second: Tensor, alpha: float, _: Tensor) -> Path | None:
    if alpha != 1 and _count(first) == 1 != _count(second):
        return Path("the optimized kernel applies alpha to the first operand if that has one element")
    return None


def _divide(dividend: Tensor, divisor: Tensor, result: Tensor) -> Path | None:
    if _count(divisor) == 1 != _count(dividend) and _is_vectorised(dividend, divisor, result):
        return Path("the optimized kernel multiplies by the reciprocal of a divisor of one element")
    return None


def _significant(tensor: Tensor) -> tuple[int, ...]:
    return tensor.sizes[next((dim for dim, size in enumerate(tensor.sizes) if size != 1), len(tensor.sizes)) :]


def _less_or_equal(first: Tensor, second: Tensor, result: Tensor) -> Path | None:
    left, right = _significant(first), _significant(second)
    if len(left) == len(right):
        ones = [dim for dim in range(len(left)) if 1 in (left[dim], right[dim])]
        swaps = len(ones) == 1 and right[ones[0]] != 1
    else:
        swaps = len(right) == 2 and left == right[1:]
    if swaps and _is_vectorised(first, second, result):
        return Path("the optimized kernel swaps its operands if only the first is broadcast, along one axis")
    return None


def _sum(source: Tensor, dims: Sequence[int] | None, _: bool, __: object, result: Tensor) -> Path | None:
    if not source.sizes or len(dims or ()) != 1 or source.dtype != result.dtype:
        return None
    if math.prod(source.sizes[(dims or ())[0] % len(source.sizes) + 1 :]) == 1:
        # It adds integers as floats too, so that a large sum depends on the order.
        return Path("the optimized kernel adds adjacent elements in another order", only_rounds=_is_float(source))
    return None


def _biased_product(bias: Tensor, *args: Any) -> Path | None:
    if bias.sizes == args[-1].sizes and _is_float(bias):
        return Path("the kernel rounds once less if the bias has the result's shape", only_rounds=True)
    return None


def _row_convolution(source: Tensor, weight: Tensor, _: object, stride: Sequence[int], *args: Any) -> Path | None:
    padding, dilation = args[:2]
    pointwise = weight.sizes[2] == 1 and not any(padding) and set(dilation) == {1}
    if source.sizes[source.dim_order[1]] == weight.sizes[1] == 1 and stride[-1] > 1 and not pointwise:
        return Path("on Helium, CMSIS-NN gets a single row wrong at its right edge if the stride is above 1")
    return None


def _row_depthwise(source: Tensor, *args: Any) -> Path | None:
    """With one channel, CMSIS-NN runs it as a full convolution."""
    return _row_convolution(source, *args) if source.sizes[source.dim_order[-1]] == 1 else None


_PathRule = Callable[..., Path | None]
_PORTABLE: dict[str, _PathRule] = {"aten::addmm.out": _biased_product}
_OPTIMIZED: dict[str, _PathRule] = {
    "aten::add.out": _add,
    "aten::div.out": _divide,
    "aten::le.Tensor_out": _less_or_equal,
    "aten::sum.IntList_out": _sum,
}
_HELIUM: dict[str, _PathRule] = {
    "cortex_m::quantized_conv2d.out": _row_convolution,
    "cortex_m::quantized_conv2d_nhwc.out": _row_convolution,
    "cortex_m::quantized_depthwise_conv2d.out": _row_depthwise,
    "cortex_m::quantized_depthwise_conv2d_nhwc.out": _row_depthwise,
}


def special_path(name: str, args: Sequence[Any], kernels: Kernels) -> Path | None:
    """None is the path that most shapes take."""
    rule = _PORTABLE.get(name)
    if kernels.may_be_optimized:
        rule = _OPTIMIZED.get(name, rule)
    if kernels.may_have_helium:
        rule = _HELIUM.get(name, rule)
    return rule(*args) if rule else None


def lanes(name: str, kernels: Kernels) -> int:
    """The elements beyond the last multiple of this are rounded another way, whatever the shape."""
    return _HELIUM_LANES if name == "cortex_m::quantize_per_tensor.out" and kernels.may_have_helium else 1


# A BLAS blocks a product by its shape. The others work on vectors, and on what is left over with scalar code that
# may differ in the last bit, or in the sign of a zero; which elements those are depends on the number of threads.
_ROUND_BY_SHAPE = {
    f"aten::{name}"
    for name in """bmm.out linear.out mm.out
    acos.out acosh.out asin.out asinh.out atan.out atan2.out atanh.out cos.out cosh.out elu.out erf.out exp.out
    expm1.out gelu.out log.out log10.out log1p.out log2.out pow.Scalar_out pow.Tensor_Scalar_out pow.Tensor_Tensor_out
    rsqrt.out sigmoid.out sin.out sinh.out tan.out tanh.out
    clamp.out clamp.Tensor_out maximum.out minimum.out""".split()  # noqa: SIM905
}
# Only some of their paths fuse the multiplication by alpha with the addition.
_SCALED = ("aten::add.out", "aten::add.Scalar_out", "aten::rsub.Scalar_out", "aten::sub.out", "aten::sub.Scalar_out")


def rounds_by_shape(name: str, args: Sequence[Any], kernels: Kernels) -> bool:
    """May a piece round differently from the whole, whatever its shape?"""
    if not any(isinstance(arg, Tensor) and _is_float(arg) for arg in args):
        return False
    if kernels.library not in KNOWN_LIBRARIES:
        return True
    if name == "aten::_log_softmax.out":
        rank = len(args[0].sizes)
        return kernels.may_be_optimized and rank > 0 and args[1] % rank != rank - 1
    return name in _ROUND_BY_SHAPE or (name in _SCALED and args[2] != 1)
