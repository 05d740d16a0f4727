"""A program's RAM, how certain that is, and what it leaves out. Every verb and report takes all three from here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from snugfit.device import CPU, Device
from snugfit.footprint.banks import BankUsage, bank_usage
from snugfit.footprint.devices import DeviceEstimate, estimate_devices
from snugfit.footprint.method_allocator import loading_temp_bytes
from snugfit.footprint.methods import Certainty
from snugfit.footprint.scratch import scratch_bytes
from snugfit.footprint.scratch_room import find_scratch_room
from snugfit.footprint.uncounted import Uncounted, certainty_on, find_unknown
from snugfit.footprint.weights import Weights, stored_weights
from snugfit.formats.program import Program
from snugfit.target import Target

LOADING_TEMP = "the temp allocator's use while a method loads"


@dataclass(frozen=True)
class RamFigure:
    """With a certainty of "unknown", `bytes` is a lower bound, and `unknown` says why."""

    bytes: int = 0  # over all devices
    certainty: Certainty = Certainty.EXACT
    estimated_bytes: int = 0  # the part that is XNNPACK's, which is modelled
    uncounted: tuple[Uncounted, ...] = ()  # all that it leaves out
    unknown: tuple[Uncounted, ...] = ()  # those of them that have neither a size nor an allowance

    def certainty_on(self, device: Device) -> Certainty:
        return certainty_on(device, self.unknown, is_modelled=bool(self.estimated_bytes))

    def certainty_in(self, bank: BankUsage) -> Certainty:
        """Arenas and weights are exact. What is unknown or modelled goes with the allocators."""
        has_allocators = bank.method_allocator or bank.scratch or bank.delegates or not bank.device.is_cpu
        return self.certainty_on(bank.device) if has_allocators else Certainty.EXACT


class Needs(NamedTuple):
    ram: RamFigure
    devices: tuple[DeviceEstimate, ...]
    banks: tuple[BankUsage, ...]


def ram_figure(
    program: Program, target: Target, weights: Weights, file_bytes: int, budget: int | None = None
) -> RamFigure:
    return find_needs(program, target, weights, file_bytes, budget).ram


def find_needs(
    program: Program,
    target: Target,
    weights: Weights,
    file_bytes: int,
    budget: int | None = None,
    gpu_memory: int | None = None,
    free_bytes: Callable[[Device], int | None] = lambda _: None,
) -> Needs:
    """The limits change only what is worth naming as not counted."""
    unknown = find_unknown(program, target, weights)
    devices = estimate_devices(program, target, weights, unknown, free_bytes)
    host, banks = devices[0], bank_usage(program, target, weights)
    uncounted = [*unknown, *_outside_ram(devices, gpu_memory)]
    uncounted += _outside_banks(target, host, file_bytes, stored_weights(program, weights).in_file)
    if target.has_temp_allocator and not find_scratch_room(program, target).room:
        loading = max((loading_temp_bytes(method, target.pointer_bits) for method in program.methods), default=0)
        uncounted += loading_temp(target, loading - scratch_bytes(program), banks, budget, host.ram_bytes)
    total = sum(device.ram_bytes for device in devices)
    figure = RamFigure(total, host.ram_certainty, host.delegate_parts.total, tuple(uncounted), unknown)
    return Needs(figure, devices, banks)


def loading_temp(
    target: Target, need: int, banks: Sequence[BankUsage], budget: int | None, host_ram: int
) -> list[Uncounted]:
    """It is needed only while loading, so it may be on the stack; it is named where a pool has no room for it."""
    home = target.host_bank(target.temp_allocator)
    spare = [b.available - b.required for b in banks if home and b.name == home.name and b.available is not None]
    spare += [] if budget is None else [budget - host_ram]
    return [Uncounted(LOADING_TEMP, CPU, need)] if any(0 <= room < need for room in spare) else []


def _outside_ram(devices: Sequence[DeviceEstimate], gpu_memory: int | None) -> Iterator[Uncounted]:
    for each in (each for each in devices if each.caller_bytes):
        yield Uncounted("unplanned tensors that the caller supplies", each.device, each.caller_bytes)
    for gpu in devices:
        if gpu.cuda and gpu_memory is not None:
            yield Uncounted("whatever the context and the kernels' workspaces take beyond their allowances", gpu.device)
        elif gpu.cuda:
            what = "weights, allocation granularity and the allowances for context and workspaces"
            yield Uncounted(what, gpu.device, gpu.cuda.total_bytes - gpu.arena_bytes)


def _outside_banks(target: Target, host: DeviceEstimate, file_bytes: int, weight_bytes: int) -> Iterator[Uncounted]:
    if target.weights and file_bytes > weight_bytes:
        yield Uncounted("the rest of the file, if it is loaded with its weights", CPU, file_bytes - weight_bytes)
    elif target.banks and not target.host_bank(None):
        allocators = host.method_allocator_bytes + host.scratch_bytes + host.resident_bytes + host.delegate_bytes
        yield Uncounted("the allocators, as the target has no bank on the host", CPU, allocators)
    if host.resident_bytes and not target.weights:
        what = "the rest of the file, if all of it is put in RAM with its delegate data"
        yield Uncounted(what, CPU, max(0, file_bytes - host.resident_bytes))
