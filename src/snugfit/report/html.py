"""One self-contained page that draws a program's memory. Its data, scripts and style come from page/.

Names from the files travel as JSON, and the script only ever sets them as text.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TYPE_CHECKING, Any

from snugfit.footprint.breakdown import allocators_and_delegates, is_constant_method
from snugfit.footprint.figure import Needs
from snugfit.footprint.holders import find_holders
from snugfit.footprint.timeline import Timeline, trace_timeline
from snugfit.formats.program import Program
from snugfit.report.layout import amount
from snugfit.report.limits import cost_rows, duplicated_state_lines, limit_facts
from snugfit.report.page.advice import advice_data, holders_table
from snugfit.report.page.charts import delegate_charts, method_chart
from snugfit.report.page.cuts import cuts_of, origins_of
from snugfit.report.page.totals import misfits, totals_of
from snugfit.report.text import plain
from snugfit.target import Target

if TYPE_CHECKING:
    from snugfit.advice.result import Advice
    from snugfit.api.inspect import Inspection
    from snugfit.footprint.limits import LimitChange
    from snugfit.planner.result import MethodMap, Region

_SCRIPTS = ("common", "chart", "paint", "table", "board", "method", "totals", "advice", "main")


@dataclass(frozen=True)
class Subject:
    """A program to draw, and what it needs on its board."""

    program: Program
    target: Target
    needs: Needs
    budget: int | None = None


def inspection_page(inspection: Inspection, *, title: str) -> str:
    subject = Subject(inspection._program, inspection._target, inspection._needs, inspection._budget)
    side = _side("", subject, inspection._timelines)
    facts = [*limit_facts(inspection.limits), *map(str.strip, duplicated_state_lines(inspection.duplicated_state)[1:])]
    limits = {"facts": facts, "costs": cost_rows(inspection.limits, inspection.ram.certainty)}
    return _page(title, subject, [side], _verdict("It", subject, side, inspection.fits), inspection.advice, limits)


def plan_page(
    before: Subject,
    after: Subject,
    *,
    title: str,
    regions: Sequence[Region] = (),
    maps: Sequence[MethodMap] = (),
    limits: Sequence[LimitChange] = (),
) -> str:
    """The original beside its plan."""
    old, new = _side("Before", before, regions=regions, is_original=True), _side("After", after, regions=regions)
    origins = {plain(each.name): origins_of(each) for each in maps}
    for method in new["methods"]:
        method["origins"] = origins.get(method["name"])
    lowered = {"facts": list(map(plain, limits)), "costs": []}
    return _page(title, after, [old, new], _verdict("The plan", after, new, True), None, lowered)


def refusal_page(original: Subject, reason: str, advice: Advice | None, *, title: str) -> str:
    """For a plan that does not fit: why, the ways forward, and the original."""
    verdict = {"fits": False, "text": f"No plan was written. {plain(reason[:1].upper() + reason[1:])}"}
    return _page(title, original, [_side("Original", original)], verdict, advice, {"facts": [], "costs": []})


def _verdict(what: str, subject: Subject, side: dict[str, Any], fits: bool | None) -> dict[str, Any] | None:
    """`fits` is None if the file was not verified, and then only an excess gives a verdict."""
    if reasons := misfits(side["totals"]):
        return {"fits": False, "text": f"{what} does not fit: {'; '.join(reasons)}."}
    if fits is False:
        return {"fits": False, "text": f"{what} does not fit, for a reason other than size. snugfit estimate says why."}
    if fits is None or not any(pool["size"] is not None for pool in side["totals"]["pools"]):
        return None
    if subject.needs.ram.uncounted:
        return {"fits": True, "text": "What is counted fits, but leave room for what is not counted."}
    doubt = ", by an estimate of XNNPACK's memory; leave some room" if subject.needs.ram.estimated_bytes else ""
    return {"fits": True, "text": f"{what} fits{doubt}."}


def _side(
    label: str,
    subject: Subject,
    timelines: Sequence[Timeline] = (),
    regions: Sequence[Region] = (),
    *,
    is_original: bool = False,
) -> dict[str, Any]:
    program, target, needs = subject.program, subject.target, subject.needs
    timelines = timelines or [trace_timeline(program, method) for method in program.methods]
    methods = [
        method_chart(timeline, target, needs.banks)
        | {
            "allocator": amount(allocator),
            "inside": delegate_charts(program, timeline.method, xnnpack, target),
            "cuts": cuts_of(regions, timeline.method.name, in_original=is_original),
        }
        for timeline, (allocator, xnnpack) in zip(timelines, allocators_and_delegates(program, target), strict=True)
        if not is_constant_method(timeline.method)
    ]
    return {
        "label": label,
        "totals": totals_of(program, target, needs, subject.budget),
        "holders": holders_table(find_holders(program, target, timelines), needs.ram.certainty),
        "methods": methods,
    }


def _asset(name: str) -> str:
    return resources.files("snugfit.report").joinpath("page").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _page(
    title: str,
    subject: Subject,
    sides: list[dict[str, Any]],
    verdict: dict[str, Any] | None,
    advice: Advice | None,
    limits: dict[str, Any],
) -> str:
    constants = [plain(method.name) for method in subject.program.methods if is_constant_method(method)]
    advised = advice_data(advice) if advice else None
    data = {"sides": sides, "verdict": verdict, "advice": advised, "limits": limits, "constants": constants}
    style = _asset("style.css")
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    return _asset("page.html").format(
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        title=html.escape(plain(title)),
        style=style,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
    )
