"""The record of a file whose results lie on their operands."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Overlaps:
    """Such a file rests on the order of CMSIS-NN's loops, which differs between kinds of core."""

    calls: int
    cores: tuple[str, ...]  # "Helium" or "DSP", where it is safe. With a cpu, no kind but that one is considered
    tried_with: str  # the versions of the kernels
