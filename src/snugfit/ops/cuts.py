"""How a call can compute a range of its result, along one axis, from ranges of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.ops.cut_rule import Cut, Rule, with_size
from snugfit.ops.facts import READ, Kernels, Path, Signature, is_contiguous, lanes, special_path
from snugfit.ops.record import Operator
from snugfit.ops.records import record_of

_JOINABLE = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"}
_ANY_KERNELS = Kernels()


def cut_along(
    name: str, inputs: Sequence[Any], results: Sequence[Tensor], axis: int, more: Mapping[str, Rule]
) -> Cut | None:
    """`inputs` are the arguments before the results. `more` has rules that depend on the target."""
    record, rule, result = record_of(name), more.get(name), results[0]
    if not (rule or (record.cut and not record.needs_core)):
        return None
    args = (*inputs, *results)
    if not record.accepts(args) or axis >= len(result.sizes) or 0 in result.sizes:
        return None
    any_dim_order = rule or (record.cut and record.cut.any_dim_order)
    for arg, role in zip(args, record.arguments.roles, strict=False):
        if isinstance(arg, Tensor) and role == READ and 0 in arg.sizes:
            return None  # kernels have paths of their own for nothing
        for tensor in arg if isinstance(arg, tuple) else (arg,):
            if not isinstance(tensor, Tensor):
                continue
            # The cat kernel must be able to put the pieces together.
            if tensor.dtype.name not in _JOINABLE or not (any_dim_order or is_contiguous(tensor)):
                return None
    cut = rule(axis, result, *inputs) if rule else own_cut(record, args, axis)
    if not cut or not _is_consistent(cut, inputs, result.sizes[axis]):
        return None
    return _on_the_same_path(record.signature, cut, inputs, result, axis)


def own_cut(record: Operator, args: Sequence[Any], axis: int) -> Cut | None:
    """What the record's rule says, by position."""
    named = record.cut and record.arguments.call(record.cut.along, args, axis=axis)
    if not named:
        return None
    positions = record.arguments.positions

    def by_position(rule: Callable[..., Mapping[str, Any]]) -> Callable[..., dict[int, Any]]:
        return lambda *given: {positions[name]: value for name, value in rule(*given).items()}

    follows = {positions[name]: follow for name, follow in named.follows.items()}
    literals, above = by_position(named.literals), named.padding_above and by_position(named.padding_above)
    return Cut(**{**vars(named), "follows": follows, "literals": literals, "padding_above": above})


def _is_consistent(cut: Cut, inputs: Sequence[Any], rows: int) -> bool:
    """The rule, applied to whole operands, must give the whole result."""
    return all(
        follow.stride > 0
        and follow.axis < len(tensor.sizes)
        and cut.rows_from(tensor.sizes[follow.axis], follow) * cut.grain == rows
        for position, follow in cut.follows.items()
        for tensor in (inputs[position] if isinstance(inputs[position], tuple) else (inputs[position],))
    )


def _on_the_same_path(signature: Signature, cut: Cut, inputs: Sequence[Any], result: Tensor, axis: int) -> Cut | None:
    """Kernels tell a size of 1 from all others, and count elements in vectors, so two sizes of piece say it all."""

    def path(grains: int) -> Path | None:
        args = [*inputs, _with_rows(result, axis, grains * cut.grain)]
        for position, follow in cut.follows.items():
            if isinstance(operand := args[position], Tensor):
                args[position] = _with_rows(operand, follow.axis, (grains - 1) * follow.stride + follow.span)
        return special_path(signature, args, _ANY_KERNELS)

    whole, width = special_path(signature, [*inputs, result], _ANY_KERNELS), lanes(signature, _ANY_KERNELS)
    grains = next((count for count in (1, 2) if path(count) == whole), None) if signature.path else 1
    if grains is None:
        return None
    row = math.prod(result.sizes) // result.sizes[axis]
    multiple = math.lcm(cut.multiple, grains * cut.grain, width // math.gcd(width, row))
    if multiple != cut.grain and result.sizes[axis] < 2 * multiple:
        return None
    return cut if multiple == cut.multiple else replace(cut, multiple=multiple)


def _with_rows(tensor: Tensor, axis: int, rows: int) -> Tensor:
    return Tensor(tensor.dtype, with_size(tensor.sizes, axis, rows), tensor.dim_order)
