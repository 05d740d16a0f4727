"""Divide the banks among methods, and have the solver pack each one's part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from snugfit import solver
from snugfit.device import Device
from snugfit.errors import DoesNotFitError
from snugfit.graph.model import ALIGNMENT
from snugfit.pte.program import Allocation
from snugfit.ranges import RangeMap, merged
from snugfit.sizes import align_up
from snugfit.target import Bank

_EFFORT = 400_000  # for each bank; about a microsecond each
_EFFORT_PER_BUFFER = 1_000
_REORDERINGS = 3

Ranges = list[tuple[int, int]]


def unlisted_bank(mem_id: int, device: Device) -> Bank:
    """An arena that the target says nothing about."""
    return Bank(f"arena {mem_id}", mem_id=mem_id, device=device)


@dataclass(eq=False)
class Tenant:
    """One method, or all that share their arenas. Buffers are listed by the banks of their device."""

    problems: dict[tuple[Bank, ...], list[solver.Buffer]]
    padding: int  # spare bytes at the end of each arena
    describe_time: Callable[[int], str]

    def pinned_to(self, bank: Bank) -> list[solver.Buffer]:
        return [b for banks, buffers in self.problems.items() if bank in banks for b in buffers if b.bank == bank.name]

    def peak(self) -> int:
        changes: Counter[int] = Counter()
        for buffer in (buffer for buffers in self.problems.values() for buffer in buffers):
            changes[buffer.lower] += buffer.size
            changes[buffer.upper] -= buffer.size
        live = highest = 0
        for time in sorted(changes):
            live += changes[time]
            highest = max(highest, live)
        return highest


@dataclass
class Packed:
    places: dict[str, Allocation] = field(default_factory=dict)  # by buffer id
    used: dict[int, Ranges] = field(default_factory=dict)  # by mem_id
    traffic: Counter[int] = field(default_factory=Counter)
    bound: int = 0


class Packer:
    """Each tenant has an arena of its own in a bank, except in the bank `common`, where all use the one buffer.

    `taken` is, by mem_id, how many bytes at the start of an arena belong to something else.
    """

    def __init__(
        self, tenants: Sequence[Tenant], taken: Mapping[int, int], common: int | None, time_limit: float | None
    ) -> None:
        self._tenants, self._taken, self._common, self._time_limit = tenants, taken, common, time_limit
        self._banks = {bank.mem_id: bank for tenant in tenants for banks in tenant.problems for bank in banks}
        self._floors: dict[tuple[Tenant, int], int] = {}

    def pack(self, room: Mapping[int, int]) -> list[Packed]:
        """`room` limits all the arenas of a bank together, by mem_id."""
        room = {mem_id: size for mem_id, size in room.items() if mem_id in self._banks}
        order, reasons = list(self._tenants), []
        while True:
            done: dict[Tenant, Packed] = {}
            try:
                done.update(self._in_turn(order, dict(room)))
                return [done[tenant] for tenant in self._tenants]
            except DoesNotFitError as error:
                reasons.append(f"{error}{' beside the arenas of the other methods' * bool(done)}")
                if not done or len(reasons) > _REORDERINGS:
                    raise DoesNotFitError(reasons[0 if done else -1]) from None
                order.insert(0, order.pop(len(done)))  # it may need what an earlier one only preferred

    def _in_turn(self, order: list[Tenant], left: dict[int, int]) -> Iterator[tuple[Tenant, Packed]]:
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
                packed = self._solve(tenant, offer, foreign)
            except DoesNotFitError:
                if offer == most:
                    raise
                packed = self._solve(tenant, most, foreign)
            for mem_id, used in packed.used.items():
                if mem_id == self._common:
                    foreign, top = foreign + used, max(top, used[-1][1])
                elif mem_id in left:
                    left[mem_id] -= self._arena(used[-1][1], tenant, mem_id)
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
        if self._time_limit:
            return solve(time_limit=self._time_limit / len(tenant.problems) / len(self._tenants))
        # The best choice of banks is seldom proved, so a small problem would use up all the effort that it is given.
        if len(banks) > 1 and (effort := _EFFORT_PER_BUFFER * len(buffers)) < _EFFORT:
            solution = solve(effort=effort * len(banks))
            if solution.status is not solver.Status.NOT_FOUND:
                return solution
        return solve(effort=_EFFORT * len(banks))

    def _solve(self, tenant: Tenant, room: Mapping[int, int], foreign: Ranges) -> Packed:
        packed = Packed()
        capacities = {i: max(size - tenant.padding, 0) // ALIGNMENT * ALIGNMENT for i, size in room.items()}
        for banks, buffers in tenant.problems.items():
            rooms = [_solver_bank(b, capacities.get(b.mem_id), self._off_limits(tenant, b, foreign)) for b in banks]
            solution = self._search(tenant, buffers, rooms)
            if not solution.found:
                raise DoesNotFitError(solution.reason)
            ids = {bank.name: bank.mem_id for bank in banks}
            packed.bound += solution.bound + tenant.padding
            for buffer in buffers:
                found = solution.placements[buffer.id]
                packed.places[buffer.id] = Allocation(ids[found.bank], found.offset)
                packed.traffic[ids[found.bank]] += buffer.traffic
                packed.used.setdefault(ids[found.bank], []).append((found.offset, found.offset + buffer.size))
        packed.used = {mem_id: union for mem_id, used in packed.used.items() if (union := merged(used))}
        return packed


def _solver_bank(bank: Bank, capacity: int | None, off_limits: Ranges) -> solver.Bank:
    reserved = (*bank.reserved, *off_limits)
    if capacity is not None:
        reserved = tuple((start, min(stop, capacity)) for start, stop in reserved if start < capacity)
    return solver.Bank(bank.name, capacity, alignment=bank.alignment, reserved=reserved, device=bank.device)
