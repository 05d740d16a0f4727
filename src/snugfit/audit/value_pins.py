"""A `value:N` pin counts in the original, so the place that it names must hold what that value held there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from snugfit.audit.board import obeys
from snugfit.ops.pins import PinnedTensor
from snugfit.target import Target
from snugfit.verifier.comparison import Proof
from snugfit.verifier.findings import Finding, Mismatch
from snugfit.verifier.prover import Goal
from snugfit.verifier.terms import Content


def check_value_pins(proofs: Sequence[Proof], pinned: Sequence[PinnedTensor], target: Target) -> Iterator[Finding]:
    for proof in proofs:
        for found in pinned:
            held = proof.old.first_content(found.value) if found.method == proof.old.method.name else None
            there = (content for content, place in proof.new.contents() if obeys(found.pin, place, target))
            if held is not None and not any(_is_equal(proof, held, content) for content in there):
                message = f"pin {found.pin.match!r} is not met: nothing at that place holds what it held"
                yield Finding("pin", found.method, message)
                break


def _is_equal(proof: Proof, old: Content, new: Content) -> bool:
    try:
        proof.prover.fresh().prove([Goal(old, new, "a pinned tensor")])
    except Mismatch:
        return False
    return True
