"""Give every slot of a draft an arena and an offset."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from snugfit import solver
from snugfit.audit import board
from snugfit.device import CPU
from snugfit.errors import DoesNotFitError, InputError, ProofError
from snugfit.export.claims import stock_claims
from snugfit.export.lifting import bytes_view, lift_slots
from snugfit.export.pins import about_node
from snugfit.export.slots import Draft, DraftMethod, Slot
from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Allocation, Method, Program, Tensor
from snugfit.ir.model import Graph, Home, Storage, View
from snugfit.ops.pins import PinnedTensor, find_pinned
from snugfit.placement.claims import Claim
from snugfit.placement.fitting import fit, told_apart
from snugfit.placement.pins import combine_pins
from snugfit.placement.placer import Placement, Placer
from snugfit.placement.subject import Slots
from snugfit.target import Bank, Pin, Target

Views = Mapping[Slot, View]


@dataclass(frozen=True)
class Layout:
    program: Program
    places: dict[Slot, Allocation]


@dataclass(frozen=True)
class _Lifted:
    program: Program
    graphs: list[Graph]
    shared_bytes: int
    claims: list[Claim]
    left_alone: dict[str, str] = field(default_factory=dict)


def place(draft: Draft, target: Target, alignment: int, time_limit: float | None) -> Layout:
    """Raise DoesNotFitError if the target cannot be met."""
    pinned = _attach_pins(draft, target)
    strictest = max([alignment, *(bank.alignment for bank in target.banks)])
    methods = dict(lift_slots(draft.program, method, strictest) for method in draft.methods)
    views = {slot: view for own in methods.values() for slot, view in own.items()}
    for slot, view in views.items():
        view.storage.pins += ((pin, view) for pin in slot.pins)
    shared_bytes = _gather_shared_state(methods, target, alignment)
    _number_arenas(views, target)
    owners = {view.storage: slot for slot, view in views.items() if not view.offset}
    choices = Counter(bank.device for bank in target.banks)
    hints = {storage: slot.hint for storage, slot in owners.items() if choices[slot.device] < 2}
    slots = Slots(alignment, {storage: slot.name for storage, slot in owners.items()}, hints)
    lifted = _Lifted(draft.program, list(methods), shared_bytes, stock_claims(draft, views, target))
    placer = Placer(lifted, target, time_limit, slots)

    def lay_out(room: Mapping[int, int]) -> Layout:
        placement, places = placer.place(room), {}
        for slot, view in views.items():
            at = placement.places[view.storage]
            places[slot] = Allocation(at.mem_id, at.offset + view.offset)
        placed = [_placed(method, places, placement) for method in draft.methods]
        program = replace(draft.program, methods=(*placed, *draft.program.methods[len(placed) :]))
        if target.banks and not (shared_bytes or target.share_arenas):
            program = told_apart(program, [method.name for method in placed])
        return Layout(program, places)

    layout, misfit = fit(lay_out, target, {})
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


def _gather_shared_state(methods: Mapping[Graph, Views], target: Target, alignment: int) -> int:
    """Lay it out by name, and give each method one storage that holds it all. Return its size."""
    by_name: dict[str, list[Storage]] = defaultdict(list)
    for slot, view in (entry for views in methods.values() for entry in views.items()):
        if slot.shared_as:
            by_name[slot.name].append(view.storage)
    if not by_name:
        return 0
    bank = target.bank_with_id(SHARED_MEM_ID) or Bank("arena 2", alignment=1)
    if not bank.device.is_cpu:
        raise DoesNotFitError("the methods share state in arena 2, on the host, so its bank needs another mem_id")
    buffers = []
    for name, storages in by_name.items():
        demand = combine_pins([(pin, view.offset) for st in storages for pin, view in st.pins], name, CPU, target)
        presets = {storage.mem_id for storage in storages} - {0, SHARED_MEM_ID}
        if presets or demand.bank not in (None, bank.name) or bank.name in demand.not_in:
            raise DoesNotFitError(
                f"{name} is shared, and so must be in arena 2; give mem_id = 2 to the bank that should hold it"
            )
        size = max(storage.size for storage in storages)
        buffers.append(solver.Buffer(name, size, 0, 1, alignment=alignment, offset=demand.offset, bank=bank.name))
    solution = solver.solve(buffers, [solver.Bank(bank.name, alignment=bank.alignment, reserved=bank.reserved)])
    if not solution.found:
        raise DoesNotFitError(solution.reason)
    for graph, views in methods.items():
        arena = Storage(Home.ARENA, solution.height, mem_id=SHARED_MEM_ID, persistent=True, shared=True)
        graph.retained.append(bytes_view(arena, 0))
        for slot in (slot for slot in views if slot.shared_as):
            arena.absorb(views[slot].storage, solution.placements[slot.name].offset - views[slot].offset)
    return solution.height


def _number_arenas(views: Views, target: Target) -> None:
    """A preset is a pin to its bank. On a device without banks, what has no preset gets the next free arena."""
    owners = {bank.mem_id: bank.device for bank in target.banks}
    banked = set(owners.values())
    if any(slot.shared_as for slot in views):
        owners[SHARED_MEM_ID] = CPU
    for slot in (slot for slot in views if slot.preset is not None):
        bank, storage = target.bank_with_id(slot.preset or 0), views[slot].storage
        if slot.device in banked and not bank:
            raise InputError(f"{slot.name} has the preset mem_id {slot.preset}, and no bank of the target has it")
        if (owner := owners.setdefault(slot.preset or 1, slot.device)) != slot.device:
            raise InputError(f"{slot.name} is on {slot.device}, and its preset mem_id {slot.preset} on {owner}")
        if bank:
            asked = combine_pins([(pin, view.offset) for pin, view in storage.pins], slot.name, slot.device, target)
            if asked.bank not in (None, bank.name) or bank.name in asked.not_in:
                raise DoesNotFitError(
                    f"the pins of {slot.name} keep it out of {bank.name!r}, which its preset mem_id names"
                )
            storage.pins.append((Pin("value:0", bank.name), views[slot]))
    defaults = dict.fromkeys(banked, 1)  # where Cadence's planner has the local end of a DMA transfer
    for device in sorted({CPU, *(slot.device for slot in views)} - banked):
        defaults[device] = 1 if device.is_cpu and owners.get(1, CPU).is_cpu else max([0, *owners]) + 1
        owners[defaults[device]] = device
    for view in views.values():
        view.storage.mem_id = view.storage.mem_id or defaults[view.storage.device]


def _placed(draft: DraftMethod, places: Mapping[Slot, Allocation], placement: Placement) -> Method:
    method, sizes = draft.method, placement.sizes[draft.method.name]
    values = tuple(
        replace(value, allocation=places[draft.slot_of[i]]) if isinstance(value, Tensor) and value.allocation else value
        for i, value in enumerate(method.values)
    )
    devices = sorted(entry for entry in placement.devices[method.name].items() if not entry[1].is_cpu)
    arenas = tuple(sizes.get(mem_id, 0) for mem_id in range(max([1, *sizes]) + 1))
    return replace(method, values=values, arena_sizes=arenas, arena_devices=tuple(devices) or None)
