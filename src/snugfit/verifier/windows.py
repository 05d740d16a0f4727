"""The verifier's own account of operators that only rearrange one tensor: which element goes where."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from snugfit.formats.program import Tensor
from snugfit.verifier.rules import Ints, Unfit, apply, axis_of, require


class Window(NamedTuple):
    """Element i of the result is element `offset + i . strides` of the operand, counted in memory."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> Window:
        strides, step = [0] * len(tensor.sizes), 1
        for dim in reversed(tensor.dim_order):
            strides[dim], step = step, step * tensor.sizes[dim]
        return cls(0, tensor.sizes, tuple(strides))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def size(self, dim: int) -> int:
        return self.shape[axis_of(dim, self.rank)]

    def is_one_run_for(self, result: Tensor) -> bool:
        wanted = Window.of(result).strides
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, wanted, strict=True))

    def pick(self, dims: Sequence[int]) -> Window:
        return Window(self.offset, tuple(self.shape[d] for d in dims), tuple(self.strides[d] for d in dims))

    def take(self, dim: int, indices: range) -> Window:
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = len(indices), strides[dim] * indices.step
        return Window(self.offset + indices.start * self.strides[dim], tuple(shape), tuple(strides))


def is_row_major(tensor: Tensor) -> bool:
    return list(tensor.dim_order) == sorted(tensor.dim_order)


def _view(window: Window, result: Tensor, sizes: Ints) -> Window:
    require(len(sizes) == len(result.sizes) and math.prod(window.shape) == math.prod(result.sizes))
    require(all(size in (-1, inferred) for size, inferred in zip(sizes, result.sizes, strict=True)))
    require(sizes.count(-1) <= (0 if 0 in sizes else 1))
    return Window.of(result)


def _squeeze(window: Window, result: Tensor, dims: int | Ints) -> Window:
    named = [axis_of(dim, window.rank or 1) for dim in ([dims] if isinstance(dims, int) else dims)]
    require(len(set(named)) == len(named))
    return _view(window, result, tuple(size for dim, size in enumerate(window.shape) if size != 1 or dim not in named))


def _unsqueeze(window: Window, result: Tensor, dim: int) -> Window:
    at = axis_of(dim, window.rank + 1)
    return _view(window, result, (*window.shape[:at], 1, *window.shape[at:]))


def _permute(window: Window, _: Tensor, dims: Ints) -> Window:
    order = [axis_of(dim, window.rank) for dim in dims]
    require(sorted(order) == list(range(window.rank)))
    return window.pick(order)


def _transpose(window: Window, _: Tensor, first: int, second: int) -> Window:
    first, second = axis_of(first, window.rank), axis_of(second, window.rank)
    return window.pick([{first: second, second: first}.get(dim, dim) for dim in range(window.rank)])


def _slice(window: Window, _: Tensor, dim: int, start: int | None, stop: int | None, step: int) -> Window:
    require(step > 0)
    return window.take(dim, range(window.size(dim))[start:stop:step])


def _transposed_matrix(window: Window, _: Tensor) -> Window:
    require(window.rank <= 2)
    return window.pick(range(window.rank)[::-1])


def _narrow(window: Window, _: Tensor, dim: int, start: int, length: int) -> Window:
    size = window.size(dim)
    start += size if start < 0 else 0
    require(0 <= start <= start + length <= size)
    return window.take(dim, range(start, start + length))


def _select(window: Window, _: Tensor, dim: int, index: int) -> Window:
    at, dim = axis_of(index, window.size(dim)), dim % window.rank
    return window.take(dim, range(at, at + 1)).pick([other for other in range(window.rank) if other != dim])


def _expand(window: Window, result: Tensor, sizes: Ints, implicit: bool) -> Window:
    added = len(result.sizes) - window.rank
    require(added >= 0 and len(sizes) == len(result.sizes) and -1 not in sizes[:added] and not implicit)
    dims = list(zip((1,) * added + window.shape, (0,) * added + window.strides, result.sizes, strict=True))
    for (old, _, new), size in zip(dims, sizes, strict=True):
        require(old in (1, new) and new == (old if size == -1 else size))
    return Window(0, result.sizes, tuple(stride if old == new else 0 for old, stride, new in dims))


def _split(window: Window, _: tuple[Tensor, ...], sizes: int | Ints, dim: int) -> list[Window]:
    total = window.size(dim)
    if isinstance(sizes, int):
        require(sizes > 0 or sizes == total)
        sizes = tuple(min(sizes, total - start) for start in range(0, total, sizes)) if total else (0,)
    require(sizes and sum(sizes) == total and min(sizes) >= 0)
    return [window.take(dim, range(stop - size, stop)) for size, stop in zip(sizes, accumulate(sizes), strict=True)]


