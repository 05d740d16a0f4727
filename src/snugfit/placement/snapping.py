"""Move pieces to addresses that pieces of their shape already have, so that they share an entry of the value table.

before   [a1]....[b ]        a1 and a2 have one shape and different lifetimes: two entries
         ....[a2][b ]
after    [a1]....[b ]        one entry, and the arena is no higher
         [a2]....[b ]
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping

import numpy as np

from snugfit.formats.program import Allocation
from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import Graph, Home, Storage
from snugfit.sizes import align_up

_ROUNDS = 2
_MOST_VIEWS = 12  # a storage with more is seldom free to move
_MOST_TRIED = 24  # addresses for each shape


def snapped(graph: Graph, places: Mapping[Storage, Allocation]) -> dict[Storage, Allocation]:
    """New places for the graph's storages. It must have its arenas to itself, with nothing reserved in them."""
    moved = {storage: places[storage] for storage in graph.storages()}
    for mem_id in {place.mem_id for place in moved.values()}:
        arena = _Arena(graph, {storage: place.offset for storage, place in moved.items() if place.mem_id == mem_id})
        for storage in arena.movable * _ROUNDS:
            arena.snap(storage)
        moved.update({storage: Allocation(mem_id, offset) for storage, offset in arena.offsets.items()})
    return moved


class _Arena:
    def __init__(self, graph: Graph, offsets: dict[Storage, int]) -> None:
        self.offsets, self._alignment = offsets, graph.alignment
        self._height = max(align_up(offset + storage.size, graph.alignment) for storage, offset in offsets.items())
        self._tensors: dict[Storage, set[tuple[Hashable, int]]] = defaultdict(set)  # shape, and offset in the storage
        for view in graph.views():
            if view.storage in offsets and view.storage.home is Home.ARENA and not view.unique:
                shape = (view.tensor.sizes, view.tensor.dim_order, view.tensor.dtype.code)
                self._tensors[view.storage].add((shape, view.offset))
        self._users: dict[Hashable, Counter[int]] = defaultdict(Counter)  # by shape and address
        for storage in self._tensors:
            self._count(storage, 1)
        live = liveness_of(graph)
        self._rows: dict[Storage, slice] = {}
        spans: list[tuple[int, int, int, int]] = []
        for storage, offset in offsets.items():
            own = [(first, stop, offset + low, offset + high) for first, stop, low, high in live.spans(storage)]
            self._rows[storage] = slice(len(spans), len(spans) + len(own))
            spans += own
        self._firsts, self._stops, self._lows, self._highs = np.array(spans, np.int64).reshape(-1, 4).T.copy()
        self.movable = [
            storage
            for storage, tensors in self._tensors.items()
            if len(tensors) <= _MOST_VIEWS and not (storage.persistent or storage.pins or storage.shared)
        ]

    def snap(self, storage: Storage) -> None:
        self._count(storage, -1)
        tensors, here = self._tensors[storage], self.offsets[storage]

        def company(base: int) -> tuple[int, int]:
            """Entries that it would share there, and with how many others."""
            counts = [self._users[shape].get(base + offset, 0) for shape, offset in tensors]
            return len(counts) - counts.count(0), sum(counts)

        bases = {at - offset for shape, offset in tensors for at, _ in self._users[shape].most_common(_MOST_TRIED)}
        fitting = (base for base in bases if 0 <= base <= self._height - storage.size and not base % self._alignment)
        present = company(here)
        better = sorted(((found, -base) for base in fitting if (found := company(base)) > present), reverse=True)
        if better and (shift := self._first_free(storage, [-negated - here for _, negated in better])):
            self.offsets[storage] += shift
            self._lows[self._rows[storage]] += shift
            self._highs[self._rows[storage]] += shift
        self._count(storage, 1)

    def _first_free(self, storage: Storage, shifts: list[int]) -> int:
        """The first of the shifts that lays it on nothing that is live with it, or else 0."""
        rows, moves = self._rows[storage], np.array(shifts)[:, None]
        clashes = np.zeros(len(shifts), bool)
        for row in range(rows.start, rows.stop):
            beside = (self._firsts < self._stops[row]) & (self._stops > self._firsts[row])
            beside[rows] = False
            low, high = self._lows[row] + moves, self._highs[row] + moves
            clashes |= ((self._lows[beside] < high) & (self._highs[beside] > low)).any(axis=1)
        return 0 if clashes.all() else shifts[int(clashes.argmin())]

    def _count(self, storage: Storage, change: int) -> None:
        for shape, offset in self._tensors[storage]:
            users, address = self._users[shape], self.offsets[storage] + offset
            users[address] += change
            if not users[address]:
                del users[address]
