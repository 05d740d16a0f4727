"""Operators that slide a window over an image, pad it or resample it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Follow, NamedCut, with_size
from snugfit.ops.facts import is_contiguous
from snugfit.ops.record import FLOATING, REAL, CutRule, Operator
from snugfit.ops.shaping import windows as shapes
from snugfit.ops.shaping.moves import padded
from snugfit.ops.shaping.rule import like_input, not_resized

Ints = Sequence[int]


def _each(values: Ints, count: int, default: int) -> tuple[int, ...]:
    """An argument with one entry for each spatial axis; it may give one for all, or none."""
    return tuple(values) if len(values) == count else tuple(values or (default,)) * count


def _are_for(count: int, *lists: Ints) -> bool:
    return all(len(values) in (0, 1, count) for values in lists)


def band(axis: int, spatial: int, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints) -> NamedCut | None:
    """Rows of a sliding window. `spatial` says which of the window's axes they lie along."""
    count = len(kernel)
    pads = _each(padding, count, 0)
    span = _each(dilation, count, 1)[spatial] * (kernel[spatial] - 1) + 1
    if not 0 <= pads[spatial] < span:
        return None
    return NamedCut(
        {"input": Follow(axis, _each(stride, count, 1)[spatial], span, pads[spatial])},
        literals=lambda _, padded: {} if padded else {"padding": with_size(pads, spatial, 0)},
    )


def _is_convolution(input: Tensor, weight: Tensor, stride: Ints, padding: Ints, dilation: Ints, result: Tensor) -> bool:
    rank = len(weight.sizes)
    return len(input.sizes) == len(result.sizes) == rank > 2 and _are_for(rank - 2, stride, padding, dilation)


