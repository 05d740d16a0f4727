"""ExecuTorch's quantized kernels."""

from dataclasses import replace

from snugfit.ops.families.common import EACH_ELEMENT
from snugfit.ops.record import Operator, ShapeRule
from snugfit.ops.shaping.indexing import looked_up_packed
from snugfit.ops.shaping.rule import like_input, not_resized


def _quantized(inputs: str, results: str = "out", shape: ShapeRule = like_input) -> Operator:
    return Operator(f"{inputs} -> {results}", aligned=True, on_any_device=False, shape=shape)


_RANGE = "quant_min: int, quant_max: int, dtype: int"
PER_TENSOR = f"input, scale: number, zero_point: int, {_RANGE}"
_WEIGHT = "weight, weight_scales, weight_zero_points: tensor?"
_EMBEDDING = f"{_WEIGHT}, weight_quant_min: int, weight_quant_max: int, indices"

_RECORDS = {
    "quantize_per_tensor.out": replace(_quantized(PER_TENSOR), cut=EACH_ELEMENT),
    "dequantize_per_tensor.out": replace(_quantized(f"{PER_TENSOR}, out_dtype: int?"), cut=EACH_ELEMENT),
    "quantize_per_tensor.Tensor_out": _quantized(f"input, scale, zero_point, {_RANGE}"),
    "dequantize_per_tensor.Tensor_out": _quantized(f"input, scale, zero_point, {_RANGE}, out_dtype: int?"),
    "quantize_per_token.out": _quantized(f"input, scales, zero_points, {_RANGE}"),
    "dequantize_per_token.out": _quantized(f"input, scales, zero_points, {_RANGE}, output_dtype: int"),
    "quantize_per_channel.out": _quantized(f"input, scales, zero_points, axis: int, {_RANGE}"),
    "dequantize_per_channel.out": _quantized(
        f"input, scales, zero_points: tensor?, axis: int, {_RANGE}, out_dtype: int?"
    ),
    "choose_qparams.Tensor_out": _quantized(
        "input, quant_min: int, quant_max: int, eps: number, dtype: int", "scale_out, zero_point_out", shape=not_resized
    ),
    "choose_qparams_per_token_asymmetric.out": _quantized(
        "input, dtype: int", "scale_out, zero_point_out", shape=lambda input: (*input[:-1], 1)
    ),
    "embedding_2bit.out embedding_4bit.out embedding_byte.out": _quantized(_EMBEDDING, shape=looked_up_packed),
    "embedding_2bit.dtype_out embedding_4bit.dtype_out embedding_byte.dtype_out": _quantized(
        f"{_EMBEDDING}, dtype: int?", shape=looked_up_packed
    ),
    "mixed_mm.out": _quantized(f"input, {_WEIGHT}", shape=lambda input, weight: (input[0], weight[1])),
    "mixed_linear.out": _quantized(f"input, {_WEIGHT}, dtype: int?", shape=lambda input, weight: (input[0], weight[0])),
    "add.out": _quantized(
        "a, a_scale: number, a_zero_point: int, a_quant_min: int, a_quant_max: int,"
        "b, b_scale: number, b_zero_point: int, b_quant_min: int, b_quant_max: int,"
        "out_scale: number, out_zero_point: int, out_quant_min: int, out_quant_max: int",
        shape=not_resized,
    ),
}
RECORDS = {f"quantized_decomposed::{names}": record for names, record in _RECORDS.items()}
