"""Shapes of convolutions, pools and resampled images."""

from collections.abc import Sequence

from snugfit.ops.shaping.rule import Needs, Outline, Shape, Sizes, Unknown
from snugfit.symbolic import Size, maximum, minimum

Ints = Sequence[int]
_MOST_EXACT = 2**20  # a size times a numerator below this is exact in a double


def _at(values: Sizes, axis: int, default: Size) -> Size:
    return values[axis if len(values) > 1 else 0] if values else default


def _slid(need: Needs, size: Size, span: Size, stride: Size, padding: Size, ceil_mode: bool = False) -> Size:
    """The kernels round towards zero, so an image a little smaller than the window still gives one row."""
    room = size + 2 * padding - span + (stride - 1 if ceil_mode else 0)
    need.at_most(0, room)
    count = room + 1 if stride == 1 else maximum(room, 0) // stride + 1
    # No window starts in the padding after the image.
    return minimum(count, maximum(count - 1, (size + padding - 1) // stride + 1)) if ceil_mode else count


def convolved(
    need: Needs,
    input: Shape,
    weight: Shape,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Outline:
    def along(axis: int) -> Size:
        size, step, pad = input[2 + axis], _at(stride, axis, 1), _at(padding, axis, 0)
        span = _at(dilation, axis, 1) * (weight[2 + axis] - 1) + 1
        if transposed:
            return (size - 1) * step - 2 * pad + span + _at(output_padding, axis, 0)
        return _slid(need, size, span, step, pad)

    inputs, outputs = (weight[0], weight[1] * groups) if transposed else (weight[1] * groups, weight[0])
    need.equal(input[1], inputs)
    return (input[0], outputs * minimum(inputs, 1), *map(along, range(len(input) - 2)))


def convolution_gradients(input: Shape, weight: Shape, bias_sizes: Sizes | None, output_mask: Ints) -> list[Outline]:
    shapes = (input, weight, tuple(bias_sizes or ()))
    return [shape if wanted else (Unknown(),) * len(shape) for shape, wanted in zip(shapes, output_mask, strict=True)]


def pooled(
    need: Needs, input: Shape, kernel_size: Ints, stride: Ints, padding: Ints, ceil_mode: bool, dilation: Ints = ()
) -> Outline:
    def along(axis: int) -> Size:
        kernel = _at(kernel_size, axis, 1)
        span = _at(dilation, axis, 1) * (kernel - 1) + 1
        return _slid(need, input[axis - 2], span, _at(stride, axis, kernel), _at(padding, axis, 0), ceil_mode)

    return (*input[:-2], along(0), along(1))


def resampled(input: Shape, output_size: Sizes | None, scale_factors: Sequence[float] | None = None) -> Outline:
    def scaled(size: Size, factor: float) -> Size | Unknown:
        numerator, denominator = factor.as_integer_ratio()
        if isinstance(size, int):
            return int(size * factor)
        return (
            size * numerator // denominator if numerator < _MOST_EXACT else Unknown(size * numerator // denominator + 1)
        )

    return (*input[:-2], *(map(scaled, input[-2:], scale_factors) if scale_factors else output_size or ()))


def sampled(need: Needs, input: Shape, grid: Shape) -> Outline:
    need.expect(input[0], grid[0])
    return (*input[:2], *grid[1:3])
