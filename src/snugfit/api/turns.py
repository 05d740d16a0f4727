"""Several programs that take turns in the same pools."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from snugfit.api.estimate_one import POINTER_LIMIT, Estimate, Pool, known_problems, limited_pools
from snugfit.device import CPU, Device
from snugfit.footprint import banks as b
from snugfit.footprint.figure import LOADING_TEMP, RamFigure, loading_temp
from snugfit.footprint.methods import Certainty, least_certain
from snugfit.footprint.operators import LinkedOperator, merged_operators, select_ops_list
from snugfit.footprint.ram import arena_alignment
from snugfit.footprint.strict import strict_reason
from snugfit.footprint.turns import ALIGNMENTS, ArenaPlace, extent, places_alone, private_starts, shared_bank, together
from snugfit.footprint.uncounted import Uncounted
from snugfit.target import Bank, Target


@dataclass(frozen=True)
class Turn:
    name: str  # the path as it was given, or "program N"
    estimate: Estimate  # as if it were alone
    arenas: tuple[ArenaPlace, ...]


@dataclass(frozen=True)
class SharedPool:
    kind: str  # "arena", "method_allocator", "scratch", "resident" or "delegates"
    mem_id: int | None  # of an arena
    device: Device
    bytes: int
    alignment: int
    certainty: Certainty
    needs: tuple[int, ...]  # of each program alone


@dataclass(frozen=True)
class SharedEstimate:
    """All programs stay loaded, and one runs at a time. They share scratch, and arenas in which they keep no state."""

    fits: bool | None  # as for one program
    ram_bytes: int  # the sum of `shared`
    ram_bytes_reloading: int  # if only one is loaded at a time, so that they share the method allocator too
    programs: tuple[Turn, ...]
    shared: tuple[SharedPool, ...]
    temp_allocator_bytes: int  # for running and for loading, but not for programs that have theirs in an arena
    pools: tuple[Pool, ...]
    banks: tuple[b.BankUsage, ...]
    problems: tuple[str, ...]
    uncounted: tuple[Uncounted, ...]
    warnings: tuple[str, ...]
    operators: tuple[LinkedOperator, ...]
    select_ops_list: str
    ram: RamFigure = field(default_factory=RamFigure)
    strict_failures: tuple[Uncounted, ...] = ()


def program_names(sources: Sequence[object]) -> list[str]:
    given = [os.fsdecode(source) if isinstance(source, str | os.PathLike) else None for source in sources]
    counts = Counter(given)
    return [
        f"program {number}" if name is None else name if counts[name] == 1 else f"{name} ({number})"
        for number, name in enumerate(given, 1)
    ]


def taking_turns(
    names: Sequence[str], estimates: Sequence[Estimate], board: Target, budget: int | None
) -> SharedEstimate:
    alone = [places_alone(each.methods, each.banks, share_arenas=each.share_arenas) for each in estimates]
    arenas, placed, moved = _arenas(alone, board)
    turns = [Turn(name, each, tuple(places)) for name, each, places in zip(names, estimates, placed, strict=True)]
    shared = [*arenas, *_other_pools(estimates)]
    ram: Counter[Device] = Counter({CPU: 0})
    for pool in shared:
        ram[pool.device] += pool.bytes
    ends = {(pool.mem_id, pool.device): pool.bytes for pool in arenas}
    banks = [
        shared_bank(bank, [each.banks[at] for each in estimates], ends.get((bank.mem_id, bank.device), 0))
        for at, bank in enumerate(board.banks)
    ]
    temp = max((each.temp_allocator_bytes for each in estimates if not each.scratch_room), default=0)
    uncounted = [*_of_each(turns, lambda each: each.uncounted)]
    running = max(each.devices[0].scratch_bytes for each in estimates)
    uncounted += loading_temp(board, temp - running, banks, budget, ram[CPU])
    figure = RamFigure(
        ram.total(),
        least_certain(each.ram.certainty for each in estimates),
        sum(each.ram.estimated_bytes for each in estimates),
        tuple(uncounted),
        _of_each(turns, lambda each: each.ram.unknown),
    )
    pools = limited_pools(figure, banks, budget, ram)
    refused = _of_each(turns, lambda each: each.strict_failures)

    problems = [f"{turn.name}: {problem}" for turn in turns for problem in known_problems(turn.estimate)]
    problems += (
        f"{names[number]} keeps state, so its arena cannot start at the start of bank {bank.name!r}, as a pin needs"
        for number, bank in moved
        if any(pin.offset is not None and board.bank(pin.bank or "") is bank for pin in board.pins)
    )
    problems += _no_common_core(turns)
    warnings = [f"{turn.name}: {warning}" for turn in turns for warning in turn.estimate.warnings]
    if board.pointer_bits == 32 and ram[CPU] >= POINTER_LIMIT:
        (problems if pools else warnings).append("together they need more RAM than 32-bit pointers can address")
    fails = bool(problems) or any(pool.excess for pool in pools) or any(each.fits is False for each in estimates)

    operators = merged_operators(operator for each in estimates for operator in each.operators)
    return SharedEstimate(
        fits=not fails if pools or fails else None,
        ram_bytes=ram.total(),
        ram_bytes_reloading=sum(pool.bytes if pool.kind == b.ARENA else max(pool.needs) for pool in shared),
        programs=tuple(turns),
        shared=tuple(shared),
        temp_allocator_bytes=temp,
        pools=tuple(pools),
        banks=tuple(banks),
        problems=(*problems, *map(strict_reason, refused)),
        uncounted=tuple(uncounted),
        warnings=tuple(warnings),
        operators=operators,
        select_ops_list=select_ops_list(operators),
        ram=figure,
        strict_failures=refused,
    )


def _of_each(turns: Sequence[Turn], items: Callable[[Estimate], Sequence[Uncounted]]) -> tuple[Uncounted, ...]:
    """With the programs' names. They load in one temp allocator, which is counted for all of them."""
    found = ((turn.name, item) for turn in turns for item in items(turn.estimate) if item.what != LOADING_TEMP)
    return tuple(replace(item, what=f"{name}: {item.what}") for name, item in found)


