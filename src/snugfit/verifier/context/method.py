"""Show, step by step, that each tensor of a shortened method is the start of the original's along the context axis."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from snugfit.verifier.context import masks
from snugfit.verifier.context.axes import Axis, Dim, Role, attention_options, axes_of, same_bytes
from snugfit.verifier.context.masks import UNKNOWN, Entries
from snugfit.verifier.context.positions import Positions, Sum
from snugfit.verifier.context.steps import (
    RETURN,
    VIEW,
    Ref,
    Refused,
    Step,
    Steps,
    is_row_major,
    refs,
    refusing_wrong_forms,
)

_UNMASKED = "nothing shows that its mask hides the positions past the new end"


class MethodProof:
    """It holds if every sum in `reaches` is below `tokens`, and no position is negative."""

    def __init__(self, old: Steps, new: Steps, tokens: int) -> None:
        self._old, self._new, self._tokens = old, new, tokens
        self._positions = Positions(old)
        self._entries: dict[int, Entries] = {}
        self.shortened = self._shortened_axes()
        self.reaches: set[Sum] = set()
        self.rounding: set[str] = set()

    @refusing_wrong_forms()
    def run(self) -> None:
        if len(self._old.steps) != len(self._new.steps):
            raise Refused("a delegate does not suit the shorter tensors")
        if self.shortened and not self._old.is_straight:
            raise Refused("it has a branch or a loop")
        if self.shortened.keys() & set(self._old.method.inputs):
            raise Refused("the length of the context is in the shape of an input, such as a mask or a cache")
        for before, after in zip(self._old.steps, self._new.steps, strict=True):
            try:
                self._step(before, after)
            except Refused as refusal:
                raise Refused(f"{before}: {refusal}") from None
            self._positions.follow(before)

    def _shortened_axes(self) -> dict[int, tuple[int, ...]]:
        if self._old.tensors.keys() != self._new.tensors.keys():
            raise Refused("a delegate does not suit the shorter tensors")
        found = {}
        for value, old in self._old.tensors.items():
            new = self._new.tensors[value]
            if old == new:
                continue
            axes = tuple(axis for axis, size in enumerate(old.sizes) if new.sizes[axis : axis + 1] != (size,))
            expected = tuple(min(size, self._tokens) if axis in axes else size for axis, size in enumerate(old.sizes))
            is_same = replace(old, sizes=expected, data_index=new.data_index) == new
            if not is_same or bool(old.data_index) != bool(new.data_index):
                raise Refused(f"value {value} differs in more than the length of the context")
            if axes and (not is_row_major(old) or old.is_external):
                raise Refused(f"value {value} is kept in another file, or in another dim order")
            if axes:
                found[value] = axes
        return found

    def _dims(self, value: int) -> set[Dim]:
        return {(value, axis) for axis in self.shortened.get(value, ())}

    def _step(self, step: Step, after: Step) -> None:
        for value in step.writers:
            self._require_same_layout(step, value)
        shortened = {dim for value in (*refs(step.args), *step.results) for dim in self._dims(value)}
        axes = [axis for axis in axes_of(step, self._old.tensors) if shortened & set(axis.dims)] if shortened else []
        if shortened != {dim for axis in axes for dim in axis.dims}:
            raise Refused("it holds the context axis" if step.name == RETURN else "the context axis cannot be followed")
        looked_up = {
            axis.dims[0] for axis in axes if axis.role is Role.LOOKED_UP and self._is_constant(axis.dims[0][0])
        }
        along = dict(shortened - looked_up)
        if len(along) < len(shortened - looked_up):
            raise Refused("a tensor has the context on two axes")
        args = step.args
        for axis in axes:
            if len({self._old.tensors[value].sizes[at] for value, at in axis.dims}) > 1:
                raise Refused("its operands differ in the length of the context")
            args = with_length(args, axis, self._tokens)
        if (step.name, repr(args), step.results) != (after.name, repr(after.args), after.results):
            raise Refused("its arguments differ in more than the length of the context")
        operands = [self._operand(step, arg, along) for arg in step.args]
        result = self._result(step, operands, along)
        for axis in axes:
            result = self._along(step, axis, operands) or result
        if step.name != VIEW:
            self._entries |= dict.fromkeys(step.modified, UNKNOWN) | dict.fromkeys(step.results, result)

    def _is_constant(self, value: int) -> bool:
        return self._old.tensors[value].is_constant

    def _require_same_layout(self, step: Step, value: int) -> None:
        origin = step.origins.get(value)
        if origin == value or not self.shortened.keys() & {value, *step.writers[value]}:
            return
        if origin is not None and len(self._dims(origin)) == len(self._dims(value)) == 1:
            pair = (min(self._dims(origin)), min(self._dims(value)))
            if pair in same_bytes(origin, value, self._old.tensors):
                return
        raise Refused(f"it reads value {value} in a shape that does not keep the context axis")

    def _operand(self, step: Step, arg: Any, along: dict[int, int]) -> Entries:
        if isinstance(arg, int | float):
            return Entries(arg, arg)
        origin = step.origins.get(arg.value) if isinstance(arg, Ref) else None
        if origin is None:
            return UNKNOWN
        if origin in self._entries or not self._is_constant(origin):
            return self._entries.get(origin, UNKNOWN)
        axis = along.get(origin) if origin == arg.value else next(iter(self.shortened.get(origin, ())), None)
        return masks.of_constant(self._old.program, self._old.tensors[origin], self._new.tensors[origin].sizes, axis)

    def _result(self, step: Step, operands: list[Entries], along: dict[int, int]) -> Entries:
        tensors = self._old.tensors
        if len(step.results) != 1 or step.results[0] not in tensors:
            return UNKNOWN
        result, is_along = tensors[step.results[0]], step.results[0] in along
        if along and not is_along:
            return UNKNOWN
        if step.name == "arange":
            return Entries(counts=is_along and result.dtype.name == "int64")
        if is_along and (compared := masks.compared_position(step, operands)):
            return compared[1] if self._is_within(step, compared[0]) else UNKNOWN
        keeps_type = all(tensors[value].dtype == result.dtype for value in refs(step.args[:2]) if value in tensors)
        if step.name in ("index", "index_select", "embedding"):
            keeps_type = True
        found = masks.of_result(step, operands, result, keeps_type=keeps_type)
        return found if is_along or (found.first == found.dropped and not found.sunk and not found.counts) else UNKNOWN

    def _along(self, step: Step, axis: Axis, operands: list[Entries]) -> Entries | None:
        """Require that the dropped entries do not reach the kept ones. Return the result's, if this decides them."""
        if axis.role in (Role.WRITTEN, Role.LOOKED_UP, Role.ATTENDED) and not self._is_within(step, axis.index):
            raise Refused(
                "its position is not an input plus an offset, as in a ring buffer, a sliding window or attention sinks"
            )
        if axis.role is Role.SOFTMAX:
            self._require_masked(operands[0].is_masked, "softmax")
            return Entries(None, 0)
        if axis.role is Role.SUMMED:
            dropped = {operands[0].dropped, operands[1].dropped}
            self._require_masked(0 in dropped and dropped <= {0, None}, "matrix product")
        elif axis.role is Role.ANY and not (operands[0].dropped == 0 or operands[0].first == 1):
            raise Refused(_UNMASKED)
        elif axis.role is Role.ATTENDED:
            mask, is_causal = attention_options(step)
            if mask is not None:
                self._require_masked(operands[step.args.index(mask)].dropped == float("-inf"), step.name)
            elif is_causal is not True:
                raise Refused("it attends to the whole cache")
        elif step.name in ("bmm", "bmm_transposed", "mm", "tanh", "div"):
            self.rounding.add("matrix product" if "mm" in step.name else step.name)
        return None

    def _require_masked(self, is_masked: bool, operator: str) -> None:
        if not is_masked:
            raise Refused(_UNMASKED)
        self.rounding.add(operator)

    def _is_within(self, step: Step, index: Any) -> bool:
        """Is it within the new context, once the guard that this asks for has passed?"""
        found = self._positions.of(step, index)
        if found is None or found.lowest.offset < 0:
            return False
        reach = found.highest
        if reach.position:
            is_guarded = found.lowest == Sum(0, reach.position) and reach.offset < self._tokens
            self.reaches.update([reach] if is_guarded else [])
            return is_guarded
        longest = self._old.tensors[reach.length[0]].sizes[reach.length[1]] if reach.length else 0
        if longest + reach.offset >= self._tokens:
            raise Refused(f"it uses positions up to {longest + reach.offset}, whatever its inputs")
        return True


def with_length(args: tuple[Any, ...], axis: Axis, tokens: int) -> tuple[Any, ...]:
    """The arguments, with the new length wherever they spell out this axis's."""
    if axis.length_at is None:
        return args
    position, item = axis.length_at
    spelt = args[position] if item is None else args[position][item]
    if type(spelt) is not int:
        raise Refused("the length of the context is worked out at run time")
    length = spelt if spelt == -1 else tokens
    changed = length if item is None else (*args[position][:item], length, *args[position][item + 1 :])
    return (*args[:position], changed, *args[position + 1 :])
