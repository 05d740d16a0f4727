"""Cut as little as a budget or a target needs, or as much as pays.

Each method has a ladder of ever deeper cuts. At level n, every method takes its n-th rung, or its last. Building a
level takes far longer than estimating it, so the estimates choose the few that are built.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from typing import NamedTuple

from snugfit.cutting.pricing import Prices
from snugfit.cutting.survey import Cuts, survey
from snugfit.cutting.timing import MAX_ADDED_TIME, added_time
from snugfit.ir.liveness import peak
from snugfit.planner.candidate import Candidate, with_fewer_entries
from snugfit.planner.search import Search

QUICK = 0.05  # of the solver's usual effort; enough to rank candidates
_MOST_LEVELS = 3  # that are built for the smallest plan
_MOST_BUILT = 12_000  # instructions, after which no further level is started
_FEW_BUILT = 600  # instructions, up to which more levels are built, since some pack far better than others
_SOME_BUILT = 4000  # likewise, while the best so far is badly packed
_BADLY_PACKED = 1.08  # arenas over the peak
_ALIKE = 0.025  # levels whose estimated peaks are this close are mostly the same cuts
_HOPE = 0.985  # a level is built if it would win, were its estimate this much lower
_LOOSE = 1.015  # arenas this far above the peak may pack better with fewer aliases

_OPTIMISM = 0.8  # a level is built for a budget if it would fit, were its estimate this much lower
_BEYOND_BEST = 2  # levels
_LOOK_AHEAD = 5  # levels that fit
_MAX_LOOKED_AT = 4000  # their instructions together
_CLEARLY_LONGER = 1.25

_CALL_WORK = 300_000  # multiplications that XNNPACK does in the time that one more call takes, on several threads
_TIME_PRICE = 0.25  # 4% more time is worth it for 1% less memory

MAX_FILE_GROWTH = 1.5  # times what folding may add


@dataclass(frozen=True)
class Outcome:
    best: Candidate  # it may still not fit, and is then the smallest that was reached
    work: int = 1  # multiplications in one run of the uncut program
    uncapped_ram: int | None = None  # the least RAM of the cuts that made the file too large


class _Level(NamedTuple):
    cuts: dict[str, Cuts]
    peak: float  # estimated
    price: float  # likewise, in method-allocator bytes

    @property
    def bytes(self) -> float:
        return self.peak + self.price


class _Trial(NamedTuple):
    """What a level turned out to need."""

    level: _Level
    peak: float
    overhead: int  # RAM outside the arenas and the workspace

    def is_like(self, level: _Level, share: float) -> bool:
        return level is self.level or abs(level.peak - self.level.peak) < share * self.level.peak


def _expected(level: _Level, tried: list[_Trial], overhead: int) -> float:
    """Its RAM if it packs well. An estimate that was too low is as far out for shallower cuts; deeper may mend it."""
    nearest = min(tried, key=lambda trial: abs(trial.level.peak - level.peak), default=None)
    if not nearest:
        return level.bytes + overhead
    error = nearest.peak / max(nearest.level.peak, 1)
    corrected = level.peak * (error if level.peak > nearest.level.peak else min(error, 1))
    return corrected + level.price + min(overhead, nearest.overhead - nearest.level.price)


def _workspace(candidate: Candidate) -> int:
    """What delegates need for the call at hand, which cuts shrink as they do the arenas."""
    parts = candidate.ram.delegates
    return parts.workspace + parts.indirection + parts.transient


def _beyond_cuts(candidate: Candidate) -> int:
    return candidate.ram.outside_arenas - _workspace(candidate)


def _once_polished(candidate: Candidate) -> tuple[bool, float]:
    """The solver's full effort closes about half of the gap that a quick placement leaves."""
    return bool(candidate.misfit), candidate.ram.total - candidate.slack / 2


def cut_to_fit(search: Search, plain: Candidate) -> Outcome:
    options = search.options
    if options.offsets_only or (search.fits(plain) and not options.smallest):
        return Outcome(plain)
    search.report("looking for regions to cut", 0.25, plain)
    cutter = _Cutter(search, plain)
    best = (None if options.smallest else cutter.shortest_that_fits()) or cutter.smallest()
    return Outcome(best, cutter.work, cutter.uncapped_ram)


def _about_as_short(candidates: Iterable[Candidate], plain: Candidate) -> Iterator[Candidate]:
    """Deeper cuts mostly take more instructions, but not always, so the first that fits may not be the shortest."""
    fewest, built = math.inf, 0
    for candidate in islice(candidates, _LOOK_AHEAD):
        added = candidate.draft.instructions - plain.draft.instructions
        if added > _CLEARLY_LONGER * fewest:
            return
        fewest = min(fewest, max(added, 0))
        yield candidate
        if (built := built + candidate.draft.instructions) > _MAX_LOOKED_AT:
            return


