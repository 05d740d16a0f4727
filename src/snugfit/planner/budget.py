"""Cut as little as a budget or a target needs, or as much as pays."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from snugfit.cutting.ladder import Rung, ladder
from snugfit.cutting.on_demand import on_demand
from snugfit.cutting.operand_order import last_operands_first
from snugfit.cutting.pieces import JOIN, SLICE
from snugfit.cutting.pricing import work_of
from snugfit.cutting.regions import Regions
from snugfit.cutting.splits import splits_to_slices
from snugfit.cutting.streaming import Choice, cut_regions
from snugfit.dtypes import DTYPES
from snugfit.ir.model import Graph
from snugfit.ops.cut_rule import Rule
from snugfit.ops.cuts_cortex_m import cortex_m_rules
from snugfit.ops.linked import linked_kernels
from snugfit.ops.pins import matches_operator
from snugfit.planner.candidate import Candidate
from snugfit.planner.obstacles import why_not_cut
from snugfit.planner.rewrite import Cutting
from snugfit.planner.search import Search

_AROUND_BEST = (-6, -3, -1, 0, 2, 5)
_LONG = 3000  # instructions; such a program takes seconds to build, so fewer are
_OPTIMISM = 0.8  # a rung is built if it might fit, were its estimate this much too high
_LOOK_AHEAD = 5  # rungs that fit
_MAX_LOOKED_AT = 4000  # their instructions together; a large rung takes seconds to build
_CLEARLY_LONGER = 1.25
_MAX_REORDERED = 1500  # nodes; a second order doubles the search
_LARGE_SPLIT = 0.2  # of the peak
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
            return min(shortest, key=lambda candidate: candidate.rewritten.instructions())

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
        added = candidate.rewritten.instructions() - plain.rewritten.instructions()
        if added > _CLEARLY_LONGER * fewest:
            return
        fewest = min(fewest, max(added, 0))
        yield candidate
        if (built := built + candidate.rewritten.instructions()) > _MAX_LOOKED_AT:
            return


def _if_packed(candidate: Candidate) -> int:
    return candidate.rewritten.peak + candidate.ram.method_allocator


_Preparation = Callable[[Graph], int]


class _Cuts(NamedTuple):
    """Of one method."""

    choices: tuple[Choice, ...]
    preparations: tuple[_Preparation, ...] = ()  # the choices count nodes as these leave them


class _Cutter:
    """At level n, each method takes the n-th rung of its ladder, or its last that is worth trying."""

    def __init__(self, search: Search, plain: Candidate) -> None:
        self._search, self._plain = search, plain
        options, target = search.options, search.options.target
        used = linked_kernels(search.program)
        globs = [pin.subject for pin in target.pins if pin.kind == "op"]
        self._forbidden = frozenset(
            (name, dtype)
            for name in (SLICE, JOIN)
            for dtype in DTYPES
            if (not options.new_operators and dtype not in used.get(name, ()))
            or any(matches_operator(name, glob) for glob in globs)
        )
        cortex_m = target.cpu and any(name.startswith("cortex_m::") for name in used)
        self._rules: dict[str, Rule] = cortex_m_rules(target.cpu) if cortex_m and target.cpu else {}
        # A pin passes over a tensor of the caller's, but it would apply to the pieces of one.
        self._rules |= {name: lambda *_: None for name in used if any(matches_operator(name, glob) for glob in globs)}
        self._ladders: dict[str, list[Rung]] = {}
        self._preparations: dict[str, tuple[_Preparation, ...]] = {}
        self._on_demand: dict[str, _Cuts] = {}
        self._work = 0
        self._built: dict[int, Candidate | None] = {}
        # A fill that is cut takes no room, so there is no need to store it.
        self._recipe = replace(search.first, file_growth=0)
        search.rewrite(replace(self._recipe, cutter=self._survey))

    def _survey(self, graph: Graph) -> Cutting:
        name, regions = graph.method.name, Regions(graph, self._rules)
        self._work += work_of(regions)
        if why_not_cut(graph):
            return Cutting()
        rungs = self._ladders[name] = self._ladder(regions)
        if choices := on_demand(regions, rungs[0].peak):
            self._on_demand[name] = _Cuts(choices)
        self._preparations[name] = ()
        unsliced = frozenset(dtype for name, dtype in self._forbidden if name == SLICE)
        self._try(graph, partial(splits_to_slices, least_bytes=_LARGE_SPLIT * rungs[0].peak, unsliced=unsliced))
        if "schedule" not in self._recipe.skip and len(graph.nodes) <= _MAX_REORDERED:
            self._try(graph, last_operands_first)
        return Cutting()

    def _try(self, graph: Graph, prepare: _Preparation) -> None:
        """Keep a change to the graph if it lets cuts reach lower."""
        name, nodes = graph.method.name, graph.nodes
        rungs = self._ladder(Regions(graph, self._rules)) if prepare(graph) else []
        if rungs and min(rung.bytes for rung in rungs) < min(rung.bytes for rung in self._ladders[name]):
            self._ladders[name] = rungs
            self._preparations[name] += (prepare,)
        else:
            graph.nodes = nodes

    def _ladder(self, regions: Regions) -> list[Rung]:
        bits, in_place = self._search.options.target.pointer_bits, "in-place" not in self._recipe.skip
        rungs = ladder(regions, bits, in_place=in_place, uncopied=frozenset(dtype for _, dtype in self._forbidden))
        best = min(range(len(rungs)), key=lambda at: rungs[at].bytes)
        return rungs[: best + max(_AROUND_BEST) + 1]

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
        offsets = _AROUND_BEST[1::2] if built and built.rewritten.instructions() > _LONG else _AROUND_BEST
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
            self._built[level] = self._build({name: _Cuts(r.choices, self._preparations[name]) for name, r in rungs})
        return self._built[level]

    def build_on_demand(self) -> Candidate | None:
        return self._build(self._on_demand) if self._on_demand else None

    def within_file_cap(self, candidate: Candidate) -> Candidate | None:
        if not self._search.is_too_large(candidate, _MAX_FILE_GROWTH):
            return candidate
        self._search.beyond_file_cap.append(candidate.ram.total)
        return None

    def _build(self, cuts: dict[str, _Cuts]) -> Candidate | None:
        return self.within_file_cap(self._search.build(replace(self._recipe, cutter=partial(self._cut, cuts))))

    def _cut(self, cuts: dict[str, _Cuts], graph: Graph) -> Cutting:
        choices, preparations = cuts.get(graph.method.name, _Cuts(()))
        for prepare in preparations if choices else ():
            prepare(graph)
        regions = cut_regions(graph, choices, self._rules, self._forbidden)
        return Cutting(regions, sum(region.repeated_work for region in regions) / self._work)
