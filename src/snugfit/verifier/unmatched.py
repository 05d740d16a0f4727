"""Calls of the new program that nothing in the proof of its outputs matched with one of the original."""

from __future__ import annotations

from collections import Counter, defaultdict

from snugfit.verifier.alignment import require_as_aligned
from snugfit.verifier.findings import Mismatch
from snugfit.verifier.pieces import prove_pieces
from snugfit.verifier.prover import Prover
from snugfit.verifier.trace import Trace
from snugfit.verifier.vouching import require_no_new_refusals, unmatched


def may_be_cut(old: Trace, new: Trace) -> bool:
    """Has the new program more calls of some operator on some shapes than the original?

    A delegate's moves may have been regrouped, which takes the same proof.
    """
    return old.has_nodes or bool(
        Counter(call.outline for call in new.applications) - Counter(call.outline for call in old.applications)
    )


def check_unused_calls(old: Trace, new: Trace, prover: Prover) -> None:
    """A call that nothing needs can still fail, so it must be one of the original's, or a piece of one."""
    require_no_new_refusals(old, new)
    try:
        prover = _with_unused_calls(old, new, prover)
    except Mismatch:
        if len(old.loops) > 1 or not may_be_cut(old, new):
            raise
        prove_pieces(old, new, prover.asked)
    for _, call in prover.loose:
        require_as_aligned(call, [before for before, after in prover.loose if after is call])


def _with_unused_calls(old: Trace, new: Trace, prover: Prover) -> Prover:
    unused = [call for call in new.applications if not call.only_moves and not prover.has_matched(call)]
    by_form = defaultdict(list)
    for call in reversed(old.applications if unused else ()):
        by_form[call.form].append(call)
    # The last first, since matching a call matches all that feed it.
    for call in reversed(unused):
        if prover.has_matched(call):
            continue
        trials = (prover.with_match(other, call) for other in sorted(by_form[call.form], key=prover.has_matched))
        if not (extended := next(filter(None, trials), None)):
            raise unmatched(call)
        prover = extended
    return prover
