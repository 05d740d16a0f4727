"""What a process takes from a GPU beyond the bytes that it asks for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from snugfit.sizes import align_up

PAGE_BYTES = 2 << 20  # the driver maps memory in pages of this size, and packs small requests into one
CONTEXT_ALLOWANCE = 512 << 20  # it varies with the GPU, the driver and the kernels that are loaded
WORKSPACE_ALLOWANCE = 64 << 20  # cuBLAS and cuDNN
_SMALL_REQUEST = 1 << 20
_SMALL_ALIGNMENT = 512
_CONSTANT_ALIGNMENT = 256  # snugfit's runtime uploads all constants into one allocation


@dataclass(frozen=True)
class CudaEstimate:
    """All are estimates. `allocated_bytes` is what the driver should report as taken by arenas and weights."""

    granularity_bytes: int
    allocated_bytes: int
    context_bytes: int
    workspace_bytes: int
    total_bytes: int
    free_bytes: int | None = None  # on this machine's GPU, with a context already made; None without one
    fits_free_memory: bool | None = None


def estimate_cuda(
    arenas: list[int], constants: list[int], delegate_weights: list[int], free_bytes: int | None = None
) -> CudaEstimate:
    uploaded = sum(align_up(size, _CONSTANT_ALIGNMENT) for size in constants)
    allocated = mapped_bytes([*arenas, uploaded, *delegate_weights])
    return CudaEstimate(
        allocated - sum(arenas) - sum(constants) - sum(delegate_weights),
        allocated,
        CONTEXT_ALLOWANCE,
        WORKSPACE_ALLOWANCE,
        allocated + CONTEXT_ALLOWANCE + WORKSPACE_ALLOWANCE,
        free_bytes,
        # Asking the driver made a context, so the free bytes have paid for one already.
        None if free_bytes is None else allocated + WORKSPACE_ALLOWANCE <= free_bytes,
    )


def mapped_bytes(requests: Iterable[int]) -> int:
    """What the driver maps for these allocations."""
    total = room = 0
    for size in requests:
        if size > _SMALL_REQUEST:
            total += align_up(size, PAGE_BYTES)
            continue
        size = align_up(size, _SMALL_ALIGNMENT)
        if size > room:
            total, room = total + PAGE_BYTES, PAGE_BYTES
        room -= size
    return total
