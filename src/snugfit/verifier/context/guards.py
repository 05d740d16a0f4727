"""Make a position outside the context an error, before anything is written.

Slices clamp and indices count from the back, so kernels alone would let some through. Each position is therefore looked
up in 0, 1, 2, ... by `index_select`, which refuses what is not there. The method reads that result in the input's
place, so no later rewrite can drop the guard as unused.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from snugfit.dtypes import BY_NAME
from snugfit.formats import program as p
from snugfit.sizes import align_up
from snugfit.verifier.context.positions import Position, Sum, position_read
from snugfit.verifier.context.steps import Refused, Steps

_ARENA, _SPACING = 1, 64


def furthest(reaches: Iterable[Sum]) -> dict[Position, Sum]:
    """For each position, the one reach whose guard covers all the others."""
    found: dict[Position, Sum] = {}
    for reach in sorted(reaches, key=lambda reach: (reach.length is None, -reach.offset)):
        assert reach.position
        known = found.setdefault(reach.position, reach)
        covered = known.offset + (1 if known.length and not reach.length else 0)  # no length is below 1
        if reach.offset > covered or reach.length not in (None, known.length):
            raise Refused("it uses one position with several lengths")
    return found


def guarded(method: p.Method, original: Steps, reaches: Mapping[Position, Sum], tokens: int) -> p.Method:
    """`method` has the instructions of `original`."""
    if not reaches:
        return method
    if len(method.chains) != 1 or _ARENA not in method.mem_ids or not method.arena_device(_ARENA).is_cpu:
        raise Refused(f"{method.name} has no room for a guard on its positions")
    guards, chain = _Guards(method), method.chains[0]
    checked = {position: guards.check(position, reach, tokens) for position, reach in reaches.items()}
    instructions = list(chain.instructions)
    for step in original.steps[:-1]:
        if any(position.input in (*step.results, *step.modified) for position in reaches):
            raise Refused(f"in {method.name}, {step} may change the position input")
        read = {value: position_read(original, step, value) for value in step.origins}
        swaps = {value: checked[position] for value, position in read.items() if position and position in checked}
        if swaps and isinstance(call := instructions[step.at], p.KernelCall | p.DelegateCall):
            instructions[step.at] = replace(call, args=tuple(guards.swapped(arg, swaps) for arg in call.args))
    frames = chain.stacktrace and ((),) * len(guards.calls) + chain.stacktrace
    return replace(
        method,
        values=tuple(guards.values),
        operators=tuple(guards.operators),
        chains=(replace(chain, instructions=(*guards.calls, *instructions), stacktrace=frames),),
        arena_sizes=(method.arena_sizes[0], guards.end, *method.arena_sizes[2:]),
    )


class _Guards:
    def __init__(self, method: p.Method) -> None:
        self.values, self.operators = list(method.values), list(method.operators)
        self.calls: list[p.KernelCall] = []
        self.end = align_up(method.arena_sizes[_ARENA], _SPACING)

    def check(self, position: Position, reach: Sum, tokens: int) -> int:
        """A copy of the position, made only if it is not negative and `reach` is below `tokens`."""
        given, source = self.values[position.input], position.input
        assert isinstance(given, p.Tensor)
        count = tokens - reach.offset
        allowed = self._out("aten::arange.start_out", self._ints(0, count, 1), count)
        if reach.length:
            length = self._scalar("aten::sym_size.int", [reach.length[0], *self._ints(reach.length[1])])
            end = self._scalar("executorch_prim::sub.Scalar", [*self._ints(0), length])
            args = [allowed, *self._ints(0, 0), end, *self._ints(1)]
            allowed = self._out("aten::slice_copy.Tensor_out", args, count - 1, p.DYNAMIC_BOUND)
        size, dynamism = given.sizes[0], given.dynamism
        if position.first and size > 1:
            size, dynamism = 1, p.STATIC
            source = self._out("aten::slice_copy.Tensor_out", [source, *self._ints(0, 0, 1, 1)], 1)
        return self._out("aten::index_select.out", [allowed, *self._ints(0), source], size, dynamism)

    def swapped(self, arg: int, swaps: Mapping[int, int]) -> int:
        value = self.values[arg]
        if isinstance(value, p.TensorList | p.OptionalTensorList) and swaps.keys() & set(value.items):
            return self._add(replace(value, items=tuple(swaps.get(item, item) for item in value.items)))
        return swaps.get(arg, arg)

    def _add(self, value: p.Value) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _ints(self, *numbers: int) -> list[int]:
        return [self._add(p.Int(number)) for number in numbers]

    def _call(self, name: str, args: list[int]) -> int:
        operator = p.Operator(*name.split("."))
        if operator not in self.operators:
            self.operators.append(operator)
        self.calls.append(p.KernelCall(self.operators.index(operator), tuple(args)))
        return args[-1]

    def _scalar(self, name: str, args: list[int]) -> int:
        return self._call(name, [*args, *self._ints(0)])

    def _out(self, name: str, args: list[int], size: int, dynamism: int = p.STATIC) -> int:
        tensor = p.Tensor(BY_NAME["int64"], (size,), (0,), p.Allocation(_ARENA, self.end), dynamism=dynamism)
        self.end += align_up(tensor.nbytes, _SPACING) + _SPACING
        result = self._add(tensor)
        return self._call(name, [*args, result, result])
