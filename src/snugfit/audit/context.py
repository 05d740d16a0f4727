"""Verify a program whose context is shorter than its original's.

The original is shortened to the same length, which the verifier checks step by step. The usual proof does the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from snugfit.audit.result import Verification
from snugfit.errors import InputError
from snugfit.formats.program import Program
from snugfit.narrowing.context import metadata
from snugfit.narrowing.context.shorten import proved_shortening
from snugfit.narrowing.context.survey import Survey, written_lengths
from snugfit.verifier.context.steps import Refused
from snugfit.verifier.examine import Examined, examine
from snugfit.verifier.findings import UNPROVEN, Finding

_MASKED = (
    "attention scores, and the cache entries that the original never writes, are finite; "
    "where the mask is a finite number, scores are far smaller than it"
)


def verify_with_context(new: Examined, old: Examined, verify: Callable[[Examined], Verification]) -> Verification:
    """`verify` compares `new` with what it is given."""
    try:
        program, rounding, narrowed = _shortened_like(new.program, old.program)
    except (Refused, InputError) as refusal:
        result = verify(old)
        reason = Finding(UNPROVEN, None, f"the original's context cannot be shortened to match: {refusal}")
        return result if result.ok else replace(result, errors=(reason, *result.errors))
    if (prefill := metadata.stated(new.program, metadata.PREFILL)) in metadata.prefills_for(old.program, new.program):
        program = metadata.stating_at_most(program, metadata.PREFILL, prefill or 0)
    if program is old.program:
        return verify(old)
    result = verify(examine(program, old.target))
    narrowed += (f"{name} gives {now}, not {was}" for name, was, now in metadata.restated(old.program, program))
    return replace(
        result,
        narrowed=(*narrowed, *result.narrowed),
        assumptions=(_MASKED, *result.assumptions) if rounding else result.assumptions,
        bit_exact=result.bit_exact and not rounding,
        rounding=tuple(sorted({*result.rounding, *rounding})),
    )


def _shortened_like(new: Program, old: Program) -> tuple[Program, frozenset[str], list[str]]:
    before, after = written_lengths(old), written_lengths(new)
    gone, gained = before - after, after - before
    if not (gone and gained) or min(gained) > max(gone):
        return old, frozenset(), []
    survey, tokens = Survey(old), gained.most_common(1)[0][0]
    shortening = proved_shortening(old, survey, tokens)
    scope = f"the context is {tokens} tokens, not {survey.tokens}: a position outside 0 to {tokens - 1} is an error"
    return shortening.program, shortening.rounding, [scope]
