"""A diff as terminal text."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.api.diff import Diff
from snugfit.footprint.changes import Change
from snugfit.report.layout import amount, counted, table
from snugfit.report.text import plain


def diff_text(diff: Diff, top: int) -> str:
    """Tensors and delegates that grew are listed, `top` of each."""
    totals = [
        (t.name, t.old_bytes, t.new_bytes, _signed(t.growth), _percent(t.growth, t.old_bytes)) for t in diff.totals
    ]
    blocks = [
        table([("Bytes", "old", "new", "change", ""), *totals], "<>>>>", indent=0),
        ["Limits that changed", *(f"  {plain(limit)}" for limit in diff.limits)] if diff.limits else [],
        ["The interface changed", *(f"  {plain(change)}" for change in diff.interface)] if diff.interface else [],
        _changes("Pools that changed", diff.pools),
        _grown("Tensors", "tensor", diff.tensors, top),
        _grown("Delegates", "part", diff.delegates, top),
        ["RAM includes XNNPACK's own memory, which is estimated."] if diff.estimated else [],
        [f"Not counted: the private memory of {plain(', '.join(diff.uncounted))}"] if diff.uncounted else [],
        _verdict(diff),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _signed(count: int) -> str:
    return f"{count:+,}" if count else "0"


def _percent(growth: int, old: int | None) -> str:
    return f"{growth / old:+.1%}" if old and growth else ""


def _changes(title: str, changes: Sequence[Change]) -> list[str]:
    rows = [
        (
            change.method or "",
            change.name,
            "-" if change.old_bytes is None else change.old_bytes,
            "-" if change.new_bytes is None else change.new_bytes,
            _signed(change.growth),
            " -> ".join(dict.fromkeys(filter(None, (change.old_type, change.new_type)))),
            "at the peak" if change.at_peak else "",
        )
        for change in changes
    ]
    return [title, *table(rows, "<<>>><<")] if rows else []


def _grown(title: str, noun: str, changes: Sequence[Change], top: int) -> list[str]:
    grown = [change for change in changes if change.growth > 0]
    lines = _changes(f"{title} that grew or are new", grown[:top])
    if len(grown) > top:
        lines.append(f"  and {len(grown) - top:,} more")
    if shrunk := len(changes) - len(grown):
        lines.append(f"  {counted(shrunk, noun)} shrank or went" if lines else f"{title}: {shrunk:,} shrank or went")
    return lines


def _verdict(diff: Diff) -> list[str]:
    if diff.within_limit is None:
        return []
    if diff.within_limit:
        return [f"{'Counted growth' if diff.uncounted else 'Growth'} is within the limit."]
    return [
        f"{plain(total.name)} grew by {amount(total.growth)}; the limit is {amount(total.allowed_growth or 0)}."
        for total in diff.totals
        if total.excess
    ]
