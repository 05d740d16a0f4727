"""The kernels that only move or repeat elements: the shape and the bytes of each result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops import facts as s
from snugfit.verifier.arguments import is_refused, refuses_tensors
from snugfit.verifier.arrays import NotExact, number
from snugfit.verifier.dynamic import views
from snugfit.verifier.dynamic.arguments import Given, Invocation, Made, Out
from snugfit.verifier.dynamic.constants import filled
from snugfit.verifier.dynamic.knowledge import Knowledge
from snugfit.verifier.dynamic.polynomials import Shape, Size, product, total
from snugfit.verifier.dynamic.views import View
from snugfit.verifier.rules import Ints, Unfit, apply, axis_of, require
from snugfit.verifier.windows import IDENTITIES, is_row_major

_MEMORY_FORMATS = (None, 0, 1)  # that full_like takes


def _bytes(source: Given) -> View:
    return source.view or views.EMPTY  # et_view moves none


def with_size(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return *shape[:axis], *sizes, *shape[axis + 1 :]


def reshape(known: Knowledge, source: Given, sizes: Shape, *_: object) -> Made:
    require(sizes.count(-1) < 2 and all(size == -1 or known.is_at_most(0, size) for size in sizes))
    if -1 in sizes:
        others = product(size for size in sizes if size != -1)
        known.require_at_most(1, others)
        sizes = with_size(sizes, sizes.index(-1), known.floor(source.count, others))
    known.require_equal(source.count, product(sizes))
    return Made(sizes, _bytes(source))


def _squeeze(known: Knowledge, source: Given, dims: int | Ints, out: Out, *_: object) -> Made:
    """The result's rank is fixed, which says whether a size that is named is 1."""
    named = [axis_of(dim, source.rank) for dim in ([dims] if isinstance(dims, int) else dims)]
    require(len(set(named)) == len(named))
    dropped = [axis for axis in named if not known.is_at_most(2, source.shape[axis])]
    require(source.rank - len(dropped) == out.rank)
    for axis in dropped:
        known.require_equal(source.shape[axis], 1)
    return Made(tuple(size for axis, size in enumerate(source.shape) if axis not in dropped), _bytes(source))


def _unsqueeze(_: Knowledge, source: Given, dim: int, *__: object) -> Made:
    at = axis_of(dim, source.rank + 1)
    return Made((*source.shape[:at], 1, *source.shape[at:]), _bytes(source))


def permute(_: Knowledge, source: Given, dims: Ints, *__: object) -> Made:
    order = [axis_of(dim, source.rank) for dim in dims]
    require(sorted(order) == list(range(source.rank)))
    return Made(tuple(source.shape[axis] for axis in order), views.permuted(_bytes(source), source.in_bytes, order))


def _transpose(known: Knowledge, source: Given, first: int, second: int, *_: object) -> Made:
    a, b = axis_of(first, source.rank), axis_of(second, source.rank)
    return permute(known, source, tuple({a: b, b: a}.get(axis, axis) for axis in range(source.rank)))


def _transposed_matrix(known: Knowledge, source: Given, *_: object) -> Made:
    require(source.rank <= 2)
    return permute(known, source, tuple(range(source.rank))[::-1])


def part(source: Given, axis: int, start: Size, length: Size, step: int = 1) -> Made:
    view = views.sliced(_bytes(source), source.in_bytes, axis, start, length, step)
    return Made(with_size(source.shape, axis, length), view)


def _clamped(known: Knowledge, index: Size, size: Size) -> Size:
    if known.is_at_most(0, index):
        return known.least(index, size)
    require(known.is_at_most(index, -1))
    return size - known.least(-index, size)


