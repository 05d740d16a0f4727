"""Find out whether a file is tied to a kind of Cortex-M core."""

from __future__ import annotations

from snugfit.formats.program import Program
from snugfit.target import Target
from snugfit.verifier.cortex_m.overlap import SLIDES_OVER
from snugfit.verifier.examine import examine


def count_overlaps(program: Program) -> int:
    """The calls of Cortex-M kernels whose result lies on an operand, whether or not that is safe on any core."""
    if not any(str(operator) in SLIDES_OVER for method in program.methods for operator in method.operators):
        return 0
    return sum(len(trace.sliding) for trace in examine(program, Target()).traces.values())
