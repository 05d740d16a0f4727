"""Does a file keep to a target's banks and pins?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from snugfit.footprint.banks import ARENA, bank_usage
from snugfit.footprint.weights import Weights
from snugfit.formats.program import Program, Tensor
from snugfit.ops.pins import PinnedTensor
from snugfit.target import Pin, Target
from snugfit.verifier.findings import Finding
from snugfit.verifier.places import planned_places
from snugfit.verifier.terms import Place


def check_places(program: Program, target: Target) -> Iterator[Finding]:
    """Alignment and reserved ranges. Up to 16 bytes, a view inside a tensor needs only its element's alignment."""
    banks = {bank.mem_id: bank for bank in target.banks if bank.reserved or bank.alignment > 16}
    for method in program.methods if banks else ():
        for index, tensor, place in planned_places(method):
            if not isinstance(place.space, int) or not (bank := banks.get(place.space)):
                continue
            misaligned = bank.alignment > 16 and place.start % bank.alignment
            faults = [f"is not aligned to {bank.alignment}"] if misaligned else []
            faults += (
                f"is in the reserved range [{start}, {stop}]"
                for start, stop in bank.reserved
                if place.overlaps(Place(place.space, start, stop))
            )
            for fault in faults:
                message = f"value {index} ({tensor.describe()}) at offset {place.start} of {bank.name} {fault}"
                yield Finding("bank", method.name, message, None, (index,))


def check_banks(program: Program, target: Target, weights: Weights | None = None) -> Iterator[Finding]:
    yield from check_places(program, target)
    for number, usage in enumerate(bank_usage(program, target, weights)):
        if number >= len(target.banks):
            yield Finding("bank", None, usage.problem or usage.name)
        elif usage.excess:
            needs = f"{usage.name} needs {usage.required:,} bytes and has {usage.available:,}"
            yield Finding("capacity", None, f"{needs}: {usage.excess:,} too many")


def obeys(pin: Pin, place: Place, target: Target) -> bool:
    if any(target.bank(name).mem_id == place.space for name in pin.not_in):
        return False
    return pin.bank is None or (place.space == target.bank(pin.bank).mem_id and pin.offset in (None, place.start))


def check_pins(program: Program, pinned: Sequence[PinnedTensor], target: Target) -> Iterator[Finding]:
    methods = {method.name: method for method in program.methods}
    places = (
        {(m.name, index): place for m in program.methods for index, _, place in planned_places(m)} if pinned else {}
    )
    for found in pinned:
        for index in found.holders:
            place, value = places.get((found.method, index)), methods[found.method].values[index]
            if place and not obeys(found.pin, place, target):
                bank = next((bank.name for bank in target.banks if bank.mem_id == place.space), f"arena {place.space}")
                where = f"at offset {place.start} of {bank}"
            elif not place and found.pin.bank and isinstance(value, Tensor) and value.nbytes:
                where = "in no arena"
            else:
                continue
            message = f"pin {found.pin.match!r} is not met: value {index} is {where}"
            yield Finding("pin", found.method, message, found.instruction, (index,))


def check_addresses(program: Program, pinned: Sequence[PinnedTensor], target: Target) -> Iterator[Finding]:
    """An offset counts from the start of an arena, and only one arena can be at the start of a bank."""
    fixed = {(f.method, target.bank(f.pin.bank).name): f.pin for f in pinned if f.pin.bank and f.pin.offset is not None}
    for usage in bank_usage(program, target) if fixed else ():
        for slot in (slot for slot in usage.slots if slot.kind == ARENA and slot.offset):
            for name in (name for name in slot.methods if (name, usage.name) in fixed):
                yield Finding(
                    "pin",
                    name,
                    f"the offset of pin {fixed[name, usage.name].match!r} counts from this method's arena, which "
                    f"starts at byte {slot.offset:,} of {usage.name}; to count from the bank's start, set "
                    "share_arenas = true, or give the bank's offset pins to one method with method = ...",
                )
