"""Prove a method that was cut, and find the operators whose rounding that can change."""

from __future__ import annotations

from snugfit.verifier.elements import ElementProver
from snugfit.verifier.prover import Goal
from snugfit.verifier.trace import Trace
from snugfit.verifier.vouching import Vouching, require_no_new_refusals


def prove_pieces(old: Trace, new: Trace, goals: list[Goal]) -> tuple[ElementProver, set[str]]:
    """Raise Mismatch unless the goals hold, up to the rounding of the operators that are returned."""
    require_no_new_refusals(old, new)
    prover = ElementProver(old, new)
    prover.prove(goals)
    rounding: set[str] = set()
    for call, origins in prover.claims.items():
        for (whole, shift), box in origins.items():
            if shift is None or call.is_constant or call.name in rounding:
                continue
            if (any(shift) or prover.readings.of(call) is not prover.readings.of(whole)) and prover.paths.may_round(
                whole, call, box, shift
            ):
                rounding.add(call.name)
    vouching = Vouching(old, prover)
    # The last first, since finding a call in the original finds all that feed it.
    for call in reversed(new.applications):
        if not call.only_moves:
            vouching.require(call)
    return prover, rounding
