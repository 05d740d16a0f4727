"""A call of a Cortex-M convolution or pool, as its kernel sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from snugfit.formats.program import Tensor
from snugfit.verifier.rules import Ints, Unfit, apply, require

CONVOLUTION = "cortex_m::quantized_conv2d.out"
DEPTHWISE = "cortex_m::quantized_depthwise_conv2d.out"
MAX_POOL = "cortex_m::quantized_max_pool2d.out"
AVERAGE_POOL = "cortex_m::quantized_avg_pool2d.out"

CHANNELS_LAST = (0, 2, 3, 1)
_LONGEST = 2**15 - 1  # some kernels count rows, columns or channels in 16 bits


class Slide(NamedTuple):
    """A window that moves along the rows, or along the columns."""

    size: int  # of the operand
    windows: int  # the size of the result
    kernel: int
    stride: int
    padding: int
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches beyond the operand."""
        return (self.windows - 1) * self.stride - self.padding + self.span - self.size

    @property
    def is_padded_evenly(self) -> bool:
        """Has the result the size that the operator's formula gives?"""
        return 0 <= self.padding - self.overhang < self.stride

    @property
    def may_be_band(self) -> bool:
        """Does the kernel stop where the result does, with padding for whatever lies beyond the operand?

        With a kernel of one row, some paths go by the operand's height. A window of padding alone overruns scratch.
        """
        return self.kernel > 1 and self.windows > 0 and max(self.padding, self.overhang) < self.span

    def last_readers(self) -> list[int | None]:
        """For each index of the operand, the last window that reads it."""
        readers: list[int | None] = [None] * self.size
        for window in range(self.windows):
            start = window * self.stride - self.padding
            for index in range(start, min(start + self.span, self.size), self.dilation):
                if index >= 0:
                    readers[index] = window
        return readers


class Geometry(NamedTuple):
    rows: Slide
    columns: Slide
    channels_in: int
    channels_out: int
    is_grouped: bool = False


def geometry_of(name: str, args: Sequence[object]) -> Geometry:
    """Raises Unfit unless it is one int8 image, of shapes that the kernel is right for. `args` end with the result."""
    require(name in _RULES)
    found: Geometry = apply(_RULES[name], (args[-1], *args[:-1]))
    return found


def is_padded_on_one_side(name: str, args: Sequence[object]) -> bool:
    try:
        return name != AVERAGE_POOL and not geometry_of(name, args).rows.is_padded_evenly
    except Unfit:
        return False


def _image(tensor: Tensor) -> Ints:
    require(len(tensor.sizes) == 4 and tensor.dtype.name == "int8" and tensor.sizes[0] == 1)
    _, channels, height, width = tensor.sizes
    require(tensor.dim_order == CHANNELS_LAST or channels == 1 or height == width == 1)
    require(min(tensor.sizes) > 0 and max(tensor.sizes) <= _LONGEST)
    return height, width, channels


def _geometry(result: Tensor, source: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints) -> Geometry:
    require(len(kernel) == len(stride) == len(padding) == len(dilation) == 2)
    require(min(*kernel, *stride, *dilation) > 0 and min(padding) >= 0)
    (*sizes, channels_in), (*counts, channels_out) = _image(source), _image(result)
    rows, columns = map(Slide, sizes, counts, kernel, stride, padding, dilation)
    require(all(max(each.stride, each.size + each.span + 2 * each.padding) <= _LONGEST for each in (rows, columns)))
    return Geometry(rows, columns, channels_in, channels_out)


def _whole_or_band(found: Geometry) -> Geometry:
    require(found.columns.is_padded_evenly and (found.rows.is_padded_evenly or found.rows.may_be_band))
    return found


def _convolution(
    result: Tensor, source: Tensor, weight: Tensor, _: object, stride: Ints, padding: Ints, dilation: Ints, *__: object
) -> Geometry:
    found = _geometry(result, source, weight.sizes[1:-1], stride, padding, dilation)
    require(weight.sizes[0] == found.channels_out and weight.sizes[3] and not found.channels_in % weight.sizes[3])
    return _whole_or_band(found._replace(is_grouped=weight.sizes[3] != found.channels_in))


def _depthwise(
    result: Tensor,
    source: Tensor,
    weight: Tensor,
    _: object,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    multiplier: int,
    *__: object,
) -> Geometry:
    found = _geometry(result, source, weight.sizes[1:-1], stride, padding, dilation)
    require(weight.sizes[0] == 1 and weight.sizes[3] == found.channels_out == found.channels_in * multiplier)
    return _whole_or_band(found)


def _pool(result: Tensor, source: Tensor, kernel: Ints, stride: Ints, padding: Ints) -> Geometry:
    found = _geometry(result, source, kernel, stride, padding, (1, 1))
    require(found.channels_in == found.channels_out)
    # A window of padding alone would leave a maximum unwritten.
    require(all(max(each.padding, each.overhang) < each.span for each in (found.rows, found.columns)))
    return found


def _max_pool(
    result: Tensor, source: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil: bool, *_: object
) -> Geometry:
    require(dilation == (1, 1) and not ceil)
    return _whole_or_band(_pool(result, source, kernel, stride, padding))


def _average_pool(
    result: Tensor, source: Tensor, kernel: Ints, stride: Ints, padding: Ints, ceil: bool, *_: object
) -> Geometry:
    found = _pool(result, source, kernel, stride, padding)
    for each in (found.rows, found.columns):
        require(-each.stride < each.padding - each.overhang < each.stride if ceil else each.is_padded_evenly)
    return found


_RULES: dict[str, Callable[..., Geometry]] = {
    CONVOLUTION: _convolution,
    DEPTHWISE: _depthwise,
    MAX_POOL: _max_pool,
    AVERAGE_POOL: _average_pool,
}
