"""Calls whose result has another height than the operator's formula gives."""

from __future__ import annotations

from snugfit.verifier.arrays import described
from snugfit.verifier.cortex_m.geometry import is_padded_on_one_side
from snugfit.verifier.trace import Trace


def has_one_sided_bands(trace: Trace) -> bool:
    calls = {call.form: call for call in trace.applications if call.name.startswith("cortex_m::")}
    return any(is_padded_on_one_side(call.name, described(call.args[:-1])) for call in calls.values())
