"""Calls of the new program that nothing in the proof of its outputs matched with one of the original."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

from snugfit.verifier.findings import UNPROVEN, Mismatch
from snugfit.verifier.prover import Prover
from snugfit.verifier.terms import Application
from snugfit.verifier.trace import Trace


def _outline(call: Application) -> Hashable:
    return call.name, tuple(operand.tensor.sizes for operand in call.operands if operand.tensor)


def may_be_cut(old: Trace, new: Trace) -> bool:
    """Has the new program more calls of some operator on some shapes than the original?"""
    return bool(Counter(map(_outline, new.applications)) - Counter(map(_outline, old.applications)))


def check_unused_calls(old: Trace, new: Trace, prover: Prover) -> None:
    """A call that nothing needs can still fail, so it must be one of the original's. `prover` did the rest."""
    unused = [call for call in new.applications if not call.only_moves and not prover.has_matched(call)]
    if not unused:
        return
    multiplied = Counter(call.name for call in new.applications) - Counter(call.name for call in old.applications)
    known = set(map(_outline, old.applications))
    if any(call.name in multiplied and _outline(call) not in known for call in unused):
        return  # the pieces of a cut have no counterparts
    by_form = defaultdict(list)
    for call in reversed(old.applications):
        by_form[call.form].append(call)
    # The last first, since matching a call matches all that feed it.
    for call in reversed(unused):
        if prover.has_matched(call):
            continue
        trials = (prover.with_match(other, call) for other in sorted(by_form[call.form], key=prover.has_matched))
        if not (extended := next(filter(None, trials), None)):
            message = (
                f"instruction {call.instruction} ({call.name}) has other arguments than any call of the original; "
                "no output depends on it, but it may fail"
            )
            raise Mismatch(UNPROVEN, message, call.instruction, tuple(operand.value for operand in call.operands))
        prover = extended