def _cut_convolution(
    axis: int, weight: Tensor, bias: Tensor | None, transposed: bool, groups: int, result: Tensor, **rest: Any
) -> NamedCut | None:
    cut: NamedCut | None
    if axis == 0:
        cut = NamedCut({"input": Follow(0)})
    elif transposed:
        return _cut_transposed(axis, weight, bias, **rest) if groups == 1 else None
    elif axis > 1:
        cut = band(axis, axis - 2, weight.sizes[2:], rest["stride"], rest["padding"], rest["dilation"])
    else:
        grain = result.sizes[1] // groups if groups > 1 else 1
        follows = dict.fromkeys(("weight", "bias") if bias else ("weight",), Follow(0, grain, grain))
        if groups > 1:
            follows["input"] = Follow(1, weight.sizes[1], weight.sizes[1])
        cut = NamedCut(follows, grain, lambda rows, _: {"groups": rows // grain} if groups > 1 else {})
    return cut and replace(cut, work=math.prod(weight.sizes[1:]))


def _cut_transposed(
    axis: int,
    weight: Tensor,
    bias: Tensor | None,
    input: Tensor,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    output_padding: Ints,
) -> NamedCut | None:
    """In bands only where the windows tile the result, so that each of its rows comes from one of the input."""
    if not (is_contiguous(input) and is_contiguous(weight) and stride and padding and dilation):
        return None
    kernel = weight.sizes[2:]
    stride = _each(stride, len(kernel), 1)
    work = -(-weight.sizes[0] * math.prod(kernel) // math.prod(stride))
    if axis == 1:
        return NamedCut({"weight": Follow(1), **({"bias": Follow(0)} if bias else {})}, work=work)
    tiles = stride == kernel and not any((*padding, *output_padding)) and set(dilation) == {1}
    return NamedCut({"input": Follow(axis)}, kernel[axis - 2], work=work) if tiles else None


def is_pool(kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints = ()) -> bool:
    return bool(kernel_size) and _are_for(2, kernel_size, stride, padding, dilation)


def pool(axis: int, spatial: int, inputs: dict[str, Any]) -> NamedCut | None:
    """A negative `spatial` is a batch or channel axis."""
    kernel = _each(inputs["kernel_size"], 2, 1)
    cut: NamedCut | None = NamedCut({"input": Follow(axis)})
    if spatial >= 0:
        cut = band(axis, spatial, kernel, inputs["stride"] or kernel, inputs["padding"], inputs.get("dilation", ()))
    return cut and replace(cut, rounds_up=bool(inputs["ceil_mode"]), work=math.prod(kernel))


def _cut_planes(axis: int, result: Tensor) -> NamedCut | None:
    return NamedCut({"input": Follow(axis)}) if axis < len(result.sizes) - 2 else None


def _cut_nearest(
    axis: int, input: Tensor, output_size: Ints | None, scale_factors: Sequence[float] | None, result: Tensor
) -> NamedCut | None:
    factors = [new / old for new, old in zip(result.sizes[2:], input.sizes[2:], strict=True)]
    # The kernel finds the source row in floating point, which is exact only for a power of two.
    is_exact = all(factor in (1, 2, 4, 8, 16) for factor in factors) and list(scale_factors or factors) == factors
    if axis < 2 or not is_exact:
        return _cut_planes(axis, result)
    return NamedCut(
        {"input": Follow(axis)},
        int(factors[axis - 2]),
        lambda rows, _: {"output_size": with_size(output_size, axis - 2, rows)} if output_size else {},
    )


WINDOW = "kernel_size: positives, stride: positives, padding: ints"
_GEOMETRY = "stride: positives, padding: ints, dilation: ints, transposed: bool, output_padding: ints, groups: positive"
_PLANES = CutRule(_cut_planes)
_POOL = CutRule(lambda axis, result, **inputs: pool(axis, axis - len(result.sizes) + 2, inputs))

RECORDS = {
    "convolution.out": Operator(
        f"input, weight, bias: tensor?, {_GEOMETRY} -> out",
        valid=_is_convolution,
        cuda_types=FLOATING,
        cut=CutRule(_cut_convolution, any_dim_order=True),
        shape=shapes.convolved,
    ),
    "convolution_backward.out": Operator(
        f"grad_output, input, weight, bias_sizes: ints?, {_GEOMETRY}, output_mask: bools -> out0, out1, out2",
        cuda_types=FLOATING,
        shape=shapes.convolution_gradients,
    ),
    "avg_pool2d.out": Operator(
        f"input, {WINDOW}, ceil_mode: bool, count_include_pad: bool, divisor_override: int? -> out",
        valid=is_pool,
        cuda_types=REAL,
        cut=_POOL,
        shape=shapes.pooled,
    ),
    "max_pool2d_with_indices.out": Operator(
        f"input, {WINDOW}, dilation: ints, ceil_mode: bool -> out, indices",
        valid=is_pool,
        cuda_types=REAL,
        cut=_POOL,
        shape=shapes.pooled,
    ),
    # The portable kernel adds to whatever its result held, without clearing it first.
    "max_pool2d_with_indices_backward.grad_input": Operator(
        f"grad_output, input, {WINDOW}, dilation: ints, ceil_mode: bool, indices -> grad_input: modified",
        cuda_types=REAL,
        shape=like_input,
    ),
    "_adaptive_avg_pool2d.out": Operator(
        "input, output_size: ints -> out", cuda_types=REAL, cut=_PLANES, shape=shapes.resampled
    ),
    "reflection_pad2d.out replication_pad2d.out": Operator("input, padding: ints -> out", cut=_PLANES, shape=padded),
    "reflection_pad1d.out reflection_pad3d.out replication_pad1d.out replication_pad3d.out": Operator(
        "input, padding: ints -> out", shape=padded
    ),
    "upsample_nearest2d.vec_out": Operator(
        "input: 4d, output_size: ints?, scale_factors: numbers? -> out: 4d",
        cuda_types=REAL | {"uint8"},
        cut=CutRule(_cut_nearest),
        shape=shapes.resampled,
    ),
    "upsample_bilinear2d.vec_out": Operator(
        "input, output_size: ints?, align_corners: bool, scale_factors: numbers? -> out",
        cuda_types=REAL,
        cut=_PLANES,
        shape=shapes.resampled,
    ),
    "_upsample_bilinear2d_aa.out": Operator(
        "input, output_size: ints, align_corners: bool, scales_h: number?, scales_w: number? -> out",
        cuda_types=REAL,
        shape=not_resized,
    ),
    "grid_sampler_2d.out": Operator(
        "input, grid, interpolation_mode: int, padding_mode: int, align_corners: bool -> out",
        cuda_types=REAL,
        shape=shapes.sampled,
    ),
}
