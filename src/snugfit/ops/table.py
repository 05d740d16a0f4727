"""The facts of every known operator, by name. It holds no rule for copying, folding or cutting."""

from dataclasses import replace
from functools import partial

from snugfit.ops import kernel_paths, unwritten
from snugfit.ops.cortex_m_scratch import Sizer, scratch_sizers
from snugfit.ops.facts import COPY_ROW, DMA_STARTS, DMA_WAIT, MODIFY, READ, SCRATCH, UNUSED, VIEW, WRITE, Signature
from snugfit.ops.unwritten import PRODUCTS

__all__ = ["PRODUCTS", "SIGNATURES", "Sizer", "scratch_sizers", "signature_of"]

SIGNATURES: dict[str, Signature] = {}


def _add(names: str, signature: Signature, namespace: str = "aten") -> None:
    for name in names.split():
        SIGNATURES[f"{namespace}::{name}"] = signature


def _out(inputs: int, results: int = 1) -> Signature:
    return Signature(READ * inputs + WRITE * results + UNUSED)


def _pointwise(inputs: int, *tensors: int) -> Signature:
    """Element i of each operand is loaded before element i of the result is stored."""
    return replace(_out(inputs), in_place=tensors, broadcasts=True)


def _over_first(inputs: int, results: int = 1) -> Signature:
    """Each element of argument 0 is finished with before its place in the result is written."""
    return replace(_out(inputs, results), in_place=(0,))


def _aligned(signature: Signature) -> Signature:
    return replace(signature, aligned=True)


_add(
    """abs.out acos.out acosh.out asin.out asinh.out atan.out atanh.out bitwise_not.out ceil.out cos.out cosh.out
    erf.out exp.out expm1.out floor.out log.out log10.out log1p.out log2.out logical_not.out neg.out reciprocal.out
    relu.out round.out rsqrt.out sigmoid.out sign.out sin.out sinh.out sqrt.out tan.out tanh.out trunc.out
    isinf.out isnan.out""",
    _pointwise(1, 0),
)
_add(
    """bitwise_and.Scalar_out bitwise_or.Scalar_out bitwise_xor.Scalar_out div.Scalar_out eq.Scalar_out
    fmod.Scalar_out ge.Scalar_out gelu.out gt.Scalar_out le.Scalar_out leaky_relu.out logit.out lt.Scalar_out
    mul.Scalar_out ne.Scalar_out pow.Tensor_Scalar_out remainder.Scalar_out""",
    _pointwise(2, 0),
)
_add("add.Scalar_out clamp.out div.Scalar_mode_out hardtanh.out rsub.Scalar_out sub.Scalar_out", _pointwise(3, 0))
_add("elu.out", _pointwise(4, 0))
_add("pow.Scalar_out", _pointwise(2, 1))
_add(
    """atan2.out bitwise_and.Tensor_out bitwise_or.Tensor_out bitwise_xor.Tensor_out div.out eq.Tensor_out
    floor_divide.out fmod.Tensor_out ge.Tensor_out gt.Tensor_out le.Tensor_out logical_and.out logical_or.out
    logical_xor.out lt.Tensor_out maximum.out minimum.out mul.out ne.Tensor_out pow.Tensor_Tensor_out
    remainder.Tensor_out""",
    _pointwise(2, 0, 1),
)
_add("add.out div.out_mode sub.out", _pointwise(3, 0, 1))
_add("masked_fill.Scalar_out copy.out", _pointwise(3, 0))
_add("clamp.Tensor_out where.self_out", _pointwise(3, 0, 1, 2))

_add("_softmax.out", _over_first(3))
_add("_log_softmax.out", replace(_over_first(3), portable_only=True))  # the optimized one has restrict pointers
_add("native_layer_norm.out", _over_first(5, 3))
_add("native_group_norm.out", _over_first(8, 3))
_add("_native_batch_norm_legit_no_training.out", _over_first(7, 3))
# These copy argument 0 whole, then change parts of the copy. In place, the copy is a memcpy onto itself, which
# GCC and Clang require every C library to allow. index_put_ avoids it, but fails on negative indices.
_add("index_put.out scatter.src_out scatter.value_out scatter_add.out select_scatter.out", _over_first(4))
_add("slice_scatter.out", _over_first(6))

