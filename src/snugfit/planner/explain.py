"""Put into figures and words what a candidate gained, and what holds its peak."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from snugfit.cutting.regions import CutRegion
from snugfit.footprint.breakdown import allocator_pool, delegates_by_reason
from snugfit.footprint.method_allocator import table_bytes
from snugfit.footprint.ram import measure_ram
from snugfit.formats.constants import ConstantPool
from snugfit.formats.methods import arena_size
from snugfit.formats.program import Program
from snugfit.formats.xnnpack.graph import BACKEND as XNNPACK
from snugfit.ir.lift import lift
from snugfit.ir.liveness import liveness_of, peak
from snugfit.ir.model import Graph, Home, Kind, Storage
from snugfit.placement.buffers import describe_node, describe_storage
from snugfit.planner.candidate import Candidate
from snugfit.planner.draft import Draft
from snugfit.planner.narrowed import Narrowed
from snugfit.planner.obstacles import obstacles
from snugfit.planner.options import Options
from snugfit.planner.repair import Repaired
from snugfit.planner.result import ArenaChange, MethodMap, Region, Saving, Sizes
from snugfit.planner.search import Search
from snugfit.sizes import format_size
from snugfit.target import Target

_TENSORS_NAMED = 5
_IN_OTHER_WORDS = {f"operands of the delegate {XNNPACK}": "operands of XNNPACK delegates that stay whole"}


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


def savings(candidate: Candidate, narrowed: Narrowed, before: Sizes, after: Sizes, target: Target) -> Iterator[Saving]:
    """They add up to all the RAM that was saved."""
    start = sizes(narrowed.program, target, before.file) if narrowed.steps else before
    found = [*narrowed.savings(target), *_saved_by_passes(candidate, start, after, target)]
    yield from found
    rest = before.ram - after.ram - sum(saving.bytes for saving in found)
    if candidate.ram.scratch_room and (scratch := min(before.scratch, rest)) > 0:
        yield Saving("scratch", scratch)
        rest -= scratch
    yield Saving("pack", rest)


def _saved_by_passes(candidate: Candidate, before: Sizes, after: Sizes, target: Target) -> list[Saving]:
    passes = [saving for saving in candidate.draft.savings.values() if saving.name != "pack"]
    shared = sum(table_bytes(lowered.repeats, target.pointer_bits) for lowered in candidate.lowered.values())
    # Instructions cost allocator bytes too; each pass gets its share of those.
    was, now = before.delegate_parts, after.delegate_parts
    tables = before.method_allocator - was.method_allocator - (after.method_allocator - now.method_allocator) - shared
    if any(graph.opened for graph in candidate.draft.graphs):
        # What opening adds and other passes remove may nearly cancel, so these pay an instruction's mean cost.
        own, count = after.method_allocator - now.method_allocator, max(after.instructions, 1)
        shares = [own * saving.instructions // count for saving in passes]
        delegates = _opening(candidate.draft)
        delegates = replace(delegates, bytes=delegates.bytes + tables - sum(shares))
    else:
        removed = sum(saving.instructions for saving in passes)
        shares = [tables * saving.instructions // removed if removed else 0 for saving in passes]
        delegates = Saving("delegates")
    passes = [replace(saving, bytes=saving.bytes + share) for saving, share in zip(passes, shares, strict=True)]
    delegates = replace(delegates, bytes=delegates.bytes + was.total - now.total)
    if delegates.bytes or delegates.instructions:
        passes.insert(0, delegates)
    if shared:
        passes.append(Saving("share", shared))
    return passes


def _opening(draft: Draft) -> Saving:
    """What opening delegates did to the peak and the instructions, before any pass ran. Both usually grow."""
    program = draft.program
    methods = [method for method in program.methods if method.name not in draft.left_alone]
    graphs = (lift(program, method, ConstantPool(program), shared_bytes=draft.shared_bytes) for method in methods)
    closed = draft.together(list(map(peak, graphs)))
    opened = draft.in_use + sum(saving.bytes for saving in draft.savings.values())
    instructions = draft.instructions + sum(saving.instructions for saving in draft.savings.values())
    return Saving("delegates", closed - opened, sum(method.instruction_count for method in methods) - instructions)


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


def _obstacles(graph: Graph, target: Target, *, to_cuts: bool) -> dict[str, set[Storage]]:
    return {_IN_OTHER_WORDS.get(what, what): held for what, held in obstacles(graph, target, to_cuts=to_cuts).items()}


def left_alone(candidate: Candidate, options: Options) -> Iterator[str]:
    for name, reason in candidate.draft.left_alone.items():
        yield f"{name}: the whole method, because {reason}"
    kept: dict[str, list[tuple[int, str]]] = {}
    for (name, number), reason in candidate.draft.delegates_kept.items():
        kept.setdefault(name, []).append((number, reason))
    for name, reasons in kept.items():
        yield from (f"{name}: XNNPACK {which} ({why})" for which, why in delegates_by_reason(reasons))
    for graph in candidate.draft.graphs:
        name = graph.name
        found = _obstacles(graph, options.target, to_cuts=options.smallest or candidate.recipe.cuts is not None)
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
    fixed = [what for what, storages in _obstacles(graph, target, to_cuts=True).items() if storages & held.keys()]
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
    graphs = {graph.name: graph for graph in candidate.draft.graphs}
    for method in original.methods:
        if not (cut := candidate.draft.regions.get(method.name)):
            continue
        olds = {repaired.instruction(method.name, old): old for old in range(method.instruction_count)}
        # By node and not by origin, since several regions may lie within one call of a delegate.
        emitted = (node for node in graphs[method.name].nodes if node.kind is not Kind.MARK)
        places = {node: at for at, node in enumerate(emitted)}
        for region in cut:
            origins = sorted({origin for member in region.members for origin in member.node.origins})
            news = [places[node] for node in region.nodes if node in places]
            numbers = tuple(olds[origin] for origin in origins if origin in olds)
            if news and numbers:
                yield Region(method.name, min(news), max(news), numbers, region.pieces, _describe(region))


def _describe(region: CutRegion) -> str:
    last, count = region.members[-1], len(region.members)
    what = f"axis {last.axis} of {last.result.tensor.describe()}, through {count} operator{'' if count == 1 else 's'}"
    # An instruction's number does not say where in its delegate the region ends.
    return f"{what} to {last.node.name.partition('::')[2]}" if last.node.unit else what


def recomputed(candidate: Candidate, work: int) -> float:
    return sum(region.repeated_work for cut in candidate.draft.regions.values() for region in cut) / work
