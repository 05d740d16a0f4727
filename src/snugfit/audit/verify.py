"""Run every check on a program, alone or against its original."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from snugfit.audit import board
from snugfit.audit.context import verify_with_context
from snugfit.audit.quantized_io import verify_with_quantized_io
from snugfit.audit.result import Verification as Verification
from snugfit.audit.scratch import check_scratch
from snugfit.audit.scratch_room import check_scratch_room
from snugfit.audit.value_pins import check_value_pins
from snugfit.footprint.hazards import find_hazards
from snugfit.formats.weights import Weight
from snugfit.ops.linked import has_device_kernels
from snugfit.ops.pins import find_pinned
from snugfit.target import Target
from snugfit.verifier import layout
from snugfit.verifier.assumptions import assumptions_of
from snugfit.verifier.comparison import Comparison
from snugfit.verifier.examine import Examined, is_advisory, with_float16_kernels
from snugfit.verifier.findings import DIFFERS, EXPORTER_FAULTS, UNPROVEN, Finding
from snugfit.verifier.loop_views import check_loop_views
from snugfit.verifier.same_arenas import SameArenas
from snugfit.verifier.state_apart import check_state_apart

FLOAT16 = "float16 delegates (on a CPU without float16 kernels)"


def verify_program(
    new: Examined, old: Examined | None, target: Target, weights: Mapping[str, Weight] | None = None
) -> Verification:
    if old is None:
        return _verified(new, None, target, weights)
    compared = partial(_compared, new, target=target, weights=weights)
    return verify_with_context(new, old, lambda shortened: verify_with_quantized_io(new, shortened, compared))


def _compared(new: Examined, old: Examined, target: Target, weights: Mapping[str, Weight] | None) -> Verification:
    verification = _verified(new, old, target, weights)
    if not verification.ok and (pair := with_float16_kernels(old, new)):
        rounded = _verified(pair[1], pair[0], target, weights)
        if rounded.ok:
            return replace(rounded, bit_exact=False, rounding=(*rounded.rounding, FLOAT16))
    return verification


def _verified(
    new: Examined, old: Examined | None, target: Target, weights: Mapping[str, Weight] | None
) -> Verification:
    program = new.program
    tolerated = {(finding.kind, finding.method) for finding in (old or new).findings if is_advisory(finding)}
    warnings = [finding for finding in new.findings if (finding.kind, finding.method) in tolerated]
    errors = [finding for finding in new.findings if (finding.kind, finding.method) not in tolerated]
    warnings += new.warnings
    warnings += (Finding(hazard.kind, hazard.method, hazard.message) for hazard in find_hazards(program))
    warnings += [Finding("unchecked", None, f"not understood: {what}") for what in program.unknown]
    for method in program.methods:
        if weights:
            errors += (*layout.check_weights(method, weights), *layout.check_delegate_weights(program, method, weights))
    errors += board.check_banks(program, target, weights)
    pinned = find_pinned(program, tuple(pin for pin in target.pins if pin.kind != "value"))
    errors += board.check_pins(program, pinned, target)
    by_value = find_pinned(old.program, tuple(pin for pin in target.pins if pin.kind == "value")) if old else []
    warnings += board.check_addresses(program, pinned + by_value, target)

    comparison = Comparison(old or new, new)
    mismatches = list(comparison.run())
    mismatches += check_value_pins(comparison.proofs, by_value, target)
    shared_bytes = (old or new).shared_bytes
    # A rewrite keeps the original's wrong answers, but may hide the sign of them.
    for trace in (old or new).traces.values():
        found = check_loop_views(trace, shared_bytes)
        warnings += (Finding(f.kind, f.method, f"in the original, {f.message}") for f in found) if old else found
    errors += check_state_apart(
        program, comparison.state, shared_bytes, share_arenas=target.share_arenas, original=(old or new).program
    )
    together = SameArenas(old or new, new, comparison.moved, shared_bytes)
    mismatches += together.mismatches()
    # A target that shares arenas asks for just that, so there it is only stated.
    parted = list(together.parted())
    warnings += () if target.share_arenas else parted
    short_of_scratch, assumed = check_scratch(list(new.traces.values()), target.cpu)
    room = check_scratch_room(new, comparison.state, target)
    errors += (*short_of_scratch, *room.errors)
    warnings += room.warnings
    assumptions = [*assumptions_of(new, comparison, target, against=old is not None), *assumed, *room.assumptions]
    assumptions += together.ways_proved() if not (mismatches or errors) else ()
    assumptions += map(str, parted) if target.share_arenas else ()
    if not old:
        return Verification(
            not errors, "invalid" if errors else "sound", tuple(errors), tuple(warnings), tuple(assumptions)
        )
    kinds = {finding.kind for finding in mismatches}
    invalid = "pin" in kinds or any(finding.kind != "unchecked" for finding in errors)
    verdict = DIFFERS if DIFFERS in kinds else "invalid" if invalid else UNPROVEN if kinds or errors else "equal"
    corrected = tuple(finding for finding in old.findings if finding.kind in EXPORTER_FAULTS)
    moves_kernels = has_device_kernels(program) != has_device_kernels(old.program)
    return Verification(
        verdict == "equal",
        verdict,
        tuple(dict.fromkeys((*errors, *mismatches))),
        tuple(warnings),
        tuple(assumptions),
        corrected,
        bit_exact=not comparison.rounding and not moves_kernels,
        rounding=tuple(sorted(comparison.rounding)),
        narrowed=tuple(comparison.narrowed),
    )
