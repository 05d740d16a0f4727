"""How far below its operand a Cortex-M kernel's result must start, for the two to share bytes.

    operand        [==============]      both are walked from low addresses to high, so the result
    result    [==============]           only reaches bytes that will not be read again
              <-D->

Number the result's N pixels in memory order, and let first(p) be the lowest pixel of the operand that pixel p or any
later one reads. Each path through CMSIS-NN has its own `step` and `ahead`, and over p = 0, step, 2 step, ...

    D = max(0, max of min(p + ahead, N) * Cout - first(p) * Cin)

docs/kernels.md has the trials, and the versions of CMSIS-NN that they used.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from snugfit.formats.program import Tensor
from snugfit.ops.facts import HELIUM

CHANNELS_LAST = (0, 2, 3, 1)
_CHANNELS_IN_ONE_PASS = 124  # of Helium's depthwise convolution
_LONGEST = 2**14  # some kernels count in 16 bits

Ints = Sequence[int]


class Slide(NamedTuple):
    """The result starts at least `distance` bytes below the operand, and a multiple of `multiple`."""

    distance: int
    multiple: int = 1


Slides = dict[str, Slide]  # by the operand's name


class _Pace(NamedTuple):
    """Every `step` pixels a kernel reads anew, and it may write `ahead` pixels before it has finished reading."""

    step: int
    ahead: int


class _Axis(NamedTuple):
    size: int
    windows: int
    stride: int
    padding: int


def elementwise(input: Tensor, other: Tensor, result: Tensor) -> Slides:
    forms = {(each.dtype.name, each.sizes, each.dim_order) for each in (input, other, result)}
    return {"input": Slide(0), "other": Slide(0)} if len(forms) == 1 and result.dtype.name == "int8" else {}


def quantize(input: Tensor, result: Tensor) -> Slides:
    is_known = (input.dtype.name, result.dtype.name) == ("float32", "int8") and input.sizes == result.sizes
    return {"input": Slide(0)} if is_known else {}


def dequantize(input: Tensor, result: Tensor) -> Slides:
    """Both end at the same byte."""
    is_known = (input.dtype.name, result.dtype.name) == ("int8", "float32") and input.sizes == result.sizes
    return {"input": Slide(result.nbytes - input.nbytes)} if is_known else {}


def convolution(
    core: str, input: Tensor, weight: Tensor, stride: Ints, padding: Ints, dilation: Ints, result: Tensor
) -> Slides:
    if weight.sizes[3] != input.sizes[1]:
        return {}  # it walks the whole image once for each group
    if weight.sizes[1:3] == (1, 1) and not any(padding) and set(dilation) == {1}:
        if set(stride) == {1}:
            pace = _Pace(4, 4) if core == HELIUM else None
        else:
            pace = _Pace(1, 4) if core == HELIUM else _Pace(result.sizes[3], result.sizes[3])
    elif core != HELIUM:
        pace = _Pace(2, 0)
    elif input.sizes[2] == weight.sizes[1] == 1:
        pace = _single_row(stride, padding)
    else:
        pace = _Pace(4, 0)
    return _window(pace, input, result, stride, padding)


def depthwise(
    core: str, input: Tensor, weight: Tensor, stride: Ints, padding: Ints, dilation: Ints, result: Tensor
) -> Slides:
    channels = input.sizes[1]
    if core == HELIUM and channels == 1:  # it may be run as a full convolution
        pace = _single_row(stride, padding) if input.sizes[2] == weight.sizes[1] == 1 else _Pace(1, 4)
        return _window(pace, input, result, stride, padding)
    if channels != result.sizes[1] or set(dilation) != {1}:
        return _window(_Pace(1, 1), input, result, stride, padding)
    if core == HELIUM:
        return _window(_Pace(4, 0), input, result, stride, padding, channels if channels > _CHANNELS_IN_ONE_PASS else 1)
    is_three_by_three = weight.sizes[1:3] == (3, 3) and max(padding) <= 1
    return _window(_Pace(1, 1) if is_three_by_three else _Pace(1, 0), input, result, stride, padding)


def max_pool(input: Tensor, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool, result: Tensor) -> Slides:
    return _window(_Pace(1, 1) if tuple(dilation) == (1, 1) and not ceil_mode else None, input, result, stride, padding)


def average_pool(core: str, input: Tensor, stride: Ints, padding: Ints, result: Tensor) -> Slides:
    return _window(_Pace(1, 1) if core == HELIUM else _Pace(1, 0), input, result, stride, padding)


def _single_row(stride: Ints, padding: Ints) -> _Pace | None:
    """Helium's own path for it is only right with a stride of 1."""
    return _Pace(1, 4) if stride[1] == 1 and not padding[0] else None


def _is_one_image(tensor: Tensor) -> bool:
    batch, channels, height, width = tensor.sizes
    has_pixels_in_order = tensor.dim_order == CHANNELS_LAST or channels == 1 or height == width == 1
    is_sized = min(tensor.sizes) > 0 and max(tensor.sizes) < _LONGEST
    return tensor.dtype.name == "int8" and batch == 1 and has_pixels_in_order and is_sized


def _window(
    pace: _Pace | None, input: Tensor, result: Tensor, stride: Ints, padding: Ints, multiple: int = 1
) -> Slides:
    if not (pace and _is_one_image(input) and _is_one_image(result) and len(stride) == len(padding) == 2):
        return {}
    if not all(0 <= number < _LONGEST for number in (*stride, *padding)):
        return {}
    rows, columns = map(_Axis, input.sizes[2:], result.sizes[2:], stride, padding)
    distance = _distance(pace, rows, columns, input.sizes[1], result.sizes[1])
    return {"input": Slide(distance + -distance % multiple, multiple)}


@lru_cache(maxsize=4096)
def _distance(pace: _Pace, rows: _Axis, columns: _Axis, channels_in: int, channels_out: int) -> int:
    """The most by which the bytes written ever lead the lowest byte that is still to be read."""
    import numpy as np  # reading a program does not need it

    top, left = (np.maximum(np.arange(axis.windows) * axis.stride - axis.padding, 0) for axis in (rows, columns))
    corners = (top[:, None] * columns.size + left).ravel()
    lowest_from_here = np.minimum.accumulate(corners[::-1])[::-1]
    pixels = np.arange(0, corners.size, pace.step)
    written = np.minimum(pixels + pace.ahead, corners.size)
    return max(0, int((written * channels_out - lowest_from_here[pixels] * channels_in).max()))
