"""The exporter gives a view of a loop's carry or extra operand the place of a body input that is never filled.

Such a read looks like one of state, but it lies at the bottom of the arena, which only branches and loop bodies use.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from snugfit.formats import program as p
from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.ops import facts as s
from snugfit.ranges import RangeMap
from snugfit.verifier.findings import COND_VIEW, LOOP_VIEW, Finding
from snugfit.verifier.terms import Space
from snugfit.verifier.trace import Trace


def check_loop_views(trace: Trace, shared_bytes: int) -> Iterator[Finding]:
    method, tensors = trace.method, trace.tensors
    looped: RangeMap[bool] = RangeMap()
    nested: RangeMap[bool] = RangeMap()
    for at, step in enumerate(trace.instructions):
        if isinstance(step, p.JumpFalse):
            looped.assign(step.destination, at, True)
            nested.assign(min(step.destination, at), max(step.destination, at), True)
    if not looped:
        return
    calls = [(at, call, list(call.uses(method.values))) for at, call in enumerate(trace.calls) if call]
    outer = {index for at, _, uses in calls if not nested.within(at, at + 1) for index, _ in uses}
    outer.update(i for i, v in enumerate(method.values) if isinstance(v, p.Tensor) and (v.name or v.is_initialised))

    filled: dict[Space, RangeMap[bool]] = defaultdict(RangeMap)
    filled[SHARED_MEM_ID].assign(0, shared_bytes, True)
    for place in filter(None, map(tensors.home, (*outer, *method.inputs))):
        if isinstance(place.space, int) and place.space in method.mem_ids and place.start < place.stop:
            filled[place.space].assign(place.start, method.arena_sizes[place.space], True)

    repaired = (finding.values[0] for finding in tensors.findings.values() if finding.kind == COND_VIEW)
    elsewhere = {*tensors.redirected, *repaired}
    for at, call, uses in calls:
        reads = (index for index, role in uses if role == s.READ and index not in elsewhere)
        for index in reads if looped.within(at, at + 1) and not call.guessed else ():
            value, home = method.values[index], tensors.home(index)
            is_fixed = isinstance(value, p.Tensor) and value.is_static and value.allocation
            if is_fixed and home and filled[home.space].gaps(home.start, home.stop):
                message = (
                    f"instruction {at} ({call.name}) in a loop reads {tensors.label(index)} from {home}, which "
                    "nothing has filled. If that is a view of the loop's carry or operand, the exporter misplaced it "
                    "and the answers are wrong; export with snugfit.export.Planner, or with remove_view_copy=False"
                )
                yield Finding(LOOP_VIEW, method.name, message, at, (index,))
                filled[home.space].assign(home.start, home.stop, True)
        for place in (place for index, role in uses if role in s.WRITES for place in tensors.possible_places(index)):
            filled[place.space].assign(place.start, place.stop, True)
