"""The operators whose every element depends only on the operands' elements of the same index.

The cutter has its own account of these, so a mistake in one list is caught by the other.
"""

_UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh elu erf exp expm1 floor gelu hardtanh isinf
    isnan leaky_relu log log10 log1p log2 logical_not logit neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt
    tan tanh trunc"""
_PLAIN = "add atan2 clamp copy div floor_divide logical_and logical_or logical_xor maximum minimum mul sub"
_WITH_TENSOR_OR_SCALAR = "bitwise_and bitwise_or bitwise_xor eq fmod ge gt le lt ne remainder"
_WITH_SCALAR = "add div masked_fill mul pow rsub sub"
_OTHERS = "clamp.Tensor_out div.Scalar_mode_out div.out_mode pow.Tensor_Scalar_out pow.Tensor_Tensor_out where.self_out"

POINTWISE = frozenset(
    (
        *(f"aten::{name}.out" for name in f"{_UNARY} {_PLAIN}".split()),
        *(f"aten::{name}.Scalar_out" for name in f"{_WITH_TENSOR_OR_SCALAR} {_WITH_SCALAR}".split()),
        *(f"aten::{name}.Tensor_out" for name in _WITH_TENSOR_OR_SCALAR.split()),
        *(f"aten::{name}" for name in _OTHERS.split()),
    )
)
