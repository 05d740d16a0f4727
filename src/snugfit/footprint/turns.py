"""Where the arenas of several programs lie, when all stay loaded and one runs at a time.

    [first program's arenas.....]
    [second's.........]          [third's, which hold state][scratch][the method allocators of all]

Arenas with one mem_id start at the same place, except that those of a program that keeps state there are its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from snugfit.device import Device
from snugfit.footprint import banks as b
from snugfit.footprint.ethos_u import STREAM_ALIGNMENT
from snugfit.footprint.method_allocator import ALLOCATOR_ALIGNMENT
from snugfit.footprint.methods import ArenaEstimate, MethodEstimate
from snugfit.footprint.ram import ARENA_ALIGNMENT
from snugfit.footprint.scratch import SCRATCH_ALIGNMENT
from snugfit.ranges import first_gap, merged
from snugfit.sizes import align_up
from snugfit.target import Bank

# In the order that they follow a bank's arenas.
ALIGNMENTS = {
    b.SHARED_STATE: ARENA_ALIGNMENT,
    b.SCRATCH: SCRATCH_ALIGNMENT,
    b.RESIDENT: STREAM_ALIGNMENT,
    b.METHOD_ALLOCATOR: ALLOCATOR_ALIGNMENT,
    b.WEIGHTS: ARENA_ALIGNMENT,
    b.DELEGATES: ARENA_ALIGNMENT,
}


@dataclass(frozen=True)
class ArenaPlace:
    """Where one method's arena lies in the pool of that mem_id and device."""

    method: str
    mem_id: int
    device: Device
    offset: int
    bytes: int
    private: bool  # no other program uses these bytes, since this one keeps state in this pool, or may


def places_alone(
    methods: Sequence[MethodEstimate], banks: Sequence[b.BankUsage], *, share_arenas: bool
) -> list[ArenaPlace]:
    """In a bank, as the program lies there alone; otherwise one after another."""
    in_banks = {
        (name, bank.mem_id, bank.device): slot.offset for bank in banks for slot in bank.slots for name in slot.methods
    }
    with_state = {(a.mem_id, a.device) for method in methods for a in method.arenas if _may_keep_state(a)}
    ends: dict[tuple[int, Device], int] = {}
    places = []
    for method in methods:
        for arena in method.arenas:
            key, offset = (arena.mem_id, arena.device), 0
            if arena.bank:
                offset = in_banks.get((method.name, *key), 0)
            elif arena.bytes and not (share_arenas or arena.shared_state):
                offset = align_up(ends.get(key, 0), arena.alignment)
                ends[key] = offset + arena.bytes
            places.append(ArenaPlace(method.name, *key, offset, arena.bytes, key in with_state))
    return places


def _may_keep_state(arena: ArenaEstimate) -> bool:
    return bool(arena.bytes) and (arena.shared_state or arena.state_bytes != 0)


def extent(places: Sequence[ArenaPlace]) -> int:
    return max((place.offset + place.bytes for place in places), default=0)


def private_starts(
    programs: Sequence[Sequence[ArenaPlace]], alignment: int, reserved: Sequence[tuple[int, int]]
) -> list[int]:
    """Of each program's arenas in one pool. Only those at offset 0 were planned to leave reserved ranges unused."""
    end = max((extent(places) for places in programs if not any(place.private for place in places)), default=0)
    starts = []
    for places in programs:
        start = 0
        if any(place.private for place in places):
            start = first_gap([(0, end), *reserved], extent(places), alignment) if end else 0
            end = start + extent(places)
        starts.append(start)
    return starts


def together(kind: str, sizes: Sequence[int]) -> int:
    """Scratch is given back after each call. All else stays for as long as its program is loaded."""
    if kind == b.SCRATCH or sum(map(bool, sizes)) < 2:
        return max(sizes, default=0)
    return sum(align_up(size, ALIGNMENTS[kind]) for size in sizes)


def shared_bank(bank: Bank, usages: Sequence[b.BankUsage], arenas_end: int) -> b.BankUsage:
    """`usages` has each program's alone. The other pools follow the arenas."""
    sizes = {
        kind: together(kind, [slot.size for usage in usages for slot in usage.slots if slot.kind == kind])
        for kind in ALIGNMENTS
    }
    reserved = merged((max(start, arenas_end), stop) for start, stop in bank.reserved if stop > arenas_end)
    slots, packed_end = [b.Slot(b.ARENA, 0, arenas_end)] if arenas_end else [], arenas_end
    for kind, size in sizes.items():
        if size:
            taken = [*reserved, *((slot.offset, slot.offset + slot.size) for slot in slots)]
            slots.append(b.Slot(kind, first_gap(taken, size, ALIGNMENTS[kind]), size))
            packed_end = align_up(packed_end, ALIGNMENTS[kind]) + size
    reserved_bytes = sum(stop - start for start, stop in reserved)
    required, end = packed_end + reserved_bytes, max((slot.offset + slot.size for slot in slots), default=0)
    if bank.size is not None and end > bank.size:  # the bytes may be there, but not in one piece
        required = max(required, end)
    return replace(
        usages[0],
        arenas=arenas_end + sizes[b.SHARED_STATE],
        method_allocator=sizes[b.METHOD_ALLOCATOR],
        scratch=sizes[b.SCRATCH],
        weights=sizes[b.WEIGHTS],
        resident=sizes[b.RESIDENT],
        delegates=sizes[b.DELEGATES],
        reserved=reserved_bytes,
        padding=required - arenas_end - sum(sizes.values()) - reserved_bytes,
        required=required,
        excess=0 if bank.size is None else max(0, required - bank.size),
        problem=next((usage.problem for usage in usages if usage.problem), None),
        slots=tuple(slots),
    )
