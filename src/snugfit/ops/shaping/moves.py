"""Shapes of views, slices, splits and joins."""

from collections.abc import Sequence

from snugfit.formats.program import Tensor
from snugfit.ops.shaping.rule import Needs, Outline, Shape, Sizes, Unknown, is_natural, with_dim
from snugfit.symbolic import Size, at_most, lower, maximum, minimum, product, upper


def viewed(need: Needs, input: Shape, size: Sizes) -> Outline:
    count = product(input)
    open_dims = [dim for dim, each in enumerate(size) if not is_natural(each)]
    if not open_dims:
        need.equal(product(size), count)
        return tuple(size)
    rest = product(each for each in size if is_natural(each))
    if len(open_dims) == 1 and (size[open_dims[0]] == -1 or lower(rest) > 0):
        need.equal(count // rest * rest, count)
        return with_dim(size, open_dims[0], count // rest)
    return tuple(each if is_natural(each) else Unknown() for each in size)


def expanded(need: Needs, input: Shape, size: Sizes) -> Outline:
    def one(old: Size, new: Size) -> Size | Unknown:
        if new == -1:
            return old
        if lower(old) > 1 and is_natural(new):
            need.equal(old, new)
        elif old != 1:
            need.expect(old, new)
        return new if is_natural(new) else Unknown(maximum(old, new))

    added = len(size) - len(input)
    return (*size[:added], *(one(old, new) for old, new in zip(input, size[added:], strict=True)))


def squeezed(need: Needs, input: Shape, dim: int | Sequence[int], result: Tensor) -> Outline:
    """Only a size of 1 goes, but the result's rank is fixed."""
    named = {each % len(input) for each in ([dim] if isinstance(dim, int) else dim)}
    count = len(input) - len(result.sizes)
    gone = {axis for axis in named if input[axis] == 1}
    if len(gone) < count:
        gone = {axis for axis in named if lower(input[axis]) <= 1}
    if len(gone) != count:
        return (Unknown(),) * len(result.sizes)
    for axis in gone:
        need.equal(input[axis], 1)
    return tuple(size for axis, size in enumerate(input) if axis not in gone)


def unsqueezed(input: Shape, dim: int) -> Outline:
    dim %= len(input) + 1
    return (*input[:dim], 1, *input[dim:])


def permuted(input: Shape, dims: Sequence[int]) -> Outline:
    return tuple(input[dim] for dim in dims)


def transposed(input: Shape, dim0: int, dim1: int) -> Outline:
    sizes = list(input)
    sizes[dim0], sizes[dim1] = sizes[dim1], sizes[dim0]
    return tuple(sizes)


def _position(index: Size, length: Size) -> Size | None:
    """None if it may count from either end."""
    if is_natural(index):
        return minimum(index, length)
    if upper(index) < 0:
        return maximum(index + length, 0)
    return maximum(index, 0) if index == length - 1 else None


def slice_length(length: Size, start: Size | None, end: Size | None, step: Size) -> Size | Unknown:
    first = 0 if start is None else _position(start, length)
    last = length if end is None else _position(end, length)
    if first is not None and last is not None:
        return (maximum(last - first, 0) + step - 1) // step
    if start is not None and end is not None and at_most(start, end):
        return Unknown(minimum(length, end - start))
    return Unknown(length)


def sliced(input: Shape, dim: int, start: Size | None, end: Size | None, step: Size) -> Outline:
    return with_dim(input, dim, slice_length(input[dim], start, end, step))


def narrowed(need: Needs, input: Shape, dim: int, start: Size, length: Size) -> Outline:
    need.at_most(start + length, input[dim])
    return with_dim(input, dim, length)


def selected(need: Needs, input: Shape, dim: int, index: Size) -> Outline:
    need.at_most(maximum(index + 1, -index), input[dim])
    return with_dim(input, dim)


def split_by_sizes(need: Needs, input: Shape, split_sizes: Sizes, dim: int) -> list[Outline]:
    need.equal(sum(split_sizes), input[dim])
    return [with_dim(input, dim, size) for size in split_sizes]


def joined(need: Needs, tensors: Sequence[Shape], dim: int, result: Tensor) -> Outline:
    """The kernel neither checks nor counts a part with no elements, so [0, 3] and [0, 4] give [0, 0]."""
    parts = [part for part in tensors if part != (0,)] or [Shape((0,) * len(result.sizes))]
    dim %= len(result.sizes)
    total: Size = 0
    for part in parts:
        is_checked = min(map(lower, (*part, *parts[-1]))) > 0
        others = [axis for axis in range(len(result.sizes)) if axis != dim]
        for axis in others if 0 not in (*part, *parts[-1]) else ():
            (need.equal if is_checked else need.expect)(part[axis], parts[-1][axis])
        total += part[dim] * product(minimum(part[axis], 1) for axis in others)
    return with_dim(parts[-1], dim, total)


def stacked(need: Needs, tensors: Sequence[Shape], dim: int) -> Outline:
    for part in tensors[1:]:
        need.equal_shapes(tensors[0], part)
    dim %= len(tensors[0]) + 1
    return (*tensors[0][:dim], len(tensors), *tensors[0][dim:])


def padded(input: Shape, pad: Sizes = (), padding: Sizes = ()) -> Outline:
    """The pairs count from the last axis."""
    sizes = list(input)
    for at, added in enumerate(pad or padding):
        sizes[-1 - at // 2] += added
    return tuple(sizes)


def diagonal(input: Shape, offset: int, dim1: int, dim2: int) -> Outline:
    length = maximum(minimum(input[dim1] + min(offset, 0), input[dim2] - max(offset, 0)), 0)
    return (*(size for axis, size in enumerate(input) if axis not in (dim1 % len(input), dim2 % len(input))), length)


def shuffled(input: Shape, upscale_factor: int) -> Outline:
    *batch, channels, height, width = input
    return (*batch, channels // upscale_factor**2, height * upscale_factor, width * upscale_factor)


def unshuffled(need: Needs, input: Shape, downscale_factor: int) -> Outline:
    *batch, channels, height, width = input
    need.equal_shapes((height % downscale_factor, width % downscale_factor), (0, 0))
    return (*batch, channels * downscale_factor**2, height // downscale_factor, width // downscale_factor)


def repeated(input: Shape, repeats: Sizes) -> Outline:
    sizes = (1,) * (len(repeats) - len(input)) + input
    return tuple(size * times for size, times in zip(sizes, repeats, strict=True))


def unfolded(need: Needs, input: Shape, dimension: int, size: Size, step: Size) -> Outline:
    need.at_most(size, input[dimension])
    return (*with_dim(input, dimension, (input[dimension] - size) // step + 1), size)


def copied_into(need: Needs, input: Shape, src: Shape) -> Outline:
    need.broadcast(input, src)
    return input
