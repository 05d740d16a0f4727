"""One self-contained page that draws a program's memory. Its script and style are in page/.

Names from the files travel as JSON, and the script only ever sets them as text.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

from snugfit.footprint.breakdown import allocators_and_delegates, not_counted, ram_parts, uncounted_backends
from snugfit.footprint.causes import largest_workspace_first, peak_of
from snugfit.footprint.labels import delegate_label
from snugfit.footprint.limits import LimitChange
from snugfit.footprint.ram import measure_ram
from snugfit.footprint.timeline import Timeline, trace_timeline
from snugfit.footprint.xnnpack.results import MethodDelegates
from snugfit.formats.program import Method, Program
from snugfit.report.inside import delegate_table, peak_heading, peak_rows
from snugfit.report.limits import cost_rows, duplicated_state_lines, limit_facts
from snugfit.report.text import plain
from snugfit.target import Target

if TYPE_CHECKING:
    from snugfit.api.inspect import Inspection

Region = tuple[str, int, int, str]  # method, first and last instruction, label

_SCRIPTS = ("common.js", "chart.js", "paint.js", "table.js", "inside.js", "main.js")
_ROWS_SHOWN = 10


def inspection_page(inspection: Inspection, *, title: str) -> str:
    side = _side("", inspection._program, inspection._timelines, inspection._target, ())
    facts = [*limit_facts(inspection.limits), *map(str.strip, duplicated_state_lines(inspection.duplicated_state)[1:])]
    return _page(title, [side | {"limits": {"facts": facts, "costs": cost_rows(inspection.limits)}}])


def plan_page(
    before: Program,
    after: Program,
    target: Target,
    *,
    title: str,
    regions: Sequence[Region] = (),
    limits: Sequence[LimitChange] = (),
) -> str:
    """Two programs side by side, to one scale. `regions` are stretches of `after` that were cut into pieces."""
    sides = [
        _side(label, program, [trace_timeline(program, method) for method in program.methods], target, marked)
        for label, program, marked in (("Before", before, ()), ("After", after, regions))
    ]
    sides[1]["limits"] = {"facts": [plain(limit) for limit in limits], "costs": []}
    return _page(title, sides)


def _side(
    label: str, program: Program, timelines: Sequence[Timeline], target: Target, regions: Sequence[Region]
) -> dict[str, Any]:
    methods, uncounted = [], []
    for timeline, (allocator, xnnpack) in zip(timelines, allocators_and_delegates(program, target), strict=True):
        inside = _inside(program, timeline.method, xnnpack)
        methods.append(_method(timeline, target, allocator, regions) | {"inside": inside})
        uncounted += not_counted(uncounted_backends(timeline.method, xnnpack), xnnpack.unread)
    ram = measure_ram(program, target)
    return {
        "label": label,
        "ram": ram.total,
        "parts": [part for part in ram_parts(ram).items() if part[1]] if ram.delegates.heap else [],
        "uncounted": sorted(set(map(plain, uncounted))),
        "methods": methods,
    }


def _inside(program: Program, method: Method, xnnpack: MethodDelegates) -> dict[str, Any] | None:
    if not (delegates := largest_workspace_first(xnnpack.delegates)):
        return None
    labels = [delegate_label(program, delegate) for delegate in method.delegates]
    peaks = [
        (peak_heading(each, each.peak), peak_rows(each.peak, _ROWS_SHOWN))
        for each in delegates[:_ROWS_SHOWN]
        if each.peak
    ]
    return {"delegates": delegate_table(delegates, labels, _ROWS_SHOWN), "peaks": peaks}


def _method(timeline: Timeline, target: Target, allocator: int, regions: Sequence[Region]) -> dict[str, Any]:
    method = timeline.method
    numbers: dict[str, int] = {}

    def word(text: str | None) -> int:
        """Types and operators repeat, so each is stored once."""
        return numbers.setdefault(text or "", len(numbers))

    instructions = [word(name) for name in timeline.labels]
    tensors = [
        [plain(t.name), word(t.kind), word(t.type), word(t.producer_label), word(t.source), t.mem_id, t.blocks]
        for t in timeline.tensors
    ]
    return {
        "name": plain(method.name),
        "notUnderstood": timeline.not_understood and plain(timeline.not_understood),
        "allocator": allocator,
        "words": list(map(plain, numbers)),
        "instructions": instructions,
        "tensors": tensors,
        "arenas": [_arena(timeline, mem_id, target) for mem_id in method.mem_ids if method.arena_sizes[mem_id]],
        "regions": [[first, last, plain(label)] for name, first, last, label in regions if name == method.name],
    }


def _arena(timeline: Timeline, mem_id: int, target: Target) -> dict[str, Any]:
    device, bank = timeline.method.arena_device(mem_id), target.bank_with_id(mem_id)
    bank = bank if bank and bank.device == device else None
    live = timeline.live.get(mem_id, [0, 0])
    return {
        "memId": mem_id,
        "name": plain(bank.name) if bank else f"arena {mem_id}" + ("" if device.is_cpu else f" on {device}"),
        "size": timeline.method.arena_sizes[mem_id],
        "capacity": bank and bank.size,
        "address": f"{bank.address:#x}" if bank and bank.address is not None else None,
        "reserved": bank.reserved if bank else (),
        "live": live,
        "peak": peak_of(live),
    }


def _asset(name: str) -> str:
    return resources.files("snugfit.report").joinpath("page").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _page(title: str, sides: list[dict[str, Any]]) -> str:
    style, script = _asset("style.css"), "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    return _asset("page.html").format(
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        title=html.escape(plain(title)),
        style=style,
        data=json.dumps(sides, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
    )
