"""For ever lower peaks, the cheapest regions that reach each: a shortest path over the nodes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from snugfit.cutting.pricing import Loads, Option, options, work_of
from snugfit.cutting.regions import Regions
from snugfit.cutting.streaming import Choice
from snugfit.dtypes import DType

_RUNGS = 48
_BEYOND = (0.92, 0.84)  # of the lowest estimate, in case what holds that is smaller than it seems
_MAX_REPEATED_WORK = 0.08
_WORK_PRICE = 0.5  # 1% more work is worth it for 0.5% less memory


@dataclass(frozen=True)
class Rung:
    choices: tuple[Choice, ...]
    peak: float  # estimated
    price: float  # estimated method-allocator bytes

    @property
    def bytes(self) -> float:
        return self.peak + self.price


class _Table:
    def __init__(self, loads: list[int], found: list[Option], work: int) -> None:
        self._loads, self._found, self._work = loads, found, work
        self._options = Option(*np.array(found, float).T)
        self._firsts: NDArray[np.int64] = np.array([option.first for option in found])
        self._ends = np.searchsorted([option.last for option in found], np.arange(len(loads) + 1)).tolist()

    def _peaks(self, pieces: NDArray[np.float64] | int) -> NDArray[np.float64]:
        o = self._options
        return np.asarray(np.maximum(o.floor, o.fixed + o.working * np.ceil(o.rows / np.asarray(pieces)) / o.rows))

    def lowest_peak(self) -> float:
        peaks, best = self._peaks(self._options.most_pieces), np.zeros(len(self._loads) + 1)
        for time, load in enumerate(self._loads):
            here = slice(self._ends[time], self._ends[time + 1])
            best[time + 1] = np.maximum(best[self._firsts[here]], peaks[here]).min(initial=max(best[time], load))
        return float(best[-1])

    def cheapest(self, goal: float, limit: float) -> Rung | None:
        """No peak exceeds `limit`, and each byte above `goal` counts as much as one of price."""
        o = self._options
        room = np.maximum(goal, o.floor) - o.fixed
        fewest = np.ceil(o.rows / o.most_pieces)
        step = np.clip(np.floor(room / np.maximum(o.working, 1) * o.rows + 1e-6), fewest, np.ceil(o.rows / 2))
        pieces = np.ceil(o.rows / step)
        peaks = self._peaks(pieces)
        prices = o.price * (pieces - 1) + o.setup
        penalties = o.repeated_work / self._work * goal * _WORK_PRICE + np.maximum(peaks - goal, 0)
        costs = np.where(peaks <= limit + 1, prices + penalties, np.inf)
        best, taken = np.zeros(len(self._loads) + 1), [-1] * len(self._loads)
        for time, load in enumerate(self._loads):
            best[time + 1] = best[time] + max(load - goal, 0) if load <= limit else np.inf
            start, stop = self._ends[time], self._ends[time + 1]
            if start < stop and (totals := best[self._firsts[start:stop]] + costs[start:stop]).min() < best[time + 1]:
                taken[time], best[time + 1] = start + int(totals.argmin()), totals.min()
        if not np.isfinite(best[-1]):
            return None
        chosen, time, peak = [], len(self._loads) - 1, 0.0
        while time >= 0:
            chosen += [taken[time]] * (taken[time] >= 0)
            peak = max(peak, peaks[taken[time]] if taken[time] >= 0 else self._loads[time])
            time = (self._firsts[taken[time]] if taken[time] >= 0 else time) - 1
        if np.asarray(o.repeated_work)[chosen].sum() > _MAX_REPEATED_WORK * self._work:
            return None
        picked = ((self._found[at], int(pieces[at])) for at in reversed(chosen))
        choices = tuple(Choice(o.first, o.last, o.axis, o.wide, -(-o.rows // count)) for o, count in picked)
        return Rung(choices, peak, float(prices[chosen].sum()))


def ladder(regions: Regions, pointer_bits: int, *, in_place: bool, uncopied: frozenset[DType]) -> list[Rung]:
    """From no cut down to the lowest peak that can be reached."""
    loads = Loads(regions, in_place=in_place)
    highest = max(loads.during)
    rungs = [Rung((), highest, 0)]
    found = list(options(regions, loads, pointer_bits, uncopied=uncopied))
    if not found:
        return rungs
    table = _Table(loads.during, found, work_of(regions))
    lowest = table.lowest_peak()
    # Closer together near the bottom, where the price climbs and the best trade lies.
    goals = [lowest + (highest - lowest) * (1 - number / _RUNGS) ** 3 for number in range(1, _RUNGS + 1)]
    for goal in (*goals, *(lowest * share for share in _BEYOND)):
        rung = table.cheapest(goal, max(goal, lowest))
        if rung and rung.choices and rung.choices != rungs[-1].choices:
            rungs.append(rung)
    return rungs
