"""The memory that a method runs in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from snugfit.device import Device
from snugfit.errors import InputError, suggest
from snugfit.formats import program as p
from snugfit.formats.reader import Source, read_program
from snugfit.runtime.allocator import Allocator
from snugfit.runtime.backends.base import Backend
from snugfit.runtime.backends.cpu import HOST
from snugfit.runtime.backends.cuda import CudaBackend
from snugfit.runtime.backends.registry import Backends
from snugfit.runtime.factories import from_dlpack
from snugfit.runtime.storage import Storage, allocate
from snugfit.runtime.tensor import Tensor

REQUIRED_ALIGNMENT = 16
_ALLOCATED_ALIGNMENT = 256


class MemoryManager:
    """Planned buffers in mem_id order from 1, and two allocators. Methods given the same buffer share it.

    A buffer is a Storage, a contiguous array or tensor, or any Python buffer. It is borrowed, and is not cleared.
    The method allocator holds unplanned host tensors and what delegates keep; the temp allocator holds what a
    delegate needs for one call.
    """

    def __init__(
        self,
        planned_buffers: Iterable[Any],
        *,
        method_allocator: Allocator | None = None,
        temp_allocator: Allocator | None = None,
    ) -> None:
        self._buffers = tuple(_as_storage(buffer) for buffer in planned_buffers)
        self._method_allocator = method_allocator or Allocator()
        self._temp_allocator = temp_allocator or Allocator()
        if self._method_allocator is self._temp_allocator:
            raise InputError("the temp allocator is reset after each instruction, so it cannot be the method allocator")

    @classmethod
    def from_program(
        cls,
        source: Source,
        *,
        methods: Iterable[str] | None = None,
        emulate: bool = False,
        backends: Iterable[Backend] = (),
        method_allocator: Allocator | None = None,
        temp_allocator: Allocator | None = None,
    ) -> MemoryManager:
        """Allocate cleared buffers that are large enough for each of the methods (all, unless named)."""
        needs = largest_arenas(select_methods(read_program(source), methods))
        buffers = allocate_arenas(needs, Backends(backends, emulate=emulate))
        return cls(buffers, method_allocator=method_allocator, temp_allocator=temp_allocator)

    @property
    def planned_buffers(self) -> tuple[Storage, ...]:
        return self._buffers

    @property
    def planned_buffer_devices(self) -> tuple[Device, ...]:
        return tuple(buffer.device for buffer in self._buffers)

    @property
    def has_device_memory(self) -> bool:
        return any(not buffer.device.is_cpu for buffer in self._buffers)

    @property
    def method_allocator(self) -> Allocator:
        return self._method_allocator

    @property
    def temp_allocator(self) -> Allocator:
        return self._temp_allocator


def select_methods(program: p.Program, names: Iterable[str] | None) -> list[p.Method]:
    by_name = {method.name: method for method in program.methods}
    wanted = list(dict.fromkeys(by_name if names is None else [names] if isinstance(names, str) else names))
    for name in wanted:
        if name not in by_name:
            raise InputError(f"the program has no method {name!r}{suggest(name, by_name)}")
    return [by_name[name] for name in wanted]


def largest_arenas(methods: Sequence[p.Method]) -> list[tuple[Device, int]]:
    """Device and bytes of the buffers that would serve all of `methods`."""
    needs = []
    for mem_id in range(1, max((len(method.arena_sizes) for method in methods), default=0)):
        users = [method for method in methods if mem_id in method.mem_ids]
        users = [method for method in users if method.arena_sizes[mem_id]] or users[:1]
        devices = sorted({method.arena_device(mem_id) for method in users})
        if len(devices) > 1:
            raise InputError(f"arena {mem_id} cannot be shared: methods have it on {' and '.join(map(str, devices))}")
        needs.append((devices[0], max(method.arena_sizes[mem_id] for method in users)))
    return needs


def allocate_arenas(needs: Sequence[tuple[Device, int]], backends: Backends, *, guard: int = 0) -> list[Storage]:
    """Cleared buffers, each a part of an owner with `guard` bytes on either side if that is asked for."""
    gpus = [backend for device, _ in needs if isinstance(backend := backends[device], CudaBackend)]
    owners: list[Storage] = []
    try:
        for device, nbytes in needs:
            backend = gpus[0].pinned() if gpus and backends[device] is HOST else backends[device]
            owners.append(allocate(backend, {"arenas": nbytes, "other": 2 * guard}, _ALLOCATED_ALIGNMENT))
            if owners[-1].nbytes:
                backend.zero(owners[-1].address, owners[-1].nbytes)  # state without initial data relies on it
    except BaseException:
        for owner in owners:  # the traceback would keep them alive
            owner.release()
        raise
    return [owner.part(guard, owner.nbytes - 2 * guard) for owner in owners] if guard else owners


def check_buffers(memory: MemoryManager, method: p.Method, *, expected_count: int) -> None:
    """Raise unless the buffers can be `method`'s arenas, naming every fault."""
    buffers = memory.planned_buffers
    if not len(method.mem_ids) <= len(buffers) <= expected_count:
        raise InputError(f"method {method.name!r} needs {len(method.mem_ids)} planned buffers, not {len(buffers)}")
    faults = []
    used: dict[int, Storage] = {}
    for mem_id, buffer in zip(method.mem_ids, buffers, strict=False):
        nbytes, device = method.arena_sizes[mem_id], method.arena_device(mem_id)
        if not nbytes:
            continue
        problems = {
            f"has {buffer.nbytes:,} bytes of the {nbytes:,} needed": buffer.nbytes < nbytes,
            f"is on {buffer.device}, not on {device}": buffer.device != device,
            f"is not aligned to {REQUIRED_ALIGNMENT} bytes": buffer.address % REQUIRED_ALIGNMENT != 0,
            "is read-only": buffer.is_read_only,
        }
        arena = buffer.part(0, min(nbytes, buffer.nbytes))
        problems |= {f"overlaps that for arena {other}": overlap(arena, used[other]) for other in used}
        used[mem_id] = arena
        faults += [f"the buffer for arena {mem_id} {problem}" for problem, found in problems.items() if found]
    if faults:
        raise InputError(f"method {method.name!r}: {'; '.join(faults)}")


def overlap(first: Storage, second: Storage) -> bool:
    start, end = max(first.address, second.address), min(first.address + first.nbytes, second.address + second.nbytes)
    return start < end and first.device == second.device


def _as_storage(buffer: Any) -> Storage:
    if isinstance(buffer, Storage):
        return buffer
    if not isinstance(buffer, Tensor) and not hasattr(buffer, "__dlpack__"):
        return Storage.borrow(buffer)
    tensor = from_dlpack(buffer)
    if not tensor.is_contiguous:
        raise InputError(f"a planned buffer must be contiguous, and {tensor!r} is not")
    return tensor.storage.part(tensor.offset * tensor.dtype.itemsize, tensor.nbytes)
