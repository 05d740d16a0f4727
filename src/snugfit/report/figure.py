"""A RAM figure in words, the same in every report."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.footprint.methods import Certainty
from snugfit.footprint.uncounted import Uncounted
from snugfit.report.layout import amount
from snugfit.report.text import plain

NOT_COUNTED = "Not counted in RAM"
_WORDS = {Certainty.EXACT: "exact", Certainty.ESTIMATED: "estimated", Certainty.UNKNOWN: "rest unknown"}


def bounded(figure: str, certainty: Certainty) -> str:
    return f">= {figure}" if certainty is Certainty.UNKNOWN else figure


def certainty_word(certainty: Certainty) -> str:
    return _WORDS[certainty]


def ram_amount(count: int, certainty: Certainty) -> str:
    """For running text: "900 B", "900 B, estimated" or ">= 900 B"."""
    return bounded(amount(count), certainty) + (", estimated" if certainty is Certainty.ESTIMATED else "")


def uncounted_text(item: Uncounted) -> str:
    where = "" if item.device.is_cpu else f", on {item.device}"
    return f"{plain(item.what)}{where}: {'unknown' if item.bytes is None else amount(item.bytes)}"


def uncounted_lines(uncounted: Sequence[Uncounted]) -> list[str]:
    return [NOT_COUNTED, *(f"  {uncounted_text(item)}" for item in uncounted)] if uncounted else []
