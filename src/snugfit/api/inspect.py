"""Where a program's memory goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from snugfit.advice.result import Advice
from snugfit.api.advice import Adviser, why_no_plan_helps
from snugfit.api.board import Overrides, board_of
from snugfit.api.collector import collecting_rarely
from snugfit.api.estimate import estimate
from snugfit.api.overlaps import find_overlaps
from snugfit.api.source import ProgramSource, open_and_read
from snugfit.errors import SnugfitError
from snugfit.footprint import causes
from snugfit.footprint.breakdown import allocators_and_delegates, uncounted_backends
from snugfit.footprint.causes import ArenaInspection, DelegateBoundary, DynamicBound, InputFate
from snugfit.footprint.duplicates import DuplicatedState, find_duplicated_state
from snugfit.footprint.figure import Needs, RamFigure, find_needs
from snugfit.footprint.holders import find_holders
from snugfit.footprint.limits import Limits, find_dynamic_inputs
from snugfit.footprint.overlaps import Overlaps
from snugfit.footprint.ram import Ram, measure_ram
from snugfit.footprint.timeline import PlannedTensor, Timeline, trace_timeline
from snugfit.footprint.weights import Weights, weight_bytes
from snugfit.footprint.xnnpack.results import DelegateMemory, DelegateParts, MethodDelegates, UnreadDelegate
from snugfit.formats.program import Program
from snugfit.formats.quantized_io import QuantizedTensor, quantized_io
from snugfit.formats.reader import Source
from snugfit.formats.weights import find_weights
from snugfit.narrowing.context import find_context
from snugfit.sizes import parse_size
from snugfit.target import Target
from snugfit.target_file import TargetSource


@dataclass(frozen=True)
class MethodInspection:
    """Instructions count from 0. Inputs are set at instruction -1, and outputs are read after the last one."""

    name: str
    instructions: int
    method_allocator_bytes: int
    arenas: tuple[ArenaInspection, ...]
    delegates: tuple[DelegateBoundary, ...]
    dynamic: tuple[DynamicBound, ...]
    inputs: tuple[InputFate, ...]
    tensors: tuple[PlannedTensor, ...]  # in the order that they come to life
    not_understood: str | None  # if so, only the sizes of its pools are known
    delegate_memory: tuple[DelegateMemory, ...] = ()  # inside each XNNPACK delegate, the largest workspace first
    unread_delegates: tuple[UnreadDelegate, ...] = ()
    uncounted: tuple[str, ...] = ()  # back ends whose private memory is not known


@dataclass(frozen=True)
class Inspection:
    ram_bytes: int
    weight_bytes: int
    methods: tuple[MethodInspection, ...]
    _program: Program = field(repr=False)
    _target: Target = field(repr=False)
    _timelines: tuple[Timeline, ...] = field(repr=False)
    _ram: Ram = field(repr=False)
    _needs: Needs = field(repr=False, kw_only=True)
    _budget: int | None = field(repr=False, kw_only=True)
    delegate_bytes: int = 0  # the part of RAM that is the heap of XNNPACK delegates, estimated
    delegate_parts: DelegateParts = field(default_factory=DelegateParts)
    limits: Limits = field(default_factory=Limits)
    duplicated_state: tuple[DuplicatedState, ...] = ()
    overlaps: Overlaps | None = None
    quantized_io: tuple[QuantizedTensor, ...] = ()
    fits: bool | None = None  # as `estimate` says it; None unless there is advice or a budget
    advice: Advice | None = None
    ram: RamFigure = field(default_factory=RamFigure)


@collecting_rarely()
def inspect(
    program: ProgramSource,
    *,
    target: TargetSource = None,
    data: Source | Sequence[Source] | None = None,
    plans: bool = True,
    pointer_bits: int | None = None,
    cpu: str | None = None,
    temp_allocator: bool | None = None,
    scratch_in_arena: bool | None = None,
    budget: int | str | None = None,
    advice: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Inspection:
    """Why a .pte, given as a path or bytes, needs the memory that it does. A target names the arenas' banks.

    With `plans`, a program that has dynamic inputs or a context is planned at a few lower limits, which takes seconds.
    With `advice`, it is also planned in several ways to see what each reaches, unless it fits `budget` and the banks.
    """
    overrides = Overrides(
        pointer_bits=pointer_bits, cpu=cpu, temp_allocator=temp_allocator, scratch_in_arena=scratch_in_arena
    )
    board, limit = board_of(target, **overrides), None if budget is None else parse_size(budget)
    file, parsed = open_and_read(program)
    weights = find_weights(program, data)
    timelines = tuple(trace_timeline(parsed, method) for method in parsed.methods)
    needs = zip(timelines, allocators_and_delegates(parsed, board), strict=True)
    methods = tuple(_inspect_method(timeline, board, allocator, xnnpack) for timeline, (allocator, xnnpack) in needs)
    in_all = find_needs(parsed, board, weights, file.size, limit)
    ram, figure = measure_ram(parsed, board), in_all.ram
    fits, advised = None, None
    if advice or limit is not None:
        try:
            needed = estimate(program, target=target, budget=limit, data=data, query_gpu=False, **overrides)
            fits, obstacle = needed.fits, why_no_plan_helps(needed)
        except SnugfitError as error:  # the checks may refuse a file whose tensors can still be shown
            if limit is not None:
                raise
            obstacle = f"No plan can be made: {error}"
        if advice and not fits and not obstacle:
            adviser = Adviser(program, target, data, **overrides)
            advised = adviser.advise(adviser.options_for(needed, board, limit, progress=progress))
        else:
            notes = (obstacle,) if obstacle else ()
            advised = Advice(ram.total, find_holders(parsed, board, timelines), (), limit, notes=notes, ram=figure)
    return Inspection(
        ram_bytes=ram.total,
        weight_bytes=weight_bytes(parsed, weights),
        methods=methods,
        _program=parsed,
        _target=board,
        _timelines=timelines,
        _ram=ram,
        _needs=in_all,
        _budget=limit,
        delegate_bytes=ram.delegates.heap,
        delegate_parts=ram.delegates,
        limits=_limits(parsed, board, weights, file.size, plans=plans),
        duplicated_state=find_duplicated_state(parsed, board),
        overlaps=find_overlaps(parsed, board.cpu),
        quantized_io=quantized_io(parsed),
        fits=fits,
        advice=advised,
        ram=figure,
    )


def _limits(program: Program, target: Target, weights: Weights, file_bytes: int, *, plans: bool) -> Limits:
    """The planner is imported late, as a program without limits has no use for it."""
    inputs, context = find_dynamic_inputs(program), find_context(program)
    notes = (f"The context cannot be shortened: {context.reason}",) if context.caches and not context.tokens else ()
    limits = Limits(inputs, context.tokens, context.bytes_per_token, notes=notes)
    if not (plans and (inputs or context.tokens)):
        return limits
    from snugfit.planner.limit_costs import with_costs

    return with_costs(limits, context.shortest, program, target, weights, file_bytes)


def _inspect_method(
    timeline: Timeline, target: Target, allocator_bytes: int, xnnpack: MethodDelegates
) -> MethodInspection:
    method, graph = timeline.method, timeline.graph
    arenas = tuple(causes.inspect_arena(timeline, mem_id, target) for mem_id in method.mem_ids)
    at_peak = {entry.tensor._storage: entry.live_bytes for arena in arenas for entry in arena.live_at_peak}
    return MethodInspection(
        name=method.name,
        instructions=method.instruction_count,
        method_allocator_bytes=allocator_bytes,
        arenas=arenas,
        delegates=causes.delegate_boundaries(graph, at_peak) if graph else (),
        dynamic=causes.dynamic_bounds(timeline, graph, at_peak) if graph else (),
        inputs=causes.input_fates(timeline, graph) if graph else (),
        tensors=timeline.tensors,
        not_understood=timeline.not_understood,
        delegate_memory=tuple(causes.largest_workspace_first(xnnpack.delegates)),
        unread_delegates=xnnpack.unread,
        uncounted=tuple(uncounted_backends(method, xnnpack)),
    )
