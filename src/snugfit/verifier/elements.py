"""Prove a program that computes tensors in pieces, by comparing the fingerprint of every element."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from snugfit.formats.blob import CHUNK
from snugfit.verifier import terms
from snugfit.verifier.arrays import Array, Evaluator, NotExact, in_memory_order, rearranged, through
from snugfit.verifier.findings import UNPROVEN, Mismatch
from snugfit.verifier.fingerprints import first_result, recipe_of_constant
from snugfit.verifier.hashing import counted, mix, seed, summed, summed_down
from snugfit.verifier.moved import Moved
from snugfit.verifier.paths import Paths
from snugfit.verifier.prover import Goal
from snugfit.verifier.state_blocks import StateBlocks, reached
from snugfit.verifier.terms import Application, Carried, Choice, Content, Operand, Place, Result, Symbol, Term
from snugfit.verifier.trace import Trace
from snugfit.verifier.vouching import Evidence, fails_on_some_data, require_no_new_refusals, require_vouched
from snugfit.verifier.windows import Window

MAX_ELEMENTS = 1 << 28  # in one tensor; each takes eight bytes here
_BLOCK = 1 << 16  # elements


class ElementProver:
    """For methods without loops. Two different expressions share a fingerprint with a chance of about 2 ** -64."""

    def __init__(
        self, old: Trace, new: Trace, shared_bytes: int, paths: Paths, blocks: tuple[StateBlocks, ...] = ()
    ) -> None:
        self._traces, self._shared_bytes, self._paths, self._blocks = (old, new), shared_bytes, paths, blocks

    def fresh(self) -> ElementProver:
        return ElementProver(*self._traces, self._shared_bytes, self._paths, self._blocks)

    def moved(self) -> list[Moved]:
        return list(map(Moved, *(blocks.places for blocks in self._blocks)))

    def state(self) -> list[Place]:
        return self._blocks[1].places

    def prove(self, goals: list[Goal]) -> None:
        if self._blocks:  # a later question about the same two programs
            self._follow(goals, ([], []))
            return
        require_no_new_refusals(*self._traces)
        calls = [call for call in self._traces[1].applications if not call.only_moves]
        names = {call.name for call in calls}
        originals = [call for call in self._traces[0].applications if call.name in names and not call.only_moves]
        old, new = self._follow(goals, (originals, calls))
        if new.unfollowed:
            # Some calls read state that no output depends on, so that has to be paired too.
            wider = ElementProver(*self._traces, self._shared_bytes, self._paths)
            old, new = wider._follow(goals, (originals, calls), new.unfollowed)
        if new.unfollowed:
            raise next(iter(new.unfollowed.values()))
        require_vouched(old.evidence, new.evidence)

    def _follow(
        self, goals: list[Goal], witnessed: Sequence[list[Application]], lost: Iterable[Application] = ()
    ) -> tuple[_Side, _Side]:
        """Prove the goals. The state that calls like the `lost` ones read is paired, with all that the goals need."""
        if not self._blocks:
            names = {call.name for call in lost}
            roots = [[goal.old for goal in goals], [goal.new for goal in goals]]
            for contents, calls in zip(roots, witnessed, strict=True):
                contents += (content for call in calls if call.name in names for content in call.contents())
            self._blocks = tuple(map(StateBlocks, self._traces, roots, [self._shared_bytes] * 2))
            goals = [*goals, *self._state_goals()]
        loose = {call.name for call in witnessed[1] if call.loose}
        old = _Side(self._traces[0], self._blocks[0], [goal.old for goal in goals], witnessed[0], loose, self._paths)
        new = _Side(self._traces[1], self._blocks[1], [goal.new for goal in goals], witnessed[1], loose, self._paths)
        self._compare(old, new, goals)
        return old, new

    def _compare(self, old: _Side, new: _Side, goals: list[Goal]) -> None:
        for goal in goals:
            if terms.size_of(goal.old) != terms.size_of(goal.new):
                raise Mismatch(UNPROVEN, f"{goal.what} has another size than in the original")
            for position, size, a, at_a, b, at_b in terms.aligned_pieces(goal.old, goal.new):
                unit = max(_unit(a), _unit(b))
                unit = 1 if size % unit else unit
                for start in range(0, size, CHUNK):
                    count = min(CHUNK, size - start)
                    wrong = np.flatnonzero(
                        old.piece(a, at_a + start, count, unit) != new.piece(b, at_b + start, count, unit)
                    )
                    if wrong.size:
                        low, high = (position + start + int(at) * unit for at in (wrong[0], wrong[-1] + 1))
                        raise self._mismatch(goal, low, high, b)

    def _mismatch(self, goal: Goal, start: int, stop: int, found: Term) -> Mismatch:
        value = "" if goal.value is None else f", {self._traces[1].tensors.label(goal.value)},"
        message = (
            f"{goal.what}{value} holds {terms.describe(found)} in its bytes {start} to {stop}, and that is not made "
            "of the same operations on the same elements as in the original"
        )
        instruction = found.call.instruction if isinstance(found, Result) else None
        return Mismatch(UNPROVEN, message, instruction, () if goal.value is None else (goal.value,))

    def _state_goals(self) -> Iterator[Goal]:
        before, after = (blocks.places for blocks in self._blocks)
        if [place.stop - place.start for place in before] != [place.stop - place.start for place in after]:
            raise Mismatch(UNPROVEN, "its state could not be paired with the original's")
        old, new = (trace.loops[0] for trace in self._traces)
        for here, there in zip(before, after, strict=True):
            yield Goal(old.before.read(here), new.before.read(there), f"the state in {there} at first")
            yield Goal(old.after.read(here), new.after.read(there), f"the state in {there} at the end")


def _unit(term: Term) -> int:
    if isinstance(term, Choice):
        return max(_unit(inner) for inner, _, _ in (*term.yes, *term.no))
    return term.tensor.dtype.itemsize if isinstance(term, Result) and term.tensor else 1


def _results_in(contents: Iterable[Content]) -> set[Result]:
    return {term for term, _, _ in reached(contents, through_calls=False) if isinstance(term, Result)}


class _Side:
    """Runs the calls that `roots` depend on, in order, and forgets each result after its last reader.

    It also runs the `witnessed` calls, and keeps evidence of them, with the identity of those that are `identified`.
    """

    def __init__(
        self,
        trace: Trace,
        blocks: StateBlocks,
        roots: list[Content],
        witnessed: list[Application],
        identified: set[str],
        paths: Paths,
    ) -> None:
        self._paths = paths
        self.evidence: list[Evidence] = []
        self.unfollowed: dict[Application, Mismatch] = {}  # calls that no root needs
        self._witnessed, self._identified = set(witnessed), identified
        self._blocks, self._evaluator = blocks, Evaluator()
        self._arrays: dict[Result, Array] = {}
        self._digests: dict[Content, int] = {}
        self._columns: dict[tuple[Content, int, int], Array] = {}
        self._operands: dict[Operand, Array] = {}
        needed = {term.call for term, _, _ in reached(roots) if isinstance(term, Result)}
        feeding = reached(content for call in self._witnessed - needed for content in call.contents())
        run = needed | self._witnessed | {term.call for term, _, _ in feeding if isinstance(term, Result)}
        calls = [(call, _results_in(call.contents())) for call in trace.applications if call in run]
        readers = Counter([*_results_in(roots), *(result for _, inputs in calls for result in inputs)])
        wanted: dict[Application, list[Result]] = {}
        for result in readers:
            wanted.setdefault(result.call, []).append(result)
        self._constant: set[Result] = set()
        lost: set[Result] = set()
        for call, inputs in calls:
            try:
                if not inputs.isdisjoint(lost):
                    raise next(iter(self.unfollowed.values()))
                self._run(call, wanted.get(call, []))
            except Mismatch as mismatch:
                if call in needed:
                    raise
                self.unfollowed[call] = mismatch
                lost.update(wanted.get(call, ()))
            self._operands.clear()
            readers.subtract(inputs)
            for result in inputs:
                if not readers[result]:
                    self._arrays.pop(result, None)

    def _run(self, call: Application, results: list[Result]) -> None:
        sizes = (math.prod(result.tensor.sizes) for result in call.results if result.tensor)
        if max(sizes, default=0) > MAX_ELEMENTS and not call.is_constant:
            raise Mismatch(UNPROVEN, f"the result of instruction {call.instruction} is too large to follow by element")
        if call.is_constant and call.results:
            with contextlib.suppress(NotExact):
                self._evaluator.bytes_of((results or call.results)[0], 0, 0)
                self._constant.update(results)
                self._witness(call, recipe_of_constant(call))
                return
        found = rearranged(call, self._flat) if call.is_static and call.only_moves else None
        tensor = call.results[0].tensor if call.results and call.is_static else None
        if not found and tensor and (first := first_result(call, self, tensor, self._paths)):
            found = [first.elements]
            self._witness(call, first.recipe, first.elements)
        elif call in self._witnessed:
            self._witness(call, self._digest_of_call(call))
        known = dict(zip(call.results, found or (), strict=False))
        whole = 0 if all(result in known for result in results) else self._digest_of_call(call)
        for result in results:
            if result in known and result.tensor:
                self._arrays[result] = in_memory_order(known[result], result.tensor)
            else:
                count = math.prod(result.tensor.sizes) if result.tensor else 1
                self._arrays[result] = counted(seed(whole, result.slot), 0, count)

    def _witness(self, call: Application, recipe: Hashable, elements: Array | None = None) -> None:
        if call in self._witnessed:
            identity = self._digest_of_call(call) if call.name in self._identified else None
            kept = np.unique(elements) if elements is not None and fails_on_some_data(call) else None
            self.evidence.append(Evidence(call, recipe, identity, kept))

    def _digest_of_call(self, call: Application) -> int:
        devices = [o.tensor.device for o in call.operands if o.tensor and call.is_delegate and not call.device]
        extras = [self._digest(content, 1) for content in (call.world, *(o.shape or () for o in call.operands))]
        return seed(call.form, devices, extras, [self.digest(operand) for operand in call.operands])

    def _flat(self, operand: Operand) -> Array:
        if operand not in self._operands:
            self._operands[operand] = self._content(
                operand.content or (), operand.tensor.dtype.itemsize if operand.tensor else 1
            )
        return self._operands[operand]

    def elements(self, operand: Operand) -> Array:
        assert operand.tensor
        return through(self._flat(operand), Window.of(operand.tensor))

    def digest(self, operand: Operand) -> int:
        tensor = operand.tensor
        layout = (tensor.sizes, tensor.dim_order) if tensor else None
        return seed(layout, self._digest(operand.content or (), tensor.dtype.itemsize if tensor else 1))

    def columns(self, operand: Operand) -> Array:
        """A weight may be too large to hold by element, and is read by every piece."""
        assert operand.tensor
        content, unit, (rows, width) = operand.content or (), operand.tensor.dtype.itemsize, operand.tensor.sizes
        if (content, unit, width) not in self._columns:
            step = max(_BLOCK // width, 1) * width * unit
            parts = (terms.part(content, start, step) for start in range(0, operand.tensor.nbytes, step))
            blocks = (self._content(part, unit).reshape(-1, width) for part in parts)
            self._columns[content, unit, width] = summed_down(blocks, rows)
        return self._columns[content, unit, width]

    def _digest(self, content: Content, unit: int) -> int:
        """Weights are many and large, and their bytes say as much as their elements would."""
        if all(isinstance(term, terms.Stored) or term in self._constant for term, _, _ in content):
            if content not in self._digests:
                hasher = hashlib.sha256()
                for term, offset, size in content:
                    for at in range(0, size, CHUNK):
                        hasher.update(self._evaluator.bytes_of(term, offset + at, min(CHUNK, size - at)).data)
                self._digests[content] = seed(hasher.digest())
            return self._digests[content]
        term, offset, size = content[0]
        if (
            len(content) == 1
            and isinstance(term, Symbol)
            and isinstance(term.key, tuple)
            and term.key[:1] == ("external",)
        ):
            return seed(term.key, offset, size)
        return int(summed(self._content(content, unit), [0])[0])

    def _content(self, content: Content, unit: int) -> Array:
        if any(size % unit for _, _, size in content):
            raise Mismatch(UNPROVEN, "an element is made of the bytes of several tensors")
        parts = [self.piece(term, offset, size, unit) for term, offset, size in content]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint64), *parts])

    def piece(self, term: Term, offset: int, size: int, unit: int) -> Array:
        """The fingerprints of a stretch of a term, read as elements of `unit` bytes."""
        count = size // unit
        if isinstance(term, Symbol):
            uniform = term.key in ("undefined", "untouched")
            return (
                np.full(count, seed(term.key), np.uint64) if uniform else counted(seed(term.key), offset, count, unit)
            )
        if isinstance(term, Carried):
            parts = [
                counted(seed("state", name), at, length // unit, unit)
                for name, at, length in self._blocks.named(term.space, offset, size)
            ]
            return np.concatenate(parts)
        if isinstance(term, Choice):
            yes, no = (self._content(terms.part(arm, offset, size), unit) for arm in (term.yes, term.no))
            condition = np.uint64(self._digest(term.condition, 1))
            return np.where(yes == no, yes, mix(mix(yes + condition) + no))
        if isinstance(term, Result) and term not in self._constant:
            array = self._arrays[term]
            if _unit(term) == unit and not offset % unit:
                return array[offset // unit : offset // unit + count]
            return counted(int(summed(array, [0])[0]), offset, count, unit)
        data = self._evaluator.bytes_of(term, offset, size)
        if unit > 8:
            return summed(mix(data.view(np.uint64).reshape(count, -1) + np.uint64(1)), [1]).reshape(-1)
        bits = data.view(f"u{unit}").astype(np.uint64)
        bits += np.uint64(seed("constant"))
        return mix(mix(bits))