def _slice(
    known: Knowledge, source: Given, dim: int, start: Size | None, stop: Size | None, step: int, *outs: Any
) -> Made:
    axis = axis_of(dim, source.rank)
    require(step > 0)
    size = source.shape[axis]
    if known.is_learning and outs and outs[0].tensor.is_static and outs[0].rank == source.rank:
        known.require_at_most(outs[0].tensor.sizes[axis], size)  # a static result cannot shrink
    last = size if stop is None else _clamped(known, stop, size)
    first = known.least(_clamped(known, start or 0, size), last)
    return part(source, axis, first, known.floor(last - first + step - 1, step), step)


def _from_start(known: Knowledge, index: Size, size: Size) -> Size:
    if known.is_at_most(0, index):
        return index
    require(known.is_at_most(index, -1))
    known.require_at_most(0, index + size)
    return index + size


def _narrow(known: Knowledge, source: Given, dim: int, start: Size, length: Size, *_: object) -> Made:
    axis = axis_of(dim, source.rank)
    require(known.is_at_most(0, length))
    first = _from_start(known, start, source.shape[axis])
    known.require_at_most(first + length, source.shape[axis])
    return part(source, axis, first, length)


def _select(known: Knowledge, source: Given, dim: int, index: Size, *_: object) -> Made:
    made = _narrow(known, source, dim, index, 1)
    return made._replace(shape=with_size(made.shape, dim % source.rank))


def expanded_shape(known: Knowledge, source: Given, sizes: Shape, implicit: bool, *_: object) -> Shape:
    added = len(sizes) - source.rank
    require(added >= 0 and -1 not in sizes[:added] and not implicit)
    require(all(size == -1 or known.is_at_most(0, size) for size in sizes))
    wanted = list(sizes[:added])
    for old, new in zip(source.shape, sizes[added:], strict=True):
        if new != -1 and (new == 1 or old == 0 or known.is_at_most(2, old)):
            known.require_equal(old, new)
        wanted.append(old if new == -1 else new)
    return tuple(wanted)


def _expand(known: Knowledge, source: Given, sizes: Shape, implicit: bool, *_: object) -> Made:
    wanted, unit = expanded_shape(known, source, sizes, implicit), source.tensor.dtype.itemsize
    found = (1,) * (len(wanted) - source.rank) + source.shape
    require(all(old in (1, new) for old, new in zip(found, wanted, strict=True)))
    return Made(wanted, views.expanded(_bytes(source), (*found, unit), (*wanted, unit)))


def _are_static(outs: tuple[Out, ...]) -> bool:
    """For a kernel that does not resize them."""
    return all(out.tensor.is_static for out in outs)


def _split(
    known: Knowledge, source: Given, sizes: int | Shape, dim: int, outs: tuple[Out, ...], *_: object
) -> list[Made]:
    axis = axis_of(dim, source.rank)
    size = source.shape[axis]
    if isinstance(sizes, int):
        if not (isinstance(size, int) and size > 0 and sizes > 0 and _are_static(outs)):
            raise Unfit
        sizes = tuple(min(sizes, size - start) for start in range(0, size, sizes))
    require(all(known.is_at_most(0, length) for length in sizes))
    known.require_equal(total(sizes), size)
    return [part(source, axis, total(sizes[:at]), length) for at, length in enumerate(sizes)]


def _unbind(known: Knowledge, source: Given, dim: int, outs: tuple[Out, ...], *_: object) -> list[Made]:
    require(_are_static(outs))
    known.require_equal(source.shape[axis_of(dim, source.rank)], len(outs))
    return [_select(known, source, dim, index) for index in range(len(outs))]


def join(known: Knowledge, parts: Sequence[Given], axis: int) -> Made:
    first = parts[0]
    require(all(each.rank == first.rank for each in parts))
    for each in parts:
        for a, b in zip(with_size(first.shape, axis), with_size(each.shape, axis), strict=True):
            known.require_equal(a, b)
    rows, _, inner = views.around(first.in_bytes, axis)
    view = views.rejoined(rows, [(_bytes(each), each.shape[axis]) for each in parts], inner)
    shape = with_size(first.shape, axis, total(each.shape[axis] for each in parts))
    return Made(shape, view or views.joined(rows, list(map(_bytes, parts))))