_add("mm.out bmm.out", _aligned(_out(2)))
_add("linear.out", _aligned(_out(3)))
_add("addmm.out", _aligned(_out(5)))

_add(
    """_conj_physical.out alias_copy.out any.all_out arange.out detach_copy.out lift_fresh_copy.out max.unary_out
    min.unary_out nonzero.out ones.out scalar_tensor.out t_copy.out view_as_real_copy.out zeros.out""",
    _out(1),
)
_add(
    """_adaptive_avg_pool2d.out _pdist_forward.out bitwise_left_shift.Tensor_Scalar_out bitwise_left_shift.Tensor_out
    bitwise_right_shift.Tensor_Scalar_out bitwise_right_shift.Tensor_out cat.out clone.out fill.Scalar_out
    fill.Tensor_out flip.out full.out glu.out index.Tensor_out masked_select.out mean.dtype_out permute_copy.out
    pixel_shuffle.out pixel_unshuffle.out prod.out reflection_pad1d.out reflection_pad2d.out reflection_pad3d.out
    repeat.out repeat_interleave.Tensor_out replication_pad1d.out replication_pad2d.out replication_pad3d.out
    squeeze_copy.dim_out squeeze_copy.dims_out stack.out tril.out unbind_copy.int_out unsqueeze_copy.out
    view_copy.out""",
    _out(2),
)
_add(
    """_to_copy.out amax.out amin.out any.dims_out any.out arange.start_out argmax.out argmin.out constant_pad_nd.out
    cumsum.out expand_copy.out index_select.out masked_scatter.out roll.out select_copy.int_out split_copy.Tensor_out
    split_with_sizes_copy.out transpose_copy.int_out upsample_nearest2d.vec_out""",
    _out(3),
)
_add(
    """_cdist_forward.out _fft_c2r.out _fft_r2c.out as_strided_copy.out diagonal_copy.out gather.out mean.out
    narrow_copy.out prod.int_out sum.IntList_out unfold_copy.out upsample_bilinear2d.vec_out var.correction_out
    var.out""",
    _out(4),
)
_add("_upsample_bilinear2d_aa.out embedding.out grid_sampler_2d.out slice_copy.Tensor_out", _out(5))
_add("avg_pool2d.out", _out(7))
# The portable kernel adds to whatever its result held, without clearing it first.
_add("max_pool2d_with_indices_backward.grad_input", Signature(READ * 8 + MODIFY + UNUSED))
_add("convolution.out", _out(9))
_add("max.dim_max min.dim_min", _out(3, 2))
_add("var_mean.correction_out", _out(4, 2))
_add("topk.values", _out(5, 2))
_add("max_pool2d_with_indices.out", _out(6, 2))
_add("_native_batch_norm_legit.no_stats_out", _out(6, 3))
_add("convolution_backward.out", _out(11, 3))
_add("full_like.out", Signature("mrrox"))
_add("rand.out randn.out", replace(_out(1), ordered=True))
_add("native_dropout.out", replace(_out(3, 2), ordered=True))
_add("_native_batch_norm_legit.out", Signature("rrrwwrrrooox"))
_add("copy_", Signature("orra"))
_add("index_put_", Signature("wrrra"))
_add("_clone_dim_order.out _to_dim_order_copy.out", _out(3), "dim_order_ops")
# These write nothing, so their result is whatever lay there.
_add("empty.out", Signature("rrwx"))
_add("_empty_dim_order.out", Signature("rrwx"), "dim_order_ops")
_add("_h2d_copy.out _d2h_copy.out", _aligned(_out(1)), "et_copy")

_add("sym_size.int", Signature("mro"))
_add("sym_numel", Signature("mo"))
_add("_local_scalar_dense", Signature("ro"))
_add(
    "ceil.Scalar neg.Scalar round.Scalar sym_float.Scalar sym_int.Scalar sym_not.Scalar trunc.Scalar",
    Signature("ro"),
    "executorch_prim",
)
_add(
    """add.Scalar eq.Scalar floordiv.Scalar floordiv.int ge.Scalar gt.Scalar le.Scalar lt.Scalar mod.Scalar mod.int
    mul.Scalar sub.Scalar sym_max.Scalar sym_min.Scalar truediv.Scalar""",
    Signature("rro"),
    "executorch_prim",
)
_add("sym_ite.Scalar", Signature("rrro"), "executorch_prim")
SIGNATURES[VIEW] = Signature("mra")
SIGNATURES[COPY_ROW] = Signature("wrr")

