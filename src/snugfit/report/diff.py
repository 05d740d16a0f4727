"""A diff as terminal text, and the rows and sentences that its Markdown shares."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.api.diff import Diff, Total
from snugfit.footprint.changes import Change
from snugfit.footprint.methods import Certainty, least_certain
from snugfit.footprint.quantization import LostQuantization
from snugfit.footprint.uncounted import Uncounted
from snugfit.report.figure import NOT_COUNTED, bounded, certainty_word, strict_lines, uncounted_lines
from snugfit.report.layout import amount, counted, table
from snugfit.report.text import plain

LOST = "Quantization was lost"
OVER_THE_LIMIT = "Grew by more than --max-growth allows"
ESTIMATED = "RAM includes XNNPACK's own memory, which is estimated."
NOT_COUNTED_BEFORE = "Not counted in the old program's RAM"


def diff_text(diff: Diff, top: int) -> str:
    """Tensors and delegates that grew are listed, `top` of each."""
    totals = [(total.name, *total_cells(total)) for total in diff.totals]
    losses = [f"{loss_text(each)}, first at {each.places[0]}" for each in diff.lost_quantization]
    blocks = [
        table([("Bytes", "old", "new", "change", "", ""), *totals], "<>>>><", indent=0),
        _listed(LOST, losses),
        _listed("Limits that changed", diff.limits),
        _listed("The interface changed", diff.interface),
        _changes("Pools that changed", folded_pools(diff)),
        _grown("Tensors", "tensor", diff.tensors, top),
        _grown("Delegates", "part", diff.delegates, top),
        [ESTIMATED] if diff.estimated else [],
        uncounted_lines(diff.ram.uncounted, NOT_COUNTED),
        uncounted_lines(unknown_only_before(diff), NOT_COUNTED_BEFORE),
        _verdict(diff),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def total_cells(total: Total) -> tuple[str, ...]:
    """Old, new, the change in bytes and in percent, and how certain that is."""
    certainty = least_certain((total.old_certainty, total.new_certainty))
    return (
        bounded(f"{total.old_bytes:,}", total.old_certainty),
        bounded(f"{total.new_bytes:,}", total.new_certainty),
        _signed(total.growth),
        _percent(total.growth, total.old_bytes),
        "" if certainty is Certainty.EXACT else certainty_word(certainty),
    )


def change_cells(change: Change) -> tuple[str, ...]:
    """Old, new, the change, and the types."""
    sizes = ("-" if size is None else f"{size:,}" for size in (change.old_bytes, change.new_bytes))
    return *sizes, _signed(change.growth), " -> ".join(dict.fromkeys(filter(None, (change.old_type, change.new_type))))


def loss_text(loss: LostQuantization) -> str:
    kind = counted(loss.old_count, loss.what)
    which = f"{loss.count:,} of {kind}" if loss.old_count > 1 else kind
    return f"{which} went from {loss.old_type} to {loss.new_type}"


def folded_pools(diff: Diff) -> list[Change]:
    """With one row for all the constant methods that changed."""
    names = set(diff.constant_methods)
    constant = [change for change in diff.pools if change.method in names]
    if len(constant) < 2:
        return list(diff.pools)
    old, new = sum(c.old_bytes or 0 for c in constant), sum(c.new_bytes or 0 for c in constant)
    methods = counted(len({change.method for change in constant}), "constant method")
    folded = Change(None, f"method allocator of {methods}", old or None, new or None, new - old)
    others = (change for change in diff.pools if change.method not in names)
    return sorted((*others, folded), key=lambda change: -change.growth)


def unknown_only_before(diff: Diff) -> list[Uncounted]:
    return [item for item in diff.ram_before.unknown if item not in diff.ram.unknown]


def within_text(diff: Diff) -> str:
    return f"{'Counted growth' if diff.ram.unknown else 'Growth'} is within the limit."


def excess_text(total: Total) -> str:
    """It follows the total's name."""
    return f"grew by {amount(total.growth)}; the limit is {amount(total.allowed_growth or 0)}."


def _listed(title: str, items: Sequence[object]) -> list[str]:
    return [title, *(f"  {plain(item)}" for item in items)] if items else []


def _signed(count: int) -> str:
    return f"{count:+,}" if count else "0"


def _percent(growth: int, old: int) -> str:
    return f"{growth / old:+.1%}" if old and abs(growth / old) >= 0.0005 else ""


def _changes(title: str, changes: Sequence[Change]) -> list[str]:
    if not changes:
        return []
    rows: list[tuple[str, ...]] = [("method", "", "old", "new", "change", "", "")]
    rows += ((c.method or "", c.name, *change_cells(c), "at the peak" if c.at_peak else "") for c in changes)
    if len({change.method for change in changes}) > 1:
        return [title, *table(rows, "<<>>><<")]
    where = f", in {plain(changes[0].method)}" if changes[0].method else ""
    return [title + where, *table((row[1:] for row in rows), "<>>><<")]


def _grown(title: str, noun: str, changes: Sequence[Change], top: int) -> list[str]:
    grown = [change for change in changes if change.growth > 0]
    lines = _changes(f"{title} that grew or are new", grown[:top])
    if len(grown) > top:
        lines.append(f"  and {len(grown) - top:,} more")
    if shrunk := len(changes) - len(grown):
        gone = f"{counted(shrunk, noun)} shrank or went"
        lines.append(f"  {gone}" if lines else f"{title}: none grew, and {gone}")
    return lines


def _verdict(diff: Diff) -> list[str]:
    if diff.within_limit:
        return [within_text(diff)]
    over = [f"{total.name} {excess_text(total)}" for total in diff.totals if total.excess]
    return [*_listed(OVER_THE_LIMIT, over), *strict_lines(diff.strict_failures)]
