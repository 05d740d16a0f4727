"""RAM: planned arenas, the method allocator and known scratch, for all methods loaded together."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from snugfit.device import CPU, Device
from snugfit.footprint.method_allocator import method_allocator_bytes
from snugfit.footprint.scratch import scratch_bytes
from snugfit.ops.sharing import SHARED_MEM_ID, shared_state_bytes
from snugfit.pte.program import Program
from snugfit.target import Target


@dataclass(frozen=True)
class Ram:
    arenas: dict[tuple[int, Device], int]  # by mem_id and device, over all methods
    method_allocator: int
    scratch: int

    @property
    def total(self) -> int:
        return sum(self.arenas.values()) + self.method_allocator + self.scratch

    def by_device(self) -> dict[Device, int]:
        totals = Counter({CPU: self.method_allocator + self.scratch})
        for (_, device), size in self.arenas.items():
            totals[device] += size
        return dict(totals)


def measure_ram(program: Program, target: Target) -> Ram:
    """Methods' arenas add up, except those that they share."""
    shares_state = bool(shared_state_bytes(program))
    arenas: dict[tuple[int, Device], int] = {}
    for method in program.methods:
        for mem_id in method.mem_ids:
            key, size = (mem_id, method.arena_device(mem_id)), method.arena_sizes[mem_id]
            shared = target.share_arenas or (shares_state and mem_id == SHARED_MEM_ID)
            arenas[key] = max(arenas.get(key, 0), size) if shared else arenas.get(key, 0) + size
    allocator = sum(
        method_allocator_bytes(method, target.pointer_bits, has_temp_allocator=target.has_temp_allocator)
        for method in program.methods
    )
    return Ram(arenas, allocator, scratch_bytes(program))
