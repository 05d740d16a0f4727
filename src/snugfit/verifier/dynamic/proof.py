"""Prove that two methods without jumps give the same at every size of their inputs at which the original runs."""

from __future__ import annotations

from functools import partial

from snugfit.verifier.dynamic.arguments import key_of
from snugfit.verifier.dynamic.cases import cases
from snugfit.verifier.dynamic.knowledge import Fails
from snugfit.verifier.dynamic.reading import NotFollowed
from snugfit.verifier.dynamic.run import Case, Run
from snugfit.verifier.dynamic.state import State, carried
from snugfit.verifier.findings import UNPROVEN, Mismatch
from snugfit.verifier.moved import Moved
from snugfit.verifier.prover import Goal, Prover
from snugfit.verifier.step import THE_WORLD
from snugfit.verifier.terms import Content, Place, Space, Symbol
from snugfit.verifier.trace import Trace
from snugfit.verifier.vouching import require_no_new_refusals


class SizedProver:
    """Proves on being made. Raises Mismatch, or NotFollowed if the original is beyond it.

    `reachable` are the goals for state that others can reach.
    """

    def __init__(self, old: Trace, new: Trace, reachable: list[Goal]) -> None:
        self._old, self._new = old, new
        self._state = State(old, self._starts_alike)
        self.rounding: set[str] = set()
        self.has_pieces = False
        require_no_new_refusals(old, new)
        for goal in reachable:
            self._pair(goal)
        for number, (case, before) in enumerate(cases(old, new)):
            try:
                after = self._prove_case(case, before, reachable)
            except Mismatch as found:
                where = f"with {case.inputs.describe(case.known)}"
                raise type(found)(found.kind, f"{found}, {where}", found.instruction, found.values) from None
            self.rounding |= case.rounding
            self.has_pieces |= case.has_pieces
            if not number:
                self._readers, self.inputs = (before.reader, after.reader), case.inputs.describe(case.known)

    def fresh(self) -> SizedProver:
        return self

    def prove(self, goals: list[Goal]) -> None:
        """That each two contents start with the same tensor, where no input is empty."""
        before, after = self._readers
        for goal in goals:
            try:
                _require(before.first_tensor(goal.old) == after.first_tensor(goal.new), goal.what)
            except NotFollowed as error:
                raise Mismatch(UNPROVEN, f"{goal.what} holds {error}") from None

    def moved(self) -> list[Moved]:
        return self._state.moved

    def state(self) -> list[Place]:
        return [moved.new for moved in self.moved()]

    def _pair(self, goal: Goal) -> None:
        for here, there in zip(carried([goal.old]), carried([goal.new]), strict=False):
            if isinstance(here.space, int) and isinstance(there.space, int):
                _require(self._state.pair(here, there), goal.what)

    def _starts_alike(self, moved: Moved) -> bool:
        old, new = self._old.loops[0].before.read(moved.old), self._new.loops[0].before.read(moved.new)
        try:
            Prover(self._old, self._new).prove([Goal(old, new, "state at first")])
        except Mismatch:
            return False
        return True

    def _prove_case(self, case: Case, before: Run, reachable: list[Goal]) -> Run:
        after = Run(self._new, case, self._state.in_original)
        for call in self._new.applications:
            try:
                self._state.pair_for(call.operands, partial(after.is_in_original, call))
                after.execute(call)
            except (Fails, NotFollowed) as error:
                what = f"reads {error}" if isinstance(error, NotFollowed) else error
                raise Mismatch(UNPROVEN, f"{call.label} {what}", call.instruction) from None
        try:
            self._compare_ends(before, after, reachable)
        except NotFollowed as error:
            raise Mismatch(UNPROVEN, f"an output or state holds {error}") from None
        return after

    def _compare_ends(self, before: Run, after: Run, reachable: list[Goal]) -> None:
        old, new, a, b = self._old, self._new, before.reader, after.reader
        for number, (x, y) in enumerate(zip(old.outputs, new.outputs, strict=True)):
            if x.tensor and y.tensor:
                first, second = a.given(x), b.given(y)
                if first.shape != second.shape:
                    message = f"output {number} is {list(second.shape)}, and in the original {list(first.shape)}"
                    raise Mismatch(UNPROVEN, message, None, (y.value,))
                _require(first.view == second.view, f"output {number}")
            else:
                _require(key_of(a.scalar(x.content or ())) == key_of(b.scalar(y.content or ())), f"output {number}")
        worlds = a.scalar(old.exit.read(THE_WORLD)), b.scalar(new.exit.read(THE_WORLD))
        _require(worlds[0] == worlds[1], "the last call with an outside effect")
        for goal in (*reachable, *self._lent()):
            _require(a.bytes(goal.old) == b.bytes(goal.new), goal.what)
        for moved in self._state.moved:  # which grows if one's end holds another
            _require(self._starts_alike(moved), f"the state in {moved.new} at first")
            ends = a.bytes(old.exit.read(moved.old)), b.bytes(new.exit.read(moved.new))
            _require(ends[0] == ends[1], f"the state in {moved.new} at the end")

    def _lent(self) -> list[Goal]:
        """The caller's memory, unless it holds an output or its own input in both."""
        goals, old, new = [], self._old, self._new
        pairs = zip(old.outputs, new.outputs, strict=True)
        outputs = {x.place.space for x, y in pairs if x.place and y.place and x.place[:2] == y.place[:2] and x.shape}
        for space in {**old.exit.spaces, **new.exit.spaces}:
            if isinstance(space, tuple) and space not in outputs:
                held = [_all_in(trace, space) for trace in (old, new)]
                if not (all(map(_is_one_input, held)) and _input_of(held[0]) == _input_of(held[1])):
                    goals.append(Goal(held[0], held[1], f"the caller's memory for {space[0]} {space[1]}"))
        return goals


def _all_in(trace: Trace, space: Space) -> Content:
    return trace.exit.read(Place(space, 0, max((stop for _, stop, _ in trace.exit.spaces.get(space, ())), default=0)))


def _is_one_input(content: Content) -> bool:
    key = _input_of(content)
    return len(content) == 1 and not content[0][1] and isinstance(key, tuple) and key[0] == "input"


def _input_of(content: Content) -> object:
    return content[0][0].key if content and isinstance(content[0][0], Symbol) else None


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise Mismatch(UNPROVEN, f"{what} is not known to hold what it does in the original")
