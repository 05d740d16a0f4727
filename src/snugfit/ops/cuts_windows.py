"""Cuts of operators that slide a window over an image, or resample it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Cut, Follow, with_size
from snugfit.ops.facts import is_contiguous


def each(values: Sequence[int], count: int, default: Sequence[int] = ()) -> tuple[int, ...]:
    """An argument with one entry for each spatial axis; it may give one for all, or none."""
    return tuple(values or default) * (count // len(values or default))


def band(axis: int, spatial: int, kernel: Sequence[int], steps: Sequence[Sequence[int]], position: int) -> Cut | None:
    """Rows of a sliding window. `steps` are stride, padding and dilation; the padding is argument `position`."""
    stride, padding, dilation = (each(values, len(kernel)) for values in steps)
    span = dilation[spatial] * (kernel[spatial] - 1) + 1
    if not 0 <= padding[spatial] < span:
        return None
    follow = Follow(axis, stride[spatial], span, padding[spatial])
    return Cut({0: follow}, literals=lambda _, padded: {} if padded else {position: with_size(padding, spatial, 0)})


def convolution(
    axis: int, result: Tensor, source: Tensor, weight: Tensor, bias: Tensor | None, *args: Any
) -> Cut | None:
    stride, padding, dilation, transposed, extra_rows, groups = args
    cut: Cut | None
    if axis == 0:
        cut = Cut({0: Follow(0)})
    elif transposed:
        plain = groups == 1 and not (axis > 1 and any(extra_rows))
        return _transposed(axis, source, weight, bias, stride, padding, dilation) if plain else None
    elif axis > 1:
        cut = band(axis, axis - 2, weight.sizes[2:], (stride or (1,), padding or (0,), dilation or (1,)), 4)
    else:
        grain = result.sizes[1] // groups if groups > 1 else 1
        filters, channels = Follow(0, grain, grain), Follow(1, weight.sizes[1], weight.sizes[1])
        follows = {1: filters, **({2: filters} if bias else {}), **({0: channels} if groups > 1 else {})}
        cut = Cut(follows, grain, lambda rows, _: {8: rows // grain} if groups > 1 else {})
    return cut and replace(cut, work=math.prod(weight.sizes[1:]))


def _transposed(axis: int, source: Tensor, weight: Tensor, bias: Tensor | None, *steps: Sequence[int]) -> Cut | None:
    """In bands only where the windows tile the result, so that each of its rows comes from one of the source."""
    kernel = weight.sizes[2:]
    stride, padding, dilation = (each(values, len(kernel)) for values in steps)
    work = -(-weight.sizes[0] * math.prod(kernel) // math.prod(stride))
    if not (is_contiguous(source) and is_contiguous(weight)):
        return None
    if axis == 1:
        return Cut({1: Follow(1), **({2: Follow(0)} if bias else {})}, work=work)
    tiles = stride == kernel and not any(padding) and set(dilation) == {1}
    return Cut({0: Follow(axis)}, kernel[axis - 2], work=work) if tiles else None


def pool(
    axis: int, spatial: int, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int], *rest: Any
) -> Cut | None:
    """`rest` is the dilation and whether the output size rounds up. A negative `spatial` is a batch or channel axis."""
    kernel = each(kernel, 2)
    cut = Cut({0: Follow(axis)})
    found = (
        band(axis, spatial, kernel, (stride or kernel, padding or (0,), rest[0] or (1,)), 3) if spatial >= 0 else cut
    )
    return found and replace(found, rounds_up=bool(rest[1]), work=math.prod(kernel))


def planes(axis: int, result: Tensor, *_: Any) -> Cut | None:
    return Cut({0: Follow(axis)}) if axis < len(result.sizes) - 2 else None


def nearest(axis: int, result: Tensor, source: Tensor, size: Sequence[int] | None, scales: Any) -> Cut | None:
    factors = [new / old for new, old in zip(result.sizes[2:], source.sizes[2:], strict=True)]
    # The kernel finds the source row in floating point, which is exact only for a power of two.
    if axis < 2 or not all(factor in (1, 2, 4, 8, 16) for factor in factors) or (scales and list(scales) != factors):
        return planes(axis, result)
    return Cut(
        {0: Follow(axis)}, int(factors[axis - 2]), lambda rows, _: {1: with_size(size, axis - 2, rows)} if size else {}
    )
