"""Memory that a program needs and that RAM leaves out. A verdict of "fits" is qualified by all of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from snugfit.device import CPU, Device
from snugfit.errors import UnsupportedError
from snugfit.footprint.ethos_u import ETHOS_U_BACKENDS, MemoryMode, memory_mode, read_stream
from snugfit.footprint.methods import Certainty
from snugfit.footprint.payloads import CUDA
from snugfit.footprint.scratch import operators_with_unknown_scratch
from snugfit.footprint.weights import Weights, delegate_device, stored_weights
from snugfit.footprint.xnnpack.heap import method_delegates
from snugfit.formats.program import Delegate, Program
from snugfit.formats.xnnpack.graph import BACKEND as XNNPACK
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.target import KNOWN_LIBRARIES, Target

_PRIVATE = {
    **dict.fromkeys(ETHOS_U_BACKENDS, "its driver state and a small handle on the heap"),
    CUDA: "its intermediate tensors and kernels",
    "VulkanBackend": "its GPU buffers, staging memory and share of the method allocator",
}
_NAMED_OPERATORS = 3


@dataclass(frozen=True)
class Uncounted:
    what: str
    device: Device
    bytes: int | None = None  # None is unknown, never zero

    @property
    def description(self) -> str:
        return self.what if self.device.is_cpu else f"{self.what}, on {self.device}"


def certainty_on(device: Device, unknown: Sequence[Uncounted], *, is_modelled: bool) -> Certainty:
    """A delegate on any device takes from the host's allocators too. Only the host has a part that is modelled."""
    if any(device in (CPU, item.device) for item in unknown):
        return Certainty.UNKNOWN
    return Certainty.ESTIMATED if is_modelled and device.is_cpu else Certainty.EXACT


def find_unknown(program: Program, target: Target, weights: Weights) -> tuple[Uncounted, ...]:
    """All that makes RAM a lower bound."""
    found = [item for method in program.methods for d in method.delegates for item in _of_delegate(program, d)]
    found += _of_xnnpack(program, target)
    if operators := sorted({name for method in program.methods for name in operators_with_unknown_scratch(method)}):
        more = len(operators) - _NAMED_OPERATORS
        names = ", ".join(operators[:_NAMED_OPERATORS]) + (f" and {more} more" if more > 0 else "")
        found.append(Uncounted(f"scratch that {names} may take from the temp allocator", CPU))
    if target.kernels not in KNOWN_LIBRARIES and any(method.operators for method in program.methods):
        found.append(Uncounted(f"scratch that {target.kernels} kernels may take from the temp allocator", CPU))
    if program.unknown:
        found.append(Uncounted(f"whatever needs memory in {program.unknown[0]}, which is not understood", CPU))
    if target.weights and any(m.delegates for m in program.methods) and stored_weights(program, weights).missing:
        found.append(Uncounted("delegates' weights in a .ptd that was not found (name it with --data)", CPU))
    return tuple(dict.fromkeys(found))


def _of_xnnpack(program: Program, target: Target) -> Iterator[Uncounted]:
    unread = [each for method in program.methods for each in method_delegates(program, method, target).unread]
    if unread:
        first = unread[0]
        which = f"delegate {first.delegate} of method {first.method!r} ({first.reason})"
        more = f", and of {len(unread) - 1} more" if unread[1:] else ""
        yield Uncounted(f"{XNNPACK}: the workspace and packed weights of {which}{more}", CPU)
    for delegate in (delegate for method in program.methods for delegate in method.delegates):
        with contextlib.suppress(UnsupportedError):
            if unknown := graph_of(program, delegate).unknown:
                yield Uncounted(f"{XNNPACK}: whatever needs memory in {unknown[0]}, which is not understood", CPU)


def _of_delegate(program: Program, delegate: Delegate) -> Iterator[Uncounted]:
    if delegate.backend == XNNPACK:
        return
    private = _PRIVATE.get(delegate.backend, "its private workspace and share of the allocators")
    yield Uncounted(f"{delegate.backend}: {private}", delegate_device(delegate))
    if delegate.backend in ETHOS_U_BACKENDS:
        yield from (Uncounted(f"{delegate.backend}: {what}", CPU) for what in _of_ethos_u(program, delegate))


def _of_ethos_u(program: Program, delegate: Delegate) -> Iterator[str]:
    stream, mode = read_stream(program, delegate), memory_mode(delegate)
    if stream is None:
        yield "scratch of a delegate whose data is damaged or of a later format"
    if mode is MemoryMode.DEDICATED_SRAM:
        yield "the fast scratch of its Dedicated_Sram mode"
    if mode is MemoryMode.CUSTOM:
        yield "whatever else its custom memory mode puts in RAM"
    if mode is MemoryMode.SRAM_ONLY and stream and not all(map(program.named, stream.keys)):
        yield "the part of its network that is in a .ptd, which Sram_Only mode needs in SRAM"
