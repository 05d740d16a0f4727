"""All the ways to cut one graph that are worth building."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from snugfit.cutting.band_ladder import band_ladder
from snugfit.cutting.bands import Bands
from snugfit.cutting.ladder import Rung
from snugfit.cutting.loads import Loads, work_of
from snugfit.cutting.on_demand import on_demand
from snugfit.cutting.operand_order import last_operands_first
from snugfit.cutting.options import find_options
from snugfit.cutting.permissions import Permissions, why_not_cut
from snugfit.cutting.pieces import SLICE
from snugfit.cutting.pricing import Prices
from snugfit.cutting.regions import Regions
from snugfit.cutting.splits import splits_to_slices
from snugfit.cutting.streaming import Choice
from snugfit.cutting.timing import is_for_cortex_m, time_of
from snugfit.cutting.workspace import ladder_with_workspace
from snugfit.ir.model import Graph, Node

_MAX_REORDERED = 1500  # nodes; a second order doubles the search
_LARGE_SPLIT = 0.2  # of the peak


class Cuts(NamedTuple):
    """Regions of a graph that has these nodes, in this order."""

    nodes: list[Node]
    choices: tuple[Choice | Bands, ...]

    @property
    def has_bands(self) -> bool:
        return any(isinstance(choice, Bands) for choice in self.choices)


@dataclass(frozen=True)
class Menu:
    work: int  # multiplications in one run
    nodes: list[Node]  # the graph's, or others that do the same and can be cut further
    rungs: list[Rung]
    on_demand: Cuts | None = None
    duration: int | None = None  # of Cortex-M code, as timing.py counts it

    @property
    def least_bytes(self) -> float:
        return min(rung.bytes for rung in self.rungs)


def survey(graph: Graph, permissions: Permissions, pointer_bits: int) -> Menu:
    """The graph is left as it is."""
    may_cut = not why_not_cut(graph)

    def menu_of(regions: Regions) -> Menu:
        loads = Loads(
            regions, in_place=permissions.in_place, xnnpack=permissions.xnnpack, overlaps_on=permissions.overlaps_on
        )
        work, prices = work_of(regions), Prices(pointer_bits)
        options = list(find_options(regions, loads, prices, permissions.uncopied)) if may_cut else []
        rungs = ladder_with_workspace(loads, options, work)
        if may_cut and (banded := band_ladder(regions, loads, prices)):
            rungs[1:] = sorted([*banded, *rungs[1:]], key=lambda rung: rung.price)
        return Menu(work, regions.graph.nodes, rungs)

    regions = Regions(graph, permissions.rules)
    best = first = menu_of(regions)
    if not may_cut:
        return first
    peak = first.rungs[0].peak
    unsliced = frozenset(dtype for name, dtype in permissions.forbidden if name == SLICE)
    preparations: list[Callable[[Graph], int]] = [
        partial(splits_to_slices, least_bytes=_LARGE_SPLIT * peak, unsliced=unsliced)
    ]
    if permissions.reorders and len(graph.nodes) <= _MAX_REORDERED:
        preparations.append(last_operands_first)
    for prepare in preparations:
        variant = replace(graph, nodes=best.nodes)
        if prepare(variant):
            best = min(best, menu_of(Regions(variant, permissions.rules)), key=lambda menu: menu.least_bytes)
    lazy = on_demand(regions, peak)
    duration = time_of(regions) if is_for_cortex_m(graph) else None
    return replace(best, work=first.work, on_demand=Cuts(graph.nodes, lazy) if lazy else None, duration=duration)
