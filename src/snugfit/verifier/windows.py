"""The verifier's own account of operators that only rearrange one tensor: which element goes where."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from snugfit.formats.program import Tensor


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


def _dims(window: Window) -> list[int]:
    return list(range(len(window.shape)))


def _view(window: Window, result: Tensor, sizes: Sequence[int]) -> Window:
    given = [size if size != -1 else inferred for size, inferred in zip(sizes, result.sizes, strict=True)]
    if given != list(result.sizes) or sizes.count(-1) > 1 or math.prod(window.shape) != math.prod(given):
        raise ValueError("not the result's shape")
    if -1 in sizes and 0 in sizes:
        raise ValueError("no size can be inferred")
    return Window.of(result)


def _squeeze(window: Window, result: Tensor, dims: int | Sequence[int]) -> Window:
    named = [range(len(window.shape) or 1)[dim] for dim in ([dims] if isinstance(dims, int) else dims)]
    if len(set(named)) < len(named):
        raise ValueError("a dimension is named twice")
    return _view(window, result, [size for dim, size in enumerate(window.shape) if size != 1 or dim not in named])


def _unsqueeze(window: Window, result: Tensor, dim: int) -> Window:
    at = range(len(window.shape) + 1)[dim]
    return _view(window, result, (*window.shape[:at], 1, *window.shape[at:]))


def _permute(window: Window, _: Tensor, dims: Sequence[int]) -> Window:
    order = [_dims(window)[dim] for dim in dims]
    if sorted(order) != _dims(window):
        raise ValueError("not a permutation")
    return window.pick(order)


def _transpose(window: Window, _: Tensor, first: int, second: int) -> Window:
    dims = _dims(window)
    dims[first], dims[second] = dims[second], dims[first]
    return window.pick(dims)


def _slice(window: Window, _: Tensor, dim: int, start: int | None, stop: int | None, step: int) -> Window:
    if step < 1:
        raise ValueError("steps are positive")
    return window.take(dim, range(window.shape[dim])[start:stop:step])


def _transposed_matrix(window: Window, _: Tensor) -> Window:
    if len(window.shape) > 2:
        raise ValueError("not a matrix")
    return window.pick(_dims(window)[::-1])


def _narrow(window: Window, _: Tensor, dim: int, start: int, length: int) -> Window:
    size = window.shape[dim]
    start += size if start < 0 else 0
    if not 0 <= start <= start + length <= size:
        raise ValueError("not within the operand")
    return window.take(dim, range(start, start + length))


def _select(window: Window, _: Tensor, dim: int, index: int) -> Window:
    at, dims = range(window.shape[dim])[index], _dims(window)
    del dims[dim]
    return window.take(dim, range(at, at + 1)).pick(dims)


def _expand(window: Window, result: Tensor, sizes: Sequence[int], implicit: bool) -> Window:
    added = len(result.sizes) - len(window.shape)
    dims = list(zip((1,) * added + window.shape, (0,) * added + window.strides, result.sizes, strict=True))
    if -1 in sizes[:added] or any(old not in (1, new) for old, _, new in dims):
        raise ValueError("not a broadcast")
    if implicit or any(new != (old if size == -1 else size) for (old, _, new), size in zip(dims, sizes, strict=True)):
        raise ValueError("not the result's shape")
    return Window(0, result.sizes, tuple(stride if old == new else 0 for old, stride, new in dims))


def _split(window: Window, _: Sequence[Tensor], sizes: int | Sequence[int], dim: int) -> list[Window]:
    total = window.shape[dim]
    if isinstance(sizes, int):
        sizes = [min(sizes, total - start) for start in range(0, total, sizes)] if total else [min(sizes, 0)]
    if sum(sizes) != total or min(sizes) < 0:
        raise ValueError("the parts are not the whole")
    return [window.take(dim, range(stop - size, stop)) for size, stop in zip(sizes, accumulate(sizes), strict=True)]


def _unbind(window: Window, results: Sequence[Tensor], dim: int) -> list[Window]:
    return [
        _select(window, result, dim, index) for index, result in zip(range(window.shape[dim]), results, strict=True)
    ]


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
JOINS = ("aten::cat.out", "aten::stack.out", "aten::_cat_nop.out")


def rearranges(name: str) -> bool:
    return name in IDENTITIES or name in _RULES


def windows(name: str, args: Sequence[Any], results: Sequence[Tensor]) -> list[Window] | None:
    """A window for each result, or None if the call is anything else. `args` are descriptions and literals."""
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
            found = _RULES[name](found, args[-2], *args[1:-2])
        except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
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
