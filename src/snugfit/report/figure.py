"""A RAM figure in words, the same in every report."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.footprint.figure import RamFigure
from snugfit.footprint.methods import Certainty
from snugfit.footprint.strict import REMEDY
from snugfit.footprint.uncounted import Uncounted
from snugfit.report.layout import amount
from snugfit.report.text import plain

NOT_COUNTED = "Not counted in RAM"
REFUSED = "Refused by --strict, as these are unknown"
_WORDS = {Certainty.EXACT: "exact", Certainty.ESTIMATED: "estimated", Certainty.UNKNOWN: "rest unknown"}


def bounded(figure: str, certainty: Certainty) -> str:
    return f">= {figure}" if certainty is Certainty.UNKNOWN else figure


def certainty_word(certainty: Certainty) -> str:
    return _WORDS[certainty]


def ram_amount(count: int, certainty: Certainty) -> str:
    """For running text: "900 B", "900 B, estimated" or ">= 900 B"."""
    return bounded(amount(count), certainty) + (", estimated" if certainty is Certainty.ESTIMATED else "")


def uncounted_text(item: Uncounted) -> str:
    return f"{plain(item.description)}: {'unknown' if item.bytes is None else amount(item.bytes)}"


def uncounted_lines(uncounted: Sequence[Uncounted], title: str = NOT_COUNTED) -> list[str]:
    return [title, *(f"  {uncounted_text(item)}" for item in uncounted)] if uncounted else []


def strict_lines(unknown: Sequence[Uncounted]) -> list[str]:
    return [REFUSED, *(f"  {plain(item.description)}" for item in unknown), REMEDY] if unknown else []


def fits_text(ram: RamFigure) -> str:
    """For a program that meets its limits."""
    if ram.uncounted:
        return "What is counted fits, but leave room for what is listed above as not counted."
    return "Fits, by an estimate of XNNPACK's memory; leave some room." if ram.estimated_bytes else "Fits."
