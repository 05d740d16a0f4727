"""What `verify` found."""

from __future__ import annotations

from dataclasses import dataclass

from snugfit.check.result import Check
from snugfit.verifier.findings import Finding


@dataclass(frozen=True)
class Verification:
    """`verdict` is sound or invalid for one file; against an original, equal, differs, unproven or invalid."""

    ok: bool
    verdict: str
    errors: tuple[Finding, ...]
    warnings: tuple[Finding, ...]
    assumptions: tuple[str, ...]
    corrected: tuple[Finding, ...] = ()  # the exporter's faults in the original, which was read as it was meant
    bit_exact: bool = True
    rounding: tuple[str, ...] = ()  # the cut operators whose rounding can change
    check: Check | None = None  # None unless it was asked for
    narrowed: tuple[str, ...] = ()  # each limit that is lower than the original's; the verdict holds within these
