"""What each bank of a target must hold.

    offset 0                                                                                        size
    [first method's arena, with holes][next arena][scratch][resident][method allocator][weights][heap]...[reserved]
        ^ reserved ranges

Offsets in the first arena count from the start of the bank, so it must leave the reserved ranges below its end
unused. The rest follows in one piece each, aligned and clear of reserved ranges.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from snugfit.device import Device
from snugfit.errors import InputError
from snugfit.footprint.ethos_u import STREAM_ALIGNMENT
from snugfit.footprint.method_allocator import ALLOCATOR_ALIGNMENT
from snugfit.footprint.ram import ARENA_ALIGNMENT, ArenaBuffer, Ram, arena_alignment, arena_buffers, measure_ram
from snugfit.footprint.scratch import SCRATCH_ALIGNMENT
from snugfit.footprint.weights import Weights, weight_bytes
from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Program, Tensor
from snugfit.ops.pins import find_pinned
from snugfit.ops.sharing import shared_state_bytes
from snugfit.ranges import first_gap, merged
from snugfit.sizes import align_up
from snugfit.target import Bank, Target

__all__ = ["BankUsage", "Slot", "bank_usage", "weight_bytes"]

ARENA, SCRATCH, METHOD_ALLOCATOR, WEIGHTS = "arena", "scratch", "method_allocator", "weights"
RESIDENT = "resident"  # delegate data that must lie in RAM
DELEGATES = "delegates"  # the heap of XNNPACK delegates, estimated
SHARED_STATE = "shared_state"  # arena 2, when no bank has that mem_id; the last host bank then holds it


@dataclass(frozen=True)
class Slot:
    """Where one pool starts in its bank."""

    kind: str
    offset: int
    size: int
    methods: tuple[str, ...] = ()  # whose arena it is


@dataclass(frozen=True)
class BankUsage:
    """Bytes in one bank. `required` is the sum of the six figures before it, `resident` and `delegates`."""

    name: str
    mem_id: int
    device: Device
    arenas: int
    method_allocator: int
    scratch: int
    weights: int
    reserved: int  # above the first arena, whose own size covers the ranges below
    padding: int  # for alignment, and gaps too small to use
    required: int
    available: int | None
    excess: int
    problem: str | None = None  # why the program does not suit the bank, whatever its size
    address: int | None = None
    slots: tuple[Slot, ...] = ()
    resident: int = 0  # delegate data that must lie in RAM, unless it is here as part of the weights
    delegates: int = 0  # the heap of XNNPACK delegates; their share of the method allocator is counted with that

    @property
    def extent(self) -> int:
        """From the start of the bank to the end of its last pool."""
        return max((slot.offset + slot.size for slot in self.slots), default=0)

    @property
    def fits(self) -> bool:
        return not self.excess and self.problem is None


def bank_usage(program: Program, target: Target, weights: Weights | None = None) -> tuple[BankUsage, ...]:
    """One entry for each bank, in order, and then one with nothing available for each arena that has no bank.

    A target says nothing about a device on which it has no banks, and without any it gives no entries.
    """
    if not target.banks:
        return ()
    ram, buffers = measure_ram(program, target), arena_buffers(program, target)
    loaded = weight_bytes(program, weights) if target.weights else 0
    shared = 0 if target.bank_with_id(SHARED_MEM_ID) else shared_state_bytes(program)
    usages = []
    for listed in target.banks:
        ordered = _in_order(buffers.get((listed.mem_id, listed.device), []), program, listed, target)
        usages.append(_usage(listed, target, ram, ordered, loaded, shared))
    for (mem_id, device), size in ram.arenas.items():
        bank = target.bank_with_id(mem_id)
        homeless = any(other.device == device for other in target.banks) and not (shared and mem_id == SHARED_MEM_ID)
        if size and (bank.device != device if bank else homeless):
            why = f"bank {bank.name!r} is on {bank.device}" if bank else f"no bank has mem_id {mem_id}"
            problem = f"arena {mem_id} is on {device}, and {why}"
            usages.append(BankUsage(f"arena {mem_id}", mem_id, device, size, 0, 0, 0, 0, 0, size, 0, size, problem))
    return tuple(usages)


def _in_order(buffers: list[ArenaBuffer], program: Program, bank: Bank, target: Target) -> list[ArenaBuffer]:
    """A pin's offset counts from the start of the bank only for the arena that comes first."""
    buffers = [buffer for buffer in buffers if buffer.size]
    fixed = set()
    for pin in target.pins if len(buffers) > 1 else ():
        if pin.offset is not None and target.bank(pin.bank or "") is bank:
            fixed.add(pin.method)
            with contextlib.suppress(InputError):  # that a pin names nothing is for plan and verify to say
                fixed.update(found.method for found in find_pinned(program, (pin,)) if pin.kind != "value")
    return sorted(buffers, key=lambda buffer: fixed.isdisjoint(method.name for method in buffer.methods))


