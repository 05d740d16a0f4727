"""Cut operators so that their tensors fit the target's first bank, or find out that this would pay."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from snugfit.cutting.survey import Cuts
from snugfit.errors import DoesNotFitError, UnsupportedError
from snugfit.footprint.banks import ARENA, bank_usage
from snugfit.ir.liveness import peak
from snugfit.planner.candidate import Candidate
from snugfit.planner.cut_search import MAX_FILE_GROWTH, QUICK
from snugfit.planner.fast_regions import FastRegions, Selection
from snugfit.planner.result import FastBank
from snugfit.planner.search import Search
from snugfit.ranges import merged

_FILLS = (0.7, 0.45, 1)  # of the bank, for a region's pieces; no estimate says which packs best
_CALL_BYTES = 1024  # of slow traffic, which one more kernel call is taken to be worth
_DELEGATE_CALL_BYTES = 32 * 1024
_CALLS_FOR_ALL = 10_000  # as many calls as this are never worth it, even if they move all the traffic
_DEARER = (1, 2, 4, 8, 16)  # times that price, until the file and the method allocator have room for the calls
_LEAST_GAIN = 0.01
_NOTABLE_GAIN = 0.1  # that the cap on the file prevents

_HINT_GAIN = 0.2
_HINT_MOST_INSTRUCTIONS = 2000  # of a plan that is looked at for a hint


def fast_bank_hint(search: Search, plan: Candidate) -> FastBank | None:
    """What filling the bank would reach at least, if that is much more. It builds one plan at most."""
    options = search.options
    if len(options.target.banks) < 2 or options.smallest or options.offsets_only or search.opening.opens:
        return None
    filler = Filler(search, plan)
    if plan.draft.instructions > _HINT_MOST_INSTRUCTIONS or not filler.may_gain(_HINT_GAIN):
        return None
    selections = filler.select(_FILLS[0], _DEARER[0])
    if sum(selection.gain for selection in selections.values()) < _HINT_GAIN / 2 * filler.traffic:
        return None
    cut, now = filler.build(selections), filler.describe(plan)
    if not cut or filler.share(cut) < now.share + _HINT_GAIN:
        return None
    return replace(now, share_with_cuts=filler.share(cut), added_instructions=filler.describe(cut).added_instructions)


class Filler:
    """`base` is the plan without cuts for this goal, and fits."""

    def __init__(self, search: Search, base: Candidate) -> None:
        self._search, self._base, self._target = search, base, search.options.target
        self._bank = self._target.banks[0]
        self._rivals = [bank for bank in self._target.banks if bank.device == self._bank.device]
        self._built: dict[tuple[object, ...], Candidate | None] = {}

    @cached_property
    def traffic(self) -> int:
        """Without these cuts. What XNNPACK moves in its workspace shows only once its delegates are opened."""
        search = self._search
        opened = [search.build(search.opening, effort=QUICK)] if search.opening.opens else []
        return max(1, *map(self._total, (self._base, *opened)))

    @property
    def work(self) -> int:
        return sum(regions.work for regions in self._regions) or 1

    def share(self, candidate: Candidate) -> float:
        """Traffic that cuts add is taken off, wherever it lies, so that copying within the bank earns nothing."""
        added = max(self._total(candidate) - self.traffic, 0)
        return max(candidate.placement.traffic[self._bank.mem_id] - added, 0) / self.traffic

    def describe(self, candidate: Candidate) -> FastBank:
        added = max(_instructions(candidate) - _instructions(self._base), 0)
        return FastBank(self._bank.name, self.share(candidate), self.share(self._base), added_instructions=added)

    def may_gain(self, gain: float) -> bool:
        if self._search.opening.opens and self._bank is self._target.host_bank(self._target.xnnpack.bank):
            return False  # the workspace is there already
        has_choice = len(self._rivals) > 1 and self._bank.size is not None
        return has_choice and self.share(self._base) + gain <= 1 and self._room > 0

    def filled(self) -> Candidate | None:
        """None if no cuts help within the limits."""
        self._search.report("cutting to fill the fast bank", 0.4, self._base)
        found = list(filter(None, map(self._with_most_cuts, _FILLS))) if self.may_gain(_LEAST_GAIN) else []
        if not found:
            return None
        least = self.share(found[0])  # which a hint has promised
        best = max((candidate for candidate in found if self.share(candidate) >= least), key=self._worth)
        self._search.report("packing the best plan", 0.75, best)
        refined = self._search.refined(best)
        tried = (best, self._search.polished(best), self._search.polished(refined) if refined is not best else best)
        best = max(filter(self._is_allowed, tried), key=self.share)
        return best if self.share(best) >= self.share(self._base) + _LEAST_GAIN else None

    def select(self, fill: float, dearer: float) -> dict[str, Selection]:
        return {regions.graph.name: regions.select(fill, dearer * self._call_bytes) for regions in self._regions}

    def build(self, selections: Mapping[str, Selection]) -> Candidate | None:
        """None if it breaks a limit, or does not help."""
        key = tuple(selection.choices for selection in selections.values())
        if any(key) and key not in self._built:
            self._built[key], search = None, self._search
            cuts = {
                graph.name: Cuts(graph.nodes, choices)
                for graph in search.ready_to_cut.graphs
                if (choices := selections[graph.name].choices)
            }
            # A whole chain of in-place operators would follow its last result into a slow bank.
            recipe = replace(search.cutting, cuts=cuts, whole_chains=False)
            with contextlib.suppress(DoesNotFitError, UnsupportedError):
                self._built[key] = search.build(recipe, effort=QUICK)
        found = self._built.get(key)
        return found if found and self._is_allowed(found) and self.share(found) > self.share(self._base) else None

    def forgone(self, chosen: Candidate) -> str | None:
        """A warning, if only the cap on the file ruled out a much better plan."""
        search = self._search
        too_large = (each for each in self._built.values() if each and search.fits(each) and not self._is_allowed(each))
        best = max(too_large, key=self.share, default=None)
        if not best or self.share(best) < self.share(chosen) + _NOTABLE_GAIN:
            return None
        return (
            f"{self._bank.name} could get {self.share(best):.0%} of the traffic in a larger file; "
            f"give --max-file-growth {best.file.size - search.largest_file(0):.0f}"
        )

    def _with_most_cuts(self, fill: float) -> Candidate | None:
        return next(filter(None, (self.build(self.select(fill, dearer)) for dearer in _DEARER)), None)

    def _is_allowed(self, candidate: Candidate) -> bool:
        return self._search.fits(candidate) and candidate.file.size <= self._search.largest_file(MAX_FILE_GROWTH)

    def _worth(self, candidate: Candidate) -> float:
        return self.share(candidate) * self.traffic - _instructions(candidate) * self._call_bytes

    def _total(self, candidate: Candidate) -> int:
        return sum(candidate.placement.traffic[bank.mem_id] for bank in self._rivals)

    @property
    def _call_bytes(self) -> float:
        return max(_DELEGATE_CALL_BYTES if self._search.opening.opens else _CALL_BYTES, self.traffic / _CALLS_FOR_ALL)

    @cached_property
    def _room(self) -> int:
        """What the bank has for arenas."""
        usage = bank_usage(self._base.program, self._target, self._search.weights)[0]
        reserved = sum(stop - start for start, stop in merged(self._bank.reserved))
        return (self._bank.size or 0) - reserved - sum(slot.size for slot in usage.slots if slot.kind != ARENA)

    @cached_property
    def _regions(self) -> list[FastRegions]:
        """Methods with arenas of their own divide the bank by their peaks, as they do when they are packed."""
        search, target = self._search, self._target
        peaks = {graph: peak(graph) + 1 for graph in search.ready_to_cut.graphs}
        rooms = {g: self._room * (1 if target.share_arenas else n / sum(peaks.values())) for g, n in peaks.items()}
        device, bits = self._bank.device, target.pointer_bits
        return [FastRegions(graph, room, device, search.permissions, bits) for graph, room in rooms.items()]


def _instructions(candidate: Candidate) -> int:
    return sum(method.instruction_count for method in candidate.program.methods)
