"""What is packed into the banks, and what comes of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from snugfit import solver
from snugfit.formats.program import Allocation
from snugfit.target import Bank

Ranges = list[tuple[int, int]]


@dataclass(eq=False)
class Tenant:
    """One method, or all that share their arenas. Buffers are listed by the banks of their device."""

    problems: dict[tuple[Bank, ...], list[solver.Buffer]]
    padding: int  # spare bytes at the end of each arena
    describe_time: Callable[[int], str]
    methods: tuple[str, ...]
    ids: Mapping[Hashable, str]  # of the buffers, by the key that a claim has for them
    ceilings: Mapping[int, int] = field(default_factory=dict)  # by mem_id: sizes that arenas had better not pass

    def pinned_to(self, bank: Bank) -> list[solver.Buffer]:
        return [b for banks, buffers in self.problems.items() if bank in banks for b in buffers if b.bank == bank.name]

    def peak(self) -> int:
        changes: Counter[int] = Counter()
        for buffer in (buffer for buffers in self.problems.values() for buffer in buffers):
            changes[buffer.lower] += buffer.size
            changes[buffer.upper] -= buffer.size
        live = highest = 0
        for time in sorted(changes):
            live += changes[time]
            highest = max(highest, live)
        return highest


@dataclass
class Packed:
    places: dict[str, Allocation] = field(default_factory=dict)  # by buffer id
    used: dict[int, Ranges] = field(default_factory=dict)  # by mem_id
    traffic: Counter[int] = field(default_factory=Counter)
    bound: int = 0