def _usage(bank: Bank, target: Target, ram: Ram, buffers: list[ArenaBuffer], loaded: int, shared: int) -> BankUsage:
    holds_allocator = bank is target.host_bank(target.method_allocator)
    allocator = ram.method_allocator + ram.delegates.method_allocator if holds_allocator else 0
    heap = ram.delegates.heap if bank is target.host_bank(target.xnnpack.bank) else 0
    holds_scratch = bank is target.host_bank(target.temp_allocator)
    scratch = ram.scratch if holds_scratch else 0
    weights = loaded if target.weights and bank is target.bank(target.weights) else 0
    resident = ram.resident if holds_scratch and not weights else 0
    shared = shared if bank is target.host_bank(None) else 0
    first_end = buffers[0].size if buffers else 0
    reserved = merged((max(start, first_end), stop) for start, stop in bank.reserved if stop > first_end)

    alignment = arena_alignment(target, bank.mem_id)
    pools = [(ARENA, buffer.size, alignment, tuple(m.name for m in buffer.methods)) for buffer in buffers]
    pools += [
        (SHARED_STATE, shared, ARENA_ALIGNMENT, ()),
        (SCRATCH, scratch, SCRATCH_ALIGNMENT, ()),
        (RESIDENT, resident, STREAM_ALIGNMENT, ()),
        (METHOD_ALLOCATOR, allocator, ALLOCATOR_ALIGNMENT, ()),
        (WEIGHTS, weights, ARENA_ALIGNMENT, ()),
        (DELEGATES, heap, ARENA_ALIGNMENT, ()),
    ]
    slots: list[Slot] = []
    packed_end = 0  # were nothing reserved
    for kind, size, step, methods in pools:
        if size:
            taken = [*reserved, *((slot.offset, slot.offset + slot.size) for slot in slots)]
            slots.append(Slot(kind, first_gap(taken, size, step), size, methods))
            packed_end = align_up(packed_end, step) + size

    arenas = ram.arenas.get((bank.mem_id, bank.device), 0) + shared
    reserved_bytes = sum(stop - start for start, stop in reserved)
    required = packed_end + reserved_bytes
    end = max((slot.offset + slot.size for slot in slots), default=0)
    if bank.size is not None and end > bank.size:  # the bytes may be there, but not in one piece
        required = max(required, end)
    return BankUsage(
        bank.name,
        bank.mem_id,
        bank.device,
        arenas,
        allocator,
        scratch,
        weights,
        reserved_bytes,
        required - arenas - allocator - scratch - weights - resident - heap - reserved_bytes,
        required,
        bank.size,
        0 if bank.size is None else max(0, required - bank.size),
        _trespass(bank, buffers[0]) if buffers and bank.reserved else None,
        bank.address,
        tuple(slots),
        resident,
        heap,
    )


def _trespass(bank: Bank, first: ArenaBuffer) -> str | None:
    for method in first.methods:
        for index, value in enumerate(method.values):
            if isinstance(value, Tensor) and value.allocation and value.allocation.mem_id == bank.mem_id:
                low, high = value.allocation.offset, value.allocation.offset + value.nbytes
                for start, stop in bank.reserved:
                    if max(low, start) < min(high, stop):
                        return f"tensor {index} of method {method.name!r} lies in the reserved range [{start}, {stop}]"
    return None
