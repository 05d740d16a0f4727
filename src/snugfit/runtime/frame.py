"""A method's value table, with each tensor given its memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.methods import flat_instructions, members
from snugfit.ops.facts import VIEW
from snugfit.runtime.backends.registry import Backends
from snugfit.runtime.memory import MemoryManager
from snugfit.runtime.operand import Operand
from snugfit.runtime.storage import Lease, Storage, allocate
from snugfit.runtime.weights import Weights, fill


class Frame:
    """A slot holds an Operand, a Python scalar, None, or an index list, whose members are looked up at each use."""

    def __init__(self, method: p.Method, memory: MemoryManager, weights: Weights, backends: Backends) -> None:
        self.method, self.memory, self.weights = method, memory, weights
        self.instructions = flat_instructions(method)
        self._backends = backends
        self._views = {
            call.args[-1]
            for call in self.instructions
            if isinstance(call, p.KernelCall) and call.args and str(method.operators[call.operator]) == VIEW
        } - set(method.inputs)
        self.slots: list[Any] = []
        try:
            self.slots.extend(self._slot(index, value) for index, value in enumerate(method.values))
        except BaseException:
            self.release()
            raise
        self._at_load = list(self.slots)

    def initialise_state(self) -> None:
        for operand in self._at_load:
            if isinstance(operand, Operand) and operand.spec.is_initialised and operand.spec.nbytes:
                fill(operand.storage, self.weights.data(operand.spec))

    def recover(self) -> None:
        """After a failure. A loop's counter is otherwise reset only by the loop's own last instruction."""
        self.slots[:] = self._at_load
        for operand in self.operands(range(len(self.slots))):
            operand.repair()

    def release(self) -> None:
        for slot in self.slots:
            if isinstance(slot, Operand):
                slot.storage.release()
        self.slots.clear()
        self._at_load = []

    def members(self, indices: Iterable[int]) -> Iterator[int]:
        """The values named, with lists opened."""
        return (member for index in indices for member in members(self.method.values, index))

    def operands(self, indices: Iterable[int]) -> list[Operand]:
        return [slot for index in self.members(indices) if isinstance(slot := self.slots[index], Operand)]

    def argument(self, index: int) -> Any:
        """A value as a torch kernel takes it."""
        slot = self.slots[index]
        if isinstance(slot, Operand):
            return slot.view()
        if isinstance(slot, p.IndexList):
            return [None if item < 0 else self.argument(item) for item in slot.items]
        return slot

    def describe(self, position: int) -> str:
        instruction = self.instructions[position]
        if isinstance(instruction, p.KernelCall):
            what = str(self.method.operators[instruction.operator])
        elif isinstance(instruction, p.DelegateCall):
            what = f"delegate {self.method.delegates[instruction.delegate].backend}"
        else:
            what = type(instruction).__name__
        return f"instruction {position} ({what})"

    def _slot(self, index: int, value: p.Value) -> Any:
        if isinstance(value, p.Tensor):
            storage = self._storage(index, value)
            if value.nbytes and storage.address % min(value.dtype.itemsize, 8):
                raise UnsupportedError(f"{self._name(index)} is not aligned to its elements")
            return Operand(value, storage)
        if isinstance(value, p.DoubleList | p.BoolList):
            return list(value.value)
        return None if isinstance(value, p.Null) else value if isinstance(value, p.IndexList) else value.value

    def _storage(self, index: int, tensor: p.Tensor) -> Storage:
        if tensor.dynamism == p.DYNAMIC_UNBOUND or tensor.storage_offset or tensor.layout:
            raise UnsupportedError(f"{self._name(index)} is unbounded, sparse, or has a storage offset")
        if not tensor.nbytes or (index in self._views and not tensor.allocation and not tensor.is_constant):
            return Storage(self._backends[tensor.device], 0, 0, Lease())
        if tensor.allocation:
            return self._planned(index, tensor, tensor.allocation)
        if tensor.is_constant:
            return self.weights.storage(tensor)
        # The caller's memory, in the stock runtime. Memory of our own keeps every address fixed.
        if tensor.device.is_cpu:
            storage = self.memory.method_allocator.allocate(tensor.nbytes)
            if not storage.device.is_cpu or storage.is_read_only:
                raise InputError("the method allocator's buffer must be writable host memory")
        else:
            storage = allocate(self._backends[tensor.device], {"other": tensor.nbytes})
        storage.backend.zero(storage.address, storage.nbytes)
        return storage

    def _planned(self, index: int, tensor: p.Tensor, place: p.Allocation) -> Storage:
        if place.mem_id not in self.method.mem_ids:
            raise InputError(f"{self._name(index)} is planned in arena {place.mem_id}, which does not exist")
        size, device = self.method.arena_sizes[place.mem_id], self.method.arena_device(place.mem_id)
        if (end := place.offset + tensor.nbytes) > size:
            raise InputError(f"{self._name(index)} ends at byte {end:,} of arena {place.mem_id}, which has {size:,}")
        if tensor.device != device:
            raise InputError(f"{self._name(index)} is tagged {tensor.device}, but its arena is on {device}")
        return self.memory.planned_buffers[place.mem_id - 1].part(place.offset, tensor.nbytes)

    def _name(self, index: int) -> str:
        for position, instruction in enumerate(self.instructions):
            if isinstance(instruction, p.KernelCall | p.DelegateCall) and index in self.members(instruction.args):
                return f"tensor {index}, first used by {self.describe(position)},"
        return f"tensor {index}"
