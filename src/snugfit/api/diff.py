"""What grew between two programs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from snugfit.api.board import board_of
from snugfit.api.collector import collecting_rarely
from snugfit.api.limits import context_of
from snugfit.api.source import ProgramSource, open_and_read
from snugfit.footprint.breakdown import (
    allocators_and_delegates,
    heap_parts,
    is_constant_method,
    not_counted,
    uncounted_backends,
)
from snugfit.footprint.changes import Change, Item, changes, delegate_items, tensor_items
from snugfit.footprint.figure import RamFigure, find_needs
from snugfit.footprint.limits import LimitChange, limit_changes
from snugfit.footprint.methods import Certainty
from snugfit.footprint.quantization import Layers, LostQuantization, lost_quantization
from snugfit.footprint.ram import measure_ram
from snugfit.footprint.timeline import trace_timeline
from snugfit.footprint.uncounted import Uncounted
from snugfit.footprint.weights import stored_weights
from snugfit.formats.program import Program
from snugfit.formats.quantized_io import quantized_io
from snugfit.formats.reader import Source
from snugfit.formats.weights import find_weights
from snugfit.planner.file_growth import file_growth
from snugfit.sizes import parse_growth
from snugfit.target import Target
from snugfit.target_file import TargetSource


@dataclass(frozen=True)
class Total:
    """RAM on one device, or what one bank must hold. `max_growth` limits each of these."""

    name: str
    old_bytes: int
    new_bytes: int
    growth: int
    allowed_growth: int | None
    excess: int
    old_certainty: Certainty = Certainty.EXACT
    new_certainty: Certainty = Certainty.EXACT


@dataclass(frozen=True)
class Diff:
    """Pools, tensors and delegates are those that changed, with the most growth first."""

    within_limit: bool | None  # None without `max_growth`, unless `strict` fails
    totals: tuple[Total, ...]
    pools: tuple[Change, ...]
    tensors: tuple[Change, ...]
    delegates: tuple[Change, ...]
    uncounted: tuple[str, ...]  # back ends in the new file, whose private memory may have grown unseen
    warnings: tuple[str, ...]
    estimated: bool = False  # do the totals include XNNPACK's memory, which is an estimate?
    limits: tuple[LimitChange, ...] = ()  # that were lowered or raised
    interface: tuple[str, ...] = ()  # how the inputs and outputs that `int8_io` made integers changed
    ram: RamFigure = field(default_factory=RamFigure)  # of the new program
    ram_before: RamFigure = field(default_factory=RamFigure)
    strict_failures: tuple[Uncounted, ...] = ()  # the unknowns for which `strict` made `within_limit` False
    lost_quantization: tuple[LostQuantization, ...] = ()
    constant_methods: tuple[str, ...] = ()  # of either program: those that only return a constant


@collecting_rarely()
def diff(
    old: ProgramSource,
    new: ProgramSource,
    *,
    max_growth: int | str | None = None,
    target: TargetSource = None,
    old_data: Source | Sequence[Source] | None = None,
    new_data: Source | Sequence[Source] | None = None,
    pointer_bits: int | None = None,
    cpu: str | None = None,
    temp_allocator: bool | None = None,
    scratch_in_arena: bool | None = None,
    strict: bool = False,
) -> Diff:
    """Compare two .pte files, given as paths or bytes. `max_growth` is a size, or a percentage such as "5%".

    With `strict`, it is not within the limit if part of the new program's RAM is unknown, as that may have grown.
    """
    board = board_of(
        target, pointer_bits=pointer_bits, cpu=cpu, temp_allocator=temp_allocator, scratch_in_arena=scratch_in_arena
    )
    before, after = _Side(old, old_data, board), _Side(new, new_data, board)
    totals = []
    for name in before.totals | after.totals:
        was, now = before.totals.get(name, 0), after.totals.get(name, 0)
        allowed = None if max_growth is None else parse_growth(max_growth, was)
        excess = 0 if allowed is None else max(0, now - was - allowed)
        certainties = (side.certainties.get(name, Certainty.EXACT) for side in (before, after))
        totals.append(Total(name, was, now, now - was, allowed, excess, *certainties))
    refused = after.ram.unknown if strict else ()
    is_over = bool(refused) or any(total.excess for total in totals)
    unknown = before.not_understood | after.not_understood
    warnings = [f"the tensors of method {name!r} were not compared: {why}" for name, why in unknown.items()]
    warnings += (
        f"external weights of the {age} program were not found, so their size may be off; name their .ptd with --data"
        for age, side in (("old", before), ("new", after))
        if side.lacks_weights
    )
    warnings += (
        f"the {age} program's RAM leaves out {which}"
        for age, side in (("old", before), ("new", after))
        for which in side.unread
    )
    return Diff(
        within_limit=None if max_growth is None and not is_over else not is_over,
        totals=tuple(totals),
        pools=_compare(before.pools, after.pools),
        tensors=_compare(before.tensors, after.tensors, skip=unknown),
        delegates=_compare(before.delegates, after.delegates),
        uncounted=tuple(dict.fromkeys(after.uncounted)),
        warnings=tuple(warnings),
        estimated=before.is_estimated or after.is_estimated,
        limits=tuple(limit_changes(before.program, after.program, (before.context, after.context))),
        interface=tuple(_interface_changes(before.program, after.program)),
        ram=after.ram,
        ram_before=before.ram,
        strict_failures=refused,
        lost_quantization=lost_quantization(before.layers, after.layers, before.foldable_bytes),
        constant_methods=_constant_methods(before.program, after.program),
    )


def _constant_methods(old: Program, new: Program) -> tuple[str, ...]:
    methods = (*old.methods, *new.methods)
    working = {method.name for method in methods if not is_constant_method(method)}
    return tuple(dict.fromkeys(method.name for method in methods if method.name not in working))


def _interface_changes(old: Program, new: Program) -> Iterator[str]:
    """A firmware that keeps an old scale computes wrong answers, with no error."""
    was, now = (
        {
            f"{each.kind}:{each.index} of {each.method}": (
                f"{each.dtype} with scale {each.scale:.9g} and zero point {each.zero_point}"
            )
            for each in quantized_io(program)
        }
        for program in (old, new)
    )
    for name in was | now:
        if was.get(name) != now.get(name):
            yield f"{name}: from {was.get(name, 'the exported type')} to {now.get(name, 'the exported type')}"


_ByMethod = dict[str | None, list[Item]]


class _Side:
    def __init__(self, source: ProgramSource, data: Source | Sequence[Source] | None, target: Target) -> None:
        file, program = open_and_read(source)
        weights, ram = find_weights(source, data), measure_ram(program, target)
        self.foldable_bytes = file_growth(None, program, file.size)
        self.program, self.context = program, context_of(program)
        self.totals = {f"RAM on {device}": size for device, size in ram.by_device().items()}
        self.ram, devices, banks = find_needs(program, target, weights, file.size)
        self.totals |= {f"bank {bank.name}": bank.required for bank in banks}
        self.certainties = {f"RAM on {each.device}": each.ram_certainty for each in devices}
        self.certainties |= {f"bank {bank.name}": self.ram.certainty_in(bank) for bank in banks}
        stored = stored_weights(program, weights)
        self.lacks_weights = bool(stored.missing)
        whole = {"temp allocator": ram.scratch, "weights": stored.in_file + stored.external, "file": file.size}
        if ram.resident:
            whole["delegate data in RAM"] = ram.resident
        whole |= {name: size for name, size in heap_parts(ram.delegates).items() if size}
        self.is_estimated = bool(ram.delegates.heap)
        self.uncounted: list[str] = []
        self.unread: list[str] = []
        self.pools: _ByMethod = {None: list(_named(whole))}
        self.tensors: _ByMethod = {}
        self.delegates: _ByMethod = {}
        self.not_understood: dict[str | None, str] = {}
        timelines = [trace_timeline(program, method) for method in program.methods]
        self.layers = Layers(program, timelines)
        for timeline, (allocator, xnnpack) in zip(timelines, allocators_and_delegates(program, target), strict=True):
            method = timeline.method
            self.uncounted += uncounted_backends(method, xnnpack)
            self.unread += (f"{which} of method {method.name!r}" for which in not_counted((), xnnpack.unread))
            arenas = {f"arena {i} on {method.arena_device(i)}": method.arena_sizes[i] for i in method.mem_ids}
            self.pools[method.name] = list(_named(arenas | {"method allocator": allocator}))
            self.delegates[method.name] = list(delegate_items(program, method, xnnpack))
            self.tensors[method.name] = list(tensor_items(timeline))
            if timeline.not_understood:
                self.not_understood[method.name] = timeline.not_understood


def _named(sizes: dict[str, int]) -> Iterator[Item]:
    return (Item(name, name, size) for name, size in sizes.items())


def _compare(old: _ByMethod, new: _ByMethod, skip: Iterable[str | None] = ()) -> tuple[Change, ...]:
    methods = [method for method in old | new if method not in skip]
    found = [change for method in methods for change in changes(method, old.get(method, ()), new.get(method, ()))]
    return tuple(sorted(found, key=lambda change: (-change.growth, not change.at_peak)))