class _Cutter:
    def __init__(self, search: Search, plain: Candidate) -> None:
        self._search, self._plain = search, plain
        bits = search.options.target.pointer_bits
        menus = {graph.name: survey(graph, search.permissions, bits) for graph in search.ready_to_cut.graphs}
        self.work = sum(menu.work for menu in menus.values()) or 1
        self.uncapped_ram: int | None = None
        on_demand = {name: menu.on_demand for name, menu in menus.items() if menu.on_demand}
        # No estimate speaks for these. With no cut at all, there may still be rows that are left out.
        self._unpriced = [on_demand] if on_demand else [{}] if "rows" in search.ready_to_cut.savings else []
        self._shared = {
            graph.name: sum(storage.size for storage in graph.storages() if storage.shared)
            for graph in search.ready_to_cut.graphs
        }
        self._levels = []
        for number in range(1, max((len(menu.rungs) for menu in menus.values()), default=0)):
            rungs = {name: menu.rungs[min(number, len(menu.rungs) - 1)] for name, menu in menus.items()}
            cuts = {name: Cuts(menus[name].nodes, rung.choices) for name, rung in rungs.items() if rung.choices}
            together = self._together({name: rung.peak for name, rung in rungs.items()})
            self._levels.append(_Level(cuts, together, sum(rung.price for rung in rungs.values())))
        self._most_price = math.inf  # that the cap on the file is expected to allow, or that is worth the time
        self._built = 0  # instructions
        self._durations = {name: menu.duration for name, menu in menus.items() if menu.duration}
        self._most_price_with_copies = math.inf  # bands have none, and are held to their time as they are chosen
        if search.options.smallest and any(graph.opened for graph in search.ready_to_cut.graphs):
            self._most_price = min(self._levels, key=self._with_time, default=_Level({}, 0, 0)).price

    def _with_time(self, level: _Level) -> float:
        """Its RAM, with a charge for the time that its calls take. Delegates are so quick that calling them shows."""
        calls = level.price / Prices(self._search.options.target.pointer_bits).typical_call
        return (level.bytes + _beyond_cuts(self._plain)) * (1 + _TIME_PRICE * calls * _CALL_WORK / self.work)

    def _together(self, peaks: Mapping[str, float]) -> float:
        """What methods with these peaks need at least. Each counts the state that they share."""
        own = [bytes_ - self._shared.get(name, 0) for name, bytes_ in peaks.items()]
        shared = max(self._shared.values(), default=0)
        return shared + (max(own) if self._search.options.target.share_arenas else sum(own))

    def _peak_of(self, candidate: Candidate) -> float:
        graphs = candidate.draft.graphs  # none, if the program stays as it is
        if not graphs:
            return math.inf
        return self._together({graph.name: peak(graph) for graph in graphs}) + _workspace(candidate)

    def shortest_that_fits(self) -> Candidate | None:
        best = min(range(len(self._levels)), key=lambda at: self._levels[at].bytes, default=0)
        hopeful = (level for level in self._levels[: best + _BEYOND_BEST + 1] if self._might_fit(level))
        fitting = filter(None, (self._if_it_fits(level.cuts) for level in hopeful))
        found = list(_about_as_short(fitting, self._plain))
        found += filter(None, map(self._if_it_fits, self._unpriced))
        return min(found, key=lambda candidate: candidate.draft.instructions, default=None)

    def _might_fit(self, level: _Level) -> bool:
        options, ram = self._search.options, self._plain.ram
        if options.target.share_arenas or len(ram.by_device()) > 1:
            return True
        sizes = [bank.size for bank in options.target.banks]
        limits = [options.budget, sum(filter(None, sizes)) if sizes and all(sizes) else None]
        fixed = ram.method_allocator + ram.delegates.packed_weights
        return all(limit is None or _OPTIMISM * level.bytes + fixed <= limit for limit in limits)

    def _if_it_fits(self, cuts: dict[str, Cuts]) -> Candidate | None:
        search, candidate = self._search, self._build(cuts, self._plain)
        if search.excess(candidate) <= candidate.slack or search.options.target.banks:
            candidate = search.polished(candidate)
        return candidate if search.fits(candidate) and self._is_within_file_cap(candidate) else None

    def smallest(self) -> Candidate:
        search, self._built = self._search, 0
        found = [self._refined(self._build(cuts, self._plain), self._plain) for cuts in self._unpriced]
        found += self._promising(reduce(self._smaller, found, self._plain))
        best = reduce(self._smaller, found, self._plain)
        search.report("packing the best plan", 0.75, best)
        if found:
            finalist = min(found, key=_once_polished)
            if finalist is best or _once_polished(finalist) < (bool(best.misfit), best.ram.total):
                best = self._smaller(best, search.polished(finalist))
        if best is self._plain:
            return best
        return self._smaller(best, with_fewer_entries(best, search.options.target, search.weights))

    def _promising(self, best: Candidate) -> Iterator[Candidate]:
        """Levels in the order of their estimates, as corrected by those already built, while one could win."""
        like, tried = self._plain, list[_Trial]()
        while level := self._next_level(tried, best):
            candidate = self._build(level.cuts, like)
            if not self._is_within_file_cap(candidate):
                self._most_price = min(level.price * self._share_that_fits_the_file(candidate), level.price - 1)
                continue
            if (slowness := self._slowness(candidate)) > 1:
                self._most_price_with_copies = min(level.price / slowness**0.5, level.price - 1)
                continue
            like = candidate if tried else self._refined(candidate, best)
            tried.append(_Trial(level, self._peak_of(like), _beyond_cuts(like)))
            best = self._smaller(best, like)
            self._search.report("cutting", best=best)
            yield like

    def _slowness(self, candidate: Candidate) -> float:
        """The time that its cuts add on a Cortex-M, over the most that `--smallest` spends. A budget may spend any."""
        draft, cuts = candidate.draft, candidate.recipe.cuts or {}
        timed = (g for g in draft.graphs if g.name in self._durations and g.name in cuts and not cuts[g.name].has_bands)
        shares = (added_time(g, draft.regions.get(g.name, ())) / self._durations[g.name] for g in timed)
        return max(shares, default=0) / MAX_ADDED_TIME if self._search.options.smallest else 0

    def _is_affordable(self, level: _Level) -> bool:
        has_copies = not all(cuts.has_bands for cuts in level.cuts.values())
        return level.price <= self._most_price and not (has_copies and level.price > self._most_price_with_copies)

    def _next_level(self, tried: list[_Trial], best: Candidate) -> _Level | None:
        """One unlike those tried; failing that, any other, while building has been cheap."""
        overhead = _beyond_cuts(self._plain)
        has_time = not tried or (len(tried) < _MOST_LEVELS and self._built < _MOST_BUILT)
        packs_badly = best.ram.in_arenas + _workspace(best) > _BADLY_PACKED * self._peak_of(best)
        is_cheap = self._built < (_SOME_BUILT if packs_badly else _FEW_BUILT)
        for alike, may_look in ((_ALIKE, has_time or (packs_badly and is_cheap)), (0, is_cheap)):
            untried = (level for level in self._levels if not any(trial.is_like(level, alike) for trial in tried))
            allowed = [level for level in untried if may_look and self._is_affordable(level)]
            level = min(allowed, key=lambda level: _expected(level, tried, overhead), default=None)
            if level and (best.misfit or _HOPE * _expected(level, tried, overhead) <= best.ram.total):
                return level
        return None

    def _refined(self, candidate: Candidate, rival: Candidate) -> Candidate:
        """Aliases may keep it from packing as low as its peak."""
        if not rival.misfit and candidate.ram.total - candidate.slack > rival.ram.total:
            return candidate
        return self._smaller(candidate, self._search.refined(candidate, loose=_LOOSE))

    def _smaller(self, best: Candidate, other: Candidate) -> Candidate:
        def size(candidate: Candidate) -> tuple[int, ...]:
            return not self._search.fits(candidate), self._search.grew(candidate), candidate.ram.total

        return other if size(other) < size(best) and self._is_within_file_cap(other) else best

    def _build(self, cuts: dict[str, Cuts], like: Candidate) -> Candidate:
        """With the aliases that served `like`."""
        self._search.report("cutting", 0.4 + 0.35 * self._built / (self._built + _MOST_BUILT / 4))
        recipe = replace(self._search.cutting, cuts=cuts, unaliased=like.recipe.unaliased)
        candidate = self._search.build(recipe, effort=QUICK)
        self._built += candidate.draft.instructions
        return candidate

    def _share_that_fits_the_file(self, candidate: Candidate) -> float:
        """Of its cuts, which add to the file about as they do to the method allocator."""
        uncut = min(self._plain.file.size, self._search.largest_file(0))
        return (self._search.largest_file(MAX_FILE_GROWTH) - uncut) / (candidate.file.size - uncut)

    def _is_within_file_cap(self, candidate: Candidate) -> bool:
        if candidate.file.size <= self._search.largest_file(MAX_FILE_GROWTH):
            return True
        self.uncapped_ram = min(self.uncapped_ram or candidate.ram.total, candidate.ram.total)
        return False
