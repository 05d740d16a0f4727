"""Try recipes, and rank what they give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from snugfit.cutting.permissions import Permissions, permissions_for
from snugfit.footprint.weights import Weights
from snugfit.formats.methods import ORDINARY_MEM_ID, arena_size
from snugfit.formats.program import Program
from snugfit.ops.facts import core_kind
from snugfit.ops.pins import PinnedTensor
from snugfit.planner import stages
from snugfit.planner.candidate import Candidate, build
from snugfit.planner.delegates import has_xnnpack
from snugfit.planner.draft import Draft
from snugfit.planner.options import Options
from snugfit.planner.stages import JOINS, SLICES, Recipe
from snugfit.progress import Progress
from snugfit.sizes import MAX_SIZE

_FILE_BYTES_PER_RAM_BYTE = 50  # a fold that costs more flash than this for the RAM it saves is not worth it
_NEAR_BOUND = 1.002
_SLACK = 256  # bytes of alignment and padding, which the peak leaves out


class _Rank(NamedTuple):
    """Lower is better."""

    misfits: bool
    grew: bool
    slow_traffic: int
    cost: float


class Search:
    def __init__(
        self, program: Program, pinned: Sequence[PinnedTensor], options: Options, weights: Weights, file_bytes: int
    ) -> None:
        self.program, self.options, self.weights = program, options, weights
        self._pinned, self._file_bytes = pinned, file_bytes
        core = core_kind(options.target.cpu) if options.overlap else None
        self.first = Recipe(
            options.skip, options.file_growth, options.keep_inputs, options.offsets_only, overlaps_on=core
        )
        self.opening = replace(self.first, opens=has_xnnpack(program) and self.first.runs("delegates"))
        self.cutting = replace(self.opening, file_growth=0, splits_float16=self.opening.opens)
        self._least_ram: int | None = None
        self._fraction = 0.0
        self._simplified: dict[Recipe, Draft] = {}
        self._uncapped_peaks: dict[Recipe, int] = {}

    def without(self, name: str) -> Search:
        """The same search with one more pass switched off."""
        options = replace(self.options, skip=self.options.skip | {name})
        return Search(self.program, self._pinned, options, self.weights, self._file_bytes)

    @cached_property
    def permissions(self) -> Permissions:
        options = self.options
        found = permissions_for(self.program, options.target, new_operators=options.new_operators, skip=options.skip)
        return replace(found, overlaps_on=self.first.overlaps_on)

    def simplified(self, recipe: Recipe) -> Draft:
        """Every recipe starts from a copy of one of these."""
        key = replace(recipe, skip=recipe.skip - {"in-place"}, unaliased=frozenset(), whole_chains=True)
        key = replace(key, cuts=None, overlaps_on=None)
        if key not in self._simplified:
            lifted = stages.lifted(self.program, self._pinned, self.options, key)
            draft = self._simplified[key] = stages.simplified(lifted, key, self._pinned, self.options)
            if not draft.folding.growth:
                self._simplified[replace(key, file_growth=0)] = draft
        return self._simplified[key]

    @cached_property
    def ready_to_cut(self) -> Draft:
        """A fill that is cut takes no room, so no fold may grow the file."""
        return stages.ready_to_cut(self.simplified(self.cutting).copy(), self.cutting, self.permissions)

    def rewrite(self, recipe: Recipe) -> Draft:
        if recipe.cuts is not None:
            draft = self.ready_to_cut.copy({name: cuts.nodes for name, cuts in recipe.cuts.items()})
            return stages.merged(stages.cut(draft, recipe, self.permissions), recipe)
        draft = stages.merged(self.simplified(recipe).copy(), recipe)
        if not draft.folding.declined:
            self._uncapped_peaks[replace(recipe, file_growth=MAX_SIZE)] = draft.peak
        return draft

    def uncapped_peak(self, recipe: Recipe) -> int:
        """The peak if the file could grow freely; a rewrite that declined no fold has already shown it."""
        uncapped = replace(recipe, file_growth=MAX_SIZE)
        return self._uncapped_peaks[uncapped] if uncapped in self._uncapped_peaks else self.rewrite(uncapped).peak

    def uncut(self) -> Candidate:
        """Opening delegates does not always pay: XNNPACK's workspace holds tensors and scratch in the same bytes."""
        whole = self.build(self.first)
        if not self.opening.opens or not any(graph.opened for graph in self.simplified(self.opening).graphs):
            return whole
        opened = self.build(self.opening)
        may_pay = self.options.target.banks or opened.ram.total < whole.ram.total
        return self.best_of(whole, opened) if may_pay and opened.file.size <= self.largest_file() else whole

    def build(self, recipe: Recipe, *, effort: float = 1) -> Candidate:
        return self._placed(self.rewrite(recipe), recipe, None, effort)

    def polished(self, candidate: Candidate, time_limit: float | None = None) -> Candidate:
        """With all of the solver's effort, or for so many seconds."""
        could_gain = candidate.slack or self.options.target.banks
        if time_limit is None and (candidate.effort == 1 or not could_gain):
            return candidate
        return self.best_of(candidate, self._placed(candidate.draft, candidate.recipe, time_limit, 1))

    def _placed(self, draft: Draft, recipe: Recipe, time_limit: float | None, effort: float) -> Candidate:
        return build(draft, recipe, self.options.target, self.weights, time_limit, effort)

    def report(self, doing: str, fraction: float = 0, best: Candidate | None = None) -> None:
        self._fraction = max(self._fraction, fraction)
        self._least_ram = best.ram.total if best else self._least_ram
        self.options.progress(Progress(doing, self._fraction, self._least_ram))

    def excess(self, candidate: Candidate) -> int:
        """Bytes over the budget, on the device where that is worst."""
        budget = self.options.budget
        return 0 if budget is None else max(0, max(candidate.ram.by_device().values()) - budget)

    def fits(self, candidate: Candidate) -> bool:
        return not candidate.misfit and not self.excess(candidate)

    def largest_file(self, leeway: float = 1) -> float:
        return self._file_bytes + leeway * self.options.file_growth

    def grew(self, candidate: Candidate) -> bool:
        """Has some arena grown that may stand for a memory of its own, whose size we were not told?"""
        if self.options.target.banks or self.options.moves_kernels or self.options.keep_inputs:
            return False
        opened = {graph.name for graph in candidate.draft.graphs if graph.opened}
        return any(
            arena_size(new, mem_id) > arena_size(old, mem_id) + candidate.scratch_in(new.name, mem_id)
            for old, new in zip(self.program.methods, candidate.program.methods, strict=True)
            for mem_id in new.mem_ids
            if not (new.name in opened and mem_id == ORDINARY_MEM_ID)  # it takes over from XNNPACK's workspace
        )

    def rank(self, candidate: Candidate) -> _Rank:
        traffic = [candidate.placement.traffic.get(bank.mem_id, 0) for bank in self.options.target.banks]
        slow = sum(count * place for place, count in enumerate(traffic))
        cost = candidate.ram.total + candidate.draft.folding.growth / _FILE_BYTES_PER_RAM_BYTE
        return _Rank(not self.fits(candidate), self.grew(candidate), slow, cost)

    def best_of(self, *candidates: Candidate) -> Candidate:
        return min(candidates, key=self.rank)

    def refined(self, best: Candidate, *, loose: float = _NEAR_BOUND) -> Candidate:
        """Undo, one at a time, the choices that can do harm. Arenas over `loose` times their bound suggest harm."""
        if best.recipe.offsets_only:
            return best
        build = partial(self.build, effort=best.effort)
        if best.draft.folding.growth:
            self.report("planning without the folds that grow the file")
            best = self.best_of(best, build(replace(best.recipe, file_growth=0)))
        tried = {best.recipe.unaliased}
        for kinds in ({JOINS}, {SLICES}, {JOINS, SLICES}):
            unaliased = best.recipe.unaliased | kinds
            is_new = unaliased not in tried and kinds - best.recipe.unaliased <= best.draft.partial_aliases
            if is_new and self._is_loose(best, loose):
                self.report("planning with fewer aliases")
                tried.add(unaliased)
                best = self.best_of(best, build(replace(best.recipe, unaliased=unaliased)))
        # A chain of in-place operators is one storage, which must be in one bank from end to end.
        if self.rank(best).slow_traffic or best.misfit:
            self.report("planning with fewer in-place operators")
            fewer = replace(best.recipe, whole_chains=False), replace(best.recipe, skip=best.recipe.skip | {"in-place"})
            best = self.best_of(best, *map(build, fewer))
        # So is a chain of results that slide.
        if "overlap" in best.draft.savings and (self.rank(best).slow_traffic or best.misfit or self.grew(best)):
            self.report("planning without overlaps")
            best = self.best_of(best, build(replace(best.recipe, overlaps_on=None)))
        if self.grew(best) and best.recipe.cuts is None:
            best = self.best_of(best, build(replace(self.first, offsets_only=True, overlaps_on=None)))
        return best

    def _is_loose(self, candidate: Candidate, loose: float) -> bool:
        bound, rank = min(candidate.placement.bound, candidate.draft.peak + _SLACK), self.rank(candidate)
        has_gap = candidate.ram.in_arenas > bound * loose
        return has_gap or rank.grew or bool(rank.slow_traffic or candidate.misfit)
