"""Which methods of a program run in the same arenas, and whether their state survives that."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence

from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.ir.occupancy import occupancy
from snugfit.ops.sharing import shared_state_bytes
from snugfit.runtime.backends.registry import Backends
from snugfit.runtime.memory import MemoryManager, allocate_arenas, overlap
from snugfit.runtime.storage import Storage


def allocate_managers(
    program: p.Program,
    methods: Sequence[p.Method],
    backends: Backends,
    share_arenas: bool,
    guard: int,
    cleanup: contextlib.ExitStack,
) -> dict[str, MemoryManager]:
    shares_state = bool(shared_state_bytes(program))

    def key(method: p.Method, mem_id: int) -> tuple[object, ...]:
        is_shared = share_arenas or (shares_state and mem_id == SHARED_MEM_ID)
        return method.arena_device(mem_id), mem_id, None if is_shared else method.name

    sizes: dict[tuple[object, ...], int] = {}
    devices = {}
    for method in methods:
        for mem_id in method.mem_ids:
            sizes[key(method, mem_id)] = max(sizes.get(key(method, mem_id), 0), method.arena_sizes[mem_id])
            devices[key(method, mem_id)] = method.arena_device(mem_id)
    needs = [(devices[arena], nbytes) for arena, nbytes in sizes.items()]
    buffers = dict(zip(sizes, allocate_arenas(needs, backends, guard=guard), strict=True))
    for buffer in buffers.values():
        cleanup.callback(buffer.release)
    return {method.name: MemoryManager(buffers[key(method, i)] for i in method.mem_ids) for method in methods}


def check_state_is_safe(program: p.Program, methods: Sequence[p.Method], managers: Mapping[str, MemoryManager]) -> None:
    """Raise if a method has a tensor on top of another's state, unless it is that same state."""
    exempt = SHARED_MEM_ID if shared_state_bytes(program) else None
    arenas = {
        method.name: {
            mem_id: managers[method.name].planned_buffers[mem_id - 1] for mem_id in method.mem_ids if mem_id != exempt
        }
        for method in methods
    }
    for owner in methods:
        ours = arenas[owner.name]
        neighbours = [
            other
            for other in methods
            if other is not owner
            and any(overlap(*pair) for pair in itertools.product(ours.values(), arenas[other.name].values()))
        ]
        if not neighbours:
            continue
        state = [
            ours[used.mem_id].part(used.start, used.stop - used.start)
            for used in occupancy(program, owner)[1]
            if used.storage.persistent and used.mem_id in ours
        ]
        names = {(tensor.name, place.address) for tensor, place in _planned(owner, ours) if tensor.name}
        for other in neighbours:
            theirs = _planned(other, arenas[other.name])
            common = {place.address for tensor, place in theirs if (tensor.name, place.address) in names}
            if any(place.address not in common and overlap(place, kept) for _, place in theirs for kept in state):
                raise InputError(
                    f"methods {owner.name!r} and {other.name!r} cannot share arenas, as {other.name!r} would overwrite "
                    f"the state of {owner.name!r}; plan the program for a target with share_arenas = true"
                )


def _planned(method: p.Method, arenas: Mapping[int, Storage]) -> list[tuple[p.Tensor, Storage]]:
    return [
        (tensor, arenas[place.mem_id].part(place.offset, tensor.nbytes))
        for tensor in method.values
        if isinstance(tensor, p.Tensor) and (place := tensor.allocation) and place.mem_id in arenas and tensor.nbytes
    ]
