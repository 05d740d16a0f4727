"""The range of each integer that is a position input plus an offset."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from snugfit.verifier.context.axes import COPIES, RESHAPES
from snugfit.verifier.context.steps import VIEW, Ref, Step, Steps

_LARGEST_OFFSET = 1 << 24  # so that no sum overflows
_SAME_ELEMENTS = COPIES | RESHAPES | {"permute_copy", "expand_copy", "select_copy", "slice_copy"}


class Position(NamedTuple):
    """The first element of an input, or else any of them."""

    input: int
    first: bool


@dataclass(frozen=True)
class Sum:
    offset: int = 0
    position: Position | None = None
    length: tuple[int, int] | None = None  # an input and an axis

    def plus(self, other: Sum) -> Sum | None:
        if (self.position and other.position) or (self.length and other.length):
            return None
        return Sum(self.offset + other.offset, self.position or other.position, self.length or other.length)


class Interval(NamedTuple):
    lowest: Sum
    highest: Sum


def position_read(steps: Steps, step: Step, value: int) -> Position | None:
    """What a step takes from an operand, if that is an input which can hold positions."""
    tensor = steps.tensors.get(value)
    if value not in steps.method.inputs or not tensor or tensor.dtype.name != "int64" or len(tensor.sizes) != 1:
        return None
    if step.name == "sym_size" or step.origins.get(value) != value:
        return None
    return Position(value, tensor.sizes == (1,) or (step.name == "select_copy" and step.args[1:] == (0, 0)))


class Positions:
    """Call `follow` with each step in turn, after asking about its operands."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._known: dict[int, Interval | None] = {}
        self._views: dict[int, Interval | None] = {}  # of position inputs

    def of(self, step: Step, arg: Any) -> Interval | None:
        """`arg` may also be the start and the end of a slice."""
        if isinstance(arg, tuple):
            start, end = (self.of(step, each) for each in arg)
            return _interval(start.lowest, end.highest.plus(Sum(-1))) if start and end and _is_ahead(end) else None
        if not isinstance(arg, Ref):
            return Interval(Sum(arg), Sum(arg)) if type(arg) is int else None
        tensor = self._steps.tensors.get(arg.value)
        if tensor is None:
            return self._known.get(arg.value)
        if arg.value not in self._known and (position := position_read(self._steps, step, arg.value)):
            return Interval(Sum(0, position), Sum(0, position))
        if (viewed := self._views.get(arg.value)) and step.origins.get(arg.value) in self._steps.method.inputs:
            return viewed
        if tensor.is_constant and not tensor.is_external and tensor.dtype.name == "int64" and tensor.nbytes:
            numbers = self._steps.program.constant(tensor).view().cast("q")
            return Interval(Sum(min(numbers)), Sum(max(numbers)))
        return self._known.get(step.origins[arg.value]) if arg.value in step.origins else None

    def follow(self, step: Step) -> None:
        if step.name == VIEW and step.writers and step.results:
            source = step.args[0].value
            is_of_input = source in self._views or position_read(self._steps, step, source)
            self._views[step.results[0]] = self.of(step, step.args[0]) if is_of_input else None
            return
        result = self._steps.tensors.get(step.results[0]) if step.results else None
        found = self._result(step) if result is None or result.dtype.name in ("int32", "int64") else None
        if found and max(abs(each.offset) for each in found) > _LARGEST_OFFSET:
            found = None
        self._known |= dict.fromkeys(step.modified) | dict.fromkeys(step.results, found)

    def _result(self, step: Step) -> Interval | None:
        name, args = step.name, step.args
        if name in _SAME_ELEMENTS or name in ("scalar_tensor", "_local_scalar_dense"):
            return self.of(step, args[0])
        if name in ("copy", "copy_"):
            return self.of(step, args[1])
        if name == "sym_size" and args[0].value in self._steps.method.inputs and type(args[1]) is int:
            length = Sum(length=(args[0].value, args[1]))
            return Interval(length, length)
        if name == "scalar add" or (name == "add" and args[2:] == (1,)):
            one, other = self.of(step, args[0]), self.of(step, args[1])
            return _interval(one.lowest.plus(other.lowest), one.highest.plus(other.highest)) if one and other else None
        if name == "arange" and args[2:] in ((), (1,)):
            return self.of(step, args[:2] if len(args) > 1 else (0, args[0]))
        return None


def _is_ahead(end: Interval) -> bool:
    """A negative end would count from the back."""
    return end.lowest.offset >= 0


def _interval(lowest: Sum | None, highest: Sum | None) -> Interval | None:
    return Interval(lowest, highest) if lowest and highest and lowest.position == highest.position else None