def _unbind(window: Window, results: tuple[Tensor, ...], dim: int) -> list[Window]:
    require(len(results) == window.size(dim))
    return [_select(window, result, dim, index) for index, result in enumerate(results)]


_RULES: dict[str, Callable[..., Window | list[Window]]] = {
    "aten::view_copy.out": _view,
    "aten::squeeze_copy.dim_out": _squeeze,
    "aten::squeeze_copy.dims_out": _squeeze,
    "aten::unsqueeze_copy.out": _unsqueeze,
    "aten::permute_copy.out": _permute,
    "aten::transpose_copy.int_out": _transpose,
    "aten::t_copy.out": _transposed_matrix,
    "aten::slice_copy.Tensor_out": _slice,
    "aten::_slice_copy_nop.Tensor_out": _slice,
    "aten::narrow_copy.out": _narrow,
    "aten::select_copy.int_out": _select,
    "aten::_select_copy_nop.int_out": _select,
    "aten::expand_copy.out": _expand,
    "aten::split_copy.Tensor_out": _split,
    "aten::split_with_sizes_copy.out": _split,
    "aten::unbind_copy.int_out": _unbind,
}
# These keep each element's index, in any dim order. The value is the operand's position.
IDENTITIES = {
    "aten::alias_copy.out": 0,
    "aten::clone.out": 0,
    "aten::copy.out": 1,
    "aten::copy_": 1,
    "aten::detach_copy.out": 0,
    "aten::lift_fresh_copy.out": 0,
    "aten::_to_copy.out": 0,
    "cadence::idma_wait.out": 0,
    "dim_order_ops::_clone_dim_order.out": 0,
    "dim_order_ops::_to_dim_order_copy.out": 0,
    "et_copy::_d2h_copy.out": 0,
    "et_copy::_h2d_copy.out": 0,
}
_CORTEX_M_PAD = "cortex_m::pad.out"
JOINS = ("aten::cat.out", "aten::stack.out", "aten::_cat_nop.out")


def rearranges(name: str) -> bool:
    return name in IDENTITIES or name in _RULES


def _pads_nothing(args: Sequence[Any], results: Sequence[Tensor]) -> bool:
    """Its kernel then copies the bytes as they lie, whatever the dim orders."""
    source, before, after, value = args[:4]
    if not (isinstance(source, Tensor) and len(results) == 1 and 1 <= len(source.sizes) <= 4 and type(value) is int):
        return False
    are_zeros = before == after == (0, 0, 0, 0) and all(type(pad) is int for pad in (*before, *after))
    return are_zeros and source.sizes == results[0].sizes and source.dtype.name == results[0].dtype.name == "int8"


def windows(name: str, args: Sequence[Any], results: Sequence[Tensor]) -> list[Window] | None:
    """A window for each result, or None if the call is anything else. `args` are descriptions and literals."""
    if name == _CORTEX_M_PAD:
        return [Window.of(results[0])] if _pads_nothing(args, results) else None
    if not rearranges(name):
        return None
    source = args[IDENTITIES.get(name, 0)]
    if not isinstance(source, Tensor) or any(result.dtype != source.dtype for result in results):
        return None
    found: Window | list[Window] = Window.of(source)
    if name in IDENTITIES:
        if not name.startswith("dim_order_ops") and any(r.dim_order != source.dim_order for r in results):
            return None
    elif not all(map(is_row_major, (source, *results))):
        return None  # kernels disagree on what these do in other dim orders
    else:
        try:
            found = apply(_RULES[name], (found, *args[-2:-1], *args[1:-2]))
        except Unfit:
            return None
    listed = found if isinstance(found, list) else [found]
    return listed if [window.shape for window in listed] == [result.sizes for result in results] else None


def joined_axis(name: str, args: Sequence[Any]) -> int | None:
    """The axis of the result along which a well-formed cat or stack lays its parts."""
    if name not in JOINS:
        return None
    parts, dim, result = args[:3]
    if not (isinstance(parts, tuple) and isinstance(result, Tensor) and type(dim) is int):
        return None
    if not -len(result.sizes) <= dim < len(result.sizes):
        return None
    dim %= len(result.sizes)
    total = 0
    for tensor in (result, *parts):
        if not isinstance(tensor, Tensor) or tensor.dtype != result.dtype or not is_row_major(tensor):
            return None
    shaped = [tensor for tensor in parts if name == "aten::stack.out" or tensor.sizes != (0,)] or parts
    for tensor in shaped:
        sizes = list(tensor.sizes)
        if name == "aten::stack.out":
            sizes.insert(dim, 1)
        if len(sizes) != len(result.sizes) or (*sizes[:dim], result.sizes[dim], *sizes[dim + 1 :]) != result.sizes:
            return None
        if tensor.nbytes:
            total += sizes[dim]
    return dim if parts and total == result.sizes[dim] else None
