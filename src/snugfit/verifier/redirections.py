"""The moves, views and frees that a trace can follow: those that leave every value what the table says it is.

A move, like an in-place operator's last slot, makes two values one tensor object from then on, in later calls too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.ops import facts as s
from snugfit.verifier.roles import Call
from snugfit.verifier.values import NUMBERS


def _may_become(destination: p.Value, source: p.Value) -> bool:
    if isinstance(destination, p.Tensor) and isinstance(source, p.Tensor):
        alike = (destination.dtype, destination.dim_order) == (source.dtype, source.dim_order)
        return alike and (destination.sizes == source.sizes or not destination.is_static)
    return (isinstance(destination, NUMBERS) and isinstance(source, NUMBERS)) or destination == source == p.Null()


def require_followable(method: p.Method, instructions: Sequence[p.Instruction], calls: Sequence[Call | None]) -> None:
    assigned: list[tuple[int, int, int]] = []  # instruction, source, destination
    views: Counter[int] = Counter()
    for at, (instruction, call) in enumerate(zip(instructions, calls, strict=True)):
        if isinstance(instruction, p.Move):
            assigned.append((at, instruction.source, instruction.destination))
        elif call and call.signature.roles[-1:] == s.ALIAS and call.args[-1] != call.args[0]:
            if call.name == s.VIEW:
                views[call.args[-1]] += 1
            else:
                assigned.append((at, call.args[0], call.args[-1]))

    for at, source, destination in assigned:
        if not _may_become(method.values[destination], method.values[source]):
            raise UnsupportedError(
                f"instruction {at} assigns value {source} to value {destination}, which is unlike it"
            )
        if destination in method.inputs or views[destination] or views[source] > 1:
            raise UnsupportedError(
                f"instruction {at} joins value {source} to value {destination}, and one is set again"
            )
    if not views.keys().isdisjoint(method.inputs):
        raise UnsupportedError("an input is pointed at another tensor")
    joined = {index for _, *ends in assigned for index in ends}
    for at, instruction in enumerate(instructions):
        if isinstance(instruction, p.Free):
            value = method.values[instruction.value]
            set_each_call = views[instruction.value] or instruction.value in method.inputs
            if not set_each_call or instruction.value in joined or getattr(value, "allocation", None):
                raise UnsupportedError(f"instruction {at} frees value {instruction.value}, which a later call may need")