def _arenas(
    alone: Sequence[Sequence[ArenaPlace]], board: Target
) -> tuple[list[SharedPool], list[list[ArenaPlace]], list[tuple[int, Bank]]]:
    """The pools, each program's places in them, and the programs that no longer start where a bank does."""
    pools, moved = [], []
    placed: list[list[ArenaPlace]] = [[] for _ in alone]
    for key in sorted({(place.mem_id, place.device) for places in alone for place in places}):
        theirs = [[place for place in places if (place.mem_id, place.device) == key] for places in alone]
        bank = next((bank for bank in board.banks if (bank.mem_id, bank.device) == key), None)
        alignment, needs = arena_alignment(board, key[0]), tuple(map(extent, theirs))
        starts = private_starts(theirs, alignment, bank.reserved if bank else ())
        for number, start in enumerate(starts):
            placed[number] += (replace(place, offset=start + place.offset) for place in theirs[number])
            moved += [(number, bank)] if bank and start else []
        size = max(start + need for start, need in zip(starts, needs, strict=True))
        pools.append(SharedPool(b.ARENA, *key, size, alignment, Certainty.EXACT, needs))
    return pools, placed, moved


def _other_pools(estimates: Sequence[Estimate]) -> Iterator[SharedPool]:
    hosts = [each.devices[0] for each in estimates]
    methods = [method for each in estimates for method in each.methods]

    def pool(kind: str, needs: list[int], certainty: Certainty) -> SharedPool:
        return SharedPool(kind, None, CPU, together(kind, needs), ALIGNMENTS[kind], certainty, tuple(needs))

    allocator = least_certain(method.method_allocator_certainty for method in methods)
    yield pool(b.METHOD_ALLOCATOR, [host.method_allocator_bytes for host in hosts], allocator)
    yield pool(b.SCRATCH, [host.scratch_bytes for host in hosts], least_certain(m.scratch_certainty for m in methods))
    if any(resident := [host.resident_bytes for host in hosts]):
        yield pool(b.RESIDENT, resident, Certainty.EXACT)
    if any(heaps := [host.delegate_bytes for host in hosts]):
        yield pool(b.DELEGATES, heaps, Certainty.ESTIMATED)


def _no_common_core(turns: Sequence[Turn]) -> list[str]:
    cores = {turn.name: found.cores for turn in turns if (found := turn.estimate.overlaps) and found.cores}
    if not cores or set.intersection(*map(set, cores.values())):
        return []
    each = ", ".join(f"{name} needs {' or '.join(kinds)}" for name, kinds in cores.items())
    return [f"their overlaps suit no one kind of core: {each}"]
