"""Prove a method that was cut, and find the operators whose rounding that can change."""

from __future__ import annotations

from dataclasses import replace

from snugfit.verifier.elements import ElementProver
from snugfit.verifier.findings import Mismatch
from snugfit.verifier.paths import Paths, Strictness
from snugfit.verifier.prover import Goal
from snugfit.verifier.state_blocks import reached
from snugfit.verifier.terms import Application, Content, Result
from snugfit.verifier.trace import Trace


class WrongPath(Mismatch):
    """The pieces are those of the original, and a kernel computes something else at their shape."""


def prove_pieces(old: Trace, new: Trace, goals: list[Goal], shared_bytes: int) -> tuple[ElementProver, set[str]]:
    """Raise Mismatch unless the goals hold, up to the rounding of the operators that are returned."""
    strictest, calls = Paths(new.kernels), (*old.applications, *new.applications)
    has_paths = any(strictest.taken(call) or strictest.lanes(call) > 1 for call in calls)
    failures = []
    for strictness in sorted(Strictness, reverse=True) if has_paths else [Strictness.ROUNDING]:
        paths = replace(strictest, strictness=strictness)
        prover = ElementProver(old, new, shared_bytes, paths)
        try:
            prover.prove(goals)
        except Mismatch as mismatch:
            failures.append(mismatch)
            continue
        if strictness is Strictness.NONE:
            cause = Paths(new.kernels, Strictness.VALUES).blame(old.applications, new.applications) or failures[-1]
            raise WrongPath(cause.kind, str(cause), cause.instruction)
        before = _needed(old, [goal.old for goal in goals], prover, 0)
        return prover, paths.rounding(before, _needed(new, [goal.new for goal in goals], prover, 1))
    raise failures[-1]


def _needed(trace: Trace, roots: list[Content], prover: ElementProver, side: int) -> set[Application]:
    state = (trace.exit.read(moved[side]) for moved in prover.moved())
    return {term.call for term, _, _ in reached([*roots, *state]) if isinstance(term, Result)}
