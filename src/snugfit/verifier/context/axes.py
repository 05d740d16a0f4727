"""Which axes of a step's tensors are one and the same, and what the step does along each.

An axis that is not listed cannot be shortened.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.verifier.context.steps import VIEW, WRONG_FORM, Ref, Step, refs

Tensors = Mapping[int, Tensor]
Dim = tuple[int, int]  # a value, and one of its axes

COPIES = frozenset(
    {"alias_copy", "clone", "_clone_dim_order", "_to_copy", "_to_dim_order_copy", "copy_as", "detach_copy"}
)
RESHAPES = frozenset({VIEW, "view_copy", "unsqueeze_copy", "squeeze_copy"})
_POINTWISE = (
    "add sub mul div neg tanh where masked_fill eq ne le lt ge gt logical_not logical_and logical_or bitwise_not "
    "bitwise_and bitwise_or copy copy_ full_like dequantize_per_token dequantize_per_tensor"
)


class Role(Enum):
    KEPT = auto()  # each entry of the result comes from the same entry of the operands
    WRITTEN = auto()  # at `index`
    LOOKED_UP = auto()  # at `index`
    SOFTMAX = auto()
    ANY = auto()
    SUMMED = auto()
    ATTENDED = auto()  # by a custom operator, from the position `index`


@dataclass(frozen=True)
class Axis:
    dims: tuple[Dim, ...]
    role: Role = Role.KEPT
    index: Any = None  # an argument, or the start and end of a slice
    length_at: tuple[int, int | None] | None = None  # the argument, and the item in it, that spells out its length


def axes_of(step: Step, tensors: Tensors) -> list[Axis]:
    rule = _RULES.get(step.name)
    if rule is None or (step.name != "sym_size" and (len(step.results) != 1 or step.results[0] not in tensors)):
        return []
    try:
        axes = list(rule(step, tensors))
        exist = all(type(at) is int and 0 <= at < len(tensors[value].sizes) for axis in axes for value, at in axis.dims)
    except WRONG_FORM:  # or an overload of another form
        return []
    return axes if exist else []


def same_bytes(first: int, second: int, tensors: Tensors) -> Iterator[tuple[Dim, Dim]]:
    """The axes that survive when one's elements are read in the other's shape, whatever the dynamic sizes."""
    one, other = tensors[first], tensors[second]
    if math.prod(one.sizes) != math.prod(other.sizes):
        return
    starts = {(math.prod(other.sizes[:axis]), size): axis for axis, size in enumerate(other.sizes)}
    for axis, size in enumerate(one.sizes):
        outer, inner = math.prod(one.sizes[:axis]), math.prod(one.sizes[axis + 1 :])
        if size > 1 and (outer, size) in starts and (1 in (outer, inner) or (one.is_static and other.is_static)):
            yield (first, axis), (second, starts[outer, size])


def _ends(step: Step, tensors: Tensors) -> tuple[int, int, int]:
    """The first operand, the result, and the operand's rank."""
    source = step.args[0].value
    return source, step.results[0], len(tensors[source].sizes)


def _pointwise(step: Step, tensors: Tensors) -> Iterator[Axis]:
    values = [value for value in dict.fromkeys((*refs(step.args), *step.results)) if value in tensors]
    for back in range(1, len(tensors[step.results[0]].sizes) + 1):
        dims = [(value, len(tensors[value].sizes) - back) for value in values]
        yield Axis(tuple((value, axis) for value, axis in dims if axis >= 0 and tensors[value].sizes[axis] != 1))


def _reshape(step: Step, tensors: Tensors) -> Iterator[Axis]:
    for source, result in same_bytes(step.args[0].value, step.results[0], tensors):
        yield Axis((source, result), length_at=(1, result[1]) if step.name in (VIEW, "view_copy") else None)


def _expand(step: Step, tensors: Tensors) -> Iterator[Axis]:
    rank = len(step.args[1])
    for back, axis in enumerate(_pointwise(step, tensors), 1):
        yield Axis(axis.dims, length_at=(1, rank - back))


def _permute(step: Step, tensors: Tensors) -> Iterator[Axis]:
    source, result, rank = _ends(step, tensors)
    return (Axis(((source, old % rank), (result, new))) for new, old in enumerate(step.args[1]))


def _others(source: int, result: int, tensors: Tensors, dim: int) -> Iterator[Axis]:
    """All axes but `dim`, in whose place the result has any number."""
    rank = len(tensors[source].sizes)
    gained = len(tensors[result].sizes) - rank
    return (Axis(((source, a), (result, a if a < dim else a + gained))) for a in range(rank) if a != dim)


def _slice(step: Step, tensors: Tensors) -> Iterator[Axis]:
    source, result, rank = _ends(step, tensors)
    dim, start, end, stride = step.args[1] % rank, *step.args[2:]
    yield from _others(source, result, tensors, dim)
    if stride != 1:
        return
    if start in (None, 0) and (end is None or (isinstance(end, int) and end >= tensors[source].sizes[dim])):
        yield Axis(((source, dim), (result, dim)))
    else:
        yield Axis(((source, dim),), Role.LOOKED_UP, (start or 0, end))


