"""Which mentions of planned tensors must stay together, because one reads bytes that another wrote.

Equal offsets alone may be mere reuse, and a static view has nothing that links it to its base, so this follows
bytes: a sweep against the running order carries the reads that still wait for a write.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from snugfit.ops import facts as s
from snugfit.ranges import RangeMap, merged

_MEM_ID_SHIFT = 60  # all arenas in one address space


def address(mem_id: int, offset: int) -> int:
    return (mem_id << _MEM_ID_SHIFT) + offset


class Touch(NamedTuple):
    mention: Hashable
    start: int
    stop: int
    role: str


@dataclass
class Step:
    touches: list[Touch] = field(default_factory=list)
    jumps_to: int | None = None
    falls_through: bool = True


class Webs:
    """`steps` start with the write of the inputs. `lasting` bytes matter after the call, whoever reads them."""

    def __init__(self, steps: Sequence[Step], lasting: Sequence[Touch]) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        self.unread: set[tuple[int, Hashable]] = set()  # (step, mention) of writes that nothing reads
        self._steps = steps
        self._waiting_at: dict[int, RangeMap[Hashable]] = {step.jumps_to: RangeMap() for step in steps if step.jumps_to}
        at_exit: RangeMap[Hashable] = RangeMap()
        for touch in lasting:
            self._read(at_exit, touch)
        # What is read before it is written was left by the previous call, as if the exit jumped to the entry.
        while True:
            before = self._coverage(at_exit)
            self._join(at_exit, self._sweep(at_exit.copy()))
            if self._coverage(at_exit) == before:
                break
        self.state = [mention for _, _, mention in at_exit]

    def root(self, mention: Hashable) -> Hashable:
        parents = self._parents
        while (parent := parents.get(mention, mention)) != mention:
            parents[mention] = parents.get(parent, parent)
            mention = parents[mention]
        return mention

    def unite(self, first: Hashable, second: Hashable) -> None:
        self._parents[self.root(first)] = self.root(second)

    def _coverage(self, at_exit: RangeMap[Hashable]) -> list[list[tuple[int, int]]]:
        return [merged(entry[:2] for entry in waiting) for waiting in (at_exit, *self._waiting_at.values())]

    def _meet(self, waiting: RangeMap[Hashable], touch: Touch) -> bool:
        readers = waiting.within(touch.start, touch.stop)
        for _, _, reader in readers:
            self.unite(reader, touch.mention)
        return bool(readers)

    def _read(self, waiting: RangeMap[Hashable], touch: Touch) -> None:
        self._meet(waiting, touch)
        waiting.assign(touch.start, touch.stop, touch.mention)

    def _join(self, waiting: RangeMap[Hashable], other: RangeMap[Hashable]) -> None:
        for start, stop, mention in other:
            self._read(waiting, Touch(mention, start, stop, s.READ))

    def _sweep(self, waiting: RangeMap[Hashable]) -> RangeMap[Hashable]:
        self.unread.clear()
        for index in reversed(range(len(self._steps))):
            step = self._steps[index]
            if not step.falls_through:
                waiting = RangeMap()
            if step.jumps_to:
                self._join(waiting, self._waiting_at[step.jumps_to])
            writes = [touch for touch in step.touches if touch.role in (s.WRITE, s.SCRATCH)]
            for touch in writes:
                if not self._meet(waiting, touch):
                    self.unread.add((index, touch.mention))
            for touch in writes:
                waiting.clear(touch.start, touch.stop)
            for touch in step.touches:
                if touch.role in s.READS:
                    self._read(waiting, touch)
            if index in self._waiting_at:
                self._waiting_at[index] = waiting.copy()
        return waiting
