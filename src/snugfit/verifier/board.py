"""Does a file keep to a target's banks and pins?"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from snugfit.footprint.banks import ARENA, bank_usage
from snugfit.footprint.weights import Weights
from snugfit.formats.program import Method, Program, Tensor
from snugfit.ops.pins import PinnedTensor
from snugfit.ops.sharing import SHARED_MEM_ID
from snugfit.ranges import RangeMap
from snugfit.target import Pin, Target
from snugfit.verifier.findings import Finding
from snugfit.verifier.terms import Place


def planned_places(method: Method) -> Iterator[tuple[int, Tensor, Place]]:
    for index, value in enumerate(method.values):
        if isinstance(value, Tensor) and value.allocation and value.nbytes:
            start = value.allocation.offset
            yield index, value, Place(value.allocation.mem_id, start, start + value.nbytes)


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


def named_places(method: Method) -> dict[str, Place]:
    """The runtime finds the first tensor of a name."""
    return {tensor.name: place for _, tensor, place in reversed(list(planned_places(method))) if tensor.name}


def held_jointly(first: Method, second: Method) -> dict[str, Place]:
    """The bytes that both methods have under one name at one offset."""
    ours, theirs = named_places(first), named_places(second)
    return {
        name: place._replace(stop=min(place.stop, other.stop))
        for name, place in ours.items()
        if (other := theirs.get(name)) and (other.space, other.start) == (place.space, place.start)
    }


def own_part(place: Place, joint: Iterable[Place]) -> list[Place]:
    covered: RangeMap[bool] = RangeMap()
    for other in filter(place.overlaps, joint):
        covered.assign(other.start, other.stop, True)
    return [Place(place.space, start, stop) for start, stop in covered.gaps(place.start, place.stop)]


def check_state_apart(
    program: Program,
    state: Mapping[str, Sequence[Place]],
    shared_bytes: int,
    *,
    share_arenas: bool,
    original: Program | None = None,
) -> Iterator[Finding]:
    """In a buffer that methods share, none may touch another's own state. Of a method not in `state`, all may be."""
    if len(program.methods) < 2 or not (share_arenas or shared_bytes):
        return
    private = [
        (method.name, place)
        for method in program.methods
        for place in (state[method.name] if method.name in state else [p for _, _, p in planned_places(method)])
        if share_arenas or place.space == SHARED_MEM_ID
    ]
    private = [
        (name, Place(p.space, max(p.start, shared_bytes), p.stop) if p.space == SHARED_MEM_ID else p)
        for name, p in private
        if p.space != SHARED_MEM_ID or p.stop > shared_bytes
    ]
    before = {method.name: method for method in (original or program).methods}
    for method in program.methods:
        joint: dict[str, list[Place]] = defaultdict(list)
        for owner in program.methods if share_arenas else ():
            meant = held_jointly(before.get(method.name, method), before.get(owner.name, owner))
            joint[owner.name] = [place for name, place in held_jointly(method, owner).items() if name in meant]
        foreign = [
            (name, part) for name, place in private if name != method.name for part in own_part(place, joint[name])
        ]
        for index, tensor, place in planned_places(method) if foreign else ():
            for name, other in foreign:
                if place.overlaps(other):
                    what = "the state" if name in state else "what may be state"
                    message = f"value {index} ({tensor.describe()}) overlaps {what} of {name!r} in {other}"
                    yield Finding("overlap", method.name, message, None, (index,))
                    break
