"""Every region that can run in bands, and for each number of bands the edges that give the lowest peak.

Bands need not be alike: the first runs beside all of the input and the last beside all of the result.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from snugfit.cutting.bands import Bands, Rows, Spans, may_be_in_bands, row_bytes
from snugfit.cutting.ladder import Floats
from snugfit.cutting.loads import Loads, arena_bytes
from snugfit.cutting.pricing import Prices
from snugfit.cutting.regions import Follower, Member, Regions
from snugfit.cutting.timing import call_time, row_time
from snugfit.cutting.walk import End, Walk
from snugfit.ir.model import Storage

_MOST_MEMBERS = 10
_MOST_EDGES = 72
_MOST_BANDS = 32
_OWN_ENTRIES = 0.8  # of the value table, for each tensor between two members; some are shared with another band


class BandOption(NamedTuple):
    bands: Bands
    peak: float
    price: float  # method-allocator bytes
    added_time: float


def find_band_options(regions: Regions, loads: Loads, prices: Prices) -> Iterator[BandOption]:
    """In the order of their last node."""
    for time in range(len(loads.after)):
        if loads.after[time] >= max(loads.during[max(time - _MOST_MEMBERS, 0) : time + 1]):
            continue
        for last in filter(may_be_in_bands, regions.members(time)):
            for region in growing(regions, loads, End(time, last.axis)):
                yield from region.options(prices, backwards=False)
                yield from region.options(prices, backwards=True)


def growing(regions: Regions, loads: Loads, end: End) -> Iterator[BandedRegion]:
    """Ever longer regions with this end. Each holds only until the next is made."""
    spans = None
    for time, member in islice(Walk(regions, end), _MOST_MEMBERS):
        if not member or not may_be_in_bands(member):
            return
        if not spans:
            spans = Spans(member, np.arange(member.rows + 1), regions.graph.alignment)
        elif regions.outlives(member.result.storage, end.time) or not spans.can_add(member):
            return
        spans.add(member)
        yield BandedRegion(regions, loads, spans, time, end)


class BandedRegion:
    def __init__(self, regions: Regions, loads: Loads, spans: Spans, first: int, end: End) -> None:
        self._regions, self._loads, self._spans, self._first, self._end = regions, loads, spans, first, end
        self._members, rows = spans.members, spans.members[-1].rows
        inner = np.flatnonzero(spans.aligned()[1:-1]) + 1
        self.edges: Rows = np.concatenate([[0], inner[:: len(inner) // _MOST_EDGES + 1], [rows]])

    def options(self, prices: Prices, *, backwards: bool) -> Iterator[BandOption]:
        lowest = max(self._loads.during[self._first : self._end.time + 1])
        if len(self.edges) < 3:
            return
        peaks = self._peaks(backwards)
        reached, previous = peaks[0], list[Rows]()  # the lowest peak of so many bands, down to each edge
        for _ in range(min(len(self.edges) - 1, _MOST_BANDS) - 1):
            through = np.maximum(reached[:, None], peaks)
            reached = through.min(axis=0)
            previous.append(through.argmin(axis=0))
            if reached[-1] < lowest:
                lowest, chosen = reached[-1], [len(self.edges) - 1]
                for starts in reversed(previous):
                    chosen.append(int(starts[chosen[-1]]))
                edges = tuple(self.edges[[0, *chosen[::-1]]].tolist())
                yield self.option(Bands(self._first, self._end, edges, backwards), float(lowest), prices)

    def option(self, bands: Bands, peak: float, prices: Prices) -> BandOption:
        members, spans, inner = self._members, self._spans, list(bands.edges[1:-1])
        made = {member.result.storage for member in members}
        outside = sum(read.view.storage not in made for member in members for read in member.followers)
        tensors = prices.own_tensor * (outside + 1 + _OWN_ENTRIES * (len(members) - 1))
        calls = sum(prices.call(len(member.node.args), tensors=0) for member in members)
        halos = ((spans.stops[each.result.storage] - spans.starts[each.result.storage]) for each in members)
        repeated = sum(
            max(int(rows[inner].sum()), 0) * row_time(each) for rows, each in zip(halos, members, strict=True)
        )
        added_time = repeated + len(inner) * sum(map(call_time, members))
        return BandOption(bands, peak, (calls + tensors) * len(inner) + tensors, added_time)

    def _peaks(self, backwards: bool) -> Floats:
        """Of a band, by the edges at which it starts and stops."""
        members, last = self._members, self._members[-1]
        made = (last.rows - self.edges if backwards else self.edges[:, None]) * row_bytes(last.result, last.axis)
        inputs = {view.storage for each in members for view in (*each.wholes, *(f.view for f in each.followers))}
        inputs -= {member.result.storage for member in members}
        spent = {x for x in inputs if arena_bytes(x) and not self._regions.outlives(x, self._end.time)}
        draining = [x for x in spent if not any(view.storage is x for each in members for view in each.wholes)]
        beside = self._loads.after[self._end.time] - arena_bytes(last.result.storage)
        beside += sum(storage.size for storage in spent.difference(draining))
        peaks = np.zeros((len(self.edges), len(self.edges)))
        held = {storage: self._undrained(storage, 0, backwards) for storage in draining}
        for number, member in enumerate(members):
            result = self._bytes(member)
            later = {
                storage: self._undrained(storage, number + 1, backwards) if storage in draining else size
                for storage, size in held.items()
                if storage in draining or self._regions.last_use[storage] > self._first + number
            }
            freed = {storage: size - later.get(storage, 0) for storage, size in held.items()}
            if backwards:  # what lies below an input, or above the result, is then still needed
                freed = {} if member is last else {x: size for x, size in freed.items() if x not in inputs}
            load = beside + made + sum(held.values()) + member.scratch + result - self._shared(number, result, freed)
            peaks, held = np.maximum(peaks, load), later | {member.result.storage: result}
        return np.where(self.edges[:, None] < self.edges, peaks, np.inf)

    def _bytes(self, member: Member) -> Rows:
        made = member.result.storage
        rows = self._spans.stops[made][self.edges] - self._spans.starts[made][self.edges, None]
        return rows * row_bytes(member.result, member.axis)

    def _undrained(self, storage: Storage, number: int, backwards: bool) -> Rows:
        """What is left of an input when the member with this number begins."""
        left = np.zeros((len(self.edges), len(self.edges)), np.int64)
        for member, read in self._spans.readers(storage):
            row = row_bytes(read.view, read.follow.axis)
            lows, highs = (rows[self.edges] * row for rows in self._spans.read(member, read))
            if backwards:
                now, afterwards = highs, np.where(self.edges > 0, highs, 0)[:, None]
            else:
                rest = np.where(self.edges < self.edges[-1], read.view.nbytes - lows, 0)
                now, afterwards = rest[:, None], rest
            left = np.maximum(left, now if member in self._members[number:] else afterwards)
        return left

    def _shared(self, number: int, result: Rows, freed: dict[Storage, Rows]) -> Rows:
        """Bytes of the result that can lie on an operand."""
        member, distances = self._members[number], self._loads.distances[self._first + number]
        shared = np.zeros_like(result)
        for read in member.followers:
            if read.view.storage in freed and read.view in distances:
                distance = self._distance(member, read, distances[read.view], result)
                shared = np.maximum(shared, np.minimum(result - distance, freed[read.view.storage]))
        return shared

    def _distance(self, member: Member, read: Follower, whole: int, result: Rows) -> Rows:
        """About that of the whole call, but for what a result that grows gains, and for the padding above."""
        lows, highs = (rows[self.edges] for rows in self._spans.read(member, read))
        row = row_bytes(read.view, read.follow.axis)
        lag = max(whole - max(member.result.nbytes - read.view.nbytes, 0), 0)
        lags = np.where(lows > 0, max(lag - read.follow.padding * row, 0), lag)
        return np.asarray(lags[:, None] + np.maximum(result - (highs - lows[:, None]) * row, 0))
