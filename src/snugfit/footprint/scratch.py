"""Scratch that delegates take from the temp allocator, where their data says how much."""

from __future__ import annotations

from snugfit.pte.program import Program


def scratch_bytes(program: Program) -> int:
    return 0
