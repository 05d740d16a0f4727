"""For each two storages, the distances between them at which one would write on what the other still needs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from snugfit.ir.liveness import Live, liveness_of
from snugfit.ir.model import Graph, Node, Storage
from snugfit.ir.sliding import slides_of
from snugfit.ops import facts as s
from snugfit.ops.slides import Slide
from snugfit.ranges import merged
from snugfit.sizes import align_up

Pair = tuple[int, int]  # of storages by number, the earlier first
Gaps = list[tuple[int, int]]  # half-open ranges of the later one's offset minus the earlier one's
_Bytes = tuple[int, int, int]  # a storage's number, and a range in it


class Conflicts:
    """Storages are numbered in the order in which they come into use."""

    def __init__(self, graph: Graph, storages: list[Storage], core: str) -> None:
        live, self.grain = liveness_of(graph), graph.alignment
        always = 2 * len(graph.nodes)
        lives = {x: [Live(0, always, 0, x.size)] if x.persistent else live.of(x) for x in storages}
        self.storages = sorted(storages, key=lambda x: (min((each.first for each in lives[x]), default=0), -x.size))
        self.sizes = [align_up(storage.size, self.grain) for storage in self.storages]
        self._numbers = {storage: number for number, storage in enumerate(self.storages)}
        self.forbidden: dict[Pair, Gaps] = defaultdict(list)
        self.sliding: dict[Pair, Gaps] = defaultdict(list)  # where a result is on an operand, and may be
        self.bound = self._keep_apart([(each, self._numbers[x]) for x in storages for each in lives[x]])
        for node in graph.nodes:
            self._add_node(node, slides_of(node, core))
        self.forbidden = {pair: merged(gaps) for pair, gaps in self.forbidden.items()}

    def slides_at(self, pair: Pair, offsets: Sequence[int]) -> bool:
        return any(low <= offsets[pair[1]] - offsets[pair[0]] < high for low, high in self.sliding[pair])

    def _keep_apart(self, lives: list[tuple[Live, int]]) -> int:
        """Bytes that are live at one tick. Return the most that are."""
        active: list[tuple[int, _Bytes]] = []
        most = 0
        for (first, last, start, stop), number in sorted(lives):
            if start < stop:
                active = [each for each in active if each[0] >= first]
                for _, other in active:
                    self._note(
                        self.forbidden, other, (number, start, stop), self._meeting(other, (number, start, stop))
                    )
                active.append((last, (number, start, stop)))
                most = max(most, sum(high - low for _, (_, low, high) in active))
        return max(most, *self.sizes)

    def _add_node(self, node: Node, slides: dict[int, Slide]) -> None:
        """What a node reads for the last time is no longer live when it writes, so ticks do not keep those apart."""
        used = [
            ((self._numbers[view.storage], view.offset, view.stop), view, role, position)
            for view, role, position in node.operands
            if view.storage in self._numbers and view.nbytes and role not in (s.SHAPE, s.ALIAS)
        ]
        for written, result, _, _ in (each for each in used if each[2] in s.WRITES):
            for read, _, _, position in (each for each in used if each[2] in s.READS):
                low, high = self._meeting(read, written)
                if position in slides and result is node.results[0]:
                    low = self._allow(read, written, slides[position], low)
                self._note(self.forbidden, read, written, (low, high))

    def _allow(self, read: _Bytes, written: _Bytes, slide: Slide, low: int) -> int:
        """Return the lowest of the offsets from which on the result is too close."""
        step = math.lcm(slide.multiple, self.grain)
        nearest = read[1] - written[1] - align_up(slide.distance, step)
        if nearest < low:
            return low
        if step > self.grain:  # the nearest multiple is enough to choose from
            self._note(self.forbidden, read, written, (low, nearest))
            low = nearest
        self._note(self.sliding, read, written, (low, nearest + 1))
        return nearest + 1

    def _meeting(self, a: _Bytes, b: _Bytes) -> tuple[int, int]:
        """The offsets of b's storage from a's at which they meet, once rounded outwards as the solver rounds them."""
        a_start, b_start = (each[1] - each[1] % self.grain for each in (a, b))
        a_stop, b_stop = (align_up(each[2], self.grain) for each in (a, b))
        return a_start - b_stop + 1, a_stop - b_start

    def _note(self, table: dict[Pair, Gaps], a: _Bytes, b: _Bytes, offsets: tuple[int, int]) -> None:
        """Offsets are multiples of the grain, so the range is narrowed to those."""
        low, high = (align_up(end, self.grain) for end in offsets)
        if low < high and a[0] < b[0]:
            table[a[0], b[0]].append((low, high))
        elif low < high and a[0] > b[0]:
            table[b[0], a[0]].append((self.grain - high, self.grain - low))
