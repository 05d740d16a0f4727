"""The ATen operators and element types for which torch has no CUDA kernel."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.dtypes import DType

_REAL = frozenset({"float16", "bfloat16", "float32", "float64"})
_FLOATING = _REAL | {"complex32", "complex64", "complex128"}
_INTEGERS = frozenset({"uint8", "int8", "int16", "int32", "int64"})
# Wider unsigned integers, 8-bit floats and quantized types have only a few kernels, which vary with the release.
_ORDINARY = _FLOATING | _INTEGERS | {"bool"}
_WIDE = frozenset({"float32", "float64"})

_PRODUCTS = """addbmm addmm addmv baddbmm bilinear bmm dot einsum inner linalg_multi_dot linear matmul mm mv tensordot
    vdot conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution convolution_backward"""
_WINDOWS = """_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d
    avg_pool3d max_pool2d max_pool3d max_pool2d_with_indices max_pool2d_with_indices_backward max_pool3d_with_indices
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_trilinear3d grid_sampler_2d grid_sampler_3d"""
_HOST_ONLY = """_add_relu _dyn_quant_matmul_4bit _scaled_dot_product_flash_attention_for_cpu _upsample_lanczos2d_aa
    _weight_int4pack_mm_for_cpu histogram histogramdd mkldnn_rnn_layer slow_conv3d_forward"""

# The types of the first operand that CUDA has, for the operators where those are not all the ordinary ones.
_TYPES: dict[str, frozenset[str]] = {
    **dict.fromkeys(_PRODUCTS.split(), _FLOATING),
    **dict.fromkeys(_WINDOWS.split(), _REAL),
    **dict.fromkeys(_HOST_ONLY.split(), frozenset()),
    **dict.fromkeys(("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"), _REAL | {"uint8"}),
    **dict.fromkeys(("igamma", "igammac"), _WIDE),
    "angle": _ORDINARY - {"float16", "bfloat16"},
    "histc": _WIDE | _INTEGERS,
    "native_dropout": _REAL,
    "native_dropout_backward": _REAL,
    "norm": _FLOATING - {"complex32"},
    "scatter_reduce": _REAL | _INTEGERS,
}


def cuda_lacks(operator: str, dtypes: Sequence[DType]) -> bool:
    """`dtypes` are those of the call's tensors, in order."""
    namespace, _, name = operator.partition(".")[0].partition("::")
    if namespace != "aten" or not dtypes:
        return False
    has_first = dtypes[0].name in _TYPES.get(name.removesuffix("_"), _ORDINARY)
    return not has_first or any(dtype.name not in _ORDINARY for dtype in dtypes)
