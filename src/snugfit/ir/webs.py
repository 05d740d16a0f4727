"""Which mentions of planned tensors must stay together, because one reads bytes that another wrote.

Equal offsets alone may be mere reuse, and a static view has nothing that links it to its base, so this follows
bytes: a sweep against the running order carries the reads that still wait for a write.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from snugfit.ranges import RangeMap, merged

Mention = int
Touch = tuple[Mention, int, int]  # and the start and stop of its bytes


@dataclass(slots=True)
class Step:
    reads: list[Touch]
    writes: list[Touch]  # whatever was there before
    others: list[Touch]  # named, but their bytes are left alone
    jumps_to: int | None = None
    falls_through: bool = True


class Webs:
    """`steps` start with the write of the inputs. `lasting` bytes matter after the call, whoever reads them."""

    def __init__(self, steps: Sequence[Step], lasting: Sequence[Touch]) -> None:
        self._parents: dict[Mention, Mention] = {}
        self.unread: set[tuple[int, Mention]] = set()  # (step, mention) of writes that nothing reads
        self._steps = steps
        self._waiting_at: dict[int, RangeMap[Mention]] = {step.jumps_to: RangeMap() for step in steps if step.jumps_to}
        at_exit: RangeMap[Mention] = RangeMap()
        self._read(at_exit, lasting)
        # What is read before it is written was left by the previous call, as if the exit jumped to the entry.
        while True:
            before = self._coverage(at_exit)
            self._read(at_exit, _touches(self._sweep(at_exit.copy())))
            if self._coverage(at_exit) == before:
                break
        self.state = _touches(at_exit)

    def root(self, mention: Mention) -> Mention:
        parents = self._parents
        while mention in parents:
            parent = parents[mention]
            parents[mention] = mention = parents.get(parent, parent)
        return mention

    def unite(self, first: Mention, second: Mention) -> None:
        if (first := self.root(first)) != (second := self.root(second)):
            self._parents[first] = second

    def _coverage(self, at_exit: RangeMap[Mention]) -> list[list[tuple[int, int]]]:
        return [merged(entry[:2] for entry in waiting) for waiting in (at_exit, *self._waiting_at.values())]

    def _read(self, waiting: RangeMap[Mention], touches: Iterable[Touch]) -> None:
        for mention, start, stop in touches:
            for _, _, reader in waiting.take(start, stop):
                self.unite(mention, reader)
            waiting.assign(start, stop, mention)

    def _sweep(self, waiting: RangeMap[Mention]) -> RangeMap[Mention]:
        self.unread.clear()
        for index in reversed(range(len(self._steps))):
            step = self._steps[index]
            if not step.falls_through:
                waiting = RangeMap()
            if step.jumps_to:
                self._read(waiting, _touches(self._waiting_at[step.jumps_to]))
            # Results that overlap each other may each be what a reader sees.
            find = waiting.take if len(step.writes) == 1 else waiting.within
            for mention, start, stop in step.writes:
                readers = find(start, stop)
                for _, _, reader in readers:
                    self.unite(mention, reader)
                if not readers:
                    self.unread.add((index, mention))
            for _, start, stop in step.writes if len(step.writes) > 1 else ():
                waiting.clear(start, stop)
            self._read(waiting, step.reads)
            if index in self._waiting_at:
                self._waiting_at[index] = waiting.copy()
        return waiting


def _touches(waiting: RangeMap[Mention]) -> list[Touch]:
    return [(mention, start, stop) for start, stop, mention in waiting]
