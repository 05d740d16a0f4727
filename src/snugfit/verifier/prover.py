"""Prove that two traces compute the same, by matching their terms from the outputs backwards.

State and loop variables may have moved. Whenever two carried ranges meet they are supposed equal, which adds
two duties: they start equal, and one call or iteration keeps them equal. That is induction.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from snugfit.formats.blob import CHUNK
from snugfit.ranges import RangeMap, merged
from snugfit.verifier import terms
from snugfit.verifier.arrays import Evaluator, NotExact
from snugfit.verifier.findings import DIFFERS, UNPROVEN, Mismatch
from snugfit.verifier.moved import Moved
from snugfit.verifier.reached import reached
from snugfit.verifier.terms import Application, Carried, Choice, Content, Place, Result, Space, Stored, Symbol, Term
from snugfit.verifier.trace import Trace

_WORK_PER_WRITE = 200  # far above what any true match takes; a false one can unroll a loop for ever


class Goal(NamedTuple):
    old: Content
    new: Content
    what: str  # in the new program's terms
    instruction: int | None = None
    value: int | None = None
    place: Place | None = None


def same_bytes(evaluator: Evaluator, a: Term, at_a: int, b: Term, at_b: int, size: int) -> bool:
    if isinstance(a, Stored) and isinstance(b, Stored) and a.source is b.source and at_a == at_b:
        return True
    steps = ((at, min(CHUNK, size - at)) for at in range(0, size, CHUNK))
    return all(
        np.array_equal(evaluator.bytes_of(a, at_a + at, n), evaluator.bytes_of(b, at_b + at, n)) for at, n in steps
    )


class Prover:
    def __init__(self, old: Trace, new: Trace) -> None:
        self._old, self._new = old, new
        self._evaluator = Evaluator()
        self._goals: deque[Goal] = deque()
        self.asked: list[Goal] = []
        self._done: dict[Hashable, None] = {}  # these three keep their order, so that a trial can be taken back
        self._matched: dict[Application, None] = {}
        self._supposed: list[tuple[RangeMap[bool], int, int]] = []
        self.loose: list[tuple[Application, Application]] = []  # matched calls, if the new one has a loose operand
        self._related: dict[tuple[int, Space, Space, int], RangeMap[bool]] = defaultdict(RangeMap)
        self._partners: dict[tuple[bool, Space], RangeMap[tuple[Space, int]]] = defaultdict(RangeMap)
        self._work = self._most_work = _WORK_PER_WRITE * (len(old.writes) + len(new.writes) + 1000)

    def fresh(self) -> Prover:
        """One for a question whose failure must leave this one as it is."""
        return Prover(self._old, self._new)

    def has_matched(self, call: Application) -> bool:
        return call in self._matched

    def with_match(self, old: Application, new: Application) -> Prover | None:
        """This prover, knowing too that the two calls get the same arguments. If they do not, it stays as it was."""
        done, matched, supposed, loose = len(self._done), len(self._matched), len(self._supposed), len(self.loose)
        partners, self._partners, self._work = self._partners, defaultdict(RangeMap), self._most_work
        try:
            if not self._match_calls(old, new):
                return None
            self.prove([])
        except Mismatch:
            while len(self._done) > done:
                self._done.popitem()
            while len(self._matched) > matched:
                self._matched.popitem()
            for related, start, stop in self._supposed[supposed:]:
                related.clear(start, stop)
            del self._supposed[supposed:], self.loose[loose:]
            self._goals.clear()
            return None
        finally:
            self._partners = partners
        return self

    def prove(self, goals: list[Goal]) -> None:
        """Raise Mismatch unless every goal holds."""
        self.asked += goals
        self._goals += goals
        while self._goals:
            goal = self._goals.popleft()
            if terms.size_of(goal.old) != terms.size_of(goal.new):
                raise Mismatch(DIFFERS, f"{goal.what} has another size than in the original", goal.instruction)
            for position, size, a, at_a, b, at_b in terms.aligned_pieces(goal.old, goal.new):
                self._work -= 1
                if self._work < 0:
                    raise Mismatch(UNPROVEN, "the proof did not come to an end")
                if not self._match(goal, a, at_a, b, at_b, size):
                    raise self._mismatch(goal, position, size, a, b)

    def moved(self) -> list[Moved]:
        return [
            Moved(Place(space, start, stop), Place(other, start + shift, stop + shift))
            for (is_new, space), partners in self._partners.items()
            if not is_new
            for start, stop, (other, shift) in partners
        ]

    def state(self) -> list[Place]:
        """The new program's arena bytes that were found to carry something from call to call."""
        return [
            Place(space, start, stop)
            for (is_new, space), ranges in self._partners.items()
            if is_new and isinstance(space, int)
            for start, stop in merged(entry[:2] for entry in ranges)
        ]

    def _match(self, goal: Goal, a: Term, at_a: int, b: Term, at_b: int, size: int) -> bool:
        if isinstance(a, Result) and isinstance(b, Result):
            return a.slot == b.slot and at_a == at_b and self._match_calls(a.call, b.call)
        if isinstance(a, Choice) or isinstance(b, Choice):
            if self._is_new((a, at_a, b, at_b, size)):
                if isinstance(a, Choice) and isinstance(b, Choice):
                    self._goals.append(Goal(a.condition, b.condition, "the condition of a branch"))
                for old, new in zip(_arms(a, at_a, size), _arms(b, at_b, size), strict=True):
                    self._goals.append(goal._replace(old=old, new=new))
            return True
        if isinstance(a, Symbol) and isinstance(b, Symbol):
            return a.key == b.key and (at_a == at_b or a.is_uniform)
        if isinstance(a, Carried) and isinstance(b, Carried):
            return a.loop == b.loop and self._relate(a, at_a, b, at_b, size)
        if not (terms.is_constant(a) and terms.is_constant(b)):
            return False
        try:
            return not self._is_new((a, at_a, b, at_b, size)) or same_bytes(self._evaluator, a, at_a, b, at_b, size)
        except NotExact:
            message = f"{goal.what} is a constant on one side only, and the work on the other is not known to be exact"
            raise Mismatch(UNPROVEN, message, goal.instruction) from None

    def _is_new(self, key: Hashable) -> bool:
        count = len(self._done)
        self._done[key] = None
        return len(self._done) > count

    def _match_calls(self, a: Application, b: Application) -> bool:
        if (a, b) in self._done:
            return True
        if a.form != b.form:
            return False
        self._done[a, b] = self._matched[a] = self._matched[b] = None
        if b.loose:
            self.loose.append((a, b))
        where = b.label
        if a.world:
            self._goals.append(Goal(a.world, b.world, f"the call before {where}", b.instruction))
        for old, new in zip(a.operands, b.operands, strict=True):
            if b.is_delegate and old.tensor and new.tensor and new.tensor.device not in (old.tensor.device, b.device):
                raise Mismatch(
                    DIFFERS, f"{where} gets value {new.value} on another device", b.instruction, (new.value,)
                )
            if old.content or new.content:
                self._goals.append(
                    Goal(old.content or (), new.content or (), where, b.instruction, new.value, new.place)
                )
            if old.shape or new.shape:
                self._goals.append(
                    Goal(old.shape or (), new.shape or (), f"a shape at {where}", b.instruction, new.value)
                )
        return True

    def _relate(self, a: Carried, at_a: int, b: Carried, at_b: int, size: int) -> bool:
        if isinstance(a.space, tuple) or isinstance(b.space, tuple):
            if not a.loop:
                return a.space == b.space and at_a == at_b  # the caller fills it
        # The caller and other methods may change state between calls, so each byte has one partner only.
        elif not a.loop and not (
            self._pair(False, a.space, at_a, b.space, at_b, size)
            and self._pair(True, b.space, at_b, a.space, at_a, size)
        ):
            return False
        related = self._related[a.loop, a.space, b.space, at_b - at_a]
        old, new = self._old.loops[a.loop], self._new.loops[b.loop]
        for start, stop in related.gaps(at_a, at_a + size):
            related.assign(start, stop, True)
            self._supposed.append((related, start, stop))
            here, there = Place(a.space, start, stop), Place(b.space, start + at_b - at_a, stop + at_b - at_a)
            what = "a loop variable" if a.loop else "state"
            self._goals.append(Goal(old.before.read(here), new.before.read(there), f"{what} at first", place=there))
            self._goals.append(Goal(old.after.read(here), new.after.read(there), f"{what} at the end", place=there))
        return True

    def _pair(self, is_new: bool, space: Space, start: int, other: Space, other_start: int, size: int) -> bool:
        partners, partner = self._partners[is_new, space], (other, other_start - start)
        consistent = all(known == partner for _, _, known in partners.within(start, start + size))
        partners.assign(start, start + size, partner)
        return consistent

    def _mismatch(self, goal: Goal, position: int, size: int, a: Term, b: Term) -> Mismatch:
        subject = goal.what if goal.value is None else f"{goal.what} reads {self._new.tensors.label(goal.value)}, which"
        where = ""
        if goal.place and isinstance(goal.place.space, int):
            where = f" in {Place(goal.place.space, goal.place.start + position, goal.place.start + position + size)}"
        found, expected = terms.describe(b), terms.describe(a)
        if found == expected:
            expected = "other bytes" if isinstance(a, Stored) else f"another part or form of {expected}"
        message = f"{subject} holds {found}{where}; the original has {expected} there{terms.contrast(a, b)}"
        return Mismatch(
            self._verdict(goal, a, b), message, goal.instruction, () if goal.value is None else (goal.value,)
        )

    def _verdict(self, goal: Goal, a: Term, b: Term) -> str:
        """Different terms may still be equal in value if the operators differ, or only the operands' order."""
        if (isinstance(a, Stored) or isinstance(b, Stored)) and terms.is_constant(a) and terms.is_constant(b):
            return DIFFERS
        if all(isinstance(term, Stored | Result) for term, _, _ in reached([terms.whole(a), terms.whole(b)])):
            return UNPROVEN  # work on constants whose rounding is the kernel's own
        if isinstance(a, Result) and a.call.only_moves and not isinstance(b, Stored):
            return UNPROVEN  # the new program may take the same elements from where they lay before
        known = {call.name for call in self._old.applications}
        if any(call.name not in known for call in self._new.applications):
            return UNPROVEN
        shapes = {(c.name, r.tensor.sizes) for c in self._old.applications for r in c.results if r.tensor}
        if any((c.name, r.tensor.sizes) not in shapes for c in self._new.applications for r in c.results if r.tensor):
            return UNPROVEN
        for old, new in (key for key in self._done if isinstance(key, tuple) and len(key) == 2):
            if new.instruction == goal.instruction and _kinds(old) == _kinds(new)[::-1] != _kinds(new):
                return UNPROVEN
        return DIFFERS


def _kinds(call: Application) -> list[Hashable]:
    """A rough name for what each operand holds, comparable between programs."""
    terms_read = [operand.content[0][0] for operand in call.operands if operand.content]
    return [
        t.call.form if isinstance(t, Result) else t.key if isinstance(t, Symbol) else type(t).__name__
        for t in terms_read
    ]


def _arms(term: Term, offset: int, size: int) -> tuple[Content, Content]:
    if isinstance(term, Choice):
        return terms.part(term.yes, offset, size), terms.part(term.no, offset, size)
    return terms.whole(term, size, offset), terms.whole(term, size, offset)
