"""A range of an arena that can be the temp allocator, worked out from the file alone.

    quantize   [float input.........................][int8]
    NPU call   [temp allocator..............]........[int8][out]

The Ethos-U back end copies its operands into and out of its scratch, so they count as in use during the call. Loading
a method takes from the temp allocator too, and does so after state has been given its first values.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from snugfit.device import CPU
from snugfit.errors import SnugfitError
from snugfit.footprint.method_allocator import loading_temp_bytes
from snugfit.footprint.scratch import (
    SCRATCH_ALIGNMENT,
    delegate_scratch_bytes,
    method_scratch_bytes,
    operators_with_unknown_scratch,
    scratch_bytes,
)
from snugfit.formats.constants import ConstantPool
from snugfit.formats.methods import ORDINARY_MEM_ID, SHARED_MEM_ID, arena_size
from snugfit.formats.program import Method, Program
from snugfit.formats.xnnpack.graph import BACKEND as XNNPACK
from snugfit.ir.lift import lift
from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import Graph, Kind, Node
from snugfit.ops.records import record_of
from snugfit.ops.remembered import Remembered
from snugfit.ops.sharing import shared_state_bytes
from snugfit.ranges import first_gap, merged
from snugfit.target import KNOWN_LIBRARIES, Target

Ranges = list[tuple[int, int]]


@dataclass(frozen=True)
class ScratchRoom:
    """The temp allocator of all methods is exactly `bytes` at `offset` in arena `mem_id` of `methods`."""

    mem_id: int
    offset: int
    bytes: int
    methods: tuple[str, ...]  # several if they share the buffer; the first has the largest arena
    over_inputs: bool = False  # scratch overwrites some input, once that has been read


class RoomSearch(NamedTuple):
    room: ScratchRoom | None = None
    why_not: str | None = None  # if one was asked for, and there is scratch


class _InUse(NamedTuple):
    busy: Ranges
    inputs: Ranges  # that are not busy, but that scratch would overwrite


_FOUND: Remembered[RoomSearch] = Remembered()


def find_scratch_room(program: Program, target: Target) -> RoomSearch:
    return _FOUND.get(program, lambda: _find(program, target), target) if target.scratch_in_arena else RoomSearch()


def scratch_mem_id(target: Target) -> int:
    """No other arena will do, since an NPU may not reach it."""
    bank = target.host_bank(target.temp_allocator)
    return bank.mem_id if bank else ORDINARY_MEM_ID


def temp_allocator_bytes(program: Program, target: Target) -> int:
    return max([scratch_bytes(program), *(loading_temp_bytes(m, target.pointer_bits) for m in program.methods)])


def obstacle(program: Program, target: Target) -> str | None:
    """Why no placement would help. A range among tensors cannot be enlarged, so its size must be sure."""
    for method in program.methods:
        unknown = operators_with_unknown_scratch(method)
        others = (delegate for delegate in method.delegates if delegate.backend != XNNPACK)
        unknown += (delegate.backend for delegate in others if delegate_scratch_bytes(program, delegate) is None)
        if method.operators and target.kernels not in KNOWN_LIBRARIES:
            unknown.append(f"{target.kernels} kernels")
        if unknown:
            return f"the scratch of {unknown[0]} is not known"
    if scratch_mem_id(target) == SHARED_MEM_ID and shared_state_bytes(program):
        return f"arena {SHARED_MEM_ID} is state that the methods share; name another bank as temp_allocator"
    return None


def calls_with_scratch(graph: Graph) -> list[int]:
    """The positions of the nodes that may take from the temp allocator."""
    return [time for time, node in enumerate(graph.nodes) if _may_take(node)]


def _may_take(node: Node) -> bool:
    if node.kind is Kind.DELEGATE:
        return node.name != XNNPACK
    if node.kind is not Kind.KERNEL or node.unit:
        return False
    return node.signature.opaque or record_of(node.name).temp_bytes is not None


def is_used_between_calls(program: Program, name: str, target: Target) -> bool:
    """May another method take from the temp allocator while this one's inputs or outputs wait in its arena?"""
    others = (method for method in program.methods if method.name != name)
    return not target.share_arenas and any(m.operators or method_scratch_bytes(program, m) for m in others)


def _find(program: Program, target: Target) -> RoomSearch:
    size, mem_id = temp_allocator_bytes(program, target), scratch_mem_id(target)
    why = obstacle(program, target)
    if size and not why:
        hosts = [m for m in program.methods if arena_size(m, mem_id) and m.arena_device(mem_id) == CPU]
        hosts.sort(key=lambda method: -arena_size(method, mem_id))
        buffers = [hosts] if target.share_arenas and hosts else [[method] for method in hosts]
        rooms = [room for methods in buffers if (room := _room_in(program, methods, size, target))]
        if rooms:
            return RoomSearch(min(rooms, key=lambda room: room.over_inputs))
        why = f"arena {mem_id} has no {size:,} bytes in one piece that are free whenever it is used"
    if not (scratch := scratch_bytes(program)):
        return RoomSearch()
    return RoomSearch(None, f"the temp allocator cannot lie in an arena, so its {scratch:,} bytes count on top: {why}")


def _room_in(program: Program, methods: list[Method], size: int, target: Target) -> ScratchRoom | None:
    """Nothing in a file says that it was planned to keep its inputs, so they are spared wherever that is possible."""
    mem_id = scratch_mem_id(target)
    bank, used = target.bank_with_id(mem_id), [_in_use(program, method, target) for method in methods]
    busy = [*(bank.reserved if bank else ()), *(span for each in used for span in each.busy)]
    inputs = [span for each in used for span in each.inputs]
    for over_inputs, taken in ((False, busy + inputs), (True, busy)):
        offset = first_gap(merged(taken), size, max(bank.alignment if bank else 1, SCRATCH_ALIGNMENT))
        if offset + size <= arena_size(methods[0], mem_id):
            return ScratchRoom(mem_id, offset, size, tuple(method.name for method in methods), over_inputs)
    return None


def _in_use(program: Program, method: Method, target: Target) -> _InUse:
    mem_id = scratch_mem_id(target)
    try:
        graph = lift(program, method, ConstantPool(program), shared_bytes=shared_state_bytes(program))
        live = liveness_of(graph)
    except SnugfitError:
        return _InUse([(0, arena_size(method, mem_id))], [])
    times = calls = calls_with_scratch(graph)
    if is_used_between_calls(program, method.name, target):
        times = [0, *calls, len(graph.nodes) - 1]
    found = _InUse([], [])
    for storage in (storage for storage in graph.storages() if storage.mem_id == mem_id):
        base = storage.source_offset or 0
        for lower, upper, start, stop in live.spans(storage):
            if storage.persistent or any(lower <= time < upper for time in times):
                found.busy.append((base + start, base + stop))
            elif calls and not lower:
                found.inputs.append((base + start, base + stop))
    return found
