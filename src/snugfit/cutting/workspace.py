"""Delegates have one workspace, as large as any call needs, beside the arenas. RAM has the sum of the two peaks."""

from __future__ import annotations

from dataclasses import replace

from snugfit.cutting.ladder import Rung, ladder
from snugfit.cutting.loads import Loads
from snugfit.cutting.options import Option

_STEP = 2.5  # from one limit on the workspace to the next
_MOST_LIMITS = 7
_NEGLIGIBLE = 0.02  # of the arenas


def ladder_with_workspace(loads: Loads, options: list[Option], work: int) -> list[Rung]:
    """The ladders for ever lower limits on the workspace, merged. Each rung's peak includes its workspace."""
    limit = float(max(loads.workspace))
    if not limit:
        return ladder(loads.during, options, work)
    least, rungs = _least_workspace(loads.workspace, options), list[Rung]()
    for _ in range(_MOST_LIMITS):
        must_be_cut = frozenset(time for time, size in enumerate(loads.workspace) if size > limit)
        found = ladder(loads.during, [o for o in options if o.cost.lowest_workspace <= limit], work, must_be_cut, limit)
        rungs += (replace(rung, peak=rung.peak + limit) for rung in found)
        if limit <= max(least, _NEGLIGIBLE * min((rung.peak for rung in found), default=0)):
            break
        limit = max(limit / _STEP, least)
    kept = rungs[:1]
    for rung in sorted(rungs[1:], key=lambda rung: (rung.price, rung.peak)):
        if rung.peak < kept[-1].peak:
            kept.append(rung)
    return kept


def _least_workspace(needs: list[int], options: list[Option]) -> float:
    best, pending = [0.0], options[::-1]  # the least that the first n nodes can do with
    for time, need in enumerate(needs):
        least = max(best[time], need)
        while pending and pending[-1].end.time == time:
            option = pending.pop()
            least = min(least, max(best[option.first], option.cost.lowest_workspace))
        best.append(least)
    return best[-1]
