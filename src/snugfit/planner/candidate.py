"""One recipe taken all the way to a program."""

from __future__ import annotations

from dataclasses import dataclass, replace

from snugfit.errors import DoesNotFitError
from snugfit.footprint.banks import BankUsage, bank_usage
from snugfit.footprint.ram import Ram, measure_ram
from snugfit.footprint.weights import Weights
from snugfit.graph.lower import Lowered, lower, unchanged, with_new_offsets
from snugfit.graph.model import ALIGNMENT, Graph
from snugfit.ops.sharing import SHARED_MEM_ID, arena_size, shared_state_bytes
from snugfit.planner.placement import Placement, Placer
from snugfit.planner.rewrite import Recipe, Rewritten
from snugfit.pte.program import Method, Program
from snugfit.ranges import merged
from snugfit.sizes import align_up
from snugfit.target import Bank, Target

_ATTEMPTS = 5


@dataclass
class Candidate:
    recipe: Recipe
    rewritten: Rewritten
    placement: Placement
    lowered: dict[str, Lowered]
    program: Program
    ram: Ram
    misfit: str | None = None  # why it does not fit the target's banks; it is then placed as if they were unlimited


def build(
    rewritten: Rewritten, recipe: Recipe, target: Target, weights: Weights, time_limit: float | None
) -> Candidate:
    """The method allocator shares a bank with the arenas, and depends on their offsets, so fitting takes turns."""
    placer = Placer(rewritten, target, time_limit)
    loose = _assemble(rewritten, recipe, target, placer.place())
    usages = bank_usage(loose.program, target, weights)
    if all(usage.fits for usage in usages):
        return loose
    room = {
        bank.mem_id: _room(bank, usage)
        for bank, usage in zip(target.banks, usages, strict=False)
        if bank.size is not None
    }
    try:
        for _ in range(_ATTEMPTS):
            for usage in usages:
                if room.get(usage.mem_id, 0) < 0:
                    raise DoesNotFitError(
                        f"the allocators{' and weights' * bool(usage.weights)} alone exceed {usage.name}"
                    )
            candidate = _assemble(rewritten, recipe, target, placer.place(room))
            usages = bank_usage(candidate.program, target, weights)
            if not (over := [usage for usage in usages if not usage.fits]):
                return candidate
            for usage in over:
                if usage.mem_id not in room or usage.problem:
                    raise DoesNotFitError(usage.problem)
                room[usage.mem_id] = min(room[usage.mem_id], usage.arenas) - align_up(usage.excess, ALIGNMENT)
        raise DoesNotFitError(f"{over[0].name} is short of {over[0].excess:,} bytes")
    except DoesNotFitError as error:
        others = [
            f"{usage.name} has {usage.available:,} bytes, of which allocators and weights take {taken:,}"
            for usage in usages
            if usage.available is not None and (taken := usage.method_allocator + usage.scratch + usage.weights)
        ]
        return replace(loose, misfit="; ".join([str(error), *others]))


def _room(bank: Bank, usage: BankUsage) -> int:
    """Where the arenas must end for the allocators to fit above them."""
    needed = sum(align_up(size, ALIGNMENT) for size in (usage.scratch, usage.weights)) + usage.method_allocator
    top = bank.size or 0
    for start, stop in reversed(merged(bank.reserved)):
        if top - stop >= needed:
            break
        top = start
    return top - needed


def _with_arenas(method: Method, placement: Placement, target: Target) -> Method:
    sizes = placement.sizes[method.name]
    if (
        not method.mem_ids
        and not any(sizes.values())
        and not any(getattr(v, "allocation", None) for v in method.values)
    ):
        return method
    count = max([*sizes, *(() if target.banks else method.mem_ids)], default=0)
    ids = range(1, count + 1)
    devices = {i: placement.devices[i] if i in sizes else method.arena_device(i) for i in ids}
    sparse = tuple((mem_id, device) for mem_id, device in devices.items() if not device.is_cpu)
    arenas = (*(method.arena_sizes[:1] or (0,)), *(sizes.get(mem_id, 0) for mem_id in ids))
    return replace(method, arena_sizes=arenas, arena_devices=sparse or None)


def lowered_graph(graph: Graph, rewritten: Rewritten, recipe: Recipe, placement: Placement) -> Lowered:
    if recipe.offsets_only:
        return with_new_offsets(graph, placement.places, rewritten.pool)
    return lower(graph, placement.places, rewritten.pool, share="share" not in recipe.skip)


def _assemble(rewritten: Rewritten, recipe: Recipe, target: Target, placement: Placement) -> Candidate:
    lowered = {}
    for graph in rewritten.graphs:
        result = lowered_graph(graph, rewritten, recipe, placement)
        lowered[graph.method.name] = replace(result, method=_with_arenas(result.method, placement, target))
    lowered = {method.name: lowered.get(method.name) or unchanged(method) for method in rewritten.program.methods}
    program = rewritten.pool.store([result.method for result in lowered.values()])
    if not rewritten.shared_bytes and not target.share_arenas and shared_state_bytes(program):
        program = _told_apart(program)
    return Candidate(recipe, rewritten, placement, lowered, program, measure_ram(program, target))


def _told_apart(program: Program) -> Program:
    """Private state in arenas that happen to be equal would be taken for shared state, and counted once."""
    methods = list(program.methods)
    at = next(at for at, method in enumerate(methods) if arena_size(method, SHARED_MEM_ID))
    sizes = list(methods[at].arena_sizes)
    sizes[SHARED_MEM_ID] += ALIGNMENT
    methods[at] = replace(methods[at], arena_sizes=tuple(sizes))
    return replace(program, methods=tuple(methods))


def as_it_was(program: Program, rewritten: Rewritten, recipe: Recipe, target: Target, weights: Weights) -> Candidate:
    lowered = {method.name: unchanged(method) for method in program.methods}
    blank = Rewritten(program, rewritten.pool, rewritten.shared_bytes, left_alone=rewritten.left_alone)
    ram = measure_ram(program, target)
    misfit = None if all(usage.fits for usage in bank_usage(program, target, weights)) else "it does not fit as it is"
    placement = Placement(bound=min(rewritten.peak, sum(ram.arenas.values())))
    return Candidate(recipe, blank, placement, lowered, program, ram, misfit)
