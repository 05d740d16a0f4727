"""Prove a program that computes tensors in pieces, over ranges of indices and backwards from what can be observed.

A goal links bytes of the two programs. Moves are looked through, until each side is at an input, a constant, state or
the result of a call. Two results make a claim: that a box of the new one is a box of the old. It holds if the calls
have one recipe and the boxes read equal elements, which makes further goals. No claim is made of an element that
nothing needs, such as the wrong rows of a padded band. State is proved by induction, as in prover.py.
"""

from __future__ import annotations

import copy
import heapq
from collections import ChainMap
from collections.abc import Hashable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from snugfit.verifier import terms
from snugfit.verifier.arrays import NotExact
from snugfit.verifier.boxes import Box, boxes, layout_of
from snugfit.verifier.constants import Constants
from snugfit.verifier.findings import UNPROVEN, Mismatch
from snugfit.verifier.links import NEW, OLD, Link, simplest
from snugfit.verifier.moved import Moved
from snugfit.verifier.paths import Paths
from snugfit.verifier.prover import Goal
from snugfit.verifier.readings import Readings, are_alike, linked_operands
from snugfit.verifier.sources import Sources, is_move
from snugfit.verifier.state_pairs import StatePairs
from snugfit.verifier.terms import Application, Carried, Choice, Content, Place, Result, Stored, Symbol, Term
from snugfit.verifier.trace import Trace

# Links that a proof may look at. Only reshapes that keep cutting across each other's rows come near it.
_WORK, _WORK_PER_WRITE = 2_000_000, 500
_SCATTERED = 32  # parts of one link
_DEEPEST_TRIAL = 32
_REMEMBERED = 1 << 17  # links; forgetting one costs only time

_Meeting = tuple[Term, Term, Link]


class Origin(NamedTuple):
    """Element i of a new call's first result is element `i + shift` of this call's. With no shift, it is this call."""

    call: Application
    shift: tuple[int, ...] | None = None


_ALL = Box((), ())  # for an origin with no shift


def _is_shuffle(term: Term) -> bool:
    """A move that keeps every element of one operand."""
    if not (isinstance(term, Result) and is_move(term) and term.tensor):
        return False
    read = [operand.tensor.nbytes for operand in term.call.operands if operand.tensor and operand.content]
    return read == [term.tensor.nbytes]


def _is_same_shuffle(a: Result, b: Result, link: Link) -> bool:
    """One that was not cut. Looking through it could only scatter the link."""
    is_in_place = link.old == link.new and a.slot == b.slot and link.is_one_shift()
    return is_in_place and a.call.form == b.call.form and _is_shuffle(b)


