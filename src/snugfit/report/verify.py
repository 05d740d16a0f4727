"""What `verify` found, for the terminal."""

from __future__ import annotations

from snugfit.audit.verify import Verification
from snugfit.report.check import check_lines, rounding_cause
from snugfit.report.limits import narrowed_lines
from snugfit.report.text import plain

_VERDICTS = {
    "sound": "Sound, as far as one file can show.",
    "equal": "Proved: the two compute the same outputs and state.",
    "differs": "They differ.",
    "unproven": "Unproven: they may or may not compute the same.",
    "invalid": "Rejected.",
}
_FINDINGS_SHOWN = 20


def verify_text(result: Verification) -> str:
    lines = [_verdict(result), *(f"  {plain(error)}" for error in result.errors[:_FINDINGS_SHOWN])]
    if len(result.errors) > _FINDINGS_SHOWN:
        lines.append(f"  and {len(result.errors) - _FINDINGS_SHOWN} more; --json lists them all")
    lines += narrowed_lines(result.narrowed)
    lines += check_lines(result.check)
    for title, items in (("Corrected in the original first", result.corrected), ("Assumed", result.assumptions)):
        if items:
            lines += ["", title, *(f"  {plain(item)}" for item in items)]
    return "\n".join(lines)


def _verdict(result: Verification) -> str:
    verdict = _VERDICTS[result.verdict]
    if result.verdict != "equal":
        return verdict
    if result.bit_exact:
        return f"{verdict} Every output bit is the same."
    cause = rounding_cause(result.rounding) if result.rounding else "a device may round differently"
    return f"{verdict} Bits may differ, since {cause}."