for _inputs, _names in {
    4: "mixed_mm.out",
    5: "mixed_linear.out",
    6: """embedding_2bit.out embedding_4bit.out embedding_byte.out quantize_per_tensor.Tensor_out
        quantize_per_tensor.out quantize_per_token.out""",
    7: """dequantize_per_tensor.Tensor_out dequantize_per_tensor.out dequantize_per_token.out embedding_2bit.dtype_out
        embedding_4bit.dtype_out embedding_byte.dtype_out quantize_per_channel.out""",
    8: "dequantize_per_channel.out",
    14: "add.out",
}.items():
    _add(_names, _aligned(_out(_inputs)), "quantized_decomposed")
_add("choose_qparams.Tensor_out", _aligned(_out(5, 2)), "quantized_decomposed")
_add("choose_qparams_per_token_asymmetric.out", _aligned(_out(2, 2)), "quantized_decomposed")

for _names, _roles in {
    "custom_sdpa.out": "rrrrrrrrox",
    "custom_quantized_sdpa.out": "rrrrrrrrrrrrrrrox",
    "fast_hadamard_transform.out": "rox",
    "sdpa_with_kv_cache.out": "rrrwwrrrrrrox",
    "update_cache.out": "rwrox",
    "update_cache_with_indices.out": "rwrrox",
}.items():
    _add(_names, Signature(_roles, aligned=True), "llama")

# Cortex-M declares its scratch tensors read-only, and writes them.
for _inputs, _scratch, _names in (
    (2, 0, "maximum.out minimum.out transpose.out"),
    (4, 0, "pad.out"),
    (6, 0, "dequantize_per_tensor.out quantize_per_tensor.out quantized_div.out"),
    (7, 0, "quantized_mul.out softmax.out"),
    (10, 0, "quantized_max_pool2d.out quantized_max_pool2d_nhwc.out"),
    (11, 0, "quantized_linear.out"),
    (13, 0, "quantized_add.out"),
    (7, 1, "quantized_batch_matmul.out"),
    (8, 1, "quantized_avg_pool2d.out quantized_avg_pool2d_nhwc.out"),
    (12, 1, "quantized_conv2d.out quantized_conv2d_nhwc.out"),
    (13, 1, "quantized_depthwise_conv2d.out quantized_depthwise_conv2d_nhwc.out"),
    (13, 2, "quantized_transpose_conv2d.out quantized_transpose_conv2d_nhwc.out"),
):
    _add(_names, Signature(READ * _inputs + SCRATCH * _scratch + WRITE + UNUSED, aligned=True), "cortex_m")
_add("quantized_activation.out", _aligned(_over_first(2)), "cortex_m")

# Cadence's nop operators and idma_wait move nothing: their result is what already lies at its address.
for _name, _inputs in {
    "aten::_cat_nop.out": 2,
    "aten::_select_copy_nop.int_out": 3,
    "aten::_slice_copy_nop.Tensor_out": 5,
    DMA_WAIT: 2,
}.items():
    SIGNATURES[_name] = Signature(READ * _inputs + MODIFY + UNUSED, ordered=True, opaque=True, rigid=True)
for _name in DMA_STARTS:
    SIGNATURES[_name] = Signature("rrrox", ordered=True, opaque=True)

for _name, _signature in SIGNATURES.items():
    SIGNATURES[_name] = replace(
        _signature,
        is_product=_name in PRODUCTS,
        writes_from_nothing=_name in unwritten.WRITE_FROM_NOTHING,
        helium_lanes=kernel_paths.lanes(_name, kernel_paths.Kernels()),
        path=partial(kernel_paths.special_path, _name),
        rounds=partial(kernel_paths.rounds_by_shape, _name),
    )

_UNKNOWN = Signature("", ordered=True, opaque=True)


def signature_of(name: str) -> Signature:
    return SIGNATURES.get(name, _UNKNOWN)
