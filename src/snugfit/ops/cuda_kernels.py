"""The ATen operators and element types for which torch has no CUDA kernel."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.dtypes import DType
from snugfit.ops.record import FLOATING, REAL
from snugfit.ops.records import OPERATORS

_INTEGERS = frozenset({"uint8", "int8", "int16", "int32", "int64"})
# Wider unsigned integers, 8-bit floats and quantized types have only a few kernels, which vary with the release.
_ORDINARY = FLOATING | _INTEGERS | {"bool"}
_WIDE = frozenset({"float32", "float64"})

# Operators that ExecuTorch has no kernel for, and so no record. They run here all the same, on torch's kernels.
_PRODUCTS = """addbmm addmv baddbmm bilinear dot einsum inner linalg_multi_dot matmul mv tensordot vdot
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"""
_WINDOWS = """_adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool3d max_pool2d max_pool3d
    max_pool3d_with_indices _upsample_bicubic2d_aa upsample_bicubic2d upsample_linear1d upsample_trilinear3d
    grid_sampler_3d"""
_HOST_ONLY = """_add_relu _dyn_quant_matmul_4bit _scaled_dot_product_flash_attention_for_cpu _upsample_lanczos2d_aa
    _weight_int4pack_mm_for_cpu histogram histogramdd mkldnn_rnn_layer slow_conv3d_forward"""


def _stem(operator: str) -> str:
    """What its overloads and its in-place form have in common."""
    return operator.removeprefix("aten::").partition(".")[0].removesuffix("_")


# The types of the first operand that CUDA has, for the operators where those are not all the ordinary ones.
_TYPES: dict[str, frozenset[str]] = {
    **{_stem(name): record.cuda_types for name, record in OPERATORS.items() if record.cuda_types is not None},
    **dict.fromkeys(_PRODUCTS.split(), FLOATING),
    **dict.fromkeys(_WINDOWS.split(), REAL),
    **dict.fromkeys(_HOST_ONLY.split(), frozenset()),
    **dict.fromkeys(("upsample_nearest1d", "upsample_nearest3d"), REAL | {"uint8"}),
    **dict.fromkeys(("igamma", "igammac"), _WIDE),
    "angle": _ORDINARY - {"float16", "bfloat16"},
    "histc": _WIDE | _INTEGERS,
    "native_dropout_backward": REAL,
    "norm": FLOATING - {"complex32"},
    "scatter_reduce": REAL | _INTEGERS,
}


def cuda_lacks(operator: str, dtypes: Sequence[DType]) -> bool:
    """`dtypes` are those of the call's tensors, in order."""
    if not operator.startswith("aten::") or not dtypes:
        return False
    has_first = dtypes[0].name in _TYPES.get(_stem(operator), _ORDINARY)
    return not has_first or any(dtype.name not in _ORDINARY for dtype in dtypes)
