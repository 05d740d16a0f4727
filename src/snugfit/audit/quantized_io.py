"""Verify a program that takes or gives integers where its original has floats.

The verifier checks the file's record against the original and cuts the original there. The usual proof does the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from snugfit.audit.result import Verification
from snugfit.formats.quantized_io import QuantizedTensor, newly_quantized
from snugfit.verifier.examine import Examined, examine
from snugfit.verifier.findings import Finding, Mismatch
from snugfit.verifier.quantized_io import between

_ROUNDING = (
    "the caller quantizes and dequantizes with the recorded scales and zero points; the proof is of the integers, "
    "and another way of rounding can move an input that lies halfway between two of them by one"
)


def verify_with_quantized_io(new: Examined, old: Examined, verify: Callable[[Examined], Verification]) -> Verification:
    """`verify` compares `new` with what it is given."""
    if not (claims := newly_quantized(new.program, old.program)):
        return verify(old)
    try:
        program = between(old, new.program, claims)
    except Mismatch as mismatch:
        result, reason = verify(old), Finding(mismatch.kind, None, str(mismatch))
        return replace(result, ok=False, verdict=mismatch.kind, errors=(reason, *result.errors))
    result = verify(examine(program, old.target, old))
    return replace(
        result, narrowed=(*result.narrowed, *map(_scope, claims)), assumptions=(_ROUNDING, *result.assumptions)
    )


def _scope(claim: QuantizedTensor) -> str:
    what = f"{claim.method}: {claim.kind}:{claim.index} is {claim.dtype}"
    numbers = f"scale {claim.scale:.9g}, zero point {claim.zero_point}"
    if claim.kind == "output":
        return f"{what}, as the original has it before it dequantizes ({numbers})"
    return f"{what} from {claim.quant_min} to {claim.quant_max}, as the original quantizes it ({numbers})"
