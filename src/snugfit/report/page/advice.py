"""What holds the RAM, and the ways forward, in the terminal's words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from snugfit.advice.result import Advice, Floor, Way
from snugfit.footprint.holders import Holder
from snugfit.footprint.methods import Certainty
from snugfit.report.advice import TITLES, floor_heading, outcome_of, ways_heading
from snugfit.report.figure import bounded, certainty_word
from snugfit.report.text import plain


def holders_table(holders: Sequence[Holder], certainty: Certainty) -> dict[str, Any]:
    total = sum(holder.bytes for holder in holders)
    places = list(dict.fromkeys(plain(holder.where) for holder in holders if holder.where))
    rows = [
        ("", "bytes", "share", "at the peak of"),
        *((plain(each.name), each.bytes, f"{each.bytes / total:.0%}", plain(each.where)) for each in holders),
        (
            "RAM",
            bounded(f"{total:,}", certainty),
            "" if certainty is Certainty.EXACT else certainty_word(certainty),
            "",
        ),
    ]
    if places[1:]:  # tensors of several methods may have one name
        return {"rows": rows, "peaks": []}
    return {"rows": [row[:-1] for row in rows], "peaks": [f"Peak at {place}" for place in places]}


def advice_data(advice: Advice) -> dict[str, Any]:
    return {
        "heading": ways_heading(advice) if advice.ways else "Advice",
        "ram": advice.ram_bytes,
        "limit": advice.limit_bytes,
        "ways": list(map(_way, advice.ways)),
        "floor": advice.floor and _floor(advice.floor),
        "notes": list(map(plain, advice.notes)),
    }


def _way(way: Way) -> dict[str, Any]:
    return {
        "title": TITLES[way.name],
        "outcome": outcome_of(way),
        "ram": way.ram_bytes,
        "fits": way.fits,
        "cost": plain(way.cost),
        "command": way.command and plain(way.command),
    }


def _floor(floor: Floor) -> dict[str, Any]:
    holders = holders_table(floor.holders, floor.ram_certainty)
    return {"heading": floor_heading(floor), "holders": holders, "command": plain(floor.command)}
