"""Choose the regions whose pieces would bring the most traffic into a fast bank, by estimate alone.

    slow bank   x .......................... y
    fast bank       [a piece] -> [a piece]

Unlike cuts for a lower peak, these need not shrink what enters or leaves a region: that may stay in a slow bank.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from snugfit.cutting.loads import Loads, arena_bytes, work_of
from snugfit.cutting.options import Option, find_options
from snugfit.cutting.permissions import Permissions, why_not_cut
from snugfit.cutting.pricing import Prices
from snugfit.cutting.regions import Regions
from snugfit.cutting.streaming import Choice
from snugfit.device import Device
from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import Graph


class Selection(NamedTuple):
    choices: tuple[Choice, ...] = ()
    gain: float = 0  # bytes of traffic that leave the slow banks
    worth: float = 0  # the gain, less what the calls and any work done twice cost

    def then(self, other: Selection) -> Selection:
        return Selection(self.choices + other.choices, self.gain + other.gain, self.worth + other.worth)


class FastRegions:
    """Of one graph, which has `room` bytes of a fast bank on `device`."""

    def __init__(self, graph: Graph, room: float, device: Device, permissions: Permissions, pointer_bits: int) -> None:
        self.graph, self._room, self._prices = graph, room, Prices(pointer_bits)
        regions, live = Regions(graph, permissions.rules), liveness_of(graph)
        self._loads = Loads(regions, in_place=permissions.in_place, xnnpack=permissions.xnnpack)
        storages = [s for s in graph.storages() if arena_bytes(s) and s.device == device and live.accesses.get(s)]
        crowd = live.load([storage for storage in storages if storage.size <= room])
        spans = [(live.accesses[s][0].time, live.accesses[s][-1].time) for s in storages]
        traffic = [sum(access.stop - access.start for access in live.accesses[s]) for s in storages]
        # A tensor that would fit competes for the bank with the others that would.
        misses = [
            1 if storage.size > room else 1 - room / max(room, *crowd[born : last + 1])
            for storage, (born, last) in zip(storages, spans, strict=True)
        ]
        self._born, self._last = np.array(spans, int).reshape(-1, 2).T
        self._slow = np.array(traffic, float) * misses
        self.work = work_of(regions)
        self._traffic_per_work = sum(traffic) / self.work
        options = () if why_not_cut(graph) else find_options(regions, self._loads, self._prices, permissions.uncopied)
        self._options = list(options)
        self._inside: dict[tuple[int, int], float] = {}

    def select(self, fill: float, call_bytes: float) -> Selection:
        """With pieces that take `fill` of the room, and as if each added call were `call_bytes` of slow traffic."""
        best, pending = [Selection()], self._options[::-1]  # for the first n nodes
        for time in range(len(self.graph.nodes)):
            best.append(best[time])
            while pending and pending[-1].end.time == time:
                option = pending.pop()
                offer = self._offer(option, fill, call_bytes)
                if best[option.first].worth + offer.worth > best[-1].worth:
                    best[-1] = best[option.first].then(offer)
        return best[-1]

    def _offer(self, option: Option, fill: float, call_bytes: float) -> Selection:
        cost, after = option.cost, self._loads.after
        halos = max(cost.fixed - max(after[option.first - 1], after[option.end.time]), 0)
        room = max(self._room - halos, self._room / 2)
        step = math.floor(option.rows * fill * room / max(cost.working, 1))
        step = min(max(step, math.ceil(option.rows / cost.most_pieces)), math.ceil(option.rows / 2))
        pieces = math.ceil(option.rows / step)
        step = math.ceil(option.rows / pieces)
        fitting = min(1, self._room / max(halos + cost.working * step / option.rows, 1))
        joined = cost.floor - after[option.end.time]  # its pieces wait for the last, and are then read again
        net = 2 * fitting - 1  # pieces that do not fit bring copies into the slow banks
        gain = net * self._slow_inside(option.first, option.end.time) - 2 * max(joined - self._room / 2, 0)
        calls = (cost.price * (pieces - 1) + cost.setup) / self._prices.typical_call
        worth = gain - calls * call_bytes - cost.repeated_work * self._traffic_per_work
        return Selection((Choice(option.first, option.end, step),), gain, worth)

    def _slow_inside(self, first: int, last: int) -> float:
        """Of the tensors that only these nodes touch."""
        if (first, last) not in self._inside:
            self._inside[first, last] = float(self._slow[(self._born >= first) & (self._last <= last)].sum())
        return self._inside[first, last]