def _cat(known: Knowledge, parts: tuple[Given, ...], dim: int, out: Out, *_: object) -> Made:
    """The kernel neither checks nor counts an empty part, so parts with an empty axis make a length of 0."""
    axis = axis_of(dim, out.rank)
    shaped = [each for each in parts if each.shape != (0,)]
    if parts and not shaped and out.rank == 1:
        return Made((0,), views.EMPTY)
    require(shaped and all(each.rank == out.rank for each in shaped))
    others = with_size(shaped[-1].shape, axis)
    checked = [each for each in shaped if each.count != 0]
    if not checked:
        return Made(with_size(shaped[-1].shape, axis, 0), views.EMPTY)
    if any(with_size(each.shape, axis) != others for each in checked):
        require(all(known.is_at_most(1, each.count) for each in shaped))
    made = join(known, checked, axis)
    return made._replace(shape=with_size(made.shape, axis, made.shape[axis] * known.least(product(others), 1)))


def _full(known: Knowledge, sizes: Shape, value: object, out: Out, *_: object) -> Made:
    require(all(known.is_at_most(0, size) for size in sizes))
    try:
        return Made(sizes, filled(number(value, out.tensor).tobytes(), product(sizes)))
    except NotExact:
        raise Unfit from None


def _full_like(known: Knowledge, like: Given, value: object, memory_format: int | None, out: Out, *_: object) -> Made:
    require(memory_format in _MEMORY_FORMATS)
    return _full(known, like.shape, value, out)


CAT = "aten::cat.out"
_FILLS: dict[str, Callable[..., Made]] = {"aten::full.out": _full, "aten::full_like.out": _full_like}
_RULES: dict[str, Callable[..., Made | list[Made]]] = {
    s.VIEW: reshape,
    "aten::view_copy.out": reshape,
    "aten::squeeze_copy.dim_out": _squeeze,
    "aten::squeeze_copy.dims_out": _squeeze,
    "aten::unsqueeze_copy.out": _unsqueeze,
    "aten::permute_copy.out": permute,
    "aten::transpose_copy.int_out": _transpose,
    "aten::t_copy.out": _transposed_matrix,
    "aten::slice_copy.Tensor_out": _slice,
    "aten::narrow_copy.out": _narrow,
    "aten::select_copy.int_out": _select,
    "aten::expand_copy.out": _expand,
    "aten::split_copy.Tensor_out": _split,
    "aten::split_with_sizes_copy.out": _split,
    "aten::unbind_copy.int_out": _unbind,
    CAT: _cat,
    **_FILLS,
}


def moved(known: Knowledge, invocation: Invocation) -> list[Made]:
    """Raises Unfit unless the call is a move or a fill whose kernel takes these types and dim orders."""
    name, args = invocation.call.operator, invocation.args
    require(name in _RULES or name in IDENTITIES)
    tensors = [each.tensor for each in invocation.operands if isinstance(each, Given | Out)]
    require(name in _FILLS or len({tensor.dtype for tensor in tensors}) == 1)
    if name in IDENTITIES:
        require(IDENTITIES[name] == 0 and len({tensor.dim_order for tensor in tensors}) == 1 and len(tensors) == 2)
        require(not is_refused(name, _unsized(args), _unsized(invocation.outs)))
        return [Made(args[0].shape, _bytes(args[0]))]
    require(all(map(is_row_major, tensors)) and not refuses_tensors(name, tensors))
    made = apply(_RULES[name], [known, *args])
    return [made] if isinstance(made, Made) else list(made)


def _unsized(args: Sequence[Any]) -> list[Any]:
    def unsized(tensor: Tensor) -> Tensor:
        return replace(tensor, sizes=(1,) * len(tensor.sizes))

    return [unsized(arg.tensor) if isinstance(arg, Given | Out) else arg for arg in args]
