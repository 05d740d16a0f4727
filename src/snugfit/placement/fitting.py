"""Fit arenas and allocators into the same banks. The method allocator depends on the offsets, so they take turns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from snugfit.errors import DoesNotFitError, InputError, suggest
from snugfit.footprint.banks import ARENA, METHOD_ALLOCATOR, BankUsage, bank_usage
from snugfit.footprint.weights import Weights
from snugfit.formats.methods import SHARED_MEM_ID, arena_size
from snugfit.formats.program import DEVICE_TYPES, Program
from snugfit.ir.model import ALIGNMENT
from snugfit.ops.sharing import shared_state_bytes
from snugfit.ranges import merged
from snugfit.sizes import align_up
from snugfit.target import Bank, Target

_ATTEMPTS = 8


class Placed(Protocol):
    @property
    def program(self) -> Program: ...


P = TypeVar("P", bound=Placed)


def fit(place: Callable[[Mapping[int, int]], P], target: Target, weights: Weights) -> tuple[P, str | None]:
    """What fits; or else what `place` gives for unlimited banks, and why it does not.

    `place` takes the room that arenas have in each bank, by mem_id, and raises DoesNotFitError.
    """
    for bank in target.banks:
        if bank.device.type not in DEVICE_TYPES:
            hint = suggest(bank.device.type, DEVICE_TYPES)
            raise InputError(f"bank {bank.name!r}: a program cannot name the device {bank.device}{hint}")
    loose = place({})
    usages = bank_usage(loose.program, target, weights)
    if all(usage.fits for usage in usages):
        return loose, None
    sized = [(bank, usage) for bank, usage in zip(target.banks, usages, strict=False) if bank.size is not None]
    room = {bank.mem_id: _room(bank, usage) for bank, usage in sized}
    try:
        for bank, _ in sized:
            if room[bank.mem_id] < 0:
                raise DoesNotFitError(f"{bank.name} is too small even with no arena in it")
        for attempt in range(_ATTEMPTS):
            placed = place(room)
            if not (over := [usage for usage in bank_usage(placed.program, target, weights) if not usage.fits]):
                return placed, None
            for usage in over:
                if usage.problem:
                    raise DoesNotFitError(usage.problem)
                arenas = sum(slot.size for slot in usage.slots if slot.kind == ARENA)
                # Where reserved ranges leave the bank in pieces, the excess does not say how much must go.
                step = max(min(align_up(usage.excess, ALIGNMENT), arenas // 4), ALIGNMENT << attempt)
                room[usage.mem_id] = max(min(room[usage.mem_id], arenas + usage.padding) - step, 0)
        raise DoesNotFitError(f"{over[0].name} is short of {over[0].excess:,} bytes")
    except DoesNotFitError as error:
        return loose, "; ".join([str(error), *filter(None, (_overheads(usage) for _, usage in sized))])


def _overheads(usage: BankUsage) -> str:
    pools = [f"{slot.kind.replace('_', ' ')} {slot.size:,}" for slot in usage.slots if slot.kind != ARENA]
    return f"{usage.name} has {usage.available:,} bytes and also holds: {', '.join(pools)}" if pools else ""


def _room(bank: Bank, usage: BankUsage) -> int:
    """Where the arenas must end for the other pools to fit above them, each in one piece."""
    edges = [0, *(edge for span in merged(bank.reserved) for edge in span), bank.size or 0]
    gaps = [[align_up(start, ALIGNMENT), stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
    room = bank.size or 0
    for slot in reversed([slot for slot in usage.slots if slot.kind != ARENA]):
        gap = next((gap for gap in reversed(gaps) if gap[1] - gap[0] >= slot.size), None)
        if gap is None:
            return -1
        gap[1] -= slot.size
        gap[1] -= gap[1] % (1 if slot.kind == METHOD_ALLOCATOR else ALIGNMENT)
        room = min(room, gap[1])
    return room


def told_apart(program: Program, movable: Sequence[str]) -> Program:
    """Private state in arenas that happen to be equal would be taken for shared state, and counted once."""
    methods = list(program.methods)
    users = [at for at, method in enumerate(methods) if arena_size(method, SHARED_MEM_ID) and method.name in movable]
    if not users or not shared_state_bytes(program):
        return program
    sizes = list(methods[users[0]].arena_sizes)
    sizes[SHARED_MEM_ID] += ALIGNMENT
    methods[users[0]] = replace(methods[users[0]], arena_sizes=tuple(sizes))
    return replace(program, methods=tuple(methods))
