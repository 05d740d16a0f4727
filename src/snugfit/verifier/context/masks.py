"""What the original holds in the entries that are dropped: enough to show that attention gives them no weight."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from snugfit.formats import program as p
from snugfit.verifier.context.axes import COPIES, RESHAPES
from snugfit.verifier.context.steps import Step

_LOW = -1e4  # added to a score, it leaves a weight of exactly 0
_MOVES = COPIES | RESHAPES | {"permute_copy", "expand_copy", "select_copy", "slice_copy", "window", "index"}
_MOVES |= {"index_select", "embedding"}
_NUMPY_TYPES = ("bool", "int32", "int64", "float16", "float32", "float64")
_FILLED_FROM = {"scalar_tensor": 0, "full": 1, "full_like": 1}


@dataclass(frozen=True)
class Entries:
    """The value of all first entries along the context axis, and of all dropped ones. None is any finite number.

    For a tensor with no such axis, both speak of all its elements.
    """

    first: float | None = None
    dropped: float | None = None
    counts: bool = False  # entry i is i
    sunk: bool = False  # scores whose dropped entries are lower than the first by a finite mask

    @property
    def is_masked(self) -> bool:
        return self.sunk or self.dropped == -math.inf


UNKNOWN = Entries()
ZEROS = Entries(0, 0)


def of_constant(program: p.Program, tensor: p.Tensor, kept: tuple[int, ...], axis: int | None) -> Entries:
    if tensor.is_external or tensor.dtype.name not in _NUMPY_TYPES or not tensor.nbytes:
        return UNKNOWN
    if axis is None and tensor.nbytes > tensor.dtype.itemsize:
        return UNKNOWN
    data = np.frombuffer(program.constant(tensor).view(), tensor.dtype.name).reshape(tensor.sizes)
    if axis is None:
        return Entries(_only(data), _only(data))
    rows = np.moveaxis(data[tuple(slice(None if a == axis else size) for a, size in enumerate(kept))], axis, -1)
    counts = tensor.dtype.name == "int64" and bool((rows == np.arange(tensor.sizes[axis])).all())
    return Entries(_only(rows[..., 0]), _only(rows[..., kept[axis] :]), counts)


def _only(data: Any) -> float | None:
    return float(data.flat[0]) if (data == data.flat[0]).all() else None


def compared_position(step: Step, operands: list[Entries]) -> tuple[Any, Entries] | None:
    """The argument that a count is compared with, and the result if that is a position within the context."""
    forms = {"le": (0, Entries(1, 0)), "ge": (1, Entries(1, 0)), "gt": (0, Entries(0, 1)), "lt": (1, Entries(0, 1))}
    if step.name not in forms:
        return None
    count, result = forms[step.name]
    return (step.args[1 - count], result) if operands[count].counts else None


def of_result(step: Step, operands: list[Entries], result: p.Tensor, *, keeps_type: bool) -> Entries:
    """`operands` has one item for each argument."""
    name, is_float = step.name, "float" in result.dtype.name
    if name in _MOVES or name in ("copy", "copy_"):
        source = operands[name in ("copy", "copy_")]
        return source if keeps_type else _each(lambda value: _cast(value, result), source)
    if name in _FILLED_FROM:
        filling = operands[_FILLED_FROM[name]]
        return filling if is_float else _each(lambda value: _cast(value, result), filling)
    if name == "add" and step.args[2:] == (1,):
        return _sum(*operands[:2], is_float=is_float) if is_float or keeps_type else UNKNOWN
    if name == "where":
        return _each(_picked, *operands) if is_float else UNKNOWN
    if name == "masked_fill":
        return _each(_picked, operands[1], operands[2], operands[0]) if is_float else UNKNOWN
    if name == "mul" and is_float:
        return _each(_scaled, *operands)
    if name == "eq" and step.args[1] == -math.inf:
        scores = operands[0]
        return Entries(0, None) if scores.sunk else Entries(None, 1 if scores.is_masked else None)
    if result.dtype.name != "bool":
        return UNKNOWN
    if name in ("logical_not", "bitwise_not"):
        return _each(lambda value: 1 - value if value in (0, 1) else None, operands[0])
    if name in ("logical_and", "bitwise_and"):
        return _each(lambda a, b: 0 if 0 in (a, b) else 1 if a == b == 1 else None, *operands)
    if name in ("logical_or", "bitwise_or"):
        return _each(lambda a, b: 1 if 1 in (a, b) else 0 if a == b == 0 else None, *operands)
    return UNKNOWN


def _each(rule: Callable[..., float | None], *operands: Entries) -> Entries:
    return Entries(rule(*(each.first for each in operands)), rule(*(each.dropped for each in operands)))


def _cast(value: float | None, result: p.Tensor) -> float | None:
    return value if value in (0, 1) or (value == -math.inf and "float" in result.dtype.name) else None


def _picked(condition: float | None, chosen: float | None, other: float | None) -> float | None:
    return chosen if condition == 1 or chosen == other else other if condition == 0 else None


def _scaled(one: float | None, other: float | None) -> float | None:
    if one is None or other is None or math.isnan(one * other):
        return None
    return one * other if {one, other} & {0, 1} else None


def _sum(one: Entries, other: Entries, *, is_float: bool) -> Entries:
    for scores, mask in ((one, other), (other, one)):
        if mask == ZEROS:
            return scores
        if is_float and scores == UNKNOWN and mask.dropped == -math.inf:
            return Entries(None, -math.inf)
        if is_float and scores == UNKNOWN and mask.first == 0 and mask.dropped is not None and mask.dropped <= _LOW:
            return Entries(sunk=True)
    return UNKNOWN
