"""The best plan for a program within one set of limits, and the more cautious ones to fall back on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from snugfit.errors import UnsupportedError
from snugfit.footprint.banks import bank_usage
from snugfit.planner.candidate import Candidate, as_it_was
from snugfit.planner.cut_search import cut_to_fit
from snugfit.planner.narrowed import Narrowed
from snugfit.planner.search import Search
from snugfit.planner.stages import Recipe
from snugfit.verifier.examine import examine, is_advisory


class Attempt:
    """`search` is over the narrowed program. `tokens` is its context, if one was asked for."""

    def __init__(self, search: Search, narrowed: Narrowed, tokens: int | None, *, is_faulty: bool) -> None:
        self.search, self.narrowed, self.tokens, self._is_faulty = search, narrowed, tokens, is_faulty
        self._plain, self.untouched = self._without_cuts()
        self.outcome = cut_to_fit(search, self._plain)

    @cached_property
    def excess(self) -> int:
        """Bytes over the budget or the banks. It is positive exactly if the plan does not fit, and else its room."""
        search, best, budget = self.search, self.outcome.best, self.search.options.budget
        margins = [] if budget is None else [max(best.ram.by_device().values()) - budget]
        banks = bank_usage(best.program, search.options.target, search.weights)
        if limited := [bank.required - bank.available for bank in banks if bank.available is not None]:
            margins.append(sum(limited))
        margin = max(margins, default=0)
        return min(margin, 0) if search.fits(best) else max(margin, 1)

    @property
    def _may_stay_as_it_is(self) -> bool:
        options, target = self.search.options, self.search.options.target
        if self._is_faulty or self.narrowed.steps:
            return False
        return not (options.keep_inputs or options.moves_kernels or target.banks or target.share_arenas)

    def _without_cuts(self) -> tuple[Candidate, Candidate]:
        """The best such plan, and the program as it is. They are one if planning would only do harm."""
        search, target = self.search, self.search.options.target
        search.report("planning", 0.1)
        plain = self._within_file_cap(search.refined(search.uncut()))
        if search.options.moves_kernels and (left := plain.draft.left_alone):
            raise UnsupportedError("; ".join(f"{name} cannot be moved, because {why}" for name, why in left.items()))
        untouched = as_it_was(search.program, plain.draft, search.first, target, search.weights)
        does_harm = self._may_stay_as_it_is and (search.grew(plain) or plain.ram.total > untouched.ram.total)
        if does_harm and all(map(is_advisory, examine(search.program, target).findings)):
            return untouched, untouched
        return plain, untouched

    def _within_file_cap(self, candidate: Candidate) -> Candidate:
        """Folding estimates the growth; padding and tables can tip a small file over."""
        search = self.search
        for stricter in ({"file_growth": 0}, {"skip": candidate.recipe.skip | {"fold"}}):
            if candidate.draft.folding.folded and candidate.file.size > search.largest_file():
                candidate = search.build(replace(candidate.recipe, **stricter))
        if search.opening.opens and candidate.file.size > search.largest_file():
            candidate = search.build(_with_delegates_as_they_were(candidate.recipe))
        return candidate

    def ever_more_cautious(self, best: Candidate) -> Iterator[Candidate]:
        search, plain, untouched = self.search, self._plain, self.untouched
        yield best
        if any(view.shape for graph in plain.draft.graphs for view in graph.views()):
            blind = Attempt(search.without("sizes"), self.narrowed, self.tokens, is_faulty=self._is_faulty)
            if best is not plain and search.fits(plain) and plain.ram.total < blind.outcome.best.ram.total:
                yield plain
            if search.fits(blind.outcome.best):
                yield from blind.ever_more_cautious(blind.outcome.best)
            return
        if best.recipe.cuts is not None and search.fits(plain):
            yield plain
        if "overlap" in plain.draft.savings:
            yield from filter(search.fits, [search.build(replace(plain.recipe, overlaps_on=None))])
        if search.opening.opens:
            closed = [search.first] if plain.recipe.opens else []
            yield from filter(search.fits, map(search.build, (*closed, _with_delegates_as_they_were(search.first))))
        if not search.options.moves_kernels:
            cautious = search.build(replace(search.first, offsets_only=True, overlaps_on=None))
            if search.fits(cautious) and not (self._may_stay_as_it_is and search.grew(cautious)):
                yield cautious
        if self._may_stay_as_it_is and search.fits(untouched):
            yield untouched


def _with_delegates_as_they_were(recipe: Recipe) -> Recipe:
    return replace(recipe, skip=recipe.skip | {"delegates"}, opens=False, splits_float16=False)