class ElementProver:
    """For methods without loops. One that has raised Mismatch is of no further use."""

    def __init__(self, old: Trace, new: Trace) -> None:
        self._old, self._new = old, new
        self.readings = Readings()
        self.paths = Paths(new.kernels, self.readings)
        self._sources, self._constants = Sources(), Constants()
        self.claims: ChainMap[Application, dict[Origin, Box]] = ChainMap()
        self._state = StatePairs()
        self._start()

    def _start(self) -> None:
        self._goals: list[Goal] = []
        self._open: dict[int, tuple[Application, set[Origin]]] = {}  # claims to be proved, by order
        self._latest: list[int] = []  # a heap of those orders, negated
        self._seen: set[Hashable] = set()
        self._work = _WORK + _WORK_PER_WRITE * (len(self._old.writes) + len(self._new.writes))

    def fresh(self) -> ElementProver:
        """One that knows what this one does, for a question whose failure must leave this one as it is."""
        trial = copy.copy(self)
        trial.claims, trial._state = self.claims.new_child(), self._state.copy()
        trial._start()
        return trial

    def moved(self) -> list[Moved]:
        return self._state.moved()

    def state(self) -> list[Place]:
        return [moved.new for moved in self.moved() if isinstance(moved.new.space, int)]

    def prove(self, goals: list[Goal]) -> None:
        """Raise Mismatch unless every goal holds."""
        self._goals += goals
        while self._goals or self._latest:
            goals, self._goals = self._goals, []
            for goal in goals:
                self._compare_all(goal)
            # The latest first, so that all that is needed of a call is known before it is looked at.
            while self._latest:
                call, origins = self._open.pop(-heapq.heappop(self._latest))
                for origin in sorted(origins, key=lambda each: (each.call.order, each.shift or ())):
                    self._prove_claim(call, origin)
        for call, claimed in self.claims.maps[0].items():
            for origin in claimed:
                if origin.shift is not None:
                    self.paths.require_same(origin.call, call)

    def admits(self, call: Application, origin: Origin, box: Box = _ALL) -> bool:
        """Does the claim hold? If so, it is known from now on."""
        trial = self.fresh()
        trial._claim(call, origin, box)
        return self._adopts(trial, [])

    def _adopts(self, trial: ElementProver, goals: list[Goal]) -> bool:
        try:
            trial.prove(goals)
        except Mismatch:
            return False
        self.claims.update(trial.claims.maps[0])
        self._state = trial._state
        return True

    def _claim(self, call: Application, origin: Origin, box: Box) -> None:
        """Boxes with one origin are claimed as their hull. Claiming more can fail a proof, never pass one."""
        own = self.claims.maps[0]
        if (origins := own.get(call)) is None:
            origins = own[call] = dict(self.claims.get(call, {}))
        if (known := origins.get(origin)) and (box := known.hull(box)) == known:
            return
        origins[origin] = box
        if call.order not in self._open:
            self._open[call.order] = call, set()
            heapq.heappush(self._latest, -call.order)
        self._open[call.order][1].add(origin)

    def _prove_claim(self, call: Application, origin: Origin) -> None:
        where = call.label
        if origin.shift is None:
            self._prove_same_call(origin.call, call, where)
            return
        old, new = self.readings.of(origin.call), self.readings.of(call)
        assert old and new
        where += f", as a piece of the original's instruction {origin.call.instruction},"
        for slot, link in linked_operands(old, new, self.claims.maps[0][call][origin], origin.shift):
            before, after = origin.call.operands[slot], call.operands[slot]
            if not link:
                message = f"{where} pads or groups {self._new.tensors.label(after.value)} otherwise than the whole"
                raise Mismatch(UNPROVEN, message, call.instruction, (after.value,))
            self._compare(Goal(before.content or (), after.content or (), where, call.instruction, after.value), link)

    def _prove_same_call(self, old: Application, new: Application, where: str) -> None:
        if old.world or new.world:
            self._compare_all(Goal(old.world, new.world, f"the call before {where}", new.instruction))
        for a, b in zip(old.operands, new.operands, strict=True):
            if new.is_delegate and a.tensor and b.tensor and b.tensor.device not in (a.tensor.device, new.device):
                raise Mismatch(UNPROVEN, f"{where} gets value {b.value} on another device", new.instruction, (b.value,))
            if a.content or b.content:
                self._compare_all(Goal(a.content or (), b.content or (), where, new.instruction, b.value))
            if a.shape or b.shape:
                self._compare_all(Goal(a.shape or (), b.shape or (), f"a shape at {where}", new.instruction, b.value))

    def _compare_all(self, goal: Goal) -> None:
        size = terms.size_of(goal.old)
        if size != terms.size_of(goal.new):
            raise Mismatch(UNPROVEN, f"{goal.what} has another size than in the original", goal.instruction)
        if size:
            self._compare(goal, Link(((size, 1, 1),) if size > 1 else (), 0, 0))

    def _compare(self, goal: Goal, link: Link) -> None:
        """Depth first and lazily, so that a link which falls into many parts takes no memory."""
        stack = [self._within(goal.old, goal.new, link)]
        while stack:
            for a, b, part in stack[-1]:
                self._spend()
                moves = is_move(a) or is_move(b)
                if moves and isinstance(a, Result) and isinstance(b, Result) and _is_same_shuffle(a, b, part):
                    self._claim(b.call, Origin(a.call), _ALL)
                elif moves or type(a) is Choice or type(b) is Choice:
                    part = simplest(*part)
                    if self._is_new((a, b, part)):
                        stack.append(self._through(goal, a, b, part) if moves else self._arms(a, b, part))
                        break
                elif not self._meet(a, b, part):
                    raise self._mismatch(goal, a, b, part)
            else:
                stack.pop()

    def _spend(self) -> None:
        self._work -= 1
        if self._work < 0:
            raise Mismatch(UNPROVEN, "its elements are shuffled into too many separate ranges to follow")

    def _is_new(self, key: Hashable) -> bool:
        count = len(self._seen)
        if count > _REMEMBERED:
            self._seen, count = set(), 0
        self._seen.add(key)
        return len(self._seen) > count

    def _within(self, old: Content, new: Content, link: Link) -> Iterator[_Meeting]:
        for a, part in self._sources.pieces(old, link, OLD):
            for b, smaller in self._sources.pieces(new, part, NEW):
                yield a, b, smaller

    def _through(self, goal: Goal, old: Term, new: Term, link: Link) -> Iterator[_Meeting]:
        """A strided link that a move scatters may lie in a run of bytes that goes through it in a few parts."""
        parts = self._behind(old, new, link)
        if len(link.steps) < 2 or not link.is_one_shift() or len(self.claims.maps) > _DEEPEST_TRIAL:
            return parts
        first = list(islice(parts, _SCATTERED))
        if len(first) < _SCATTERED:
            return iter(first)
        size = link.reach(OLD) + 1
        run = goal._replace(old=terms.whole(old, size, link.old), new=terms.whole(new, size, link.new))
        trial = self.fresh()
        trial._work = self._work - _SCATTERED
        holds = self._adopts(trial, [run])
        self._work = trial._work
        return iter(()) if holds else chain(first, parts)

    def _behind(self, old: Term, new: Term, link: Link) -> Iterator[_Meeting]:
        """A shuffle waits while the other side goes through slices and joins, so that it can meet its own pieces."""
        old_waits, new_waits = _is_shuffle(old), _is_shuffle(new)
        if old_waits == new_waits or not (is_move(old) and is_move(new)):
            old_waits = new_waits = False
        for a, part in [(old, link)] if old_waits else self._sources.behind(old, link, OLD):
            for b, smaller in [(new, part)] if new_waits else self._sources.behind(new, part, NEW):
                yield a, b, smaller

    def _arms(self, a: Term, b: Term, link: Link) -> Iterator[_Meeting]:
        if isinstance(a, Choice) and isinstance(b, Choice) and self._is_new((a, b)):
            self._goals.append(Goal(a.condition, b.condition, "the condition of a branch"))
        arms = [
            (term.yes, term.no)
            if isinstance(term, Choice)
            else (terms.whole(term, link[side] + link.reach(side) + 1),) * 2
            for term, side in ((a, OLD), (b, NEW))
        ]
        for old, new in zip(*arms, strict=True):
            yield from self._within(old, new, link)

    def _meet(self, a: Term, b: Term, link: Link) -> bool:
        """Are the linked bytes equal, provided that all claims and goals hold?"""
        if isinstance(a, Result) and isinstance(b, Result) and self._meet_results(a, b, link):
            return True
        in_place = link.old == link.new and link.is_one_shift()
        if isinstance(a, Symbol) and isinstance(b, Symbol):
            return a.key == b.key and (in_place or a.is_uniform)
        if isinstance(a, Carried) and isinstance(b, Carried):
            if isinstance(a.space, tuple) or isinstance(b.space, tuple):
                return a.space == b.space and in_place  # the caller fills it
            return link.is_one_shift() and self._pair(a, b, link)
        if not (terms.is_constant(a) and terms.is_constant(b)):
            return False
        if isinstance(a, Stored) and isinstance(b, Stored) and a.source is b.source and in_place:
            return True
        try:
            return not self._is_new((a, b, link)) or self._constants.are_equal(a, b, simplest(*link))
        except NotExact:
            return False

    def _meet_results(self, a: Result, b: Result, link: Link) -> bool:
        if a.slot != b.slot:
            return False
        is_same = link.old == link.new and link.is_one_shift() and a.call.form == b.call.form
        is_all = is_same and b.tensor and link.steps == ((b.tensor.nbytes, 1, 1),)
        if not is_all and a.tensor and b.tensor and b is b.call.results[0] and a is a.call.results[0]:
            old, new = self.readings.of(a.call), self.readings.of(b.call)
            if old and new and old.recipe == new.recipe:
                for box, shift in boxes(layout_of(a.tensor), layout_of(b.tensor), link):
                    self._spend()
                    if shift is None or not are_alike(old, new, shift):
                        return False
                    self._claim(b.call, Origin(a.call, shift), box)
                return True
        if is_same:
            self._claim(b.call, Origin(a.call), _ALL)
        return is_same

    def _pair(self, a: Carried, b: Carried, link: Link) -> bool:
        size = link.reach(OLD) + 1
        added = self._state.pair(Place(a.space, link.old, link.old + size), Place(b.space, link.new, link.new + size))
        old, new = self._old.loops[0], self._new.loops[0]
        for here, there in added or ():
            self._goals.append(Goal(old.before.read(here), new.before.read(there), f"the state in {there} at first"))
            self._goals.append(Goal(old.after.read(here), new.after.read(there), f"the state in {there} at the end"))
        return added is not None

    def _mismatch(self, goal: Goal, a: Term, b: Term, link: Link) -> Mismatch:
        subject = goal.what if goal.value is None else f"{goal.what} reads {self._new.tensors.label(goal.value)}, which"
        found, expected = (
            terms.describe(term)
            if isinstance(term, Stored)
            else f"{terms.describe(term)} from its byte {link[side]} on"
            for term, side in ((b, NEW), (a, OLD))
        )
        if found == expected:
            expected = "other bytes" if isinstance(a, Stored) else "other elements of it, or another form,"
        message = f"{subject} holds {found}; the original has {expected} there{terms.contrast(a, b)}"
        instruction = goal.instruction
        if instruction is None and isinstance(b, Result):
            instruction = b.call.instruction
        return Mismatch(UNPROVEN, message, instruction, () if goal.value is None else (goal.value,))
