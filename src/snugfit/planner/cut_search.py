"""Cut as little as a budget or a target needs, or as much as pays."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from snugfit.cutting.ladder import Rung
from snugfit.cutting.survey import Cuts, survey
from snugfit.planner.candidate import Candidate
from snugfit.planner.search import Search

_AROUND_BEST = (-6, -3, -1, 0, 2, 5)
_LONG = 3000  # instructions; such a program takes seconds to build, so fewer are
_OPTIMISM = 0.8  # a rung is built if it might fit, were its estimate this much too high
_LOOK_AHEAD = 5  # rungs that fit
_MAX_LOOKED_AT = 4000  # their instructions together; a large rung takes seconds to build
_CLEARLY_LONGER = 1.25
_MAX_FILE_GROWTH = 1.5  # times what folding may add


def cut_to_fit(search: Search, plain: Candidate) -> Candidate:
    """The result may still not fit; it is then the smallest that was reached."""
    options = search.options
    if options.offsets_only or (search.fits(plain) and not options.smallest):
        return plain
    options.progress("looking for regions to cut")
    cutter = _Cutter(search, plain)
    finalists, lazy = cutter.finalists(), cutter.build_on_demand()
    if not options.smallest:
        levels = (n for n in range(1, max(finalists, default=0) + 1) if n in finalists or cutter.might_fit(n))
        fitting = (built for built in map(cutter.build, levels) if built and search.fits(built))
        if shortest := [*_about_as_short(fitting, plain), *([lazy] if lazy and search.fits(lazy) else [])]:
            return min(shortest, key=lambda candidate: candidate.draft.instructions)

    def size(candidate: Candidate) -> tuple[int, ...]:
        return not search.fits(candidate), search.grew(candidate), candidate.ram.total

    built = [candidate for candidate in (lazy, *map(cutter.build, finalists)) if candidate]
    # Aliases may keep a candidate from packing as low as its peak, so the most promising is refined too.
    promising = sorted(built, key=size)[:1]
    promising += [c for c in sorted(built, key=_if_packed)[:1] if c is not promising[0]]
    refined = (cutter.within_file_cap(search.refined(candidate)) for candidate in promising)
    return min(filter(None, (plain, *built, *refined)), key=size)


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


def _if_packed(candidate: Candidate) -> int:
    return candidate.draft.peak + candidate.ram.method_allocator


class _Cutter:
    """At level n, each method takes the n-th rung of its ladder, or its last that is worth trying."""

    def __init__(self, search: Search, plain: Candidate) -> None:
        self._search, self._plain = search, plain
        bits, graphs = search.options.target.pointer_bits, search.ready_to_cut.graphs
        self._menus = {graph.method.name: survey(graph, search.permissions, bits) for graph in graphs}
        self._ladders = {}
        for name, menu in self._menus.items():
            best = min(range(len(menu.rungs)), key=lambda at: menu.rungs[at].bytes)
            self._ladders[name] = menu.rungs[: best + max(_AROUND_BEST) + 1]
        self._on_demand = {name: menu.on_demand for name, menu in self._menus.items() if menu.on_demand}
        self._built: dict[int, Candidate | None] = {}
        search.work = sum(menu.work for menu in self._menus.values())

    def _rungs(self, level: int) -> dict[str, Rung]:
        return {name: rungs[min(level, len(rungs) - 1)] for name, rungs in self._ladders.items()}

    def _estimate(self, level: int) -> float:
        return sum(rung.bytes for rung in self._rungs(level).values())

    def finalists(self) -> list[int]:
        """The estimates are rough, so several levels around the best one are built."""
        levels = range(1, max(map(len, self._ladders.values()), default=0))
        best = min(levels, key=self._estimate, default=0)
        if best and not self.build(best):
            levels = range(1, bisect_left(range(best), True, 1, key=lambda level: not self.build(level)))
            best = max(levels, default=0)
        built = self.build(best) if best else None
        offsets = _AROUND_BEST[1::2] if built and built.draft.instructions > _LONG else _AROUND_BEST
        return sorted({min(best + offset, len(levels)) for offset in offsets}.intersection(levels))

    def might_fit(self, level: int) -> bool:
        options, ram = self._search.options, self._plain.ram
        sizes = [bank.size for bank in options.target.banks]
        limits = [options.budget, sum(filter(None, sizes)) if sizes and all(sizes) else None]
        if options.target.share_arenas or len(ram.by_device()) > 1:
            return True
        return all(
            limit is None or _OPTIMISM * self._estimate(level) + ram.method_allocator <= limit for limit in limits
        )

    def build(self, level: int) -> Candidate | None:
        if level not in self._built:
            goal = self._estimate(level) + self._plain.ram.method_allocator
            self._search.options.progress(f"cutting toward {goal:,.0f} bytes")
            rungs = self._rungs(level).items()
            self._built[level] = self._build(
                {name: Cuts(self._menus[name].nodes, r.choices) for name, r in rungs if r.choices}
            )
        return self._built[level]

    def build_on_demand(self) -> Candidate | None:
        return self._build(self._on_demand) if self._on_demand else None

    def within_file_cap(self, candidate: Candidate) -> Candidate | None:
        if not self._search.is_too_large(candidate, _MAX_FILE_GROWTH):
            return candidate
        self._search.beyond_file_cap.append(candidate.ram.total)
        return None

    def _build(self, cuts: dict[str, Cuts]) -> Candidate | None:
        return self.within_file_cap(self._search.build(replace(self._search.first, file_growth=0, cuts=cuts)))
