"""One recipe taken all the way to a program."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from snugfit.device import CPU
from snugfit.errors import UnsupportedError
from snugfit.footprint.banks import bank_usage
from snugfit.footprint.ram import Ram, measure_ram
from snugfit.footprint.scratch import scratch_bytes
from snugfit.footprint.weights import Weights
from snugfit.formats.blob import Blob
from snugfit.formats.program import Method, Program
from snugfit.formats.writer import encode_program
from snugfit.ir.lower import Lowered, lower, unchanged, with_new_offsets
from snugfit.ir.model import ALIGNMENT, Graph
from snugfit.placement.fitting import fit, told_apart
from snugfit.placement.placer import Placement, Placer
from snugfit.placement.snapping import snapped
from snugfit.planner.draft import Draft
from snugfit.planner.stages import Recipe
from snugfit.sizes import align_up
from snugfit.target import Target


@dataclass
class Candidate:
    recipe: Recipe
    draft: Draft
    placement: Placement
    lowered: dict[str, Lowered]
    program: Program
    ram: Ram
    misfit: str | None = None  # why it does not fit the target's banks; it is then placed as if they were unlimited
    effort: float = 1  # as a share of the solver's usual

    @cached_property
    def file(self) -> Blob:
        return encode_program(self.program)

    def scratch_in(self, method: str, mem_id: int) -> int:
        """The bytes of temp allocator that this arena holds."""
        room = self.ram.scratch_room
        return align_up(room.bytes, ALIGNMENT) if room and room.mem_id == mem_id and method in room.methods else 0

    @property
    def slack(self) -> int:
        """The most that other offsets could save."""
        return max(self.ram.in_arenas - self.placement.bound, 0)


def build(
    draft: Draft, recipe: Recipe, target: Target, weights: Weights, time_limit: float | None, effort: float
) -> Candidate:
    """Raise DoesNotFitError only if the pins cannot be met in banks of any size."""

    def fitted(placer: Placer) -> Candidate:
        candidate, misfit = fit(
            lambda room: _assemble(draft, recipe, target, placer.place(room, effort=effort)), target, weights
        )
        return replace(candidate, misfit=misfit, effort=effort)

    placer = Placer(draft, target, time_limit)
    candidate = fitted(placer)
    if placer.scratch and not candidate.ram.scratch_room:  # the file does not show it, so it would be paid for twice
        candidate = fitted(Placer(draft, replace(target, scratch_in_arena=False), time_limit))
    if recipe.keep_inputs and (room := candidate.ram.scratch_room) and room.over_inputs:
        raise UnsupportedError("the temp allocator would overwrite an input; plan without scratch_in_arena")
    return candidate


def with_fewer_entries(candidate: Candidate, target: Target, weights: Weights) -> Candidate:
    """The same in arenas of the same size, with more of its pieces sharing entries of the value table."""
    draft, places = candidate.draft, dict(candidate.placement.places)
    has_neighbours = draft.claims or draft.shared_bytes or (target.share_arenas and len(draft.program.methods) > 1)
    if has_neighbours or any(bank.reserved for bank in target.banks) or "share" in candidate.recipe.skip:
        return candidate
    if target.scratch_in_arena and scratch_bytes(candidate.program):
        return candidate
    for graph in draft.graphs:
        places |= snapped(graph, places)
    tidied = _assemble(draft, candidate.recipe, target, replace(candidate.placement, places=places))
    if all(usage.fits for usage in bank_usage(tidied.program, target, weights)):
        return replace(tidied, effort=candidate.effort)
    return replace(tidied, misfit=candidate.misfit, effort=candidate.effort) if candidate.misfit else candidate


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
    # An unused bank is not marked with its device, so that the method still loads where there is none.
    devices = {i: method.arena_device(i) if sizes.get(i) and not target.banks else CPU for i in ids}
    devices |= placement.devices[method.name]
    sparse = tuple((mem_id, device) for mem_id, device in devices.items() if not device.is_cpu)
    arenas = (*(method.arena_sizes[:1] or (0,)), *(sizes.get(mem_id, 0) for mem_id in ids))
    return replace(method, arena_sizes=arenas, arena_devices=sparse or None)


def _lowered(graph: Graph, draft: Draft, recipe: Recipe, placement: Placement) -> Lowered:
    source = next(method for method in draft.program.methods if method.name == graph.name)
    if recipe.offsets_only:
        return with_new_offsets(graph, source, placement.places, draft.pool)
    return lower(
        graph, source, placement.places, draft.pool, share="share" not in recipe.skip, delegates=draft.delegates
    )


def _assemble(draft: Draft, recipe: Recipe, target: Target, placement: Placement) -> Candidate:
    lowered = {}
    for graph in draft.graphs:
        result = _lowered(graph, draft, recipe, placement)
        lowered[graph.name] = replace(result, method=_with_arenas(result.method, placement, target))
    lowered = {method.name: lowered.get(method.name) or unchanged(method) for method in draft.program.methods}
    program = draft.delegates.store(draft.pool.store([result.method for result in lowered.values()]))
    if not draft.shared_bytes and not target.share_arenas:
        program = told_apart(program, [graph.name for graph in draft.graphs])
    return Candidate(recipe, draft, placement, lowered, program, measure_ram(program, target))


def as_it_was(program: Program, draft: Draft, recipe: Recipe, target: Target, weights: Weights) -> Candidate:
    lowered = {method.name: unchanged(method) for method in program.methods}
    blank = Draft(
        program,
        draft.pool,
        draft.delegates,
        draft.shared_bytes,
        left_alone=draft.left_alone,
        delegates_kept=draft.delegates_kept,
    )
    ram = measure_ram(program, target)
    misfit = None if all(usage.fits for usage in bank_usage(program, target, weights)) else "it does not fit as it is"
    placement = Placement(bound=min(draft.peak, ram.in_arenas))
    return Candidate(recipe, blank, placement, lowered, program, ram, misfit)
