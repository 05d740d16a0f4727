"""What `--check` showed, and whether bits may differ, for the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.check.result import FAILED, NOT_CHECKED, Check
from snugfit.report.layout import counted
from snugfit.report.text import plain

_NOTES_SHOWN = 8


def rounding_cause(operators: Sequence[str]) -> str:
    *others, last = map(plain, operators)
    named = f"{', '.join(others)} and {last}" if others else last
    return f"{named} may round a piece differently from the whole"


def check_lines(check: Check | None) -> list[str]:
    if check is None:
        return []
    notes = [f"  {plain(note)}" for note in check.unchecked[:_NOTES_SHOWN]]
    if len(check.unchecked) > _NOTES_SHOWN:
        notes.append(f"  and {len(check.unchecked) - _NOTES_SHOWN} more; --json lists them all")
    if check.status == NOT_CHECKED:
        return ["Not checked on the stock runtime:", *notes]
    if check.status == FAILED:
        return ["The check on the stock runtime failed. Do not ship this file: plan the original again, with --check."]
    agreement = (
        f"agree within {check.tolerance:g} of each output's largest value" if check.tolerance else "are identical"
    )
    calls = f"{counted(check.calls, 'call')} of {counted(len(check.methods), 'method')}"
    summary = f"Checked on the stock runtime: the outputs of {calls} {agreement}."
    return [summary, "Not checked:", *notes] if notes else [summary]
