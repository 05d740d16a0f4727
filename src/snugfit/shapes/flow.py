"""What a method's instructions set, and which of them may be skipped or repeated."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.formats import program as p
from snugfit.formats.methods import flat_instructions, members
from snugfit.ops import facts as s
from snugfit.ops.calls import Call, resolve_calls
from snugfit.ops.records import record_of
from snugfit.ops.shaping.rule import not_resized


class Flow:
    def __init__(self, program: p.Program, method: p.Method) -> None:
        self.instructions, self.calls = flat_instructions(method), resolve_calls(program, method)
        self.skippable: set[int] = set()
        self.loops: dict[int, int] = {}  # from the first instruction to the last
        self.sets: list[Sequence[int]] = []  # by instruction, the values whose size or number it may change
        self.sources: dict[int, list[int]] = {}  # of each destination of a move
        seen = set(method.inputs)
        for at, (instruction, call) in enumerate(zip(self.instructions, self.calls, strict=True)):
            self.sets.append(_set_by(method.values, call, seen) if call else ())
            if isinstance(instruction, p.Move):
                self.sets[at] = (instruction.destination,)
                self.sources.setdefault(instruction.destination, []).append(instruction.source)
            elif isinstance(instruction, p.JumpFalse) and instruction.destination > at:
                self.skippable.update(range(at + 1, instruction.destination))
            elif isinstance(instruction, p.JumpFalse):
                self.loops[instruction.destination] = at
            seen.update(self.sets[at])
        self.changing = seen
        self.repeated = {at for head, end in self.loops.items() for at in range(head, end + 1)}
        self.tangled = self._tangled()

    def _tangled(self) -> set[int]:
        """A move makes two values one tensor, so that a later call which resizes either resizes both."""
        last_call = {index: at for at, indices in enumerate(self.sets) if self.calls[at] for index in indices}
        moves = [(at, move) for at, move in enumerate(self.instructions) if isinstance(move, p.Move)]
        pairs = [{move.source, move.destination} for _, move in moves]
        tangled = {m.destination for at, m in moves if m.destination in last_call or last_call.get(m.source, -1) > at}
        while more := [pair for pair in pairs if len(pair & tangled) == 1]:
            tangled.update(*more)
        return tangled


def results_of(values: Sequence[p.Value], call: Call) -> list[int]:
    """Of a known operator."""
    end = -1 if call.signature.roles[-1] == s.UNUSED else None
    return [i for arg in call.args[len(record_of(call.name).arguments.inputs) : end] for i in members(values, arg)]


def _set_by(values: Sequence[p.Value], call: Call, seen: set[int]) -> Sequence[int]:
    if call.is_delegate or call.guessed:
        # What has no size yet is a result. Of the rest, a kernel only resizes what it returns.
        named = [
            (index, role == s.WRITE or at == len(call.args) - 1)
            for at, (arg, role) in enumerate(zip(call.args, call.signature.roles, strict=True))
            for index in members(values, arg)
            if role != s.READ
        ]
        may_be_made = p.Tensor | p.Int if call.is_delegate else p.Tensor
        return [i for i, is_result in named if is_result or (i not in seen and isinstance(values[i], may_be_made))]
    if call.name == s.COPY_ROW:
        return call.args[:1]
    if record_of(call.name).shape is not_resized:
        return ()
    is_in_place = call.signature.roles[-1] == s.ALIAS and call.args[-1] == call.args[0] and call.name != s.VIEW
    return () if is_in_place else results_of(values, call)
