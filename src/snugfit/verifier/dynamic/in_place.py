"""A result may lie on a dynamic operand that is broadcast only if the two have as many elements, at every size."""

from __future__ import annotations

from snugfit.verifier.dynamic.cases import can_follow, cases
from snugfit.verifier.dynamic.polynomials import product
from snugfit.verifier.dynamic.reading import NotFollowed
from snugfit.verifier.findings import Finding
from snugfit.verifier.trace import Trace


def check_sizes_in_place(trace: Trace) -> list[Finding]:
    everything = [overlap.finding for overlap in trace.sized_overlaps]
    if not everything or not can_follow(trace):
        return everything
    unsafe: dict[Finding, None] = {}
    try:
        for case, run in cases(trace, trace):
            for finding, operand, result in trace.sized_overlaps:
                read, written = product(run.reader.shape(operand)), product(run.reader.shape(result))
                if written != 0 and not case.known.are_equal(read, written):
                    unsafe[finding] = None
    except NotFollowed:
        return everything
    return list(unsafe)
