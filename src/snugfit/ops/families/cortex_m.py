"""The Cortex-M back end's kernels, which call CMSIS-NN. Their schemas say that scratch is only read; it is written."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops import slides
from snugfit.ops.cmsis import Cmsis
from snugfit.ops.cut_rule import NamedCut
from snugfit.ops.facts import Kernels, Path
from snugfit.ops.families.common import broadcast_follows
from snugfit.ops.families.quantized import PER_TENSOR
from snugfit.ops.families.windows import WINDOW, Ints, band, is_pool, pool
from snugfit.ops.record import CopyRule, CutRule, Operator
from snugfit.ops.shaping.rule import like_all, like_input, not_resized
from snugfit.ops.slides import CHANNELS_LAST

_HELIUM_LANES = 16
_ROW_MAJOR = (0, 1, 2, 3)
_RANGES = ("input_offset", "output_offset", "activation_min", "activation_max")


def _cut_outermost(axis: int, result: Tensor, **inputs: Any) -> NamedCut | None:
    """These kernels walk memory in order, and broadcast only a row of channels."""
    tensors = (arg for arg in inputs.values() if isinstance(arg, Tensor))
    alike = all((tensor.sizes, tensor.dim_order) == (result.sizes, result.dim_order) for tensor in tensors)
    is_outermost = all(result.sizes[dim] == 1 for dim in result.dim_order[: result.dim_order.index(axis)])
    return NamedCut(broadcast_follows(axis, result, inputs)) if alike and is_outermost else None


def _band(axis: int, inputs: dict[str, Any], summed: slice, slowness: int = 1) -> NamedCut | None:
    weight = inputs["weight"]
    cut = band(axis, 0, weight.sizes[1:3], inputs["stride"], inputs["padding"], inputs["dilation"])
    return cut and replace(cut, work=math.prod(weight.sizes[summed]), slowness=slowness)


def _depthwise_band(axis: int, inputs: dict[str, Any]) -> NamedCut | None:
    is_vectorised = inputs["depth_multiplier"] == 1 and set(inputs["dilation"]) == {1}
    return _band(axis, inputs, slice(1, 3), 2 if is_vectorised or 1 in inputs["input"].sizes[1::2] else 16)


def _padded_on_one_side(cut: NamedCut, inputs: dict[str, Any]) -> NamedCut:
    """The kernel makes as many rows as its result has, and takes those beyond its operand for padding."""
    padding, is_dilated_pool = inputs["padding"], "weight" not in inputs and inputs["dilation"] != (1, 1)
    is_tried = inputs["input"].sizes[0] == 1 and inputs["input"].dtype.name == "int8" and len(padding) == 2
    if not is_tried or not padding[0] or cut.rounds_up or is_dilated_pool:
        return cut
    return NamedCut(**{**vars(cut), "padding_above": lambda rows: {"padding": (rows, padding[1])}})


def _is_convolution(stride: Ints, padding: Ints, dilation: Ints, **rest: Any) -> bool:
    numbers = (*stride, *padding, *dilation, *(arg for arg in rest.values() if isinstance(arg, int)))
    return len(stride) == len(padding) == len(dilation) == 2 and all(abs(number) < 2**31 for number in numbers)


def _row_path(
    kernels: Kernels, input: Tensor, weight: Tensor, stride: Ints, padding: Ints, dilation: Ints
) -> Path | None:
    is_row = input.sizes[input.dim_order[1]] == weight.sizes[1] == 1
    is_pointwise = weight.sizes[2] == 1 and not any(padding) and set(dilation) == {1}
    if kernels.may_have_helium and is_row and stride[-1] > 1 and not is_pointwise:
        return Path("on Helium, CMSIS-NN gets a single row wrong at its right edge if the stride is above 1")
    return None


def _depthwise_path(
    kernels: Kernels, input: Tensor, weight: Tensor, stride: Ints, padding: Ints, dilation: Ints
) -> Path | None:
    """With one channel, CMSIS-NN runs it as a full convolution."""
    has_one_channel = input.sizes[input.dim_order[-1]] == 1
    return _row_path(kernels, input, weight, stride, padding, dilation) if has_one_channel else None


def _nhwc(tensor: Tensor) -> list[int]:
    return [tensor.sizes[dim] for dim in tensor.dim_order]


def _geometry(inputs: dict[str, Any], result: Tensor) -> dict[str, Any]:
    return {
        "input_nhwc": _nhwc(inputs["input"]),
        "output_nhwc": _nhwc(result),
        **{f"{name}_hw": list(inputs[name]) for name in ("stride", "padding", "dilation")},
        **{name: inputs[name] for name in _RANGES},
    }


def _convolution_scratch(cmsis: Cmsis, weight: Tensor, result: Tensor, **rest: Any) -> int:
    return cmsis.buffer_size("convolve_wrapper", filter_nhwc=list(weight.sizes), **_geometry(rest, result))


def _depthwise_scratch(cmsis: Cmsis, weight: Tensor, depth_multiplier: int, result: Tensor, **rest: Any) -> int:
    _, height, width, channels = weight.sizes
    filters = {"filter_nhwc": [channels, height, width, 1], "ch_mult": depth_multiplier}
    return cmsis.buffer_size("depthwise_conv_wrapper", **filters, **_geometry(rest, result))


def _average_scratch(cmsis: Cmsis, input: Tensor, result: Tensor) -> int:
    return cmsis.buffer_size("avgpool", dim_dst_width=_nhwc(result)[2], ch_src=_nhwc(input)[3])


def _unpadded(input: Tensor, pre_pad: Ints, post_pad: Ints, result: Tensor) -> tuple[int, ...] | None:
    """The exporter puts such a pad before some average pools."""
    is_same = (input.sizes, input.dim_order) == (result.sizes, result.dim_order) and input.dtype.name == "int8"
    return (0,) if is_same and 1 <= len(input.sizes) <= 4 and pre_pad == post_pad == (0, 0, 0, 0) else None


def _kernel(inputs: str, result: str = "out") -> Operator:
    return Operator(f"{inputs} -> {result}", aligned=True, on_any_device=False, needs_core=True, shape=not_resized)


def _in_both_layouts(
    stem: str, record: Operator, rows: Callable[[int, dict[str, Any]], NamedCut | None], *, trusts_height: bool = True
) -> dict[str, Operator]:
    """An operator on images, which is cut in bands of rows."""

    def cut_for(order: Sequence[int]) -> CutRule:
        def along(axis: int, result: Tensor, **inputs: Any) -> NamedCut | None:
            is_in_rows = axis == order[1] and result.dim_order == inputs["input"].dim_order == order
            cut = rows(axis, inputs) if is_in_rows else None
            return _padded_on_one_side(cut, inputs) if cut and trusts_height and order == CHANNELS_LAST else cut

        return CutRule(along, any_dim_order=True)

    return {
        f"{stem}.out": replace(record, cut=cut_for(CHANNELS_LAST)),
        f"{stem}_nhwc.out": replace(record, cut=cut_for(_ROW_MAJOR), slide=None),  # not tried on the real kernels
    }


def _convolution(geometry: str, scratch: str = "scratch: scratch") -> Operator:
    return _kernel(
        f"input: 4d, weight: 4d, bias: tensor?, stride: positives, padding: ints, {geometry}, input_offset: int,"
        f"output_offset: int, requantize_multipliers, requantize_shifts, {_ACTIVATION}, {scratch}",
        "out: 4d",
    )


_ACTIVATION = "activation_min: int, activation_max: int"
_OPERANDS = "input, self_zero_point: int, other, other_zero_point: int, output_zero_point: int"
_REQUANTIZE = "output_multiplier: int, output_shift: int"
_OUTERMOST = CutRule(_cut_outermost, any_dim_order=True)
_AVERAGE = f"input: 4d, {WINDOW}, ceil_mode: bool, zero_point: int, multiplier: int, shift: int, scratch: scratch"
_MAXIMUM = f"input: 4d, {WINDOW}, dilation: ints, ceil_mode: bool, input_zero_point: int, output_zero_point: int"

_RECORDS = {
    "quantize_per_tensor.out": replace(
        _kernel(PER_TENSOR), helium_lanes=_HELIUM_LANES, cut=_OUTERMOST, shape=like_input, slide=slides.quantize
    ),
    "dequantize_per_tensor.out": replace(
        _kernel(PER_TENSOR), cut=_OUTERMOST, shape=like_input, slide=slides.dequantize
    ),
    "quantized_activation.out": replace(
        _kernel("input, lut"),
        in_place="input",
        cut=replace(_OUTERMOST, along=lambda axis, input, result: _cut_outermost(axis, result, input=input)),
    ),
    "quantized_add.out": replace(
        _kernel(
            "input, self_zero_point: int, self_multiplier: int, self_shift: int, other, other_zero_point: int,"
            f"other_multiplier: int, other_shift: int, output_zero_point: int, {_REQUANTIZE}, {_ACTIVATION}"
        ),
        cut=_OUTERMOST,
        slide=slides.elementwise,
    ),
    "quantized_mul.out": replace(_kernel(f"{_OPERANDS}, {_REQUANTIZE}"), cut=_OUTERMOST, slide=slides.elementwise),
    "quantized_div.out": _kernel(f"{_OPERANDS}, output_scale: number"),
    "maximum.out minimum.out": replace(_kernel("input, other"), shape=like_all),
    "transpose.out": _kernel("input, perm: dims"),
    "pad.out": replace(
        _kernel("input, pre_pad: ints, post_pad: ints, pad_value: int"), copy=CopyRule(_unpadded, any_dim_order=True)
    ),
    "softmax.out": _kernel(
        "input, dim: dim, input_zero_point: int, output_zero_point: int, input_multiplier: int, input_shift: int,"
        "diff_min: int"
    ),
    "quantized_linear.out": _kernel(
        "input, weights, bias: tensor?, kernel_sum: tensor?, input_offset: int, filter_offset: int, output_offset: int,"
        "requantize_multipliers: ints, requantize_shifts: ints, activation_max: int, activation_min: int"
    ),
    "quantized_batch_matmul.out": _kernel(
        f"lhs, lhs_zero_point: int, rhs_transposed, rhs_zero_point: int, output_zero_point: int, {_REQUANTIZE},"
        "scratch: scratch"
    ),
    **_in_both_layouts(
        "quantized_conv2d",
        replace(
            _convolution("dilation: positives"),
            valid=_is_convolution,
            path=_row_path,
            scratch=_convolution_scratch,
            slide=slides.convolution,
        ),
        lambda axis, inputs: _band(axis, inputs, slice(1, 4)),
    ),
    **_in_both_layouts(
        "quantized_depthwise_conv2d",
        replace(
            _convolution("dilation: positives, depth_multiplier: positive"),
            valid=_is_convolution,
            path=_depthwise_path,
            scratch=_depthwise_scratch,
            slide=slides.depthwise,
        ),
        _depthwise_band,
    ),
    "quantized_transpose_conv2d.out quantized_transpose_conv2d_nhwc.out": _convolution(
        "output_padding: ints, dilation: positives", "scratch: scratch, output_scratch: scratch"
    ),
    **_in_both_layouts(
        "quantized_avg_pool2d",
        replace(_kernel(_AVERAGE, "out: 4d"), valid=is_pool, scratch=_average_scratch, slide=slides.average_pool),
        lambda axis, inputs: pool(axis, 0, inputs),
        trusts_height=False,
    ),
    **_in_both_layouts(
        "quantized_max_pool2d",
        replace(_kernel(f"{_MAXIMUM}, {_ACTIVATION}", "out: 4d"), valid=is_pool, slide=slides.max_pool),
        lambda axis, inputs: pool(axis, 0, inputs),
    ),
}
RECORDS = {f"cortex_m::{names}": record for names, record in _RECORDS.items()}
