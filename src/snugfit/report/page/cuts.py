"""Cuts, by the instruction numbers of the original and of the plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from snugfit.planner.result import MethodMap, Region
from snugfit.ranges import merged
from snugfit.report.text import plain


def cuts_of(regions: Sequence[Region], method: str, *, in_original: bool) -> list[dict[str, Any]]:
    """Both charts get the same text. `spans` are the instructions to shade on this one."""
    cuts = []
    for number, region in enumerate((region for region in regions if region.method == method), 1):
        old, new = _stretch(min(region.original), max(region.original)), _stretch(region.first, region.last)
        cuts.append(
            {
                "number": number,
                "old": old,
                "now": new,
                "label": f"cut {number}: old {old}, new {new}",
                "pieces": region.pieces,
                "description": plain(region.description),
                "spans": _runs(region.original) if in_original else [(region.first, region.last)],
            }
        )
    return cuts


def origins_of(numbers: MethodMap) -> dict[int, str]:
    """For each new instruction that has any, the old ones that it comes from."""
    olds: dict[int, list[int]] = defaultdict(list)
    for old, news in enumerate(numbers.instructions):
        for new in news:
            olds[new].append(old)
    return {new: ", ".join(_stretch(*run) for run in _runs(each)) for new, each in olds.items()}


def _runs(instructions: Iterable[int]) -> list[tuple[int, int]]:
    return [(start, stop - 1) for start, stop in merged((at, at + 1) for at in instructions)]


def _stretch(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"
