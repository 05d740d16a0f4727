"""A loop that counts 0, 1, ... and copies a row on every turn fills its destination, as `map` and `scan` do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from snugfit.formats import program as p
from snugfit.ops import facts as s
from snugfit.verifier.roles import Call

_ADD, _EQUAL, _SUBTRACT = (f"executorch_prim::{name}.Scalar" for name in ("add", "eq", "sub"))


class CountedLoops:
    """`assignments` says how often each scalar is set, by the caller or by an instruction."""

    def __init__(
        self,
        values: Sequence[p.Value],
        instructions: Sequence[p.Instruction],
        calls: Sequence[Call | None],
        assignments: Counter[int],
    ) -> None:
        self._values, self._instructions, self._calls, self._assignments = values, instructions, calls, assignments
        self._targets = {jump.destination for jump in instructions if isinstance(jump, p.JumpFalse)}

    def _args(self, at: int, name: str) -> tuple[int, ...]:
        call = self._calls[at] if 0 <= at < len(self._calls) else None
        return call.args if call and call.name == name and not call.guessed else ()

    def _counter(self, end: int, jump: p.JumpFalse) -> int | None:
        """The loop must end in `i += 1; until i == n`, and be followed by `i -= n`. Nothing else may set i."""
        step, test = self._args(end - 2, _ADD), self._args(end - 1, _EQUAL)
        if not step or not test:
            return None
        i, one, n = step[0], step[1], test[1]
        if (step, test, self._args(end + 1, _SUBTRACT)) != ((i, one, i), (i, n, jump.condition), (i, n, i)):
            return None
        from_zero = self._values[i] == p.Int(0) and self._assignments[i] == 2
        return i if from_zero and self._values[one] == p.Int(1) and not self._assignments[one] else None

    def filled(self, end: int, jump: p.JumpFalse) -> Iterator[int]:
        """The destinations that the loop which ends in `jump` fills from row 0."""
        counter = self._counter(end, jump)
        for at in range(end - 3, jump.destination - 1, -1):
            if at + 1 in self._targets or isinstance(self._instructions[at], p.JumpFalse):
                return  # not every turn runs what comes before
            if (copy := self._args(at, s.COPY_ROW)) and copy[2] == counter:
                yield copy[0]
