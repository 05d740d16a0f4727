"""Try recipes, and rank what they give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from snugfit.footprint.weights import Weights
from snugfit.formats.program import Program
from snugfit.formats.writer import encode_program
from snugfit.ops.pins import PinnedTensor
from snugfit.ops.sharing import arena_size
from snugfit.planner.candidate import Candidate, build
from snugfit.planner.options import Options
from snugfit.planner.rewrite import Recipe, Rewritten, rewrite
from snugfit.sizes import MAX_SIZE

_FILE_BYTES_PER_RAM_BYTE = 50  # a fold that costs more flash than this for the RAM it saves is not worth it
_NEAR_BOUND = 1.002
_SLACK = 256  # bytes of alignment and padding, which the peak leaves out


class Search:
    def __init__(
        self, program: Program, pinned: Sequence[PinnedTensor], options: Options, weights: Weights, file_bytes: int
    ) -> None:
        self.program, self.options, self.weights = program, options, weights
        self._pinned, self._file_bytes = pinned, file_bytes
        self._uncapped_peaks: dict[Recipe, int] = {}
        self.beyond_file_cap: list[int] = []  # the RAM of each cut that was dropped for its file's size
        self.first = Recipe(options.skip, options.file_growth, options.keep_inputs, options.offsets_only)

    def rewrite(self, recipe: Recipe) -> Rewritten:
        rewritten = rewrite(self.program, self._pinned, self.options, recipe)
        if not rewritten.folding.declined:
            self._uncapped_peaks[replace(recipe, file_growth=MAX_SIZE)] = rewritten.peak
        return rewritten

    def uncapped_peak(self, recipe: Recipe) -> int:
        """The peak if the file could grow freely; a rewrite that declined no fold has already shown it."""
        uncapped = replace(recipe, file_growth=MAX_SIZE)
        return self._uncapped_peaks[uncapped] if uncapped in self._uncapped_peaks else self.rewrite(uncapped).peak

    def build(self, recipe: Recipe, rewritten: Rewritten | None = None, time_limit: float | None = None) -> Candidate:
        return build(rewritten or self.rewrite(recipe), recipe, self.options.target, self.weights, time_limit)

    def excess(self, candidate: Candidate) -> int:
        """Bytes over the budget, on the device where that is worst."""
        budget = self.options.budget
        return 0 if budget is None else max(0, max(candidate.ram.by_device().values()) - budget)

    def fits(self, candidate: Candidate) -> bool:
        return not candidate.misfit and not self.excess(candidate)

    def is_too_large(self, candidate: Candidate, leeway: float = 1) -> bool:
        return encode_program(candidate.program).size > self._file_bytes + leeway * self.options.file_growth

    def grew(self, candidate: Candidate) -> bool:
        """Has some arena grown that may stand for a memory of its own, whose size we were not told?"""
        if self.options.target.banks or self.options.moves_kernels or self.options.keep_inputs:
            return False
        return any(
            arena_size(new, mem_id) > arena_size(old, mem_id)
            for old, new in zip(self.program.methods, candidate.program.methods, strict=True)
            for mem_id in new.mem_ids
        )

    def rank(self, candidate: Candidate) -> tuple[float, ...]:
        """Lower is better: fit first, then traffic in fast banks, then RAM."""
        traffic = [candidate.placement.traffic.get(bank.mem_id, 0) for bank in self.options.target.banks]
        slow = sum(count * place for place, count in enumerate(traffic))
        cost = candidate.ram.total + candidate.rewritten.folding.growth / _FILE_BYTES_PER_RAM_BYTE
        return not self.fits(candidate), self.grew(candidate), slow, cost

    def best_of(self, *candidates: Candidate) -> Candidate:
        return min(candidates, key=self.rank)

    def refined(self, best: Candidate) -> Candidate:
        """Undo, one at a time, the choices that can do harm."""
        if best.recipe.offsets_only:
            return best
        if best.rewritten.folding.growth:
            self.options.progress("planning without the folds that grow the file")
            best = self.best_of(best, self.build(replace(best.recipe, file_growth=0)))
        for change in ({"alias_joins": False}, {"alias_slices": False}, {"alias_joins": False, "alias_slices": False}):
            recipe = replace(best.recipe, **change)  # type: ignore[arg-type]
            if recipe != best.recipe and "alias" in best.rewritten.savings and self._is_loose(best):
                self.options.progress("planning with fewer aliases")
                best = self.best_of(best, self.build(recipe))
        # A chain of in-place operators is one storage, which must be in one bank from end to end.
        if self.rank(best)[2] or best.misfit:
            self.options.progress("planning with fewer in-place operators")
            fewer = replace(best.recipe, whole_chains=False), replace(best.recipe, skip=best.recipe.skip | {"in-place"})
            best = self.best_of(best, *map(self.build, fewer))
        if self.grew(best) and not best.recipe.cutter:
            best = self.best_of(best, self.build(replace(self.first, offsets_only=True)))
        return best

    def _is_loose(self, candidate: Candidate) -> bool:
        gap = (
            sum(candidate.ram.arenas.values())
            > min(candidate.placement.bound, candidate.rewritten.peak + _SLACK) * _NEAR_BOUND
        )
        return gap or any(self.rank(candidate)[1:3]) or bool(candidate.misfit)
