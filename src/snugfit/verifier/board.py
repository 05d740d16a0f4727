"""Does a file keep to a target's banks and pins?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from snugfit.footprint.banks import bank_usage
from snugfit.ops.pins import PinnedTensor
from snugfit.ops.sharing import SHARED_MEM_ID
from snugfit.pte.program import Method, Program, Tensor
from snugfit.target import Pin, Target
from snugfit.verifier.findings import Finding
from snugfit.verifier.terms import Place


def _places(method: Method) -> Iterator[tuple[int, Tensor, Place]]:
    for index, value in enumerate(method.values):
        if isinstance(value, Tensor) and value.allocation and value.nbytes:
            start = value.allocation.offset
            yield index, value, Place(value.allocation.mem_id, start, start + value.nbytes)


def check_banks(program: Program, target: Target) -> Iterator[Finding]:
    if not target.banks:
        return
    for method in program.methods:
        for mem_id in (mem_id for mem_id in method.mem_ids if method.arena_sizes[mem_id]):
            bank, device = target.bank_with_id(mem_id), method.arena_device(mem_id)
            if bank.device != device if bank else any(other.device == device for other in target.banks):
                yield Finding("bank", method.name, f"the target has no bank on {device} for arena {mem_id}")
        for index, tensor, place in _places(method):
            if not (bank := next((bank for bank in target.banks if bank.mem_id == place.space), None)):
                continue
            what = f"value {index} ({tensor.describe()}) at offset {place.start} of {bank.name}"
            if bank.alignment > 16 and place.start % bank.alignment:
                yield Finding("bank", method.name, f"{what} is not aligned to {bank.alignment}", None, (index,))
            for start, stop in bank.reserved:
                if place.overlaps(Place(place.space, start, stop)):
                    yield Finding(
                        "bank", method.name, f"{what} is in the reserved range [{start}, {stop}]", None, (index,)
                    )
    for usage in bank_usage(program, target):
        if usage.available is not None and usage.excess > 0:
            message = (
                f"{usage.name} needs {usage.required:,} bytes and has {usage.available:,}: {usage.excess:,} too many"
            )
            yield Finding("capacity", None, message)


def obeys(pin: Pin, place: Place, target: Target) -> bool:
    if any(target.bank(name).mem_id == place.space for name in pin.not_in):
        return False
    return pin.bank is None or (place.space == target.bank(pin.bank).mem_id and pin.offset in (None, place.start))


def check_pins(program: Program, pinned: Sequence[PinnedTensor], target: Target) -> Iterator[Finding]:
    places = {(m.name, index): place for m in program.methods for index, _, place in _places(m)} if pinned else {}
    for found in pinned:
        place = places.get((found.method, found.value))
        if place and not obeys(found.pin, place, target):
            message = f"pin {found.pin.match!r} is not met: value {found.value} is in {place}"
            yield Finding("pin", found.method, message, found.instruction, (found.value,))


def check_state_apart(program: Program, state: Mapping[str, Sequence[Place]], shared_bytes: int) -> Iterator[Finding]:
    """When methods share arenas, none may touch another's state."""
    shared = Place(SHARED_MEM_ID, 0, shared_bytes)
    for method in program.methods:
        foreign = [(name, p) for name, places in state.items() if name != method.name for p in places]
        for index, tensor, place in _places(method):
            for name, other in foreign:
                if place.overlaps(other) and not place.overlaps(shared):
                    message = f"value {index} ({tensor.describe()}) overlaps the state of {name!r} in {other}"
                    yield Finding("overlap", method.name, message, None, (index,))
                    break
