"""Check that the range of an arena that is to be the temp allocator holds nothing of use whenever it is written.

Liveness is worked out here, from the verifier's roles and places, and owes nothing to the planner's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from snugfit.footprint.scratch import SCRATCH_ALIGNMENT
from snugfit.footprint.scratch_room import ScratchRoom, find_scratch_room
from snugfit.formats import program as p
from snugfit.formats.methods import SHARED_MEM_ID, arena_size, members
from snugfit.formats.xnnpack.graph import BACKEND as XNNPACK
from snugfit.ops import facts as s
from snugfit.ops.records import record_of
from snugfit.ranges import merged
from snugfit.target import Target
from snugfit.verifier.counted_loops import CountedLoops
from snugfit.verifier.examine import Examined
from snugfit.verifier.findings import Finding
from snugfit.verifier.places import planned_places
from snugfit.verifier.roles import Call
from snugfit.verifier.terms import Place
from snugfit.verifier.trace import Trace

_KIND = "scratch"


@dataclass
class RoomVerdict:
    errors: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)


def check_scratch_room(examined: Examined, state: Mapping[str, Sequence[Place]], target: Target) -> RoomVerdict:
    """Of the range that `estimate` gives for this file. `state` is what the proof found, by method."""
    room, why_not = find_scratch_room(examined.program, target)
    if not room:
        return RoomVerdict(warnings=[Finding(_KIND, None, why_not)] if why_not else [])
    assumption = (
        f"the temp allocator is exactly the {room.bytes:,} bytes at offset {room.offset:,} of arena {room.mem_id}"
    )
    if len(examined.program.methods) > 1:
        assumption += f" of {room.methods[0]!r}, and no method loads or runs while another runs"
        assumption += ", or has inputs or outputs waiting" if target.share_arenas else ", or is given that arena"
    assumption += "; inputs are set anew for each call, as scratch overwrites them" if room.over_inputs else ""
    return RoomVerdict(list(faults_of_room(examined, state, room, target)), [], [assumption])


def faults_of_room(
    examined: Examined, state: Mapping[str, Sequence[Place]], room: ScratchRoom, target: Target
) -> Iterator[Finding]:
    program, place = examined.program, Place(room.mem_id, room.offset, room.offset + room.bytes)
    hosts = [method for method in program.methods if target.share_arenas or method.name in room.methods]
    bank, subject = target.bank_with_id(room.mem_id), f"the temp allocator, in {place},"
    if room.offset % max(SCRATCH_ALIGNMENT, bank.alignment if bank else 1):
        yield Finding(_KIND, None, f"{subject} is not aligned")
    if place.stop > max(arena_size(method, room.mem_id) for method in hosts):
        yield Finding(_KIND, None, f"{subject} passes the end of that arena")
    if bank and any(place.overlaps(Place(room.mem_id, *span)) for span in bank.reserved):
        yield Finding(_KIND, None, f"{subject} meets a reserved range of {bank.name}")
    if place.overlaps(Place(SHARED_MEM_ID, 0, examined.shared_bytes)):
        yield Finding(_KIND, None, f"{subject} lies on the state that methods share")
    for method in hosts:
        others = (other for other in program.methods if other is not method)
        between_calls = not target.share_arenas and any(_uses_temp_allocator(other) for other in others)
        trace = examined.traces.get(method.name)
        if trace and method.name in state:
            clashes = _clashes(trace, state[method.name], place, between_calls=between_calls)
        else:
            held = any(place.overlaps(at) for _, _, at in planned_places(method))
            clashes = iter([(None, "tensors of a method that was not followed")] if held else [])
        for instruction, what in clashes:
            yield Finding(_KIND, method.name, f"{subject} would overwrite {what}", instruction)


def _uses_temp_allocator(method: p.Method) -> bool:
    """Loading looks up each kernel there."""
    return bool(method.operators) or any(delegate.backend != XNNPACK for delegate in method.delegates)


def _takes_scratch(call: Call) -> bool:
    if call.delegate is not None:
        return call.name != XNNPACK
    return call.guessed or record_of(call.name).temp_bytes is not None


def _clashes(
    trace: Trace, state: Sequence[Place], room: Place, *, between_calls: bool
) -> Iterator[tuple[int | None, str]]:
    method, live = trace.method, _Liveness(trace, room)
    lasting = [at for _, tensor, at in planned_places(method) if tensor.name or tensor.is_initialised]
    inputs, outputs = (
        [index for end in ends for index in members(method.values, end)] for ends in (method.inputs, method.outputs)
    )
    if any(map(room.overlaps, (*state, *lasting))) or live.is_read_before_written(inputs):
        yield None, "state"
    if between_calls and any(map(live.may_be_in_room, (*inputs, *outputs))):
        yield None, "an input or an output when another method loads or runs"
    for at, call in enumerate(trace.calls):
        if call and _takes_scratch(call):
            if any(live.may_be_in_room(index) for index, role in call.uses(method.values) if role != s.SHAPE):
                yield at, f"an operand of instruction {at} ({call.name})"
            elif live.is_needed_after(at):
                yield at, f"bytes that are read after instruction {at} ({call.name})"


@dataclass(frozen=True)
class _Needed:
    """What some path reads before it writes it."""

    ranges: tuple[tuple[int, int], ...] = ()  # within the room
    pointers: frozenset[int] = frozenset()  # tensors that may be at several places

    def __or__(self, other: _Needed) -> _Needed:
        return _Needed(tuple(merged(self.ranges + other.ranges)), self.pointers | other.pointers)


class _Liveness:
    """Of the room's bytes alone, backwards over the instructions until nothing changes."""

    def __init__(self, trace: Trace, room: Place) -> None:
        self._trace, self._room, self._values = trace, room, trace.method.values
        self._moved = {move.destination for move in trace.instructions if isinstance(move, p.Move)}
        loops = CountedLoops(self._values, trace.instructions, trace.calls, trace.tensors.variables)
        self._filled: dict[int, list[int]] = {}  # by a loop's head: what it fills row by row, whatever was there
        for at, jump in enumerate(trace.instructions):
            if isinstance(jump, p.JumpFalse) and jump.destination <= at:
                self._filled.setdefault(jump.destination, []).extend(loops.filled(at, jump))
        end = len(trace.instructions)
        self._before = [_Needed()] * (end + 1)
        for index in (index for output in trace.method.outputs for index in members(self._values, output)):
            self._before[end] = self._read(self._before[end], index)
        previous = None
        while previous != self._before:
            previous = list(self._before)
            for at in reversed(range(end)):
                self._before[at] |= self._through(at, self._after(at))

    def may_be_in_room(self, index: int) -> bool:
        return any(map(self._room.overlaps, self._trace.tensors.possible_places(index)))

    def is_needed_after(self, at: int) -> bool:
        needed = self._after(at)
        return bool(needed.ranges) or any(map(self.may_be_in_room, needed.pointers))

    def is_read_before_written(self, inputs: Sequence[int]) -> bool:
        needed = self._entering(0, -1)
        for index in inputs:
            needed = self._written(needed, index)
        return bool(needed.ranges)

    def _entering(self, at: int, source: int) -> _Needed:
        needed = self._before[at]
        for index in self._filled.get(at, ()) if source < at else ():
            needed = self._written(needed, index)
        return needed

    def _after(self, at: int) -> _Needed:
        jump = self._trace.instructions[at]
        if not isinstance(jump, p.JumpFalse):
            return self._entering(at + 1, at)
        taken = self._entering(jump.destination, at)
        always = jump.condition not in self._trace.tensors.variables and self._values[jump.condition] == p.Bool(False)
        return taken if always else taken | self._entering(at + 1, at)

    def _through(self, at: int, needed: _Needed) -> _Needed:
        instruction, call = self._trace.instructions[at], self._trace.calls[at]
        if isinstance(instruction, p.JumpFalse):
            return self._read(needed, instruction.condition)
        if isinstance(instruction, p.Move):
            return self._pointed(needed, instruction.destination, instruction.source)
        if not call:
            return needed
        uses = list(call.uses(self._values))
        for index, role in uses:
            if role == s.ALIAS:
                needed = self._pointed(needed, index, call.args[0])
            elif role in (s.WRITE, s.SCRATCH):
                needed = self._written(needed, index)
        for index in (index for index, role in uses if role in s.READS):
            needed = self._read(needed, index)
        return needed

    def _pointed(self, needed: _Needed, pointer: int, source: int) -> _Needed:
        if pointer not in needed.pointers:
            return needed
        return self._read(_Needed(needed.ranges, needed.pointers - {pointer}), source)

    def _read(self, needed: _Needed, index: int) -> _Needed:
        places, room = self._trace.tensors.possible_places(index), self._room
        if not any(map(room.overlaps, places)):
            return needed
        if len(places) > 1 or index in self._moved:
            return needed | _Needed(pointers=frozenset({index}))
        return needed | _Needed(((max(places[0].start, room.start), min(places[0].stop, room.stop)),))

    def _written(self, needed: _Needed, index: int) -> _Needed:
        """A write through a pointer may miss."""
        place = self._trace.tensors.home(index)
        if not place or not place.overlaps(self._room) or index in self._trace.tensors.redirected:
            return needed
        sides = (((low, min(high, place.start)), (max(low, place.stop), high)) for low, high in needed.ranges)
        return _Needed(tuple((low, high) for pair in sides for low, high in pair if low < high), needed.pointers)
