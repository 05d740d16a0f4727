"""Give every slot of a draft an arena and an offset."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from snugfit import solver
from snugfit.audit import board
from snugfit.device import CPU, Device
from snugfit.errors import DoesNotFitError, InputError, ProofError
from snugfit.export.claims import stock_claims
from snugfit.export.lives import Lives
from snugfit.export.pins import about_node
from snugfit.export.slots import Draft, DraftMethod, Slot
from snugfit.formats.delegates import arena_padding
from snugfit.formats.program import Allocation, Method, Program, Tensor
from snugfit.ops.pins import PinnedTensor, find_pinned
from snugfit.ops.sharing import SHARED_MEM_ID
from snugfit.placement.fitting import fit, told_apart
from snugfit.placement.packing import Packer, unlisted_bank
from snugfit.placement.pins import Demand, combine_pins
from snugfit.placement.tenants import Tenant
from snugfit.target import Bank, Target

Family = list[Slot]  # the outermost slot, and then all that lie inside it


@dataclass(frozen=True)
class Layout:
    program: Program
    places: dict[Slot, Allocation]


def place(draft: Draft, target: Target, alignment: int, time_limit: float | None) -> Layout:
    """Raise DoesNotFitError if the target cannot be met."""
    pinned = _attach_pins(draft, target)
    layout, misfit = fit(_Arenas(draft, target, alignment, time_limit).place, target, {})
    if misfit:
        raise DoesNotFitError(f"it does not fit the target: {misfit}")
    for finding in (*board.check_banks(layout.program, target), *board.check_pins(layout.program, pinned, target)):
        raise ProofError(f"the plan failed its check, which is a bug in snugfit: {finding}")
    for finding in board.check_addresses(layout.program, pinned, target):
        warnings.warn(str(finding), stacklevel=1)
    return layout


def _attach_pins(draft: Draft, target: Target) -> list[PinnedTensor]:
    pinned = find_pinned(draft.program, target.pins)
    for pin, node in (entry for method in draft.methods for entry in method.node_pins.items()):
        try:
            replace(target, pins=(pin,))  # checks its banks and its offset
            pinned += find_pinned(draft.program, (pin,))
        except InputError as error:
            raise about_node(error, node) from None
    slots = {method.method.name: method.slot_of for method in draft.methods}
    for found in pinned:
        for slot in map(slots[found.method].get, found.holders):
            if slot:
                slot.pins.append(found.pin)
            elif found.pin.bank:
                raise InputError(f"pin {found.pin.match!r} names a tensor that is not always in an arena")
    return pinned


def _families(slots: Sequence[Slot]) -> list[Family]:
    families = {slot: [slot] for slot in slots if not slot.inside}
    for slot in (slot for slot in slots if slot.inside):
        families[slot.locate()[0]].append(slot)
    return list(families.values())


class _Arenas:
    def __init__(self, draft: Draft, target: Target, alignment: int, time_limit: float | None) -> None:
        self._draft, self._target, self._alignment = draft, target, alignment
        self._lives = {method.method.name: Lives(draft.program, method) for method in draft.methods}
        slots = [slot for method in draft.methods for slot in method.slots]
        shared = [family for family in _families(slots) if family[0].shared_as]
        self._common = SHARED_MEM_ID if shared else None
        self._devices = self._number_arenas(slots)
        self._shared = self._place_shared(shared)
        self._roots: dict[str, Slot] = {}
        groups = [draft.methods] if target.share_arenas else [[method] for method in draft.methods]
        taken = {SHARED_MEM_ID: max((at.offset + slot.size for slot, at in self._shared.items()), default=0)}
        tenants = [self._tenant(group) for group in groups]
        self._packer = Packer(tenants, taken, self._common, time_limit, stock_claims(draft, target))

    def place(self, room: Mapping[int, int]) -> Layout:
        roots = {self._roots[name]: at for packed in self._packer.pack(room) for name, at in packed.places.items()}
        roots |= self._shared
        places = {}
        for slot in (slot for method in self._draft.methods for slot in method.slots):
            root, offset = slot.locate()
            places[slot] = Allocation(roots[root].mem_id, roots[root].offset + offset)
        sizes = [self._sizes(method, places) for method in self._draft.methods]
        for arenas in sizes if self._common else ():  # equal sizes are all that marks the arena as shared
            arenas[SHARED_MEM_ID] = max(other.get(SHARED_MEM_ID, 0) for other in sizes)
        methods = [self._placed(m, places, arenas) for m, arenas in zip(self._draft.methods, sizes, strict=True)]
        program = replace(self._draft.program, methods=(*methods, *self._draft.program.methods[len(methods) :]))
        if self._target.banks and not (self._common or self._target.share_arenas):
            program = told_apart(program, list(self._lives))
        return Layout(program, places)

    def _sizes(self, draft: DraftMethod, places: Mapping[Slot, Allocation]) -> dict[int, int]:
        sizes = dict.fromkeys([1, *(bank.mem_id for bank in self._target.banks)], 0)
        padding = arena_padding(draft.method)
        for slot in draft.slots:
            at = places[slot]
            sizes[at.mem_id] = max(sizes.get(at.mem_id, 0), at.offset + slot.size + padding * bool(slot.size))
        return sizes

    def _placed(self, draft: DraftMethod, places: Mapping[Slot, Allocation], sizes: Mapping[int, int]) -> Method:
        values = tuple(
            replace(value, allocation=places[draft.slot_of[i]])
            if isinstance(value, Tensor) and value.allocation
            else value
            for i, value in enumerate(draft.method.values)
        )
        devices = sorted({(places[slot].mem_id, slot.device) for slot in draft.slots if not slot.device.is_cpu})
        arenas = tuple(sizes.get(mem_id, 0) for mem_id in range(max(sizes) + 1))
        return replace(draft.method, values=values, arena_sizes=arenas, arena_devices=tuple(devices) or None)

    def _number_arenas(self, slots: Sequence[Slot]) -> dict[Device, int]:
        """The arena of tensors with no preset, on each device for which the target has no banks."""
        owners = {bank.mem_id: bank.device for bank in self._target.banks}
        banked = set(owners.values())
        if self._common and not owners.setdefault(SHARED_MEM_ID, CPU).is_cpu:
            raise DoesNotFitError("the methods share state in arena 2, on the host, so its bank needs another mem_id")
        for slot in (slot for slot in slots if slot.preset is not None):
            if slot.device in banked and not self._target.bank_with_id(slot.preset or 0):
                raise InputError(f"{slot.name} has the preset mem_id {slot.preset}, and no bank of the target has it")
            if (owner := owners.setdefault(slot.preset or 1, slot.device)) != slot.device:
                raise InputError(f"{slot.name} is on {slot.device}, and its preset mem_id {slot.preset} on {owner}")
        defaults = {}
        for device in sorted({CPU, *(slot.device for slot in slots)} - banked):
            defaults[device] = 1 if device.is_cpu and owners.get(1, CPU).is_cpu else max([0, *owners]) + 1
            owners[defaults[device]] = device
        return defaults

    def _demand(self, family: Family, name: str) -> tuple[tuple[Bank, ...], Demand]:
        """The banks of a family's device, and what is asked of it there."""
        root, target = family[0], self._target
        presets = {slot.preset for slot in family if slot.preset}
        if len(presets) > 1:
            raise DoesNotFitError(f"{name} and what lies inside it have different preset mem_ids: {sorted(presets)}")
        pins = [(pin, slot.locate()[1]) for slot in family for pin in slot.pins]
        banks = tuple(bank for bank in target.banks if bank.device == root.device)
        if not banks:
            unlisted = replace(
                unlisted_bank(min(presets, default=self._devices[root.device]), root.device), alignment=1
            )
            return (unlisted,), combine_pins(pins, name, root.device, target)
        demand = combine_pins(pins, name, root.device, target)
        for bank in (bank for bank in banks if bank.mem_id in presets):
            if demand.bank not in (None, bank.name) or bank.name in demand.not_in:
                raise DoesNotFitError(f"the pins of {name} keep it out of {bank.name!r}, which its preset mem_id names")
            demand = demand._replace(bank=bank.name)
        unsuited = (bank.name for bank in banks if any(slot.locate()[1] % bank.alignment for slot in family))
        return banks, demand._replace(not_in=(*demand.not_in, *unsuited))

    def _place_shared(self, families: Sequence[Family]) -> dict[Slot, Allocation]:
        by_name: dict[str, Family] = defaultdict(list)
        for family in families:
            by_name[family[0].name] += family
        bank = self._target.bank_with_id(SHARED_MEM_ID) or replace(unlisted_bank(SHARED_MEM_ID, CPU), alignment=1)
        buffers = []
        for name, slots in by_name.items():
            demand = combine_pins([(pin, s.locate()[1]) for s in slots for pin in s.pins], name, CPU, self._target)
            presets = {slot.preset for slot in slots} - {None, SHARED_MEM_ID}
            if presets or demand.bank not in (None, bank.name) or bank.name in demand.not_in:
                raise DoesNotFitError(
                    f"{name} is shared, and so must be in arena 2; give mem_id = 2 to the bank that should hold it"
                )
            size = max(slot.size for slot in slots)
            buffers.append(
                solver.Buffer(name, size, 0, 1, alignment=self._alignment, offset=demand.offset, bank=bank.name)
            )
        solution = solver.solve(buffers, [solver.Bank(bank.name, alignment=bank.alignment, reserved=bank.reserved)])
        if not solution.found:
            raise DoesNotFitError(solution.reason)
        return {f[0]: Allocation(SHARED_MEM_ID, solution.placements[f[0].name].offset) for f in families}

    def _tenant(self, methods: Sequence[DraftMethod]) -> Tenant:
        """The methods follow each other in time, and their state lasts through them all."""
        lives = [self._lives[method.method.name] for method in methods]
        end, start = sum(each.duration for each in lives), 0
        problems: dict[tuple[Bank, ...], list[solver.Buffer]] = defaultdict(list)
        for method, each in zip(methods, lives, strict=True):
            for banks, buffer in self._buffers(method, each, start, end):
                problems[banks].append(buffer)
            start += each.duration

        def describe_time(time: int) -> str:
            for each in lives:
                if time < each.duration:
                    return each.describe_time(time)
                time -= each.duration
            return "the end"

        return Tenant(
            dict(problems),
            max(arena_padding(method.method) for method in methods),
            describe_time,
            methods=tuple(method.method.name for method in methods),
            ids={self._roots[buffer.id]: buffer.id for buffers in problems.values() for buffer in buffers},
        )

    def _buffers(
        self, method: DraftMethod, lives: Lives, start: int, end: int
    ) -> Iterator[tuple[tuple[Bank, ...], solver.Buffer]]:
        traffic, local = lives.traffic(), lives.local_dma_ends()
        for family in (family for family in _families(method.slots) if not family[0].shared_as):
            root = family[0]
            name = f"{root.name} #{len(self._roots)}" if root.name in self._roots else root.name
            self._roots[name] = root
            banks, demand = self._demand(family, name)
            home = next((bank.name for bank in banks if bank.mem_id == 1), None)
            if root in local and not demand.bank and home not in demand.not_in:  # where Cadence's planner has it
                demand = demand._replace(bank=home)
            times = [(start + lower, start + upper) for lower, upper in lives.times(family)] or [(start, start)]
            times = [(0, end)] if any(slot.is_state for slot in family) else times
            yield (
                banks,
                solver.Buffer(
                    name,
                    root.size,
                    times[0][0],
                    times[-1][1],
                    alignment=self._alignment,
                    uses=tuple(solver.Use(*span, 0, root.size) for span in times) if len(times) > 1 else (),
                    bank=demand.bank,
                    offset=demand.offset,
                    not_in=demand.not_in,
                    device=root.device,
                    traffic=traffic[root],
                    hint=root.hint if len(banks) == 1 else None,
                ),
            )
