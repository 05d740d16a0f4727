"""Operators that, for some shapes, only copy whole runs of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from snugfit.formats.program import Tensor
from snugfit.ops.facts import is_contiguous


class Copy(NamedTuple):
    """Each tensor of argument `parts` equals the bytes of argument `whole` from its offset on."""

    whole: int
    parts: int
    offsets: tuple[int, ...]


def _same(source: Tensor, *rest: Any) -> Copy | None:
    result = rest[-1]
    return Copy(0, len(rest), (0,)) if (source.sizes, source.dim_order) == (result.sizes, result.dim_order) else None


def _assigned(destination: Tensor, source: Tensor, *rest: Any) -> Copy | None:
    """copy_ writes its first argument, and copy.out its last."""
    result, position = (rest[1], 3) if len(rest) > 1 else (destination, 0)
    return Copy(1, position, (0,)) if _same(source, result) else None


def _reshaped(source: Tensor, *rest: Any) -> Copy | None:
    return Copy(0, len(rest), (0,)) if source.nbytes == rest[-1].nbytes else None


def _permuted(source: Tensor, dims: Sequence[int], result: Tensor) -> Copy | None:
    moved = [dim % len(dims) for dim in dims if source.sizes[dim] != 1]
    return _reshaped(source, dims, result) if moved == sorted(moved) else None


def _transposed(source: Tensor, first: int, second: int, result: Tensor) -> Copy | None:
    dims = list(range(len(source.sizes)))
    dims[first], dims[second] = dims[second], dims[first]
    return Copy(0, 3, (0,)) if _permuted(source, dims, result) else None


def _row_bytes(tensor: Tensor, dim: int) -> int | None:
    """The bytes in one step along `dim`, if nothing lies outside it."""
    dim %= len(tensor.sizes)
    outer, inner = tensor.sizes[:dim], tensor.sizes[dim + 1 :]
    return math.prod(inner) * tensor.dtype.itemsize if math.prod(outer) == 1 else None


def _sliced(source: Tensor, dim: int, start: int | None, stop: int | None, step: int, result: Tensor) -> Copy | None:
    rows, size = range(*slice(start, stop, step).indices(source.sizes[dim])), _row_bytes(source, dim)
    if len(rows) == source.sizes[dim]:
        return Copy(0, 5, (0,))
    return Copy(0, 5, (rows.start * size,)) if size and (step == 1 or len(rows) == 1) else None


def _selected(source: Tensor, dim: int, index: int, result: Tensor, position: int = 3) -> Copy | None:
    size = _row_bytes(source, dim) if source.sizes[dim] > 1 else source.nbytes
    return Copy(0, position, (index % source.sizes[dim] * size,)) if size else None


def _laid_end_to_end(parts: Sequence[Tensor]) -> tuple[int, ...]:
    offsets, end = [], 0
    for part in parts:
        offsets.append(end)
        end += part.nbytes
    return tuple(offsets)


def _split(source: Tensor, *rest: Any) -> Copy | None:
    return Copy(0, len(rest), _laid_end_to_end(rest[-1])) if _row_bytes(source, rest[-2]) else None


def _joined(parts: Sequence[Tensor], dim: int, result: Tensor) -> Copy | None:
    complete = sum(part.nbytes for part in parts) == result.nbytes
    return Copy(2, 0, _laid_end_to_end(parts)) if complete and _row_bytes(result, dim) else None


_RULES: dict[str, Callable[..., Copy | None]] = {
    "aten::alias_copy.out": _same,
    "aten::clone.out": _same,
    "aten::detach_copy.out": _same,
    "aten::lift_fresh_copy.out": _same,
    "aten::_to_copy.out": _same,
    "dim_order_ops::_clone_dim_order.out": _same,
    "dim_order_ops::_to_dim_order_copy.out": _same,
    "aten::copy_": _assigned,
    "aten::copy.out": _assigned,
    "aten::expand_copy.out": _reshaped,
    "aten::squeeze_copy.dim_out": _reshaped,
    "aten::squeeze_copy.dims_out": _reshaped,
    "aten::unsqueeze_copy.out": _reshaped,
    "aten::view_copy.out": _reshaped,
    "aten::permute_copy.out": _permuted,
    "aten::transpose_copy.int_out": _transposed,
    "aten::t_copy.out": lambda source, result: Copy(0, 1, (0,)) if 1 in source.sizes else None,
    "aten::slice_copy.Tensor_out": _sliced,
    "aten::narrow_copy.out": lambda source, dim, start, _, result: _selected(source, dim, start, result, 4),
    "aten::select_copy.int_out": _selected,
    "aten::split_copy.Tensor_out": _split,
    "aten::split_with_sizes_copy.out": _split,
    "aten::unbind_copy.int_out": _split,
    "aten::cat.out": _joined,
    "aten::stack.out": _joined,
}


def may_copy(name: str) -> bool:
    return name in _RULES


def as_copy(name: str, args: Sequence[Any]) -> Copy | None:
    """`args` are descriptions of static tensors and literals, with the slot that repeats the result."""
    try:
        copy = _RULES[name](*args[:-1]) if name in _RULES else None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
        return None  # the kernel will refuse such arguments too
    if not copy:
        return None
    whole, parts = args[copy.whole], args[copy.parts]
    for part, offset in zip(parts if isinstance(parts, tuple) else (parts,), copy.offsets, strict=True):
        if not isinstance(part, Tensor) or part.dtype != whole.dtype or offset + part.nbytes > whole.nbytes:
            return None
        if _RULES[name] not in (_same, _assigned) and not (is_contiguous(part) and is_contiguous(whole)):
            return None
    return copy
