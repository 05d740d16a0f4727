"""Meet the methods' claims on each other while they are packed one at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from snugfit import solver
from snugfit.errors import DoesNotFitError
from snugfit.formats.program import Allocation
from snugfit.placement.claims import Claim, Extent
from snugfit.placement.tenants import Packed, Ranges, Tenant
from snugfit.ranges import RangeMap, merged
from snugfit.sizes import align_up
from snugfit.target import Bank


@dataclass(eq=False)
class _Plot:
    """A claim in the solver's terms."""

    claim: Claim
    size: int
    alignment: int
    banks: tuple[Bank, ...]
    holders: dict[Tenant, list[str]]  # with the ids of their buffers
    spared_by: set[Tenant]
    at: Allocation | None

    def must_be_apart(self, other: _Plot) -> bool:
        return self is not other and (self._meets(other) or other._meets(self))

    def _meets(self, other: _Plot) -> bool:
        return any(tenant in other.holders or tenant in other.spared_by for tenant in self.holders)


@dataclass
class Settled:
    """What has its place so far."""

    plots: dict[_Plot, Allocation]
    used: dict[Tenant, dict[int, Ranges]] = field(default_factory=dict)

    def copy(self) -> Settled:
        return Settled(dict(self.plots), dict(self.used))


class Neighbours:
    """The buffers of state that is held jointly are changed, in the tenants, to ask for one and the same place."""

    def __init__(self, tenants: Sequence[Tenant], claims: Sequence[Claim], common: int | None) -> None:
        self._tenant_of = {name: tenant for tenant in tenants for name in tenant.methods}
        # Between tenants, that one buffer would share state even where methods are given arenas of their own.
        self._barred = common if len(tenants) > 1 else None
        self._buffers = {
            (tenant, buffer.id): (banks, buffer)
            for tenant in (tenants if claims else ())
            for banks, buffers in tenant.problems.items()
            for buffer in buffers
        }
        self._plots = [plot for claim in claims for plot in self._plots_for(claim)]
        self._aliases: dict[tuple[Tenant, str], str] = {}  # buffers that are not packed, and whose place they take
        for plot in self._plots:
            self._aliases |= {(tenant, name): ids[0] for tenant, ids in plot.holders.items() for name in ids[1:]}
        self._pinned: dict[Tenant, list[Extent]] = defaultdict(list)
        for tenant in tenants if self._plots else ():
            for banks, buffers in tenant.problems.items():
                buffers[:] = (self._buffers[tenant, b.id][1] for b in buffers if (tenant, b.id) not in self._aliases)
                self._pinned[tenant] += (
                    Extent(at.mem_id, at.offset, at.offset + b.size) for b in buffers if (at := _pinned_at(b, banks))
                )
        self.interact = len(tenants) > 1 and any(not plot.at for plot in self._plots)

    def _plots_for(self, claim: Claim) -> list[_Plot]:
        members = [
            (tenant, tenant.ids[state.key])
            for state in claim.states
            if (tenant := self._tenant_of.get(state.method)) and state.key in tenant.ids
        ]
        spared_by = {self._tenant_of[name] for name in claim.spared_by} - {tenant for tenant, _ in members}
        if not members:
            extent = claim.states[0].extent
            immovable = claim.states[0].key is None and spared_by
            return [_Plot(claim, extent.stop - extent.start, 1, (), {}, spared_by, claim.at)] if immovable else []
        try:
            banks, demand = self._one_demand(claim, members)
        except DoesNotFitError:
            if claim.name or len(members) == 1:
                raise
            # Nothing says that they were meant to be one, so pins and devices may part them; the verifier warns.
            return [plot for state in claim.states for plot in self._plots_for(replace(claim, states=[state]))]
        holders = defaultdict(list)
        for tenant, name in members:
            holders[tenant].append(name)
        for tenant, ids in holders.items():
            own = [self._buffers[tenant, name][1] for name in ids]
            traffic = sum(buffer.traffic for buffer in own)
            buffer = replace(demand, id=ids[0], lower=own[0].lower, upper=own[0].upper, traffic=traffic)
            self._buffers[tenant, ids[0]] = (banks, buffer)
        return [_Plot(claim, demand.size, demand.alignment, banks, dict(holders), spared_by, _pinned_at(demand, banks))]

    def _one_demand(self, claim: Claim, members: list[tuple[Tenant, str]]) -> tuple[tuple[Bank, ...], solver.Buffer]:
        """A buffer that asks for all that any of the members does."""
        choices = {self._buffers[member][0] for member in members}
        banks, buffers = self._buffers[members[0]][0], [self._buffers[member][1] for member in members]
        wanted = {buffer.bank for buffer in buffers if buffer.bank}
        offsets = {buffer.offset for buffer in buffers if buffer.offset is not None}
        not_in = {name for buffer in buffers for name in buffer.not_in}
        allowed = [bank for bank in banks if bank.name not in not_in and wanted <= {bank.name}]
        if len(members) > 1:
            allowed = [bank for bank in allowed if bank.mem_id != self._barred]
        where = "must be at one place in all of them"
        if claim.at:
            where = f"must stay at offset {claim.at.offset} of arena {claim.at.mem_id}"
            allowed = [bank for bank in allowed if bank.mem_id == claim.at.mem_id]
            offsets.add(claim.at.offset)
        elif len(members) == 1:
            return banks, buffers[0]
        if not allowed or len(choices) > 1 or len(offsets) > 1:
            raise DoesNotFitError(
                f"methods share the state {claim.name!r} by its name and offset, so it {where}, "
                "which the target's banks and pins do not allow"
            )
        return banks, replace(
            buffers[0],
            size=max(buffer.size for buffer in buffers),
            alignment=min(b.alignment for b in buffers) if offsets else max(b.alignment for b in buffers),
            bank=allowed[0].name if wanted or offsets else None,
            offset=min(offsets, default=None),
            not_in=tuple(bank.name for bank in banks if bank not in allowed),
        )

    def describe(self) -> str:
        owners = sorted({state.method for plot in self._plots for state in plot.claim.states})
        return f"the state of {' and '.join(owners)} must stay as safe as it was if methods are given the same arenas"

    def highest_claim(self, tenant: Tenant) -> int:
        """Where the last of its state that others spare ends in the original."""
        spared = (plot for plot in self._plots if tenant in plot.holders and plot.spared_by)
        return max((plot.claim.states[0].extent.stop for plot in spared), default=0)

    def fixed(self) -> Settled:
        return Settled({plot: plot.at for plot in self._plots if plot.at})

    def unmoved(self) -> Settled:
        """Claims where the original has them, if that is in one of their banks."""
        settled = self.fixed()
        for plot in (plot for plot in self._plots if not plot.at):
            mem_id, start, _ = plot.claim.states[0].extent
            if any(bank.mem_id == mem_id for bank in plot.banks):
                settled.plots[plot] = Allocation(mem_id, start)
        return settled

    def lowest(self, packing: Mapping[Tenant, Packed], taken: Mapping[int, int]) -> Settled:
        """All claims at the bottom of the banks that `packing` chose for them, where they split no arena in two."""
        settled = self.fixed()
        for plot in sorted((plot for plot in self._plots if not plot.at), key=lambda plot: -len(plot.holders)):
            tenant, ids = next(iter(plot.holders.items()))
            bank = next(bank for bank in plot.banks if bank.mem_id == packing[tenant].places[ids[0]].mem_id)
            avoided = [(at.start, at.stop) for at in self._avoided(plot, settled) if at.mem_id == bank.mem_id]
            offset = 0
            for start, stop in merged([(0, taken.get(bank.mem_id, 0)), *bank.reserved, *avoided]):
                if start < offset + plot.size:
                    offset = max(offset, align_up(stop, max(bank.alignment, plot.alignment)))
            settled.plots[plot] = Allocation(bank.mem_id, offset)
        return settled

    def off_limits(self, tenant: Tenant, bank: Bank, known: Ranges, settled: Settled) -> Ranges:
        """`known`, and the state that the tenant must spare; less the state that it holds and cannot move."""
        here = [(plot, at.offset) for plot, at in settled.plots.items() if at.mem_id == bank.mem_id]
        spared = [(offset, offset + plot.size) for plot, offset in here if tenant in plot.spared_by]
        held = [(offset, offset + plot.size) for plot, offset in here if tenant in plot.holders and plot.claim.at]
        return _less([*known, *spared], held)

    def pose(
        self, tenant: Tenant, buffers: list[solver.Buffer], rooms: Mapping[int, solver.Bank], settled: Settled
    ) -> list[solver.Buffer]:
        """The solver cannot bar one buffer from a range. So state gets a moment after the method's end, in which
        fixed stand-ins fill what it must avoid."""
        plots = {plot.holders[tenant][0]: plot for plot in self._plots if tenant in plot.holders}
        if not plots:
            return buffers
        end = max(buffer.upper for buffer in buffers)
        moments: dict[frozenset[Extent], int] = {}
        posed = []
        for buffer in buffers:
            plot = plots.get(buffer.id)
            if plot and (at := settled.plots.get(plot)):
                posed.append(replace(buffer, bank=rooms[at.mem_id].name, offset=at.offset))
            elif plot and (avoided := frozenset(self._avoided(plot, settled))):
                moment = moments.setdefault(avoided, end + len(moments))
                uses = (solver.Use(buffer.lower, end, 0, buffer.size), solver.Use(moment, moment + 1, 0, buffer.size))
                posed.append(replace(buffer, upper=moment + 1, uses=uses if moment > end else ()))
            else:
                posed.append(buffer)
        for avoided, moment in moments.items():
            for mem_id, room in rooms.items():
                posed += _stand_ins([(at.start, at.stop) for at in avoided if at.mem_id == mem_id], room, moment)
        return posed

    def settle(self, tenant: Tenant, packed: Packed, settled: Settled) -> None:
        packed.places |= {name: packed.places[twin] for (of, name), twin in self._aliases.items() if of is tenant}
        settled.used[tenant] = packed.used
        settled.plots |= {p: packed.places[p.holders[tenant][0]] for p in self._plots if tenant in p.holders}

    def _avoided(self, plot: _Plot, settled: Settled) -> Iterator[Extent]:
        yield from plot.claim.keep_off
        for tenant in (*plot.spared_by, *plot.holders):
            yield from self._pinned[tenant]
            yield from (Extent(i, *span) for i, used in settled.used.get(tenant, {}).items() for span in used)
        for other, at in settled.plots.items():
            if plot.must_be_apart(other):
                yield Extent(at.mem_id, at.offset, at.offset + other.size)


def _pinned_at(buffer: solver.Buffer, banks: Sequence[Bank]) -> Allocation | None:
    if buffer.offset is None:
        return None
    return Allocation(next((bank for bank in banks if bank.name == buffer.bank), banks[0]).mem_id, buffer.offset)


def _less(ranges: Ranges, holes: Sequence[tuple[int, int]]) -> Ranges:
    left: RangeMap[bool] = RangeMap()
    for start, stop in merged(ranges):
        left.assign(start, stop, True)
    for start, stop in holes:
        left.clear(start, stop)
    return [(start, stop) for start, stop, _ in left]


def _stand_ins(ranges: Ranges, room: solver.Bank, moment: int) -> Iterator[solver.Buffer]:
    for low, high in _less([(start - start % room.alignment, stop) for start, stop in ranges], room.reserved):
        start, stop = align_up(low, room.alignment), high if room.capacity is None else min(high, room.capacity)
        if start < stop:
            name = f"another method's tensors at {start} of {room.name} #{moment}"
            yield solver.Buffer(
                name, stop - start, moment, moment + 1, alignment=1, bank=room.name, offset=start, device=room.device
            )
