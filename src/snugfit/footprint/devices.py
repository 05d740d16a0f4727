"""What a whole program needs on each device, with all its methods loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from snugfit.device import CPU, Device
from snugfit.footprint.breakdown import allocator_pool
from snugfit.footprint.cuda import CudaEstimate, estimate_cuda
from snugfit.footprint.methods import Certainty, caller_tensors
from snugfit.footprint.ram import arena_buffers, arena_totals, measure_ram
from snugfit.footprint.uncounted import Uncounted, certainty_on
from snugfit.footprint.weights import Weights, constant_blocks, delegate_device, delegate_weight_blocks
from snugfit.footprint.xnnpack.results import DelegateParts
from snugfit.formats.program import Program
from snugfit.target import Target


@dataclass(frozen=True)
class DeviceEstimate:
    device: Device
    arena_bytes: int
    method_allocator_bytes: int
    scratch_bytes: int
    ram_bytes: int  # those three, `resident_bytes`, `delegate_bytes`, and any padding between arenas
    ram_certainty: Certainty
    ram_bytes_separate: int  # if each method has arenas of its own
    ram_bytes_shared: int  # if they all run in the same ones
    weight_bytes: int  # constant tensors that are read on this device, and what CUDA delegates upload to it
    weight_certainty: Certainty
    caller_bytes: int
    cuda: CudaEstimate | None = None
    resident_bytes: int = 0  # delegate data that must lie in RAM
    delegate_bytes: int = 0  # the heap of XNNPACK delegates at its peak, estimated
    delegate_parts: DelegateParts = field(default_factory=DelegateParts)


def estimate_devices(
    program: Program,
    target: Target,
    weights: Weights,
    unknown: Sequence[Uncounted],
    free_bytes: Callable[[Device], int | None],
) -> tuple[DeviceEstimate, ...]:
    """The host comes first."""
    ram, buffers = measure_ram(program, target), arena_buffers(program, target)
    other_way = replace(ram, arenas=arena_totals(program, replace(target, share_arenas=not target.share_arenas)))
    separate, shared = (other_way, ram) if target.share_arenas else (ram, other_way)
    constants = constant_blocks(program, weights, program.methods)
    uploaded = delegate_weight_blocks(program, weights)
    callers = [tensor for method in program.methods for tensor in caller_tensors(method)]
    delegated = {delegate_device(delegate) for method in program.methods for delegate in method.delegates}

    estimates = []
    for device in [CPU, *sorted({*ram.by_device(), *constants, *delegated, *(t.device for t in callers)} - {CPU})]:
        on_host = device == CPU
        arenas = [buffer.size for key, found in buffers.items() if key[1] == device for buffer in found]
        own, theirs = constants.get(device, []), uploaded.get(device, [])
        known = [size for size in theirs if size is not None]
        estimates.append(
            DeviceEstimate(
                device=device,
                arena_bytes=sum(arenas),
                method_allocator_bytes=allocator_pool(ram) if on_host else 0,
                scratch_bytes=ram.scratch if on_host else 0,
                ram_bytes=ram.by_device().get(device, 0),
                ram_certainty=certainty_on(device, unknown, is_modelled=bool(ram.delegates.total)),
                ram_bytes_separate=separate.by_device().get(device, 0),
                ram_bytes_shared=shared.by_device().get(device, 0),
                weight_bytes=sum(own) + sum(known),
                weight_certainty=Certainty.UNKNOWN if None in theirs else Certainty.EXACT,
                caller_bytes=sum(tensor.bytes for tensor in callers if tensor.device == device),
                cuda=estimate_cuda(arenas, own, known, free_bytes(device)) if device.type == "cuda" else None,
                resident_bytes=ram.resident if on_host else 0,
                delegate_bytes=ram.delegates.heap if on_host else 0,
                delegate_parts=ram.delegates if on_host else DelegateParts(),
            )
        )
    return tuple(estimates)
