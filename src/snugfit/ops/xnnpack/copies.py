"""Units that only copy runs of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

from snugfit.formats.program import Tensor
from snugfit.ops.xnnpack.unit import Unit

_Offsets = tuple[int, ...] | None


def only_moves(unit: Unit) -> bool:
    """For a kind of node that moves elements: is it alone, with no constant and no change of type or scale?"""
    values = unit.graph.values
    is_alone = len(unit.graph.nodes) == 1 and len(unit.main.inputs) == len(unit.inputs)
    return is_alone and len({(value.datatype, value.quantization) for value in values}) == 1


def _reshaped(unit: Unit) -> _Offsets:
    return (0,) if only_moves(unit) else None


def _transposed(input: Tensor, unit: Unit) -> _Offsets:
    if not only_moves(unit):
        return None
    moved = [axis for axis in unit.main["perm"] if input.sizes[axis] != 1]
    return (0,) if moved == sorted(moved) else None


def _sliced(input: Tensor, unit: Unit, result: Tensor) -> _Offsets:
    """One run, if all that lies inside its first axis with several rows is taken whole."""
    first = next((axis for axis, size in enumerate(result.sizes) if size > 1), len(result.sizes))
    if not only_moves(unit) or result.sizes[first + 1 :] != input.sizes[first + 1 :]:
        return None
    start = sum(offset * math.prod(input.sizes[axis + 1 :]) for axis, offset in enumerate(unit.main["offsets"]))
    return (start * input.dtype.itemsize,)


def joined(tensors: Sequence[Tensor], unit: Unit, result: Tensor) -> _Offsets:
    if not only_moves(unit) or math.prod(result.sizes[: unit.main["axis"]]) != 1:
        return None
    return tuple(accumulate((part.nbytes for part in tensors), initial=0))[:-1]


PARTS: dict[str, Callable[..., _Offsets]] = {
    "StaticReshape": _reshaped,
    "Copy": _reshaped,
    "StaticTranspose": _transposed,
    "StaticSlice": _sliced,
}
