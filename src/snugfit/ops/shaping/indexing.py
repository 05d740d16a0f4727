"""Shapes of what another tensor picks, and of ranges."""

import math
from collections.abc import Sequence

from snugfit.formats.program import Tensor
from snugfit.ops.shaping.rule import Needs, Outline, Shape, Unknown, with_dim
from snugfit.symbolic import Size, maximum, product


def counted(end: Size | float, start: Size | float = 0, step: Size | float = 1) -> Outline:
    """A number that is not known is NaN."""
    if isinstance(start, int | float) and isinstance(end, int | float) and isinstance(step, int | float):
        count = (end - start) / step
        return (math.ceil(count) if math.isfinite(count) else Unknown(),)
    start, end, step = (int(x) if isinstance(x, float) and x.is_integer() else x for x in (start, end, step))
    if isinstance(start, float) or isinstance(end, float) or not isinstance(step, int):
        return (Unknown(),)
    return (-((start - end) // step),)


def looked_up(weight: Shape, indices: Shape) -> Outline:
    return (*indices, weight[1])


def looked_up_packed(weight: Shape, indices: Shape, result: Tensor) -> Outline:
    """A byte of the table may hold several elements."""
    return (*indices, result.sizes[-1] if isinstance(weight[1], int) else Unknown())


def indexed(need: Needs, input: Shape, indices: Sequence[Shape | None], has_masks: bool, result: Tensor) -> Outline:
    if has_masks:
        return (Unknown(product(maximum(size, 1) for size in input)) if len(indices) == 1 else Unknown(),) * len(
            result.sizes
        )
    used = [axis for axis, index in enumerate(indices) if index is not None]
    if not used:
        return input
    picked = need.broadcast(*(index for index in indices if index is not None))
    kept = [size for axis, size in enumerate(input) if axis not in used]
    at = used[0] if used[-1] - used[0] == len(used) - 1 else 0
    return (*kept[:at], *picked, *kept[at:])


def index_selected(input: Shape, dim: int, index: Shape) -> Outline:
    return with_dim(input, dim, product(index))


def masked(need: Needs, input: Shape, mask: Shape) -> Outline:
    return (Unknown(product(need.broadcast(input, mask))),)


def nonzero(input: Shape) -> Outline:
    return Unknown(product(input)), len(input)
