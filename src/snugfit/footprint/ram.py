"""RAM: planned arenas, the method allocator, known scratch, and what delegates are known to need."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from snugfit.device import CPU, Device
from snugfit.footprint.ethos_u import resident_bytes
from snugfit.footprint.method_allocator import ALLOCATOR_ALIGNMENT, merges_named_data, method_allocator_bytes
from snugfit.footprint.scratch import scratch_bytes
from snugfit.footprint.scratch_room import ScratchRoom, find_scratch_room
from snugfit.footprint.xnnpack.heap import delegate_parts
from snugfit.footprint.xnnpack.results import DelegateParts
from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Method, Program
from snugfit.ops.sharing import shared_state_bytes
from snugfit.sizes import align_up
from snugfit.target import Target

ARENA_ALIGNMENT = 16


@dataclass(frozen=True)
class Ram:
    arenas: dict[tuple[int, Device], int]  # by mem_id and device, over all methods
    method_allocator: int
    scratch: int  # unless it lies in an arena
    resident: int = 0  # delegate data that must lie in RAM
    delegates: DelegateParts = field(default_factory=DelegateParts)  # of XNNPACK, estimated
    scratch_room: ScratchRoom | None = None

    @property
    def in_arenas(self) -> int:
        return sum(self.arenas.values())

    @property
    def outside_arenas(self) -> int:
        return self.method_allocator + self.scratch + self.resident + self.delegates.total

    @property
    def total(self) -> int:
        return self.in_arenas + self.outside_arenas

    def by_device(self) -> dict[Device, int]:
        totals = Counter({CPU: self.outside_arenas})
        for (_, device), size in self.arenas.items():
            totals[device] += size
        return dict(totals)


@dataclass(frozen=True)
class ArenaBuffer:
    """Memory that is one method's arena, or that of several in turn."""

    methods: tuple[Method, ...]
    size: int


def measure_ram(program: Program, target: Target) -> Ram:
    """With all methods loaded. Their arenas add up, except those that they share."""
    allocators = method_allocators(program, target)
    room = find_scratch_room(program, target).room
    return Ram(
        arena_totals(program, target),
        allocator_total(allocators),
        0 if room else scratch_bytes(program),
        resident_bytes(program),
        delegate_parts(program, target),
        scratch_room=room,
    )


def arena_buffers(program: Program, target: Target) -> dict[tuple[int, Device], list[ArenaBuffer]]:
    """By mem_id and device, in the order of the methods."""
    shares_state = bool(shared_state_bytes(program))
    buffers: dict[tuple[int, Device], list[ArenaBuffer]] = defaultdict(list)
    for method in program.methods:
        for mem_id in method.mem_ids:
            found, size = buffers[mem_id, method.arena_device(mem_id)], method.arena_sizes[mem_id]
            if found and (target.share_arenas or (shares_state and mem_id == SHARED_MEM_ID)):
                found[0] = ArenaBuffer((*found[0].methods, method), max(found[0].size, size))
            else:
                found.append(ArenaBuffer((method,), size))
    return dict(buffers)


def arena_totals(program: Program, target: Target) -> dict[tuple[int, Device], int]:
    """Arenas with one mem_id lie one after another, each aligned."""
    return {
        key: _in_a_row([buffer.size for buffer in buffers], arena_alignment(target, key[0]))
        for key, buffers in arena_buffers(program, target).items()
    }


def arena_alignment(target: Target, mem_id: int) -> int:
    bank = target.bank_with_id(mem_id)
    return max(bank.alignment, ARENA_ALIGNMENT) if bank else ARENA_ALIGNMENT


def method_allocators(program: Program, target: Target) -> list[int]:
    """For each method."""
    merges = merges_named_data(program)
    return [
        method_allocator_bytes(m, target.pointer_bits, has_temp_allocator=target.has_temp_allocator, merges_data=merges)
        for m in program.methods
    ]


def allocator_total(allocators: list[int]) -> int:
    """One pool that loads all these methods, in any order."""
    return allocators[0] if len(allocators) == 1 else sum(align_up(size, ALLOCATOR_ALIGNMENT) for size in allocators)


def _in_a_row(sizes: list[int], alignment: int) -> int:
    end = 0
    for size in filter(None, sizes):
        end = align_up(end, alignment) + size
    return end
