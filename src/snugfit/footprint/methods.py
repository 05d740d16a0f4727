"""What one method needs."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field

from snugfit.device import Device
from snugfit.errors import SnugfitError
from snugfit.footprint.breakdown import uncounted_backends
from snugfit.footprint.method_allocator import loading_temp_bytes
from snugfit.footprint.ram import arena_alignment
from snugfit.footprint.scratch import (
    delegate_scratch_bytes,
    method_scratch_bytes,
    operators_with_unknown_scratch,
)
from snugfit.footprint.state import State, find_state
from snugfit.footprint.weights import Weights, constant_blocks
from snugfit.footprint.xnnpack.results import DelegateParts, MethodDelegates, UnreadDelegate
from snugfit.formats import program as p
from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.xnnpack.graph import BACKEND as XNNPACK
from snugfit.ops import facts as s
from snugfit.ranges import merged
from snugfit.target import KNOWN_LIBRARIES, Target


class Certainty(str, enum.Enum):
    """How far a figure can be trusted."""

    EXACT = "exact"
    ESTIMATED = "estimated"  # an allowance, or a model of something that was not measured
    UNKNOWN = "unknown"  # the figure is only the part that is known; the whole may be more


def least_certain(certainties: Iterable[Certainty]) -> Certainty:
    return max(certainties, key=list(Certainty).index, default=Certainty.EXACT)


@dataclass(frozen=True)
class ArenaEstimate:
    mem_id: int
    device: Device
    bytes: int
    alignment: int
    bank: str | None
    state_bytes: int | None  # the part that must survive between calls; None if the method is not understood
    state_certainty: Certainty
    shared_state: bool  # all methods that have this arena must be given the same memory


@dataclass(frozen=True)
class CallerTensor:
    """An unplanned tensor, whose memory the application supplies."""

    name: str
    type: str
    device: Device
    bytes: int


@dataclass(frozen=True)
class MethodEstimate:
    name: str
    method_allocator_bytes: int
    method_allocator_certainty: Certainty
    arenas: tuple[ArenaEstimate, ...]
    scratch_bytes: int  # the most that one call takes from the temp allocator
    scratch_certainty: Certainty
    loading_temp_bytes: int  # with a smaller temp allocator, loading takes more from the method allocator
    constant_bytes: int  # of the constant tensors that it reads; other methods may read the same
    caller_tensors: tuple[CallerTensor, ...]
    delegates: tuple[str, ...]
    not_understood: str | None
    delegate_bytes: int = 0  # the heap of its XNNPACK delegates, were it the only method loaded
    delegate_parts: DelegateParts = field(default_factory=DelegateParts)
    unread_delegates: tuple[UnreadDelegate, ...] = ()


class MethodEstimator:
    """Estimates the methods of one program."""

    def __init__(self, program: p.Program, target: Target, weights: Weights, shared_bytes: int) -> None:
        self._program, self._target, self._weights, self._shared_bytes = program, target, weights, shared_bytes
        self._state: dict[str, State] = {}  # of the methods estimated so far that are understood

    def estimate(self, method: p.Method, allocator_bytes: int, xnnpack: MethodDelegates) -> MethodEstimate:
        program, target = self._program, self._target
        try:
            self._state[method.name], not_understood = find_state(program, method, self._shared_bytes), None
        except SnugfitError as error:
            not_understood = str(error)
        scratch_is_known = not operators_with_unknown_scratch(method) and (
            target.kernels in KNOWN_LIBRARIES or not method.operators
        )
        uncounted = uncounted_backends(method, xnnpack)
        # XNNPACK takes nothing from the temp allocator.
        others = (d for d in method.delegates if d.backend != XNNPACK or xnnpack.unread)
        scratch_is_known &= all(delegate_scratch_bytes(program, d) is not None for d in others)
        if_counted = Certainty.ESTIMATED if method.delegates else Certainty.EXACT
        return MethodEstimate(
            name=method.name,
            method_allocator_bytes=allocator_bytes,
            method_allocator_certainty=Certainty.UNKNOWN if uncounted else if_counted,
            arenas=tuple(self._arena(method, mem_id) for mem_id in method.mem_ids),
            scratch_bytes=method_scratch_bytes(program, method),
            scratch_certainty=Certainty.EXACT if scratch_is_known else Certainty.UNKNOWN,
            loading_temp_bytes=loading_temp_bytes(method, target.pointer_bits) if target.has_temp_allocator else 0,
            constant_bytes=sum(map(sum, constant_blocks(program, self._weights, [method]).values())),
            caller_tensors=caller_tensors(method),
            delegates=tuple(dict.fromkeys(delegate.backend for delegate in method.delegates)),
            not_understood=not_understood,
            delegate_bytes=xnnpack.parts.heap,
            delegate_parts=xnnpack.parts,
            unread_delegates=xnnpack.unread,
        )

    def overwritten_state(self) -> tuple[str, str] | None:
        """Were arenas shared: a method that keeps state, and one that has other tensors in its place."""
        for owner in (method for method in self._program.methods if method.name in self._state):
            ours = {(tensor.name, tensor.allocation) for tensor in _tensors(owner) if tensor.name}
            for mem_id, ranges in self._state[owner.name].ranges.items():
                if self._shared_bytes and mem_id == SHARED_MEM_ID:
                    continue
                for other in self._program.methods:
                    if other is not owner and _intrudes(other, mem_id, owner.arena_device(mem_id), ranges, ours):
                        return owner.name, other.name
        return None

    def _arena(self, method: p.Method, mem_id: int) -> ArenaEstimate:
        bank, device = self._target.bank_with_id(mem_id), method.arena_device(mem_id)
        state = self._state.get(method.name)
        kept = sum(stop - start for start, stop in state.ranges.get(mem_id, ())) if state else None
        return ArenaEstimate(
            mem_id,
            device,
            method.arena_sizes[mem_id],
            arena_alignment(self._target, mem_id),
            bank.name if bank and bank.device == device else None,
            kept,
            Certainty.UNKNOWN if not state else Certainty.ESTIMATED if kept and state.guessed else Certainty.EXACT,
            shared_state=bool(self._shared_bytes and mem_id == SHARED_MEM_ID and method.arena_sizes[mem_id]),
        )


def caller_tensors(method: p.Method) -> tuple[CallerTensor, ...]:
    views = {index for index, operator in enumerate(method.operators) if str(operator) == s.VIEW}
    borrowed = set()  # unplanned, but pointed at another tensor's bytes
    for instruction in (i for chain in method.chains for i in chain.instructions):
        if isinstance(instruction, p.Move):
            borrowed.add(instruction.destination)
        elif isinstance(instruction, p.KernelCall) and instruction.operator in views:
            borrowed.update(instruction.args[-1:])
    names = {index: f"input:{number}" for number, index in enumerate(method.inputs)}
    for number, index in enumerate(method.outputs):
        if index not in borrowed:
            names.setdefault(index, f"output:{number}")
    return tuple(
        CallerTensor(names.get(index) or f"state:{tensor.name}", tensor.describe(), tensor.device, tensor.nbytes)
        for index, tensor in enumerate(method.values)
        if isinstance(tensor, p.Tensor) and not tensor.allocation and not tensor.is_constant
        if index in names or (tensor.name and index not in borrowed)
    )


def _tensors(method: p.Method) -> list[p.Tensor]:
    return [value for value in method.values if isinstance(value, p.Tensor)]


def _intrudes(
    method: p.Method,
    mem_id: int,
    device: Device,
    ranges: list[tuple[int, int]],
    same: set[tuple[str, p.Allocation | None]],
) -> bool:
    if mem_id not in method.mem_ids or method.arena_device(mem_id) != device:
        return False
    tensors = _tensors(method)
    common = {tensor.allocation for tensor in tensors if (tensor.name, tensor.allocation) in same}
    used = merged(
        (place.offset, place.offset + tensor.nbytes)
        for tensor in tensors
        if (place := tensor.allocation) and place.mem_id == mem_id and place not in common
    )
    return any(max(low, start) < min(high, stop) for low, high in used for start, stop in ranges)
