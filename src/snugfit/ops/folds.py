"""Work on constants whose result is the same, bit for bit, on every machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugfit.formats.program import Tensor

Array = NDArray[Any]
Rule = Callable[..., Array]

_NUMPY_TYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"}


class NotFoldable(Exception):
    pass


def numpy_type(tensor: Tensor) -> np.dtype[Any]:
    if tensor.dtype.name not in _NUMPY_TYPES:
        raise NotFoldable
    return np.dtype(tensor.dtype.name)


def _along(array: Array, dim: int, index: int | slice) -> Array:
    return array[(slice(None),) * (dim % array.ndim) + (index, ...)]


def _reshape(result: Tensor, array: Array, *_: Any) -> Array:
    return array.reshape(result.sizes)


def _slice(_: Tensor, array: Array, dim: int, start: int | None, stop: int | None, step: int) -> Array:
    if step <= 0:
        raise NotFoldable
    return _along(array, dim, slice(start, stop, step))


# These never look at an element, so they work on the raw bits of any type, and need not be tried in advance.
MOVES: dict[str, Rule] = {
    "aten::permute_copy.out": lambda _, array, dims: array.transpose(dims),
    "aten::transpose_copy.int_out": lambda _, array, first, second: array.swapaxes(first, second),
    "aten::t_copy.out": lambda _, array: array.T,
    "aten::expand_copy.out": lambda result, array, *_: np.broadcast_to(array, result.sizes),
    "aten::slice_copy.Tensor_out": _slice,
    "aten::select_copy.int_out": lambda _, array, dim, index: _along(array, dim, index),
    "aten::cat.out": lambda _, arrays, dim: np.concatenate([array for array in arrays if array.size], dim),
    "aten::stack.out": lambda _, arrays, dim: np.stack(arrays, dim),
    "aten::squeeze_copy.dim_out": _reshape,
    "aten::squeeze_copy.dims_out": _reshape,
    "aten::unsqueeze_copy.out": _reshape,
    "aten::view_copy.out": _reshape,
    "dim_order_ops::_clone_dim_order.out": lambda _, array, *__: array,
}


def _cast(result: Tensor, array: Array, *_: Any) -> Array:
    """Only where no element changes its value, since rounding and overflow differ between kernels."""
    with np.errstate(all="ignore"):
        cast = array.astype(numpy_type(result))
        if not ((cast == array).all() and (cast.astype(array.dtype) == array).all()):
            raise NotFoldable
    return cast


def _filled(result: Tensor, value: Any) -> Array:
    if not isinstance(value, bool | int | float):
        raise NotFoldable
    rounds_safely = isinstance(value, float) and result.dtype.name == "float32" and abs(value) < 3e38
    element = np.array(value, np.float32) if rounds_safely else _cast(result, np.array(value))
    return np.broadcast_to(element, result.sizes)


def _counted(result: Tensor, *bounds: Any) -> Array:
    if not all(type(bound) is int and abs(bound) <= 2**24 for bound in bounds):
        raise NotFoldable
    return _cast(result, np.arange(*bounds))


def _checked(indices: Array, count: int) -> Array:
    if indices.dtype.kind != "i" or ((indices < 0) | (indices >= count)).any():
        raise NotFoldable
    return indices


def _gathered(_: Tensor, array: Array, dim: int, indices: Array, *__: Any) -> Array:
    used = tuple(slice(None if axis == dim % array.ndim else size) for axis, size in enumerate(indices.shape))
    return np.take_along_axis(array[used], _checked(indices, array.shape[dim]), dim)


def _compared(compare: np.ufunc) -> Rule:
    def rule(_: Tensor, array: Array, value: Any) -> Array:
        if array.dtype not in (np.int32, np.int64) or type(value) is not int or abs(value) >= 2**31:
            raise NotFoldable
        return np.asarray(compare(array, value))

    return rule


_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
# These may turn out not to be exact, so they are tried before they are chosen.
COMPUTATIONS: dict[str, Rule] = {
    "aten::full.out": lambda result, _, value: _filled(result, value),
    "aten::full_like.out": lambda result, _, value, __: _filled(result, value),
    "aten::scalar_tensor.out": _filled,
    "aten::zeros.out": lambda result, _: _filled(result, 0),
    "aten::ones.out": lambda result, _: _filled(result, 1),
    "aten::arange.out": _counted,
    "aten::arange.start_out": _counted,
    "aten::_to_copy.out": _cast,
    "dim_order_ops::_to_dim_order_copy.out": _cast,
    "aten::logical_not.out": lambda _, array: np.asarray(np.logical_not(array)),
    "aten::where.self_out": lambda _, condition, yes, no: np.asarray(np.where(condition, yes, no)),
    "aten::embedding.out": lambda _, table, indices, *__: table.take(_checked(indices, len(table)), 0),
    "aten::index_select.out": lambda _, array, dim, indices: array.take(_checked(indices, array.shape[dim]), dim),
    "aten::gather.out": _gathered,
    **{f"aten::{name}.Scalar_out": _compared(compare) for name, compare in _COMPARISONS.items()},
}
FILLS = ("aten::full.out", "aten::full_like.out")  # argument 0 gives the shape
PICKED = {"aten::where.self_out": (1, 2)}  # broadcast arguments whose elements reach the result as they are


def evaluate(name: str, result: Tensor, args: Sequence[Any]) -> Array:
    """The result, indexed as its shape says. For one of MOVES, arrays hold unsigned integers."""
    try:
        array = np.asarray((MOVES.get(name) or COMPUTATIONS[name])(result, *args))
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise NotFoldable from error
    if array.shape != result.sizes or (name not in MOVES and array.dtype != numpy_type(result)):
        raise NotFoldable
    return array
