"""Give every storage an arena and an offset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from snugfit import solver
from snugfit.device import Device
from snugfit.formats.methods import SHARED_MEM_ID, arena_size
from snugfit.formats.program import Allocation
from snugfit.ir.model import ALIGNMENT, Graph, Storage
from snugfit.placement.buffers import Buffers
from snugfit.placement.immovable import check_immovable
from snugfit.placement.packing import Packer
from snugfit.placement.scratch import reserve_scratch
from snugfit.placement.subject import Slots, Subject
from snugfit.placement.tenants import Packed, Tenant
from snugfit.sizes import align_up
from snugfit.target import Bank, Target


@dataclass
class Placement:
    places: dict[Storage, Allocation] = field(default_factory=dict)
    sizes: dict[str, dict[int, int]] = field(default_factory=dict)  # by method and mem_id
    devices: dict[str, dict[int, Device]] = field(default_factory=dict)  # likewise, of the arenas that hold something
    bound: int = 0  # no placement of these storages has smaller arenas in all
    traffic: Counter[int] = field(default_factory=Counter)  # by mem_id


class Placer:
    def __init__(
        self, subject: Subject, target: Target, time_limit: float | None = None, slots: Slots | None = None
    ) -> None:
        check_immovable(subject, target)
        self._subject, self._target, self._slots = subject, target, slots
        self._alignment = slots.alignment if slots else ALIGNMENT
        self._common = SHARED_MEM_ID if subject.shared_bytes else None
        self._frozen = [method for method in subject.program.methods if method.name in subject.left_alone]
        self._spare_ids: dict[Device, int] = {}
        self._choices: dict[tuple[Graph, int, Device], tuple[Bank, ...]] = {}
        groups = [subject.graphs] if target.share_arenas else [[graph] for graph in subject.graphs]
        self._groups = [Buffers(group, target, slots) for group in groups if group]
        self.scratch = reserve_scratch(subject, target)
        if self.scratch:
            for group in self._groups:
                group.reserve(self.scratch)
        taken = {SHARED_MEM_ID: subject.shared_bytes}
        for method in self._frozen if target.share_arenas else ():  # any of its bytes may be state
            taken |= {i: max(taken.get(i, 0), method.arena_sizes[i]) for i in method.mem_ids}
        self._packer = Packer(list(map(self._tenant, self._groups)), taken, self._common, time_limit, subject.claims)

    def place(self, room: Mapping[int, int] | None = None, *, effort: float = 1) -> Placement:
        """`room` limits a bank's arenas, by mem_id. Without it, sizes are ignored, and pins are not.

        `effort` is a share of the usual search. Less of it may give larger arenas, but never a misfit.
        """
        placement = Placement(bound=self._subject.shared_bytes)
        for group, packed in zip(self._groups, self._packer.pack(self._left(room or {}), effort), strict=True):
            placement.places |= {storage: packed.places[buffer.id] for storage, buffer in group.buffers.items()}
            placement.bound += packed.bound
            placement.traffic += packed.traffic
            for graph, storages in group.storages.items():
                for storage in (storage for storage in storages if storage not in group.buffers):
                    placement.places[storage] = Allocation(self._arena_of_unpacked(graph, storage, packed), 0)
                self._measure(graph, storages, placement)
        # Equal sizes are all that marks the arena as shared, and the runtime gives all methods the one buffer.
        users = [sizes for sizes in placement.sizes.values() if self._common and sizes.get(SHARED_MEM_ID)]
        for sizes in users:
            sizes[SHARED_MEM_ID] = max(other[SHARED_MEM_ID] for other in users)
        return placement

    def _left(self, room: Mapping[int, int]) -> dict[int, int]:
        """What the methods that are left alone do not take."""
        left = dict(room)
        for method in self._frozen:
            for bank in self._target.banks:
                size = arena_size(method, bank.mem_id)
                if size and bank.mem_id == self._common:
                    left[bank.mem_id] = size  # it is the same in every method, so it cannot grow
                elif bank.mem_id in left and not self._target.share_arenas:
                    left[bank.mem_id] -= align_up(size, max(bank.alignment, ALIGNMENT))
        return left

    def _tenant(self, group: Buffers) -> Tenant:
        kinds: dict[int, list[solver.Buffer]] = {}  # by the identity of the banks, which are slow to hash
        problems: dict[tuple[Bank, ...], list[solver.Buffer]] = {}
        for graph, storages in group.storages.items():
            for storage in storages:
                banks = self._banks_for(graph, storage) if not storage.shared else ()
                if buffer := group.buffers.get(storage):
                    if id(banks) not in kinds:
                        kinds[id(banks)] = problems.setdefault(banks, [])
                    kinds[id(banks)].append(buffer)
        graphs = list(group.storages)
        return Tenant(
            problems,
            max(graph.arena_padding for graph in graphs),
            group.describe_time,
            methods=tuple(graph.name for graph in graphs),
            ids={storage: buffer.id for storage, buffer in group.buffers.items()},
            ceilings={} if self._target.banks else dict(enumerate(graphs[0].arena_sizes)),
        )

    def _arena_of_unpacked(self, graph: Graph, storage: Storage, packed: Packed) -> int:
        """Shared state stays where it is. What is never touched may lie over anything, but within an arena."""
        if storage.shared:
            return SHARED_MEM_ID
        banks = self._banks_for(graph, storage)
        return next((bank for bank in reversed(banks) if bank.mem_id in packed.used), banks[-1]).mem_id

    def _measure(self, graph: Graph, storages: list[Storage], placement: Placement) -> None:
        sizes = placement.sizes[graph.name] = {bank.mem_id: 0 for bank in self._target.banks}
        devices = placement.devices[graph.name] = {}
        alignment, padding = self._alignment, graph.arena_padding
        for storage in storages:
            place = placement.places[storage]
            end = align_up(place.offset + storage.size, alignment) + padding
            if storage.shared:  # the whole arena, which the exporter does not pad, and an earlier plan may have
                used = max(view.stop for view in storage.views)
                end = max(storage.size, align_up(used, alignment) + padding if used and padding else 0)
            sizes[place.mem_id] = max(sizes.get(place.mem_id, 0), end if storage.size else 0)
            devices[place.mem_id] = storage.device

    def _banks_for(self, graph: Graph, storage: Storage) -> tuple[Bank, ...]:
        key = (graph, storage.mem_id, storage.device)
        if not (banks := self._choices.get(key)):
            banks = tuple(bank for bank in self._target.banks if bank.device == storage.device)
            if not banks:
                mem_id = storage.mem_id if self._slots else self._own_arena(graph, storage)
                alignment = min(self._alignment, ALIGNMENT)
                banks = (Bank(f"arena {mem_id}", alignment=alignment, mem_id=mem_id, device=storage.device),)
            self._choices[key] = banks
        return banks

    def _own_arena(self, graph: Graph, storage: Storage) -> int:
        """The arena of a storage on a device for which the target has no banks."""
        taken = {bank.mem_id for bank in self._target.banks}
        own = [mem_id for mem_id, device in graph.arena_devices.items() if device == storage.device]
        if own := [mem_id for mem_id in own if mem_id not in taken and mem_id != self._common]:
            return storage.mem_id if storage.mem_id in own else own[0]
        if storage.device not in self._spare_ids:
            used = {i for other in self._subject.program.methods for i in other.mem_ids}
            self._spare_ids[storage.device] = max([0, *used, *taken, *self._spare_ids.values()]) + 1
        return self._spare_ids[storage.device]
