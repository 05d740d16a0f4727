"""Advice as terminal text."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.advice.result import Advice, Floor, Way
from snugfit.errors import DoesNotFitError
from snugfit.footprint.holders import Holder
from snugfit.footprint.methods import Certainty
from snugfit.report.figure import bounded, certainty_word, ram_amount, strict_lines, uncounted_lines
from snugfit.report.layout import table
from snugfit.report.text import plain

TITLES = {
    "plan": "Plan",
    "cuts": "Cut operators into pieces",
    "restrictions": "Allow more",
    "overlap": "Let results overlap operands",
    "int8-io": "Take and give integers",
    "share-arenas": "Share arenas",
    "scratch-in-arena": "Put the scratch in an arena",
    "max-shape": "Lower the input's bound",
    "context": "Shorten the context",
    "file-growth": "Let the file grow",
    "export": "Export again",
}


def advice_blocks(advice: Advice) -> list[list[str]]:
    blocks = [["What holds the RAM", *_holders(advice.holders, advice.ram.certainty)]]
    if advice.ways:
        ways = (line for number, way in enumerate(advice.ways, 1) for line in _way(number, way))
        blocks.append([ways_heading(advice), *ways])
    if floor := advice.floor:
        blocks.append(
            [floor_heading(floor), *_holders(floor.holders, floor.ram_certainty), f"  {plain(floor.command)}"]
        )
    return [*blocks, list(map(plain, advice.notes))] if advice.notes else blocks


def advice_text(advice: Advice) -> str:
    return "\n\n".join("\n".join(block) for block in advice_blocks(advice))


def refusal_text(error: DoesNotFitError) -> str:
    """What `plan` prints above the error's summary."""
    if error.strict_failures:
        return "\n".join(strict_lines(error.strict_failures))
    if not error.advice:
        return "\n".join(["In the smallest plan", *(f"  {plain(detail)}" for detail in error.details)])
    holders, *rest = advice_blocks(error.advice)
    blocks = (holders, uncounted_lines(error.advice.ram.uncounted), *rest)
    return "\n\n".join("\n".join(block) for block in blocks if block)


def ways_heading(advice: Advice) -> str:
    return "Ways to need less" if advice.ways[0].fits is None else "Ways forward, from the least to give up"


def floor_heading(floor: Floor) -> str:
    return f"No plan fits. The floor is {ram_amount(floor.ram_bytes, floor.ram_certainty)}{_excess(floor.excess)}"


def outcome_of(way: Way) -> str:
    if way.ram_bytes is None:
        return ""
    fits = ", what is counted fits" if way.ram_certainty is Certainty.UNKNOWN else ", fits"
    verdict = {True: fits, False: _excess(way.excess), None: ""}[way.fits]
    return f"{ram_amount(way.ram_bytes, way.ram_certainty)}{verdict}"


def _excess(excess: int) -> str:
    return f", {excess:,} B too much" if excess else ", but does not fit the banks"


def _holders(holders: Sequence[Holder], certainty: Certainty) -> list[str]:
    total = sum(holder.bytes for holder in holders)
    rows = [(each.name, f"{each.bytes:,}", f"{each.bytes / total:.0%}") for each in holders]
    lines = table([*rows, ("RAM", bounded(f"{total:,}", certainty), "")], "<>>")
    lines[-1] += "" if certainty is Certainty.EXACT else f"  {certainty_word(certainty)}"
    places = dict.fromkeys(holder.where for holder in holders if holder.where)
    return [*lines, *(f"  Peak at {plain(place)}" for place in places)]


def _way(number: int, way: Way) -> list[str]:
    """A command is there to be copied, so it has a line of its own."""
    head = ": ".join(filter(None, (TITLES[way.name], outcome_of(way))))
    return [f"  {number}. {head}", *(f"     {plain(line)}" for line in (way.cost, way.command) if line)]
