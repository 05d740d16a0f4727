"""Give every storage an arena and an offset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from snugfit import solver
from snugfit.device import CPU, Device
from snugfit.errors import DoesNotFitError
from snugfit.graph.liveness import Liveness
from snugfit.graph.model import ALIGNMENT, Graph, Storage
from snugfit.ops.delegates import arena_padding
from snugfit.ops.sharing import SHARED_MEM_ID
from snugfit.planner.buffers import Buffers
from snugfit.planner.rewrite import Rewritten
from snugfit.pte.program import Allocation
from snugfit.sizes import align_up
from snugfit.target import Bank, Target

_EFFORT = 400_000  # about a microsecond each


@dataclass
class Placement:
    places: dict[Storage, Allocation] = field(default_factory=dict)
    sizes: dict[str, dict[int, int]] = field(default_factory=dict)  # by method and mem_id
    devices: dict[int, Device] = field(default_factory=dict)
    bound: int = 0  # no placement of these storages has smaller arenas in all
    traffic: dict[int, int] = field(default_factory=dict)  # by mem_id


class Placer:
    """`room` limits a bank's arenas, by mem_id. Without it, sizes and preferences are ignored, and pins are not."""

    def __init__(self, rewritten: Rewritten, target: Target, time_limit: float | None = None) -> None:
        self._rewritten, self._target, self._time_limit = rewritten, target, time_limit
        graphs = rewritten.graphs
        groups = [graphs] if target.share_arenas else [[graph] for graph in graphs]
        self._groups = [(group, Buffers(group, target)) for group in groups if group]
        self._spare_ids: dict[Device, int] = {}
        self._check_shared_state()

    def place(self, room: Mapping[int, int] | None = None) -> Placement:
        placement = Placement()
        left = dict(room or {})
        needs = [
            sum(max(Liveness(g).load(g.storages())) for g in group) + 1 if room and len(self._groups) > 1 else 1
            for group, _ in self._groups
        ]
        for number, (graphs, buffers) in enumerate(self._groups):
            # Each method is first offered its share of every bank, so that the first does not take all of the fastest.
            share = needs[number] / sum(needs[number:])
            try:
                self._place(
                    graphs,
                    buffers,
                    {i: size if self._is_shared(i) else int(size * share) for i, size in left.items()},
                    placement,
                )
            except DoesNotFitError:
                if share == 1:
                    raise
                self._place(graphs, buffers, left, placement)
            for mem_id in left:
                used = 0 if self._is_shared(mem_id) else placement.sizes[graphs[0].method.name].get(mem_id, 0)
                bank = self._target.bank_with_id(mem_id)
                left[mem_id] = max(left[mem_id] - align_up(used, bank.alignment if bank else 1), 0)
        self._equalise_shared_arena(placement)
        return placement

    def _is_shared(self, mem_id: int) -> bool:
        return mem_id == SHARED_MEM_ID and bool(self._rewritten.shared_bytes)

    def _check_shared_state(self) -> None:
        size, bank = self._rewritten.shared_bytes, self._target.bank_with_id(SHARED_MEM_ID)
        if size and bank and (not bank.device.is_cpu or any(start < size for start, _ in bank.reserved)):
            raise DoesNotFitError(
                f"the methods share state in the first {size:,} bytes of arena 2, so bank {bank.name!r}, which has "
                "mem_id 2, must be on the host and leave them free; give it another mem_id"
            )

    def _own_arena(self, graph: Graph, storage: Storage) -> int:
        """The arena of a storage on a device for which the target has no banks."""
        method, taken = graph.method, {bank.mem_id for bank in self._target.banks}
        own = [i for i in method.mem_ids if method.arena_device(i) == storage.device and i not in taken]
        own = [mem_id for mem_id in own if not self._is_shared(mem_id)]
        if own:
            return storage.mem_id if storage.mem_id in own else own[0]
        if storage.device not in self._spare_ids:
            used = {i for other in self._rewritten.program.methods for i in other.mem_ids}
            self._spare_ids[storage.device] = max([0, *used, *taken, *self._spare_ids.values()]) + 1
        return self._spare_ids[storage.device]

    def _place(self, graphs: list[Graph], buffers: Buffers, room: Mapping[int, int], placement: Placement) -> None:
        owners = {storage: graph for graph in graphs for storage in graph.storages()}
        padding = max(arena_padding(graph.method) for graph in graphs)
        choices = {storage: self._banks_for(graph, storage) for storage, graph in owners.items()}
        problems: dict[tuple[Bank, ...], list[solver.Buffer]] = {}
        for buffer in buffers.buffers:
            problems.setdefault(choices[buffers.storages[buffer.id]], []).append(buffer)

        places: dict[Storage, Allocation] = {}
        bound, traffic = 0, dict(placement.traffic)
        for banks, listed in problems.items():
            solution = solver.solve(
                listed,
                [self._solver_bank(bank, room, padding) for bank in banks],
                effort=None if self._time_limit else _EFFORT * len(banks),
                time_limit=self._time_limit and self._time_limit / len(problems) / len(self._groups),
                describe_time=buffers.describe_time,
            )
            if solution.status not in (solver.Status.OPTIMAL, solver.Status.FEASIBLE):
                raise DoesNotFitError(solution.reason)
            ids = {bank.name: bank.mem_id for bank in banks}
            bound += solution.bound + padding
            for buffer in listed:
                found = solution.placements[buffer.id]
                places[buffers.storages[buffer.id]] = Allocation(ids[found.bank], found.offset)
                traffic[ids[found.bank]] = traffic.get(ids[found.bank], 0) + buffer.traffic
        for storage in buffers.idle:
            places[storage] = _idle_place(storage, choices[storage], {place.mem_id for place in places.values()})

        for graph in graphs:
            sizes = placement.sizes[graph.method.name] = {bank.mem_id: 0 for bank in self._target.banks}
            for storage in graph.storages():
                place = places.setdefault(storage, Allocation(SHARED_MEM_ID, 0))  # only shared state is not placed
                spare = arena_padding(graph.method) * bool(storage.size and not storage.shared)
                end = storage.size if storage.shared else align_up(place.offset + storage.size, ALIGNMENT) + spare
                sizes[place.mem_id] = max(sizes.get(place.mem_id, 0), end if storage.size else 0)
                placement.devices[place.mem_id] = storage.device
        placement.devices.update({bank.mem_id: bank.device for bank in self._target.banks})
        placement.places.update(places)
        placement.bound += bound
        placement.traffic = traffic

    def _banks_for(self, graph: Graph, storage: Storage) -> tuple[Bank, ...]:
        if banks := tuple(bank for bank in self._target.banks if bank.device == storage.device):
            return banks
        mem_id = self._own_arena(graph, storage)
        return (Bank(f"arena {mem_id}", mem_id=mem_id, device=storage.device),)

    def _solver_bank(self, bank: Bank, room: Mapping[int, int], padding: int) -> solver.Bank:
        reserved = bank.reserved + ((0, self._rewritten.shared_bytes),) * self._is_shared(bank.mem_id)
        capacity = room.get(bank.mem_id)
        if capacity is not None:
            capacity = max(capacity - padding, 0) // ALIGNMENT * ALIGNMENT
            reserved = tuple((start, min(stop, capacity)) for start, stop in reserved if start < capacity)
        return solver.Bank(bank.name, capacity, alignment=bank.alignment, reserved=reserved, device=bank.device)

    def _equalise_shared_arena(self, placement: Placement) -> None:
        """Equal sizes are all that marks the arena as shared, and the runtime gives all methods the one buffer."""
        if not self._rewritten.shared_bytes:
            return
        users = [sizes for sizes in placement.sizes.values() if sizes.get(SHARED_MEM_ID)]
        largest = max((sizes[SHARED_MEM_ID] for sizes in users), default=0)
        for sizes in users:
            sizes[SHARED_MEM_ID] = largest
        placement.bound += self._rewritten.shared_bytes
        placement.devices[SHARED_MEM_ID] = CPU


def _idle_place(storage: Storage, banks: tuple[Bank, ...], in_use: set[int]) -> Allocation:
    """Its bytes are never touched, so it may lie over anything, but it must lie within an arena."""
    bank = next((bank for bank in reversed(banks) if bank.mem_id in in_use), banks[-1])
    offset = 0
    for start, stop in sorted(bank.reserved):
        if storage.size and start < offset + storage.size and offset < stop:
            offset = align_up(stop, max(bank.alignment, ALIGNMENT))
    return Allocation(bank.mem_id, offset)
