"""When each slot of a method is in use.

The entry is time 0, instruction n is time n + 1, and the exit follows. A slot lives from its first mention to its
last, which needs no knowledge of what an operator does.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from snugfit.errors import UnsupportedError
from snugfit.export.slots import DraftMethod, Slot
from snugfit.formats import program as p
from snugfit.ops import facts as s
from snugfit.ops.calls import Call, flat_instructions, members, operands, resolve_calls
from snugfit.ops.table import PRODUCTS
from snugfit.ranges import merged


class Lives:
    """Also lays slots inside each other where a DMA wait needs it or a cond allows it."""

    def __init__(self, program: p.Program, draft: DraftMethod) -> None:
        self._draft, self._method = draft, draft.method
        self._steps = flat_instructions(draft.method)
        self._calls = resolve_calls(program, draft.method)
        self.duration = len(self._steps) + 2
        self._moves = [(time, step) for time, step in enumerate(self._steps, 1) if isinstance(step, p.Move)]
        self._sources: dict[int, list[int]] = defaultdict(list)  # what a value is pointed at, at run time
        for _, move in self._moves:
            self._sources[move.destination].append(move.source)
        self._cond_results = set(self._sources)
        for call in filter(None, self._calls):
            if call.name == s.VIEW or (call.name.partition(".")[0].endswith("_") and call.args[-1] != call.args[0]):
                self._sources[call.args[-1]].append(call.args[0])
            if call.signature.rigid:
                self._hold_together(call)

        # With an inner size of 0 a product writes nothing, and is right only on bytes that nothing else uses.
        products = (call for call in filter(None, self._calls) if call.name in PRODUCTS and not call.guessed)
        self._stay_zero = {draft.slot_of.get(call.args[-1]) for call in products if s.MODIFY in call.signature.roles}
        self._bases = {slot: slot.inside[0] for slot in draft.slots if slot.inside}
        self._in_result: set[tuple[int, int]] = set()  # moves whose source already lies in the result's slot
        self._spans: dict[Slot, tuple[int, int]] = {}
        self._sweep(follow=False)
        self._compute_into_cond_results()
        self._sweep(follow=True)
        self._span_loops()

    def describe_time(self, time: int) -> str:
        if not 0 < time < self.duration - 1:
            return f"the {'exit' if time else 'entry'} of {self._method.name}"
        call = self._calls[time - 1]
        return f"instruction {time - 1}{f' ({call.name})' if call else ''} of {self._method.name}"

    def times(self, family: Iterable[Slot]) -> list[tuple[int, int]]:
        """Half-open, and in order."""
        return merged((self._spans[slot][0], self._spans[slot][1] + 1) for slot in family if slot in self._spans)

    def traffic(self) -> Counter[Slot]:
        """Bytes read and written, by outermost slot."""
        method = self._method
        uses = [(index, s.READ) for index in (*method.inputs, *method.outputs)]
        uses += (use[1:] for call in filter(None, self._calls) for use in operands(method.values, call))
        counts: Counter[Slot] = Counter()
        for index, role in uses:
            if isinstance(tensor := method.values[index], p.Tensor) and role not in (s.SHAPE, s.ALIAS):
                for root in {slot.locate()[0] for slot in self._reached(index)}:
                    counts[root] += tensor.nbytes * (1 + (role == s.MODIFY))
        return counts

    def local_dma_ends(self) -> set[Slot]:
        starts = (call for call in self._calls if call and call.name in s.DMA_STARTS)
        ends = (call.args[0 if "idma_store" in call.name else -1] for call in starts)
        return {slot.locate()[0] for index in ends for slot in self._reached(index)}

    def _hold_together(self, call: Call) -> None:
        """The operator moves nothing: its result is what already lies at its address."""
        indices = [index for arg in (call.args[0], call.args[-1]) for index in members(self._method.values, arg)]
        slots = [self._draft.slot_of[i] for i in indices if i in self._draft.slot_of and i not in self._cond_results]
        if len(slots) < len(indices):
            raise UnsupportedError(f"{call.name} needs all its tensors in an arena, at places that are known at export")
        if call.name == s.DMA_WAIT and not slots[1].inside and slots[0].locate()[0] is not slots[1]:
            slots[1].inside = (slots[0], 0)
        places = {slot.locate() if call.name == s.DMA_WAIT else slot.locate()[0] for slot in slots}
        if len(places) > 1:
            raise UnsupportedError(
                f"{call.name} ({slots[-1].name}) is right only if its tensors lie inside each other; give them a "
                "storage_base, or export with Cadence's planner and use snugfit.plan on the result"
            )

    def _reached(self, index: int, *, follow: bool = True) -> Iterator[Slot]:
        """The slots whose bytes a value may name."""
        pending, seen = [(index, True)], set()
        while pending:
            value, counts = entry = pending.pop()
            if entry not in seen:
                seen.add(entry)
                if counts and value in self._draft.slot_of:
                    yield self._draft.slot_of[value]
                sources = self._sources.get(value, ()) if follow else ()
                pending += ((source, (source, value) not in self._in_result) for source in sources)

    def _mentions(self) -> Iterator[tuple[int, Iterable[int]]]:
        yield 0, self._method.inputs
        joins = {move.destination: time for time, move in self._moves}
        for time, (step, call) in enumerate(zip(self._steps, self._calls, strict=True), 1):
            if call:
                yield time, (*call.args, *call.in_flight)
            elif isinstance(step, p.Move):
                yield time, (step.source, step.destination)[: 1 + (joins[step.destination] == time)]
            elif isinstance(step, p.JumpFalse):
                yield time, (step.condition,)
        yield self.duration - 1, self._method.outputs

    def _sweep(self, *, follow: bool) -> None:
        def extend(slot: Slot | None, time: int) -> None:
            while slot:
                first, last = self._spans.get(slot, (time, time))
                self._spans[slot] = (min(first, time), max(last, time))
                slot = self._bases.get(slot)

        for slot in self._draft.slots:
            for time in (0, self.duration - 1) if slot.is_state or slot in self._stay_zero else ():
                extend(slot, time)
        for time, args in self._mentions():
            for index in (index for arg in args for index in members(self._method.values, arg)):
                for slot in self._reached(index, follow=follow):
                    extend(slot, time)

    def _compute_into_cond_results(self) -> None:
        """A move copies no bytes. What an arm makes only to return it can lie in the slot of the cond's result."""
        slot_of = self._draft.slot_of
        jumps = [(time, step.destination) for time, step in enumerate(self._steps, 1) if isinstance(step, p.JumpFalse)]
        for time, move in self._moves:
            source, result = slot_of.get(move.source), slot_of.get(move.destination)
            if not source or not result or source.device != result.device:
                continue
            root, offset = source.locate()
            arm = max(start for start, destination in jumps if start < time <= destination)
            spans = self.times(self._family(root))
            if offset or root.size > result.size or spans[0][0] <= arm or spans[-1][1] > time + 1:
                continue
            if self._may_share(move.destination):
                root.inside = (result, 0)
                self._in_result.add((move.source, move.destination))

    def _may_share(self, result: int) -> bool:
        """A pin on one arm's tensor must not bind the other's."""
        slot_of = self._draft.slot_of
        arms = {self._demands(slot_of[index]) for index in self._sources[result] if index in slot_of}
        return len(arms) == 1 and len({*arms, self._demands(slot_of[result])} - {frozenset()}) < 2

    def _family(self, root: Slot) -> list[Slot]:
        return [slot for slot in self._draft.slots if slot.locate()[0] is root]

    def _demands(self, slot: Slot) -> frozenset[object]:
        family = self._family(slot.locate()[0])
        pins = ((pin.bank, pin.offset, pin.not_in) for member in family for pin in member.pins)
        return frozenset((*pins, *(member.preset for member in family if member.preset)))

    def _span_loops(self) -> None:
        """What enters or leaves a loop lives through all of it."""
        for end, step in enumerate(self._steps, 1):
            if isinstance(step, p.JumpFalse) and step.destination < end:
                head = step.destination + 1
                for slot, (first, last) in self._spans.items():
                    if first < head <= last or first <= end < last:
                        self._spans[slot] = (min(first, head), max(last, end))
