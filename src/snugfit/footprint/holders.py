"""All of a program's RAM in a few rows that add up: the largest tensors at each peak, and every other pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from snugfit.footprint.breakdown import ram_parts
from snugfit.footprint.causes import peak_of
from snugfit.footprint.ram import arena_buffers, measure_ram
from snugfit.footprint.timeline import Timeline, shares_at, trace_timeline
from snugfit.formats.program import Program
from snugfit.target import Target

_TENSORS_NAMED = 4
_STATE, _UNFOLLOWED = "state", "unfollowed"


@dataclass(frozen=True)
class Holder:
    """`kind` is input, output, activation, scratch, state, others, gaps, unfollowed or pool."""

    name: str
    kind: str
    bytes: int
    where: str = ""  # for a tensor, the peak at which it is live


def find_holders(program: Program, target: Target, traced: Iterable[Timeline] = ()) -> tuple[Holder, ...]:
    """The largest first. `traced` are timelines that the caller already has."""
    known = {timeline.method.name: timeline for timeline in traced}
    ram, timelines, live = measure_ram(program, target), dict[str, Timeline](), list[Holder]()
    for (mem_id, _), buffers in arena_buffers(program, target).items():
        for buffer in (buffer for buffer in buffers if buffer.size):
            method = max(buffer.methods, key=lambda method: method.arena_sizes[mem_id])
            if method.name not in timelines:
                timelines[method.name] = known.get(method.name) or trace_timeline(program, method)
            live += _at_peak(timelines[method.name], mem_id)
    tensors = sorted((each for each in live if each.kind not in (_STATE, _UNFOLLOWED)), key=lambda each: -each.bytes)
    named = tensors[: _TENSORS_NAMED + (len(tensors) == _TENSORS_NAMED + 1)]
    rest, sums = tensors[len(named) :], Counter[str]()
    for each in live:
        sums[each.kind] += each.bytes
    rows = [
        *named,
        Holder(f"{len(rest):,} smaller tensors", "others", sum(each.bytes for each in rest)),
        Holder("state, kept between calls", _STATE, sums[_STATE]),
        Holder("arenas of methods that are not understood", _UNFOLLOWED, sums[_UNFOLLOWED]),
        Holder("gaps and padding in the arenas", "gaps", ram.in_arenas - sums.total()),
        *(Holder(name, "pool", size) for name, size in ram_parts(ram).items() if name != "arenas"),
    ]
    if len(timelines) == 1:
        rows = [replace(row, where=row.where.removeprefix(f"{next(iter(timelines))}, ")) for row in rows]
    return tuple(sorted((row for row in rows if row.bytes), key=lambda row: -row.bytes))


def _at_peak(timeline: Timeline, mem_id: int) -> Iterator[Holder]:
    """Bytes that a result shares with its operand count once, for the larger."""
    method = timeline.method
    if timeline.graph is None:
        yield Holder(method.name, _UNFOLLOWED, method.arena_sizes[mem_id])
        return
    peak, end = peak_of(timeline.live[mem_id]), method.arena_sizes[mem_id]
    is_call = 0 <= peak < len(timeline.labels)
    where = f"{method.name}, {f'instruction {peak}, ' if is_call else 'the '}{timeline.instruction_label(peak)}"
    tensors = [tensor for tensor in timeline.tensors if tensor.mem_id == mem_id and tensor.bytes_at(peak)]
    tensors.sort(key=lambda tensor: -tensor.bytes_at(peak))
    within = [[b._replace(stop=min(b.stop, end)) for b in tensor.blocks if b.start < end] for tensor in tensors]
    for tensor, size in zip(tensors, shares_at(within, peak), strict=True):
        if size:
            name = tensor.type if tensor.name == "value:None" else f"{tensor.name} {tensor.type}"
            yield Holder(f"{'part of ' * (size < tensor.bytes)}{name}", tensor.kind, size, where)
