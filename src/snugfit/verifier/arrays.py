"""Work out, with numpy, what a call does to arrays. The verifier's own rules, apart from the planner's folds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from snugfit.formats import paged
from snugfit.formats.blob import Span
from snugfit.formats.program import Tensor
from snugfit.verifier.rules import Ints, Unfit, apply, axis_of, require
from snugfit.verifier.terms import Application, Content, Operand, Result, Stored, Term
from snugfit.verifier.windows import IDENTITIES, Window, is_row_major, joined_axis, windows

Array = np.ndarray[Any, Any]

_NUMERIC = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_COMPARISONS = {f"aten::{name}.Scalar_out": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_MAX_DEPTH = 100
_MAX_RANK = 16  # the runtime's


class NotExact(Exception):
    """The result is not the same on every machine, or there is no rule for it."""


def described(args: Sequence[Any]) -> list[Any]:
    """The arguments with each operand replaced by its description."""
    return [tuple(described(a)) if type(a) is tuple else a.tensor if isinstance(a, Operand) else a for a in args]


def through(flat: Array, window: Window) -> Array:
    strides = [stride * flat.itemsize for stride in window.strides]
    return np.lib.stride_tricks.as_strided(flat[window.offset :], window.shape, strides, writeable=False)


def in_memory_order(array: Array, tensor: Tensor) -> Array:
    return np.ascontiguousarray(array.transpose(tensor.dim_order)).reshape(-1)


def rearranged(call: Application, flat: Callable[[Operand], Array]) -> list[Array] | None:
    """The results of a call that only moves elements, whatever they are. `flat` gives an operand as it lies."""
    args = described(call.args)
    results = [result.tensor for result in call.results if result.tensor]
    if found := windows(call.operator, args, results):
        source = flat(call.args[IDENTITIES.get(call.operator, 0)])
        return [through(source, window) for window in found]
    if (axis := joined_axis(call.operator, args)) is not None and results[0].nbytes:
        shape = (*results[0].sizes[:axis], -1, *results[0].sizes[axis + 1 :])
        return [np.concatenate([flat(part).reshape(shape) for part in call.args[0] if part.tensor.nbytes], axis)]
    return None


def _convert(array: Array, tensor: Tensor) -> Array:
    if tensor.dtype.name not in _NUMERIC:
        raise NotExact
    with np.errstate(all="ignore"):
        converted = array.astype(tensor.dtype.name)
        if not np.array_equal(converted.astype(array.dtype), array) or not np.array_equal(converted, array):
            raise NotExact
    return converted


def number(value: Any, tensor: Tensor) -> Array:
    """A scalar argument as an element. A double is rounded to float32 alike everywhere."""
    if type(value) is float and tensor.dtype.name == "float32" and abs(value) <= float(np.finfo(np.float32).max):
        return np.array(value, np.float32)
    if not isinstance(value, bool | int | float):
        raise NotExact
    return _convert(np.array(value), tensor)


def _within(indices: Array, size: int) -> Array:
    require(indices.dtype.kind == "i" and (not indices.size or 0 <= indices.min() <= indices.max() < size))
    return indices


def _index_select(_: Tensor, table: Array, dim: int, indices: Array) -> Array:
    axis = axis_of(dim, table.ndim)
    return table.take(_within(indices, table.shape[axis]), axis)


def _embedding(result: Tensor, table: Array, indices: Array, *_: object) -> Array:
    return _index_select(result, table, 0, indices)


def _gather(result: Tensor, table: Array, dim: int, indices: Array, *_: object) -> Array:
    axis = axis_of(dim, table.ndim)
    require(indices.ndim == table.ndim)
    require(all(indices.shape[other] <= size for other, size in enumerate(table.shape) if other != axis))
    where: list[Array] = list(np.indices(indices.shape, sparse=True))
    where[axis] = _within(indices, table.shape[axis])
    return np.asarray(table[tuple(where)])


def _range(result: Tensor, start: int, stop: int, step: int) -> Array:
    require(step and max(map(abs, (start, stop, step))) <= 2**24)
    return _convert(np.arange(start, stop, step, np.int64), result)


def _range_from_zero(result: Tensor, stop: int) -> Array:
    return _range(result, 0, stop, 1)


def _compare(compare: Callable[..., Array]) -> Callable[..., Array]:
    def rule(_: Tensor, array: Array, value: int) -> Array:
        require(array.dtype.name in ("int32", "int64") and abs(value) < 2**31)
        return compare(array, value)

    return rule


def _full(result: Tensor, sizes: Ints, value: object) -> Array:
    require(sizes == result.sizes)
    return np.broadcast_to(number(value, result), sizes)


def _full_of(value: int) -> Callable[..., Array]:
    def rule(result: Tensor, sizes: Ints) -> Array:
        return _full(result, sizes, value)

    return rule


def _full_like(result: Tensor, like: Operand, value: object, _: object) -> Array:
    if not like.tensor:
        raise Unfit
    return _full(result, like.tensor.sizes, value)


def _scalar(result: Tensor, value: object) -> Array:
    return number(value, result)


def _converted(result: Tensor, array: Array, *_: object) -> Array:
    return _convert(array, result)


def _logical_not(_: Tensor, array: Array) -> Array:
    return np.asarray(array == 0)


def _where(result: Tensor, condition: Array, yes: Array, no: Array) -> Array:
    for array in (condition, yes, no):
        require(all(size in (1, full) for size, full in zip(array.shape[::-1], result.sizes[::-1], strict=False)))
        require(array.ndim <= len(result.sizes))
    return np.where(condition, yes, no)


_RULES: dict[str, Callable[..., Array]] = {
    "aten::full.out": _full,
    "aten::full_like.out": _full_like,
    "aten::scalar_tensor.out": _scalar,
    "aten::zeros.out": _full_of(0),
    "aten::ones.out": _full_of(1),
    "aten::arange.out": _range_from_zero,
    "aten::arange.start_out": _range,
    "aten::_to_copy.out": _converted,
    "dim_order_ops::_to_dim_order_copy.out": _converted,
    "aten::logical_not.out": _logical_not,
    "aten::where.self_out": _where,
    "aten::embedding.out": _embedding,
    "aten::index_select.out": _index_select,
    "aten::gather.out": _gather,
    **{name: _compare(compare) for name, compare in _COMPARISONS.items()},
}


def has_rule(name: str) -> bool:
    return name in _RULES


class Evaluator:
    """The bytes of constant terms. Only the latest large result is kept, so memory stays that of one tensor."""

    def __init__(self) -> None:
        self._small: dict[Result, Array] = {}
        self._latest: tuple[Result, Array] | None = None
        self._streamed: tuple[Result, paged.Paged] | None = None
        self._depth = 0

    def bytes_of(self, term: Term, offset: int, size: int) -> Array:
        if isinstance(term, Stored):
            data, at = np.empty(size, np.uint8), 0
            for chunk in Span(term.source, offset, size).chunks():
                data[at : at + len(chunk)] = np.frombuffer(chunk, np.uint8)
                at += len(chunk)
            return data
        if not isinstance(term, Result) or not term.tensor or self._depth > _MAX_DEPTH:
            raise NotExact
        if term in self._small:
            return self._small[term][offset : offset + size]
        if large := self._paged(term, term.tensor):
            return large.part(offset, size)
        if not self._latest or self._latest[0] is not term:
            self._latest = None
            self._depth += 1
            try:
                self._latest = term, in_memory_order(self._result(term, term.tensor), term.tensor).view(np.uint8)
            except Unfit as error:
                raise NotExact from error
            finally:
                self._depth -= 1
            if term.tensor.nbytes <= 1 << 16:
                self._small[term] = self._latest[1]
        return self._latest[1][offset : offset + size]

    def _paged(self, term: Result, tensor: Tensor) -> paged.Paged | None:
        """A rearrangement of one large weight, which need not be held whole."""
        if self._streamed and self._streamed[0] is term:
            return self._streamed[1]
        call = term.call
        source = call.args[IDENTITIES.get(call.operator, 0)]
        if not (isinstance(source, Operand) and source.tensor and source.content):
            return None
        stored, start, size = source.content[0]
        if not isinstance(stored, Stored) or not paged.BLOCK < size == source.tensor.nbytes:
            return None
        span = Span(stored.source, start, size)
        found = windows(
            call.operator, described(call.args), [result.tensor for result in call.results if result.tensor]
        )
        if not found or tensor.dtype.itemsize > 8:
            return None
        array = through(paged.mapped(span).view(f"u{tensor.dtype.itemsize}"), found[call.results.index(term)])
        self._streamed = term, paged.Paged(span, array.transpose(tensor.dim_order))
        return self._streamed[1]

    def _gathered(self, content: Content) -> Array:
        parts = [self.bytes_of(*piece) for piece in content]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint8), *parts])

    def _flat(self, operand: Operand) -> Array:
        assert operand.tensor
        return self._gathered(operand.content or ()).view(f"u{operand.tensor.dtype.itemsize}")

    def _typed(self, arg: Any) -> Any:
        if not isinstance(arg, Operand) or not arg.tensor or arg.content is None:
            return arg
        if arg.tensor.dtype.name not in _NUMERIC:
            raise NotExact
        return through(self._flat(arg).view(arg.tensor.dtype.name), Window.of(arg.tensor))

    def _result(self, term: Result, tensor: Tensor) -> Array:
        call = term.call
        tensors = [operand.tensor for operand in call.operands if operand.tensor]
        require(all(each.dtype.itemsize <= 8 and len(each.sizes) <= _MAX_RANK for each in tensors))
        if moved := rearranged(call, self._flat):
            return moved[call.results.index(term)]
        if call.operator not in _RULES or not (
            call.operator.startswith("dim_order_ops") or all(map(is_row_major, tensors))
        ):
            raise NotExact
        array = np.asarray(apply(_RULES[call.operator], [tensor, *map(self._typed, call.args[:-2])]))
        if array.shape != tensor.sizes or array.dtype.name != tensor.dtype.name:
            raise NotExact
        return array
