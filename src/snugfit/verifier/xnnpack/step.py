"""Execute an unfolded call of a delegate symbolically."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from snugfit.formats.blob import Span
from snugfit.ops import facts as s
from snugfit.verifier.memory import Memory
from snugfit.verifier.roles import Call
from snugfit.verifier.step import Step, Written, all_constant
from snugfit.verifier.tensors import Tensors
from snugfit.verifier.terms import (
    INSIDE,
    SHAPES,
    Application,
    Content,
    Fill,
    Operand,
    Place,
    Result,
    Symbol,
    part,
    whole,
)
from snugfit.verifier.windows import JOINS
from snugfit.verifier.xnnpack.stages import Stage


class UnfoldedStep(Step):
    def __init__(
        self,
        tensors: Tensors,
        memory: Memory,
        call: Call,
        at: int,
        in_flight: Mapping[int, Content | None],
        in_submodule: bool,
    ) -> None:
        super().__init__(tensors, memory, call, at, in_flight, in_submodule)
        assert call.unfolded
        self._unfolded = call.unfolded
        self._held: dict[int, Operand] = {}

    def unfold(self) -> list[Application]:
        unfolded, held = self._unfolded, self._held
        self._check_overlaps(self._places, None, s.Kernels("XNNPACK's"))
        for position, number in unfolded.inputs.items():
            given = self._args[position]
            held[number] = Operand(given.value, unfolded.tensors[number], given.content, given.shape, given.place)
        for number, data in unfolded.constants.items():
            tensor = unfolded.tensors[number]
            held[number] = Operand(INSIDE, tensor, self._constant(data, tensor.nbytes))
        applications = list(map(self._apply, unfolded.stages))
        for slot in self._form.writes:
            index, made = self._operands[slot].value, held[unfolded.outputs[self._form.slots[slot].position]]
            if made.shape:
                self._memory.write(Place(SHAPES, index, index + 1), made.shape)
            self._tensors.write(self._memory, index, made.content or (), self._at, s.WRITE, self._in_submodule)
            self.written.append(Written(index, made.content or (), self._places[slot]))
        return applications

    def _is_safe(
        self, first: int, second: int, copied: list[Content] | None, kernels: str, *, same_sizes: bool = False
    ) -> bool:
        slots, unfolded = self._form.slots, self._unfolded
        pairs = unfolded.in_place_at_one_size if same_sizes else unfolded.in_place
        return (slots[first].position, slots[second].position) in pairs

    def _constant(self, data: Span | str | int, size: int) -> Content:
        if isinstance(data, Span):
            return self._tensors.stored(data)
        if isinstance(data, str):
            return whole(Symbol(("external", data), f"the external weight {data!r}"), size)
        return whole(Symbol(Fill(data), f"padding of bytes {data:#04x}"), size)

    def _apply(self, stage: Stage) -> Application:
        read = [self._held[number] for number in stage.inputs]
        if len(read) > len(set(read)):  # each operand is an object of its own
            read = list(map(replace, read))
        call = Application(stage.name, self._at, [], stage.form, read.copy(), is_static=stage.is_static, stage=stage)
        move, call.changes = stage.move, range(len(read), len(read) + len(stage.outputs))
        for slot, number in enumerate(stage.outputs, len(read)):
            tensor = self._unfolded.tensors[number]
            call.operands.append(Operand(INSIDE, tensor, None))
            if move and move.run:
                content = part(tuple(chain.from_iterable(operand.content or () for operand in read)), *move.run)
            else:
                call.results.append(Result(call, slot, tensor))
                content = whole(call.results[-1], tensor.nbytes)
            shape = None if tensor.is_static else whole(Result(call, (SHAPES, slot)))
            self._held[number] = Operand(INSIDE, tensor, content, shape)
        if move:
            first: Any = tuple(read) if move.operator in JOINS else read[0]
            call.args = [first, *move.literals, call.operands[-1], call.operands[-1]]
            call.only_moves, call.is_constant = True, all_constant(read)
        return call
