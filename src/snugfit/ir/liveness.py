"""When each byte of each storage is in use.

Node n reads at tick 2n and writes at tick 2n + 1, so a tensor that a node reads for the last time is no longer
live when that node writes. Whether the two may really share bytes is a question for the operator.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from copy import copy
from itertools import accumulate, groupby
from operator import itemgetter
from typing import NamedTuple

from snugfit.errors import UnsupportedError
from snugfit.formats.program import Bool
from snugfit.ir.area import Area
from snugfit.ir.model import Graph, Home, Kind, Node, Scalar, Storage, View
from snugfit.ops import facts as s
from snugfit.ranges import RangeMap, merged

Ranges = list[tuple[int, int]]
Span = tuple[int, int, int, int]  # first node, node after the last, start, stop

_TOUCHES = s.READS + s.WRITES
_record = tuple.__new__  # makes a named tuple in a third of the time that its class takes


class Access(NamedTuple):
    time: int  # the node's position
    start: int
    stop: int
    role: str
    direct: bool = True  # otherwise through a pointer, which may or may not lead here


class Live(NamedTuple):
    """Bytes [start, stop) are in use from tick `first` to tick `last`, both included."""

    first: int
    last: int
    start: int
    stop: int


def liveness_of(graph: Graph) -> Liveness:
    """Cached until the graph changes."""
    return graph.analysis(Liveness)


def peak(graph: Graph) -> int:
    """The most bytes of arena that are in use at once."""
    return max(liveness_of(graph).load(graph.storages()))


class Liveness:
    """Of a graph as it was when this was made. Constants in the file are left out."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, list(graph.nodes)
        self.accesses: dict[Storage, list[Access]] = defaultdict(list)  # in running order
        self._lives: dict[Storage, list[Live]] = {}
        self._spans: dict[Storage, list[Span]] = {}
        self._areas: dict[Storage, Area] = {}
        self._held: dict[Storage, list[Live]] = defaultdict(list)  # by a pointer that may lead there
        self._find_blocks()
        pointers: dict[View, None] = {}
        accesses, pointer_home = self.accesses, Home.POINTER
        for time, node in enumerate(self.nodes):
            for view, role, _ in node.operands:
                storage = view.storage
                if storage.home is pointer_home:
                    pointers[view] = None
                    accesses[storage].append(Access(time, 0, 1, s.WRITE if role == s.ALIAS else s.READ))
                    for target in view.targets if role in _TOUCHES else ():
                        accesses[target.storage].append(Access(time, target.offset, target.stop, role, False))
                elif view.nbytes and role in _TOUCHES and storage.constant is None:
                    stop = view.offset + view.nbytes
                    accesses[storage].append(_record(Access, (time, view.offset, stop, role, True)))
        self._pointed_at = {target.storage for pointer in pointers for target in pointer.targets}
        for pointer in pointers:
            for first, last, _, _ in self.of(pointer.storage):
                if first == 0:
                    raise UnsupportedError(f"tensor {pointer.origin} may be read before it is assigned")
                for target in pointer.targets:
                    self._held[target.storage].append(Live(first, last, target.offset, target.stop))

    def of(self, storage: Storage) -> list[Live]:
        """Entries may overlap. State counts as free between its last read and its next write."""
        if storage not in self._lives:
            self._lives[storage] = self._compute(storage)
            if storage in self._held:
                self._lives[storage] += self._held[storage]
        return self._lives[storage]

    def is_live_after(self, time: int, storage: Storage, start: int, stop: int) -> bool:
        tick, entries = 2 * time + 1, self.of(storage)
        if len(entries) == 1:
            [(first, last, low, high)] = entries
            return first <= tick < last and low < stop and start < high
        if storage not in self._areas:
            self._areas[storage] = Area(entries)
        return bool(self._areas[storage].meeting(tick + 1, tick, start, stop))

    def spans(self, storage: Storage) -> list[Span]:
        """What no other storage may use; they do not overlap."""
        if storage.persistent:
            return [(0, len(self.nodes), 0, storage.size)] if storage.size else []
        if storage not in self._spans:
            spans = []
            for first, last, start, stop in self.of(storage):
                if start < stop:
                    spans.append((first // 2, last // 2 + 1, start, stop))
            self._spans[storage] = spans if len(spans) < 2 else _disjoint(spans)
        return self._spans[storage]

    def load(self, storages: list[Storage]) -> list[int]:
        """Bytes in use at each node."""
        changes = [0] * (len(self.nodes) + 1)
        for storage in storages:
            for lower, upper, start, stop in self.spans(storage):
                changes[lower] += stop - start
                changes[upper] -= stop - start
        return list(accumulate(changes[:-1]))

    def _find_blocks(self) -> None:
        nodes = self.nodes
        self._starts = [
            time for time, node in enumerate(nodes) if not time or (node.name == "block" and node.kind is Kind.MARK)
        ]
        self._stops = [*self._starts[1:], len(nodes)]
        number = {nodes[time]: block for block, time in enumerate(self._starts)}
        self._successors = []
        self._predecessors = defaultdict(list)
        for block, stop in enumerate(self._stops):
            last = nodes[stop - 1]
            following = [block + 1] if stop < len(nodes) and not _always_jumps(last) else []
            self._successors.append(following + ([number[last.label]] if last.label else []))
            for successor in self._successors[block]:
                self._predecessors[successor].append(block)

    def _compute(self, storage: Storage) -> list[Live]:
        accesses = self.accesses.get(storage, [])
        if storage in self._pointed_at:
            accesses = [access for access in accesses if access.direct]
        if storage.persistent:
            accesses = [*accesses, Access(len(self.nodes) - 1, 0, storage.size, s.READ)]
        if len(self._starts) == 1:
            return _written_once(accesses) or self._sweep(0, accesses, [])[0]
        by_block = {
            block: list(group) for block, group in groupby(accesses, lambda a: bisect_right(self._starts, a.time) - 1)
        }
        if len(by_block) == 1:
            [(block, local)] = by_block.items()
            entries, needed = (once, []) if (once := _written_once(local)) else self._sweep(block, local, [])
            if not needed:
                return entries
        live_in: dict[int, Ranges] = defaultdict(list)
        found: dict[int, list[Live]] = {}
        pending = sorted(by_block)
        while pending:
            block = pending.pop()
            live_out = merged(span for successor in self._successors[block] for span in live_in[successor])
            found[block], needed = self._sweep(block, by_block.get(block, []), live_out)
            if needed != live_in[block]:
                live_in[block] = needed
                pending = sorted({*pending, *self._predecessors[block]})
        return [entry for block in sorted(found, reverse=True) for entry in found[block]]

    def _sweep(self, block: int, accesses: list[Access], live_out: Ranges) -> tuple[list[Live], Ranges]:
        """What is live within a block, and at its start."""
        entries = []
        until: RangeMap[int] = RangeMap()
        for start, stop in live_out:
            until.assign(start, stop, 2 * self._stops[block])
        # Backwards in time, so a node's writes come before its reads.
        order = [(2 * time + (role not in s.READS), start, stop, role) for time, start, stop, role, _ in accesses]
        for tick, start, stop, role in sorted(order, key=itemgetter(0), reverse=True):
            if role in s.READS:
                for low, high in until.gaps(start, stop):
                    until.assign(low, high, tick + (role == s.MODIFY))
                continue
            for low, high, last in [*until.take(start, stop), (stop, stop, tick)]:
                if start < low:  # nothing reads these
                    entries.append(Live(tick, tick, start, low))
                if low < high:
                    entries.append(_record(Live, (tick, last, low, high)))
                start = high
        entries += [Live(2 * self._starts[block], last, low, high) for low, high, last in until]
        return entries, merged((low, high) for low, high, _ in until)


class Thinned(Liveness):
    """What a liveness would be without some of its nodes. The one that it starts from stays as it is."""

    def __init__(self, live: Liveness) -> None:
        vars(self).update(vars(live), accesses=copy(live.accesses), _lives=copy(live._lives), _spans={}, _areas={})

    def forget(self, time: int) -> None:
        for storage in {operand.view.storage for operand in self.nodes[time].operands}:
            old = self.accesses[storage]
            self.accesses[storage] = old[: bisect_left(old, (time,))] + old[bisect_left(old, (time + 1,)) :]
            for known in (self._lives, self._spans, self._areas):
                known.pop(storage, None)


def _written_once(accesses: list[Access]) -> list[Live] | None:
    """And then read, all of it each time. Most tensors are, and need no sweep."""
    if len(accesses) < 2:
        return None
    written, start, stop, role, _ = accesses[0]
    if role != s.WRITE:
        return None
    for time, low, high, role, _ in accesses[1:]:
        if role != s.READ or low != start or high != stop or time == written:
            return None
    return [_record(Live, (2 * written + 1, 2 * time, start, stop))]


def _always_jumps(node: Node) -> bool:
    condition = node.args[0] if node.kind is Kind.JUMP else None
    return isinstance(condition, Scalar) and not condition.variable and condition.value == Bool(False)


def _disjoint(spans: list[Span]) -> list[Span]:
    """The same area, as one rectangle for each stretch of time in which a run of bytes stays as it is."""
    if len({span[2:] for span in spans}) == 1:  # as in a chain that runs in place
        return [(lower, upper, *spans[0][2:]) for lower, upper in merged([span[:2] for span in spans])]
    changes: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for lower, upper, start, stop in spans:
        changes[lower] += ((start, 1), (stop, -1))
        changes[upper] += ((start, -1), (stop, 1))
    steps: dict[int, int] = {}  # by offset: how many more spans cover the byte there than the one before it
    since: dict[tuple[int, int], int] = {}
    area = []
    for time in sorted(changes):
        for offset, change in changes[time]:
            if step := steps.pop(offset, 0) + change:
                steps[offset] = step
        now, depth = {}, 0
        for offset in sorted(steps):
            if not depth:
                start = offset
            depth += steps[offset]
            if not depth:
                now[start, offset] = since.pop((start, offset), time)
        for (start, stop), lower in since.items():
            area.append((lower, time, start, stop))
        since = now
    return area
