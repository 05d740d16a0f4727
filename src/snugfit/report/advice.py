"""Advice as terminal text."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.advice.result import Advice, Floor, Way
from snugfit.footprint.holders import Holder
from snugfit.report.figure import ram_amount
from snugfit.report.layout import amount, table
from snugfit.report.text import plain

TITLES = {
    "plan": "Plan",
    "cuts": "Cut operators into pieces",
    "restrictions": "Allow more",
    "overlap": "Let results overlap operands",
    "int8-io": "Take and give integers",
    "share-arenas": "Share arenas",
    "max-shape": "Lower the input's bound",
    "context": "Shorten the context",
    "file-growth": "Let the file grow",
    "export": "Export again",
}


def advice_blocks(advice: Advice) -> list[list[str]]:
    blocks = [["What holds the RAM", *_holders(advice.holders)]]
    if advice.ways:
        ways = (line for number, way in enumerate(advice.ways, 1) for line in _way(number, way))
        blocks.append([ways_heading(advice), *ways])
    if floor := advice.floor:
        blocks.append([floor_heading(floor), *_holders(floor.holders), f"  {plain(floor.command)}"])
    return [*blocks, list(map(plain, advice.notes))] if advice.notes else blocks


def advice_text(advice: Advice) -> str:
    return "\n\n".join("\n".join(block) for block in advice_blocks(advice))


def ways_heading(advice: Advice) -> str:
    return "Ways to need less" if advice.ways[0].fits is None else "Ways forward, from the least to give up"


def floor_heading(floor: Floor) -> str:
    return f"No plan fits. The floor is {ram_amount(floor.ram_bytes, floor.ram_certainty)}{_excess(floor.excess)}"


def outcome_of(way: Way) -> str:
    if way.ram_bytes is None:
        return ""
    verdict = {True: ", fits", False: _excess(way.excess), None: ""}[way.fits]
    return f"{amount(way.ram_bytes)}{verdict}"


def _excess(excess: int) -> str:
    return f", {excess:,} B too much" if excess else ", but does not fit the banks"


def _holders(holders: Sequence[Holder]) -> list[str]:
    total = sum(holder.bytes for holder in holders)
    lines = table(
        [*((each.name, each.bytes, f"{each.bytes / total:.0%}") for each in holders), ("RAM", total, "")], "<>>"
    )
    places = dict.fromkeys(holder.where for holder in holders if holder.where)
    return [*lines, *(f"  Peak at {plain(place)}" for place in places)]


def _way(number: int, way: Way) -> list[str]:
    """A command is there to be copied, so it has a line of its own."""
    head = ": ".join(filter(None, (TITLES[way.name], outcome_of(way))))
    return [f"  {number}. {head}", *(f"     {plain(line)}" for line in (way.cost, way.command) if line)]
