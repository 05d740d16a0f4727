"""Divide the banks among methods, and have the solver pack each one's part."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from snugfit import solver
from snugfit.errors import DoesNotFitError
from snugfit.formats.program import Allocation
from snugfit.ir.model import ALIGNMENT
from snugfit.placement.claims import Claim
from snugfit.placement.neighbours import Neighbours, Settled
from snugfit.placement.tenants import Packed, Ranges, Tenant
from snugfit.ranges import RangeMap, merged
from snugfit.sizes import align_up
from snugfit.target import Bank

_EFFORT = 400_000  # for each bank; about a microsecond each
_EFFORT_PER_BUFFER = 1_000
_REORDERINGS = 3
_ARRANGEMENTS = 5  # the most that are tried when methods have claims on each other


class Packer:
    """Each tenant has an arena of its own in a bank, except in the bank `common`, where all use the one buffer.

    `taken` is, by mem_id, how many bytes at the start of an arena belong to something else.
    """

    def __init__(
        self,
        tenants: Sequence[Tenant],
        taken: Mapping[int, int],
        common: int | None,
        time_limit: float | None,
        claims: Sequence[Claim],
    ) -> None:
        self._neighbours = Neighbours(tenants, claims, common)
        self._tenants, self._taken, self._common = tenants, taken, common
        self._time_limit = time_limit / _ARRANGEMENTS if time_limit and self._neighbours.interact else time_limit
        self._banks = {bank.mem_id: bank for tenant in tenants for banks in tenant.problems for bank in banks}
        self._floors: dict[tuple[Tenant, int], int] = {}
        self._effort: float = 1

    def pack(self, room: Mapping[int, int], effort: float = 1) -> list[Packed]:
        """`room` limits all the arenas of a bank together, by mem_id. `effort` is a share of the usual search."""
        self._effort = effort
        room = {mem_id: size for mem_id, size in room.items() if mem_id in self._banks}
        if not self._neighbours.interact:
            return self._pack_from(self._tenants, room, self._neighbours.fixed())
        # Each tenant makes way for those before it: its state goes above their tensors, and its tensors around theirs.
        found, reasons = [], []
        rising = tuple(sorted(self._tenants, key=Tenant.peak))
        as_before = tuple(sorted(rising, key=self._neighbours.highest_claim))
        for order in dict.fromkeys((as_before, rising, rising[::-1])):
            try:
                found.append(self._pack_from(order, room, self._neighbours.fixed()))
            except DoesNotFitError as error:
                reasons.append(error)
        if not found:
            raise DoesNotFitError(f"{reasons[0]}; {self._neighbours.describe()}")
        best = dict(zip(self._tenants, min(found, key=self._cost), strict=True))
        with contextlib.suppress(DoesNotFitError):
            found.append(self._pack_from(rising, room, self._neighbours.lowest(best, self._taken)))
        if all(self._cost(packing)[0] for packing in found):  # each has an arena that grows
            with contextlib.suppress(DoesNotFitError):
                found.append(self._pack_from(rising, room, self._neighbours.unmoved()))
        return min(found, key=self._cost)

    def _cost(self, packing: Sequence[Packed]) -> tuple[int, int, int]:
        """Arenas that grow, then traffic in slow banks, then bytes."""
        grown = slow = total = 0
        for tenant, packed in zip(self._tenants, packing, strict=True):
            slow += sum(n * packed.traffic[bank.mem_id] for banks in tenant.problems for n, bank in enumerate(banks))
            for mem_id, used in packed.used.items():
                size = self._arena(used[-1][1], tenant, mem_id)
                grown += size > tenant.ceilings.get(mem_id, size)
                total += size
        return grown, slow, total

    def _pack_from(self, first_order: Sequence[Tenant], room: Mapping[int, int], settled: Settled) -> list[Packed]:
        order, reasons = list(first_order), []
        while True:
            done: dict[Tenant, Packed] = {}
            try:
                done.update(self._in_turn(order, dict(room), settled.copy()))
                return [done[tenant] for tenant in self._tenants]
            except DoesNotFitError as error:
                reasons.append(f"{error}{' beside the arenas of the other methods' * bool(done)}")
                if not done or len(reasons) > _REORDERINGS:
                    raise DoesNotFitError(reasons[0 if done else -1]) from None
                order.insert(0, order.pop(len(done)))  # it may need what an earlier one only preferred

    def _in_turn(self, order: list[Tenant], left: dict[int, int], settled: Settled) -> Iterator[tuple[Tenant, Packed]]:
        """Each is first offered its share of every bank, so that the first does not take all of the fastest."""
        peaks = [tenant.peak() + 1 if left and len(order) > 1 else 1 for tenant in order]
        top = self._taken.get(self._common or 0, 0)  # of what is in the common buffer
        foreign = self._fixed_in_common(order)
        for number, tenant in enumerate(order):
            most = {i: size - sum(self._floor(later, i) for later in order[number + 1 :]) for i, size in left.items()}
            offer = dict(most)
            for mem_id in most if tenant is not order[-1] else ():
                least = self._floor(tenant, mem_id) + top * (mem_id == self._common)
                offer[mem_id] = min(least + (most[mem_id] - least) * peaks[number] // sum(peaks[number:]), most[mem_id])
            try:
                packed = self._solve(tenant, offer, foreign, settled)
            except DoesNotFitError:
                if offer == most:
                    raise
                packed = self._solve(tenant, most, foreign, settled)
            for mem_id, used in packed.used.items():
                if mem_id == self._common:
                    foreign, top = foreign + used, max(top, used[-1][1])
                elif mem_id in left:
                    left[mem_id] -= self._arena(used[-1][1], tenant, mem_id)
            self._neighbours.settle(tenant, packed, settled)
            yield tenant, packed

    def _arena(self, height: int, tenant: Tenant, mem_id: int) -> int:
        return align_up(align_up(height, ALIGNMENT) + tenant.padding, self._banks[mem_id].alignment)

    def _floor(self, tenant: Tenant, mem_id: int) -> int:
        """The part of a bank that the tenant's pins need."""
        if (tenant, mem_id) not in self._floors:
            bank = self._banks[mem_id]
            pinned = [replace(buffer, not_in=()) for buffer in tenant.pinned_to(bank)]
            if mem_id == self._common:  # there, a fixed place is kept free instead
                bank, pinned = replace(bank, reserved=()), [buffer for buffer in pinned if buffer.offset is None]
            height = solver.solve(pinned, [_solver_bank(bank, None, [])], effort=_EFFORT // 10).height if pinned else 0
            self._floors[tenant, mem_id] = self._arena(height, tenant, mem_id) if height else 0
        return self._floors[tenant, mem_id]

    def _fixed_in_common(self, tenants: Sequence[Tenant]) -> Ranges:
        bank = self._banks.get(self._common or 0)
        pinned = (buffer for tenant in tenants for buffer in tenant.pinned_to(bank)) if bank else ()
        return [(buffer.offset, buffer.offset + buffer.size) for buffer in pinned if buffer.offset is not None]

    def _off_limits(self, tenant: Tenant, bank: Bank, foreign: Ranges) -> Ranges:
        ranges: RangeMap[bool] = RangeMap()
        if bank.mem_id == self._common:
            for start, stop in foreign:
                ranges.assign(start, stop, True)
            for start, stop in self._fixed_in_common([tenant]):
                ranges.clear(start, stop)
        return merged([(0, self._taken.get(bank.mem_id, 0)), *(entry[:2] for entry in ranges)])

    def _search(self, tenant: Tenant, buffers: list[solver.Buffer], banks: list[solver.Bank]) -> solver.Solution:
        solve = partial(solver.solve, buffers, banks, describe_time=tenant.describe_time)
        # The best choice of banks is seldom proved, so a small problem would use up all the effort that it is given.
        usual = min(_EFFORT_PER_BUFFER * len(buffers), _EFFORT) if len(banks) > 1 else _EFFORT
        if self._effort < 1 or (usual < _EFFORT and not self._time_limit):
            solution = solve(effort=int(usual * len(banks) * self._effort))
            if solution.status is not solver.Status.NOT_FOUND:
                return solution
        if self._time_limit:
            return solve(time_limit=self._time_limit / len(tenant.problems) / len(self._tenants))
        return solve(effort=int(_EFFORT * len(banks) * max(self._effort, 1)))

    def _solve(self, tenant: Tenant, room: Mapping[int, int], foreign: Ranges, settled: Settled) -> Packed:
        packed = Packed()
        capacities = {i: max(size - tenant.padding, 0) // ALIGNMENT * ALIGNMENT for i, size in room.items()}
        for banks, buffers in tenant.problems.items():
            rooms = {}
            for bank in banks:
                off_limits = self._neighbours.off_limits(tenant, bank, self._off_limits(tenant, bank, foreign), settled)
                rooms[bank.mem_id] = _solver_bank(bank, capacities.get(bank.mem_id), off_limits)
            posed = self._neighbours.pose(tenant, buffers, rooms, settled)
            solution = self._search(tenant, posed, list(rooms.values()))
            if not solution.found:
                raise DoesNotFitError(solution.reason)
            ids = {bank.name: bank.mem_id for bank in banks}
            bound = solution.bound
            if self._neighbours.interact:  # what the others ask of this tenant depends on how they were placed
                bound = solver.solve(buffers, [_solver_bank(bank, None, []) for bank in banks], effort=1).bound
            packed.bound += bound + tenant.padding
            used = defaultdict(set)
            for buffer in buffers:
                found = solution.placements[buffer.id]
                packed.places[buffer.id] = Allocation(ids[found.bank], found.offset)
                used[found.bank].add((found.offset, found.offset + buffer.size))
            packed.traffic.update({ids[name]: traffic for name, traffic in solution.traffic.items()})
            packed.used |= {ids[name]: union for name, ranges in used.items() if (union := merged(ranges))}
        return packed


def _solver_bank(bank: Bank, capacity: int | None, off_limits: Ranges) -> solver.Bank:
    reserved = (*bank.reserved, *off_limits)
    if capacity is not None:
        reserved = tuple((start, min(stop, capacity)) for start, stop in reserved if start < capacity)
    return solver.Bank(bank.name, capacity, alignment=bank.alignment, reserved=reserved, device=bank.device)