def _window(step: Step, tensors: Tensors) -> Iterator[Axis]:
    source, result, rank = _ends(step, tensors)
    for axis in range(rank):
        if step.args[1][axis] == 0 and tensors[source].sizes[axis] == tensors[result].sizes[axis]:
            yield Axis(((source, axis), (result, axis)), length_at=(2, axis))


def _select(step: Step, tensors: Tensors) -> Iterator[Axis]:
    source, result, rank = _ends(step, tensors)
    return _others(source, result, tensors, step.args[1] % rank)


def _indexed(step: Step, rank: int) -> tuple[int, Ref]:
    """The one axis that an indexing operator indexes, and with what."""
    if step.name == "embedding":
        return 0, step.args[1]
    if step.name == "index_select":
        return step.args[1] % rank, step.args[2]
    (only,) = ((axis, index) for axis, index in enumerate(step.args[1]) if index is not None)
    return only


def _lookup(step: Step, tensors: Tensors) -> Iterator[Axis]:
    source, result, rank = _ends(step, tensors)
    dim, index = _indexed(step, rank)
    if tensors[index.value].dtype.name in ("int32", "int64"):
        yield from _others(source, result, tensors, dim)
        yield Axis(((source, dim),), Role.LOOKED_UP, index)


def _index_put(step: Step, tensors: Tensors) -> Iterator[Axis]:
    source, result, rank = _ends(step, tensors)
    dim, index = _indexed(step, rank)
    if step.args[3] is False:
        yield Axis(((source, dim), (result, dim)), Role.WRITTEN, index)


def _update_cache(step: Step, _: Tensors) -> Iterator[Axis]:
    _value, cache, start = step.args
    yield Axis(((cache.value, 1),), Role.WRITTEN, start)


def attention_options(step: Step) -> tuple[Any, Any]:
    """A custom attention's mask, and whether it is causal."""
    first = 7 if step.name == "sdpa_with_kv_cache" else 4
    return step.args[first], step.args[first + 2]


def _attention(step: Step, _: Tensors) -> Iterator[Axis]:
    caches, start, axis, role = step.args[1:3], step.args[3], 1, Role.ATTENDED
    if step.name == "sdpa_with_kv_cache":
        caches, start = step.args[3:5], step.args[5]
    elif step.name == "custom_quantized_sdpa":
        *scales, is_at_axis_2 = step.args[10:]
        caches, axis = (*caches, *scales), {False: 1, True: 2}[is_at_axis_2]
    elif len(step.args) != 8:
        return
    mask, _causal = attention_options(step)
    yield Axis((*((value, axis) for value in refs(caches)), *((value, 1) for value in refs([mask]))), role, start)


def _product(step: Step, tensors: Tensors) -> Iterator[Axis]:
    left, right, result = step.args[0].value, step.args[1].value, step.results[0]
    left_last, right_last, last = (len(tensors[value].sizes) - 1 for value in (left, right, result))
    inner, columns = (right_last, right_last - 1) if step.name == "bmm_transposed" else (right_last - 1, right_last)
    yield Axis(((left, left_last - 1), (result, last - 1)))
    yield Axis(((right, columns), (result, last)))
    yield Axis(((left, left_last), (right, inner)), Role.SUMMED)


def _softmax(step: Step, tensors: Tensors) -> Iterator[Axis]:
    source, result, rank = _ends(step, tensors)
    yield Axis(((source, step.args[1] % rank), (result, step.args[1] % rank)), Role.SOFTMAX)


def _any(step: Step, tensors: Tensors) -> Iterator[Axis]:
    source, _, rank = _ends(step, tensors)
    yield Axis(((source, step.args[1] % rank),), Role.ANY)


def _arange(step: Step, _: Tensors) -> Iterator[Axis]:
    if len(step.args) == 1 or (step.args[0], step.args[2]) == (0, 1):
        yield Axis(((step.results[0], 0),), length_at=(min(len(step.args) - 1, 1), None))


def _full(step: Step, _: Tensors) -> Iterator[Axis]:
    return (Axis(((step.results[0], axis),), length_at=(0, axis)) for axis in range(len(step.args[0])))


def _size(step: Step, tensors: Tensors) -> Iterator[Axis]:
    source, _, rank = _ends(step, tensors)
    return (Axis(((source, axis),)) for axis in range(rank) if axis != step.args[1] % rank)


_RULES: dict[str, Callable[[Step, Tensors], Iterator[Axis]]] = {
    **dict.fromkeys((*_POINTWISE.split(), *COPIES), _pointwise),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("index", "index_select", "embedding"), _lookup),
    **dict.fromkeys(("index_put", "index_put_"), _index_put),
    **dict.fromkeys(("custom_sdpa", "custom_quantized_sdpa", "sdpa_with_kv_cache"), _attention),
    **dict.fromkeys(("bmm", "bmm_transposed", "mm"), _product),
    "_softmax": _softmax,
    "any": _any,
    "arange": _arange,
    "expand_copy": _expand,
    "full": _full,
    "permute_copy": _permute,
    "select_copy": _select,
    "slice_copy": _slice,
    "sym_size": _size,
    "update_cache": _update_cache,
    "window": _window,
}
