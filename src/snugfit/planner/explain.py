"""Put into figures and words what a candidate gained, and what holds its peak."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from snugfit.footprint.breakdown import allocator_pool
from snugfit.footprint.method_allocator import table_bytes
from snugfit.footprint.ram import measure_ram
from snugfit.formats.methods import arena_size
from snugfit.formats.program import Program
from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import Graph, Home, Storage
from snugfit.placement.buffers import describe_node, describe_storage
from snugfit.planner.candidate import Candidate
from snugfit.planner.obstacles import obstacles
from snugfit.planner.options import Options
from snugfit.planner.repair import Repaired
from snugfit.planner.result import ArenaChange, MethodMap, Region, Saving, Sizes
from snugfit.planner.search import Search
from snugfit.sizes import format_size
from snugfit.target import Target

_TENSORS_NAMED = 5
_DELEGATES = "delegates"


def sizes(program: Program, target: Target, file_bytes: int) -> Sizes:
    ram = measure_ram(program, target)
    return Sizes(
        ram=ram.total,
        arenas=ram.in_arenas,
        method_allocator=allocator_pool(ram),
        scratch=ram.scratch,
        file=file_bytes,
        instructions=sum(method.instruction_count for method in program.methods),
        resident=ram.resident,
        delegates=ram.delegates.heap,
        delegate_parts=ram.delegates,
    )


def arena_changes(old: Program, new: Program, target: Target) -> Iterator[ArenaChange]:
    for before, after in zip(old.methods, new.methods, strict=True):
        for mem_id in max(before.mem_ids, after.mem_ids, key=len):
            bank, ends = target.bank_with_id(mem_id), (arena_size(before, mem_id), arena_size(after, mem_id))
            if any(ends) or bank:
                yield ArenaChange(after.name, mem_id, after.arena_device(mem_id), bank.name if bank else None, *ends)


def savings(candidate: Candidate, before: Sizes, after: Sizes, target: Target) -> Iterator[Saving]:
    """They add up to all the RAM that was saved."""
    passes = [saving for saving in candidate.draft.savings.values() if saving.name != "pack"]
    shared = sum(table_bytes(lowered.repeats, target.pointer_bits) for lowered in candidate.lowered.values())
    # Instructions cost allocator bytes too; each pass gets its share of those.
    was, now = before.delegate_parts, after.delegate_parts
    tables = before.method_allocator - was.method_allocator - (after.method_allocator - now.method_allocator) - shared
    removed = sum(saving.instructions for saving in passes)
    passes = [replace(s, bytes=s.bytes + (tables * s.instructions // removed if removed else 0)) for s in passes]
    if shared:
        passes.append(Saving("share", shared))
    if was != now:
        opening = next((saving for saving in passes if saving.name == _DELEGATES), Saving(_DELEGATES))
        others = (saving for saving in passes if saving is not opening)
        passes = [replace(opening, bytes=opening.bytes + was.total - now.total), *others]
    yield from passes
    yield Saving("pack", before.ram - after.ram - sum(saving.bytes for saving in passes))


def file_cap_cost(search: Search, candidate: Candidate, uncapped_ram: int | None) -> int:
    if search.options.smallest and uncapped_ram:
        return max(0, candidate.ram.total - uncapped_ram)
    if not candidate.draft.folding.declined or candidate.recipe.cuts is not None:
        return 0
    return max(0, candidate.draft.peak - search.uncapped_peak(candidate.recipe))


def keep_inputs_cost(search: Search, candidate: Candidate) -> int:
    if not candidate.recipe.keep_inputs:
        return 0
    return max(0, candidate.draft.peak - search.rewrite(replace(candidate.recipe, keep_inputs=False)).peak)


def _at_peak(graph: Graph) -> tuple[int, Counter[Storage]]:
    live, storages = liveness_of(graph), graph.storages()
    load = live.load(storages)
    time = load.index(max(load))
    held: Counter[Storage] = Counter()
    for storage in storages:
        held[storage] += sum(stop - start for lower, upper, start, stop in live.spans(storage) if lower <= time < upper)
    return time, +held


def left_alone(candidate: Candidate, options: Options) -> Iterator[str]:
    for name, reason in candidate.draft.left_alone.items():
        yield f"{name}: the whole method, because {reason}"
    for graph in candidate.draft.graphs:
        name = graph.name
        found = obstacles(graph, options.target, to_cuts=options.smallest or candidate.recipe.cuts is not None)
        held = _at_peak(graph)[1] if found else Counter()
        for what, storages in found.items():
            cost = sum(held[storage] for storage in storages)
            yield f"{name}: {what}, {f'{format_size(cost)} of the peak' if cost else 'not at the peak'}"
        if external := sum(storage.size for storage in graph.storages(Home.EXTERNAL)):
            yield f"{name}: {format_size(external)} of external weights, whose file may be swapped"


def peak_holders(candidate: Candidate, target: Target) -> str:
    """The tensors live at the highest peak, and what keeps them from being cut."""
    peaks = [(graph, *_at_peak(graph)) for graph in candidate.draft.graphs]
    if not peaks:
        return "no method could be rewritten"
    graph, time, held = max(peaks, key=lambda peak: peak[2].total())
    named = [f"{describe_storage(graph, storage)}: {size:,}" for storage, size in held.most_common(_TENSORS_NAMED)]
    if len(held) > _TENSORS_NAMED:
        named.append(f"{len(held) - _TENSORS_NAMED} more")
    fixed = [what for what, storages in obstacles(graph, target, to_cuts=True).items() if storages & held.keys()]
    suffix = f"; {' and '.join(fixed)} cannot be cut" if fixed else ""
    where = f"{describe_node(graph, time)} of {graph.name}"
    return f"{held.total():,} bytes are live at {where} ({'; '.join(named)}){suffix}"


def maps(original: Program, repaired: Repaired, candidate: Candidate) -> Iterator[MethodMap]:
    for method in original.methods:
        lowered, count = candidate.lowered[method.name], method.instruction_count
        instructions = (lowered.instructions.get(repaired.instruction(method.name, old), ()) for old in range(count))
        values = (lowered.values.get(old, ()) for old in range(len(method.values)))
        yield MethodMap(method.name, tuple(map(tuple, instructions)), tuple(map(tuple, values)))


def regions(original: Program, repaired: Repaired, candidate: Candidate) -> Iterator[Region]:
    for method in original.methods:
        cut, lowered = candidate.draft.regions.get(method.name, ()), candidate.lowered[method.name]
        count = method.instruction_count
        olds = {repaired.instruction(method.name, old): old for old in range(count)} if cut else {}
        for region in cut:
            origins = sorted(origin for member in region.members for origin in member.node.origins)
            news = [new for origin in origins for new in lowered.instructions.get(origin, ())]
            last = region.members[-1]
            what = f"axis {last.axis} of {last.result.tensor.describe()}, through {len(region.members)} operator"
            what += "s" * (len(region.members) > 1)
            numbers = tuple(olds[origin] for origin in origins if origin in olds)
            if news and numbers:
                yield Region(method.name, min(news), max(news), numbers, region.pieces, what)


def recomputed(candidate: Candidate, work: int) -> float:
    return sum(region.repeated_work for cut in candidate.draft.regions.values() for region in cut) / work
