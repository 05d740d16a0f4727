"""For ever lower peaks, the cheapest regions in bands that reach each."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from snugfit.cutting.band_options import BandOption, find_band_options, growing
from snugfit.cutting.bands import Bands
from snugfit.cutting.ladder import WORK_PRICE, Rung
from snugfit.cutting.loads import Loads
from snugfit.cutting.pricing import Prices
from snugfit.cutting.regions import Regions
from snugfit.cutting.timing import MAX_ADDED_TIME, is_for_cortex_m, time_of
from snugfit.cutting.walk import End

_MOST_GOALS = 400
_MOST_RISES = 3
_MOST_BANDS_IN_A_RISE = 4


def band_ladder(regions: Regions, loads: Loads, prices: Prices) -> list[Rung]:
    """From the fewest cuts on, without the uncut graph. Only Cortex-M kernels can pad on one side."""
    if not is_for_cortex_m(regions.graph):
        return []
    found, duration = find_band_options(regions, loads, prices), time_of(regions)
    options = [option for option in found if option.added_time <= MAX_ADDED_TIME * duration]
    rungs = list({rung.choices: rung for rung in _rungs(loads.during, options, duration)}.values())
    best = min([Rung((), max(loads.during), 0), *rungs], key=lambda rung: rung.bytes)
    return [*rungs, *_with_a_rise(best, regions, loads, prices)]


def _rungs(loads: Sequence[int], options: list[BandOption], duration: int) -> Iterator[Rung]:
    """A shortest path over the nodes, for all goals at once.

    Bands work in the gap between an input that drains and a result that fills, which lie at the two ends of the
    arena. So a region that follows another at once runs in the other direction.
    """
    peaks = sorted({peak for peak in (*loads, *(option.peak for option in options)) if peak < max(loads)})
    goals = np.array(peaks[:: len(peaks) // _MOST_GOALS + 1][::-1], float)
    # Of the first n nodes, by whether a region may then run backwards.
    costs = np.zeros((len(loads) + 1, 2, len(goals)))
    taken = np.full((len(loads), 2, len(goals)), -1)
    pending = list(enumerate(options))[::-1]
    for time, load in enumerate(loads):
        costs[time + 1] = np.where(load <= goals, costs[time].min(axis=0), np.inf)
        while pending and pending[-1][1].bands.end.time == time:
            number, option = pending.pop()
            way = int(option.bands.backwards)
            through = costs[option.bands.first, way] + option.price + option.added_time / duration * goals * WORK_PRICE
            is_better = (option.peak <= goals) & (through < costs[time + 1, 1 - way])
            costs[time + 1, 1 - way, is_better], taken[time, 1 - way, is_better] = through[is_better], number
    for goal in np.flatnonzero(np.isfinite(costs[-1].min(axis=0))).tolist():
        chosen, peak, time = list[BandOption](), 0.0, len(loads) - 1
        way = int(costs[-1, :, goal].argmin())
        while time >= 0:
            if taken[time, way, goal] < 0:
                peak, way, time = max(peak, loads[time]), int(costs[time, :, goal].argmin()), time - 1
            else:
                chosen.insert(0, option := options[taken[time, way, goal]])
                peak, way, time = max(peak, option.peak), int(option.bands.backwards), option.bands.first - 1
        if sum(option.added_time for option in chosen) <= MAX_ADDED_TIME * duration:
            yield Rung(tuple(option.bands for option in chosen), peak, sum(option.price for option in chosen))


def _with_a_rise(rung: Rung, regions: Regions, loads: Loads, prices: Prices) -> Iterator[Rung]:
    """A chain of slides sinks through the arena. One call in bands, the lowest first, lifts it again.

    No load shows what that saves, so these rungs have the same peak, and only building them tells.
    """
    cut = {time for choice in rung.choices for time in range(choice.first, choice.end.time + 1)}
    sliding = [time for time, load in enumerate(loads.apart) if load > rung.peak and time not in cut]
    sunk = sum(min(loads.distances[time].values(), default=0) for time in sliding)
    rises = []
    for time in sorted(sliding[1:-1], key=lambda time: abs(2 * time - sliding[0] - sliding[-1])):
        for member in regions.members(time):
            count = math.ceil(member.result.nbytes / max(rung.peak - loads.after[time], 1))
            region = next(growing(regions, loads, end := End(time, member.axis)), None)
            if region and 2 <= count <= min(_MOST_BANDS_IN_A_RISE, len(region.edges) - 1):
                edges = region.edges[np.linspace(0, len(region.edges) - 1, count + 1).round().astype(int)]
                rises.append(region.option(Bands(time, end, tuple(edges.tolist()), backwards=True), rung.peak, prices))
    for rise in [rise for rise in rises if rise.price < sunk / 2][:_MOST_RISES]:
        choices = sorted((*rung.choices, rise.bands), key=lambda choice: choice.first)
        yield Rung(tuple(choices), rung.peak, rung.price + rise.price)
