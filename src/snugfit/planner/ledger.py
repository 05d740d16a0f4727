"""Savings as a reader wants them: what saved RAM and what cost some, each above zero."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from snugfit.footprint.ram import ARENA_ALIGNMENT
from snugfit.planner.result import Saving
from snugfit.target import Target

JOINED = " + "
PACK, REPAIR, CONSTRAINTS = "pack", "repair", "constraints"
# Each works on what the others left, and may raise the peak until one of them has run.
_REWRITES = ("overlap", "cut", "in-place", "alias", "schedule", "rows", "state", "dead", "fold")


def ledger(
    savings: Sequence[Saving], target: Target, *, is_repaired: bool
) -> tuple[tuple[Saving, ...], tuple[Saving, ...]]:
    """What was saved, and what was spent. The first less the second is the sum of `savings`."""
    rows = {saving.name: saving for saving in savings}
    if PACK in rows and rows[PACK].bytes < 0:
        if is_repaired or _constrains(target):
            rows[PACK] = replace(rows[PACK], name=REPAIR if is_repaired else CONSTRAINTS)
        else:
            _take_back(rows)
    _join(rows)
    saved = tuple(row for row in rows.values() if row.bytes > 0)
    return saved, tuple(replace(row, bytes=-row.bytes) for row in rows.values() if row.bytes < 0)


def _constrains(target: Target) -> bool:
    is_fussy = any(bank.reserved or bank.alignment > ARENA_ALIGNMENT for bank in target.banks)
    return is_fussy or bool(target.pins) or len(target.banks) > 1


def _take_back(rows: dict[str, Saving]) -> None:
    """A pass is credited with a lower peak. What the offsets could not reach of that was never saved."""
    for name in _REWRITES:
        if name in rows and (unreached := min(rows[name].bytes, -rows[PACK].bytes)) > 0:
            rows[name] = replace(rows[name], bytes=rows[name].bytes - unreached)
            rows[PACK] = replace(rows[PACK], bytes=rows[PACK].bytes + unreached)


def _join(rows: dict[str, Saving]) -> None:
    """A rewrite that cost RAM shares a row with one that saved more."""
    for name in (name for name in _REWRITES if name in rows and rows[name].bytes < 0):
        if partner := next((each for each in _REWRITES if each in rows and rows[each].bytes > -rows[name].bytes), None):
            cost, gain = rows.pop(name), rows[partner]
            rows[partner] = Saving(
                gain.name + JOINED + name, gain.bytes + cost.bytes, gain.instructions + cost.instructions
            )
