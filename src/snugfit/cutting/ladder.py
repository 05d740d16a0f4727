"""For ever lower peaks, the cheapest regions that reach each: a shortest path over the nodes, for all goals at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugfit.cutting.bands import Bands
from snugfit.cutting.options import Option
from snugfit.cutting.streaming import Choice

Floats = NDArray[np.float64]

_RUNGS = 48
_BEYOND = (0.92, 0.84)  # of the lowest estimate, in case what holds that is smaller than it seems
_MAX_REPEATED_WORK = 0.08
WORK_PRICE = 0.5  # 1% more work is worth it for 0.5% less memory
_BATCH = 2048  # options that are priced together


@dataclass(frozen=True)
class Rung:
    choices: tuple[Choice | Bands, ...]
    peak: float  # estimated
    price: float  # estimated method-allocator bytes

    @property
    def bytes(self) -> float:
        return self.peak + self.price


class _Offers(NamedTuple):
    """By option and goal."""

    pieces: Floats
    peaks: Floats
    prices: Floats
    totals: Floats  # the price, with penalties for work done twice and for missing the goal


def ladder(
    loads: list[int], options: list[Option], work: int, must_be_cut: Set[int] = frozenset(), workspace: float = math.inf
) -> list[Rung]:
    """From the fewest cuts down to the lowest peak that can be reached.

    `loads` are the bytes in use at each uncut node. No piece may need more than `workspace` in a delegate.
    """
    rungs = [] if must_be_cut else [Rung((), max(loads), 0)]
    uncut = [math.inf if time in must_be_cut else load for time, load in enumerate(loads)]
    lowest = _lowest_peak(uncut, options)
    if not options or lowest == math.inf:
        return rungs
    # Closer together near the bottom, where the price climbs and the best trade lies.
    goals = [lowest + (max(loads) - lowest) * (1 - number / _RUNGS) ** 3 for number in range(1, _RUNGS + 1)]
    goals += (lowest * share for share in _BEYOND)
    useful = [option for option in options if option.highest > goals[-1] or option.cost.workspace > workspace]
    for rung in _Paths(uncut, useful, work, np.array(goals), lowest, workspace).rungs():
        if not rungs or rung.choices != rungs[-1].choices:
            rungs.append(rung)
    return rungs


def _lowest_peak(loads: list[float], options: list[Option]) -> float:
    best, pending = [0.0], options[::-1]  # the lowest peak of the first n nodes
    for time, load in enumerate(loads):
        peak = max(best[time], load)
        while pending and pending[-1].end.time == time:
            first, _, rows, _, cost = pending.pop()
            largest_piece = -(-rows // cost.most_pieces) / rows
            peak = min(peak, max(best[first], cost.floor, cost.fixed + cost.working * largest_piece))
        best.append(peak)
    return best[-1]


class _Paths:
    """No peak may exceed the larger of the goal and `lowest`. Each byte above the goal counts as one of price."""

    def __init__(
        self, loads: list[float], options: list[Option], work: int, goals: Floats, lowest: float, workspace: float
    ) -> None:
        self._loads, self._options, self._work, self._workspace = loads, options, work, workspace
        self._goals, self._limits = goals, np.maximum(goals, lowest)
        self._best = np.zeros((len(loads) + 1, len(goals)))  # the cost of the first n nodes
        self._taken = np.full((len(loads), len(goals)), -1)  # the option that ends at each node, on the way there
        firsts = np.array([option.first for option in options], int)
        ends = np.searchsorted([option.end.time for option in options], np.arange(len(loads) + 1)).tolist()
        uncut = np.array(loads, float)[:, None]
        uncut = np.where(uncut <= self._limits, np.maximum(uncut - goals, 0), np.inf)
        priced, totals = range(0), np.empty(0)
        for time in range(len(loads)):
            self._best[time + 1] = self._best[time] + uncut[time]
            start, stop = ends[time : time + 2]
            if start == stop:
                continue
            if stop > priced.stop:
                priced = range(start, max(stop, start + _BATCH))
                totals = self._offers(options[priced.start : priced.stop], slice(None)).totals
            through = self._best[firsts[start:stop]] + totals[start - priced.start : stop - priced.start]
            least = through.min(axis=0)
            self._taken[time] = np.where(least < self._best[time + 1], start + through.argmin(axis=0), -1)
            np.minimum(self._best[time + 1], least, out=self._best[time + 1])

    def _offers(self, options: list[Option], which: slice) -> _Offers:
        """Each option in the fewest pieces that meet each of the goals, or in as many as it can have."""
        goals, limits = self._goals[which], self._limits[which]
        rows = np.array([option.rows for option in options], float)[:, None]
        costs = np.array([option.cost for option in options], float).T[:, :, None]
        floor, fixed, working, most_pieces, price, setup, repeated_work, workspace, _ = costs
        room = np.maximum(goals, floor) - fixed
        share = np.minimum(room / np.maximum(working, 1), self._workspace / np.maximum(workspace, 1))
        step = np.floor(share * rows + 1e-6)
        pieces = np.ceil(rows / np.clip(step, np.ceil(rows / most_pieces), np.ceil(rows / 2)))
        peaks = np.maximum(floor, fixed + working * np.ceil(rows / pieces) / rows)
        prices = price * (pieces - 1) + setup
        penalties = repeated_work / self._work * goals * WORK_PRICE + np.maximum(peaks - goals, 0)
        return _Offers(pieces, peaks, prices, np.where(peaks <= limits + 1, prices + penalties, np.inf))

    def rungs(self) -> Iterator[Rung]:
        for goal in np.flatnonzero(np.isfinite(self._best[-1])).tolist():
            chosen, highest_uncut = self._path(goal)
            if chosen and sum(option.cost.repeated_work for option in chosen) <= _MAX_REPEATED_WORK * self._work:
                offers = self._offers(chosen, slice(goal, goal + 1))
                counts = zip(chosen, offers.pieces[:, 0].tolist(), strict=True)
                choices = tuple(Choice(option.first, option.end, -(-option.rows // int(n))) for option, n in counts)
                yield Rung(choices, max(highest_uncut, float(offers.peaks.max())), float(offers.prices.sum()))

    def _path(self, goal: int) -> tuple[list[Option], float]:
        """The options on the way to a goal, in order, and the highest load of the nodes between them."""
        taken, chosen, highest = self._taken[:, goal].tolist(), [], 0.0
        time = len(taken) - 1
        while time >= 0:
            if taken[time] < 0:
                highest = max(highest, self._loads[time])
            else:
                chosen.append(self._options[taken[time]])
                time = chosen[-1].first
            time -= 1
        return chosen[::-1], highest
