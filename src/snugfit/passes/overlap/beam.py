"""Offsets that avoid every conflict, by a beam search in running order and a bisection on the arena's height.

A state is the offsets of the storages that some later one must avoid. A storage is tried at each end of each gap, and
where a later neighbour would just fit between it and an end of the arena.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugfit.passes.overlap.conflicts import Conflicts, Gaps, Pair
from snugfit.sizes import align_up

Ints = NDArray[np.int64]

_WIDTHS = (24, 384)  # states; the narrow beam settles most heights
_WORK = 150_000  # states times storages, for one height
_PRECISION = 0.0005  # of the height
_NEIGHBOURS_AHEAD = 4


class _Ranges(NamedTuple):
    """Relative to the offset in a column of the state."""

    columns: Ints
    lows: Ints
    highs: Ints

    def hold(self, states: Ints, offsets: Ints) -> NDArray[np.bool_]:
        """By state and offset."""
        gaps = offsets[:, :, None] - states[:, None, self.columns]
        return np.asarray(((self.lows <= gaps) & (gaps < self.highs)).any(axis=2))


class _Step(NamedTuple):
    size: int
    forbidden: _Ranges
    sliding: _Ranges
    from_floor: Ints  # offsets to try
    from_ceiling: Ints  # likewise, less the height
    kept: Ints  # the columns that later steps need; its own offset is the last column


def lowest_offsets(conflicts: Conflicts, below: int) -> list[int] | None:
    """By storage. None if no arena lower than `below` was found."""
    steps, grain = _steps(conflicts), conflicts.grain
    widths = sorted({min(width, max(_WORK // len(steps), 8)) for width in _WIDTHS})
    failed, best, height = align_up(conflicts.bound, grain) - grain, None, align_up(below, grain)
    while height - failed > max(grain, _PRECISION * height):
        middle = align_up((failed + height) // 2 - grain + 1, grain)
        if found := next(filter(None, (_search(steps, middle, width, grain) for width in widths)), None):
            best, height = found, max(map(sum, zip(found, conflicts.sizes, strict=True)))
        else:
            failed = middle
    return best


def _steps(conflicts: Conflicts) -> list[_Step]:
    earlier, later = defaultdict(list), defaultdict(list)
    for a, b in sorted(conflicts.forbidden):
        earlier[b].append(a)
        later[a].append(b)
    steps, columns, grain = [], list[int](), conflicts.grain
    for number, size in enumerate(conflicts.sizes):
        place = {other: at for at, other in enumerate(columns)}

        def ranges(table: dict[Pair, Gaps], number: int = number, place: dict[int, int] = place) -> _Ranges:
            rows = [(place[other], *gap) for other in earlier[number] for gap in table.get((other, number), ())]
            return _Ranges(*np.array(rows, np.int64).reshape(-1, 3).T)

        ahead = [(b, gap) for b in later[number][:_NEIGHBOURS_AHEAD] for gap in conflicts.forbidden[number, b]]
        from_floor = {0, *(grain - low for _, (low, _) in ahead)}
        from_ceiling = {-size, *(-conflicts.sizes[b] - high for b, (_, high) in ahead)}
        columns.append(number)
        kept = [at for at, other in enumerate(columns) if later[other] and later[other][-1] > number]
        floor, ceiling = (np.array(sorted(offsets), np.int64) for offsets in (from_floor, from_ceiling))
        steps.append(
            _Step(size, ranges(conflicts.forbidden), ranges(conflicts.sliding), floor, ceiling, np.array(kept, int))
        )
        columns = [columns[at] for at in kept]
    return steps


def _search(steps: list[_Step], height: int, width: int, grain: int) -> list[int] | None:
    """Of the placements found, one with the fewest slides."""
    states, slides = np.zeros((1, 0), np.int64), np.zeros(1, np.int64)
    mixer = np.random.default_rng(0).integers(1, 1 << 62, max(len(step.kept) for step in steps) + 1) | 1
    trail = []
    for step in steps:
        beside, fixed = states[:, step.forbidden.columns], np.concatenate([step.from_floor, step.from_ceiling + height])
        ends = (beside + step.forbidden.lows - grain, beside + step.forbidden.highs)
        offsets = np.concatenate([np.broadcast_to(fixed, (len(states), len(fixed))), *ends], axis=1)
        is_free = (offsets >= 0) & (offsets <= height - step.size) & ~step.forbidden.hold(states, offsets)
        parents, tries = np.nonzero(is_free)
        if not len(parents):
            return None
        chosen = offsets[parents, tries]
        counts = slides[parents] + step.sliding.hold(states[parents], chosen[:, None])[:, 0]
        grown = np.concatenate([states[parents], chosen[:, None]], axis=1)[:, step.kept]
        keep = _survivors(grown, counts, mixer, width)
        states, slides = grown[keep], counts[keep]
        trail.append((parents[keep], chosen[keep]))
    at, found = int(slides.argmin()), []
    for parents, chosen in reversed(trail):
        found.append(int(chosen[at]))
        at = int(parents[at])
    return found[::-1]


def _survivors(states: Ints, slides: Ints, mixer: Ints, width: int) -> Ints:
    """One of each state, by the way that slid least. Of too many, an even sample, from the lowest to the highest."""
    keys = states @ mixer[: states.shape[1]]
    order = np.lexsort((slides, keys))
    unique: Ints = order[np.concatenate([[True], keys[order][1:] != keys[order][:-1]])]
    if len(unique) <= width:
        return unique
    return np.take(unique[np.lexsort(states[unique].T)], np.linspace(0, len(unique) - 1, width).astype(np.int64))
