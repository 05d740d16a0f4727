"""Give every storage an arena and an offset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from snugfit import solver
from snugfit.device import Device
from snugfit.formats.delegates import arena_padding
from snugfit.formats.program import Allocation
from snugfit.ir.model import ALIGNMENT, Graph, Storage
from snugfit.ops.sharing import SHARED_MEM_ID, arena_size
from snugfit.placement.buffers import Buffers
from snugfit.placement.fitting import equalise_shared_arena
from snugfit.placement.immovable import check_immovable
from snugfit.placement.packing import Packer, unlisted_bank
from snugfit.placement.subject import Subject
from snugfit.placement.tenants import Tenant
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
    def __init__(self, subject: Subject, target: Target, time_limit: float | None = None) -> None:
        check_immovable(subject, target)
        self._subject, self._target = subject, target
        self._common = SHARED_MEM_ID if subject.shared_bytes else None
        self._frozen = [method for method in subject.program.methods if method.name in subject.left_alone]
        self._spare_ids: dict[Device, int] = {}
        self._unlisted: dict[tuple[int, Device], tuple[Bank, ...]] = {}
        graphs = subject.graphs
        self._choices = {storage: self._banks_for(g, storage) for g in graphs for storage in g.storages()}
        groups = [graphs] if target.share_arenas else [[graph] for graph in graphs]
        self._groups = [(group, Buffers(group, target)) for group in groups if group]
        taken = {SHARED_MEM_ID: subject.shared_bytes}
        for method in self._frozen if target.share_arenas else ():  # any of its bytes may be state
            taken |= {i: max(taken.get(i, 0), method.arena_sizes[i]) for i in method.mem_ids}
        tenants = [self._tenant(*group) for group in self._groups]
        self._packer = Packer(tenants, taken, self._common, time_limit, subject.claims)

    def place(self, room: Mapping[int, int] | None = None, *, effort: float = 1) -> Placement:
        """`room` limits a bank's arenas, by mem_id. Without it, sizes are ignored, and pins are not.

        `effort` is a share of the usual search. Less of it may give larger arenas, but never a misfit.
        """
        packing = self._packer.pack(self._left(room or {}), effort)
        placement = Placement(bound=self._subject.shared_bytes)
        for (graphs, buffers), packed in zip(self._groups, packing, strict=True):
            placement.places.update({buffers.storages[name]: place for name, place in packed.places.items()})
            for storage in buffers.idle:  # never touched, so it may lie over anything, but within an arena
                banks = self._choices[storage]
                bank = next((bank for bank in reversed(banks) if bank.mem_id in packed.used), banks[-1])
                placement.places[storage] = Allocation(bank.mem_id, 0)
            placement.bound += packed.bound
            placement.traffic += packed.traffic
            for graph in graphs:
                self._measure(graph, placement)
        if self._common:
            equalise_shared_arena(list(placement.sizes.values()))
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

    def _tenant(self, graphs: list[Graph], buffers: Buffers) -> Tenant:
        problems: dict[tuple[Bank, ...], list[solver.Buffer]] = {}
        for buffer in buffers.buffers:
            problems.setdefault(self._choices[buffers.storages[buffer.id]], []).append(buffer)
        methods = [graph.method for graph in graphs]
        return Tenant(
            problems,
            max(map(arena_padding, methods)),
            buffers.describe_time,
            methods=tuple(method.name for method in methods),
            ids={storage: name for name, storage in buffers.storages.items()},
            ceilings={} if self._target.banks else dict(enumerate(methods[0].arena_sizes)),
        )

    def _measure(self, graph: Graph, placement: Placement) -> None:
        sizes = placement.sizes[graph.method.name] = {bank.mem_id: 0 for bank in self._target.banks}
        devices = placement.devices[graph.method.name] = {}
        padding = arena_padding(graph.method)
        for storage in graph.storages():
            place = placement.places.setdefault(storage, Allocation(SHARED_MEM_ID, 0))  # shared state is not placed
            end = align_up(place.offset + storage.size, ALIGNMENT) + padding
            if storage.shared:  # the whole arena, which the exporter does not pad, and an earlier plan may have
                used = max(view.stop for view in storage.views)
                end = max(storage.size, align_up(used, ALIGNMENT) + padding if used and padding else 0)
            sizes[place.mem_id] = max(sizes.get(place.mem_id, 0), end if storage.size else 0)
            devices[place.mem_id] = storage.device

    def _banks_for(self, graph: Graph, storage: Storage) -> tuple[Bank, ...]:
        if banks := tuple(bank for bank in self._target.banks if bank.device == storage.device):
            return banks
        key = (SHARED_MEM_ID if storage.shared else self._own_arena(graph, storage), storage.device)
        return self._unlisted.get(key) or self._unlisted.setdefault(key, (unlisted_bank(*key),))

    def _own_arena(self, graph: Graph, storage: Storage) -> int:
        """The arena of a storage on a device for which the target has no banks."""
        method, taken = graph.method, {bank.mem_id for bank in self._target.banks}
        own = [i for i in method.mem_ids if method.arena_device(i) == storage.device]
        if own := [mem_id for mem_id in own if mem_id not in taken and mem_id != self._common]:
            return storage.mem_id if storage.mem_id in own else own[0]
        if storage.device not in self._spare_ids:
            used = {i for other in self._subject.program.methods for i in other.mem_ids}
            self._spare_ids[storage.device] = max([0, *used, *taken, *self._spare_ids.values()]) + 1
        return self._spare_ids[storage.device]
