"""A diff as Markdown, for a pull request. The verdict comes first, and the long lists are folded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from snugfit.api.diff import Diff
from snugfit.footprint.changes import Change
from snugfit.footprint.strict import REMEDY
from snugfit.footprint.uncounted import Uncounted
from snugfit.report import diff as words
from snugfit.report.figure import NOT_COUNTED, REFUSED, uncounted_text
from snugfit.report.layout import counted
from snugfit.report.text import plain

# These could end a code span or a table's cell, or be read as HTML by a lax renderer.
_SPELLED_OUT = {ord(char): f"\\x{ord(char):02x}" for char in "`|<"}


def diff_markdown(diff: Diff, old_name: str, new_name: str, top: int) -> str:
    """Tensors and delegates that grew are listed, `top` of each."""
    totals = [(_code(total.name), *words.total_cells(total)) for total in diff.totals]
    losses = [f"{words.loss_text(each)}, first at {_code(each.places[0])}" for each in diff.lost_quantization]
    blocks = [
        f"### Memory: {_code(old_name)} to {_code(new_name)}",
        *_verdict(diff),
        _table(("Bytes", "old", "new", "change", "", ""), "<>>>><", totals),
        *([words.ESTIMATED] if diff.estimated else []),
        *_listed(words.LOST, losses),
        *_listed("Limits that changed", map(_code, diff.limits)),
        *_listed("The interface changed", map(_code, diff.interface)),
        *_uncounted(NOT_COUNTED, diff.ram.uncounted),
        *_uncounted(words.NOT_COUNTED_BEFORE, words.unknown_only_before(diff)),
        *_listed("Warnings", map(_code, diff.warnings)),
        *_folded("Pools that changed", words.folded_pools(diff), len(diff.pools)),
        *_folded("Tensors that grew or are new", [each for each in diff.tensors if each.growth > 0], top),
        *_folded("Delegates that grew or are new", [each for each in diff.delegates if each.growth > 0], top),
    ]
    return "\n\n".join(blocks)


def _code(text: object) -> str:
    """In a code span, a name cannot become a link, a mention, an image or emphasis."""
    spelled = plain(text).translate(_SPELLED_OUT)
    return f"`{spelled}`" if spelled.strip() else ""


def _verdict(diff: Diff) -> list[str]:
    if diff.within_limit:
        return [f"**{words.within_text(diff)}**"]
    over = [f"{_code(total.name)} {words.excess_text(total)}" for total in diff.totals if total.excess]
    refused = [*_uncounted(REFUSED, diff.strict_failures), REMEDY] if diff.strict_failures else []
    return [*_listed(words.OVER_THE_LIMIT, over), *refused]


def _listed(title: str, items: Iterable[str]) -> list[str]:
    lines = [f"- {item}" for item in items]
    return [f"**{title}**", "\n".join(lines)] if lines else []


def _uncounted(title: str, items: Sequence[Uncounted]) -> list[str]:
    return _listed(title, (_code(uncounted_text(item)) for item in items))


def _table(head: Sequence[str], alignments: str, rows: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if side == ">" else ":---" for side in alignments]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


def _folded(title: str, changes: Sequence[Change], top: int) -> list[str]:
    if not changes:
        return []
    rows = []
    for change in changes[:top]:
        *sizes, types = words.change_cells(change)
        note = f"{_code(types)}{' at the peak' if change.at_peak else ''}"
        rows.append((_code(change.method or ""), _code(change.name), *sizes, note))
    return [
        f"<details><summary>{title} ({len(changes):,})</summary>",
        _table(("method", "", "old", "new", "change", ""), "<<>>><", rows),
        *([f"And {counted(len(changes) - top, 'more row')}; `--top` shows more."] if changes[top:] else []),
        "</details>",
    ]
