"""Check that each Cortex-M operator has the scratch that the target's core needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from snugfit.errors import MissingExtraError
from snugfit.formats.methods import plain_value
from snugfit.ops import facts as s
from snugfit.ops.table import Sizer, scratch_sizers
from snugfit.verifier.findings import Finding
from snugfit.verifier.trace import Trace

ENOUGH_SCRATCH = "Cortex-M operators have the scratch that the core needs"


def check_scratch(traces: Sequence[Trace], cpu: str | None) -> tuple[list[Finding], list[str]]:
    """What is too small, and what had to be assumed."""
    names = {call.name for trace in traces for call in trace.calls if call and s.SCRATCH in call.signature.roles}
    if not names:
        return [], []
    if not cpu:
        return [], [f"{ENOUGH_SCRATCH}; name the target's cpu to check that"]
    try:
        sizers = scratch_sizers(cpu)
    except MissingExtraError as error:
        return [], [f"{ENOUGH_SCRATCH}, since {error}"]
    findings = [finding for trace in traces for finding in _too_small(trace, sizers, cpu)]
    return findings, [f"{name} has the scratch that the core needs" for name in sorted(names - sizers.keys())]


def _too_small(trace: Trace, sizers: dict[str, Sizer], cpu: str) -> Iterator[Finding]:
    for number, call in enumerate(trace.calls):
        if not call or call.name not in sizers or s.SCRATCH not in call.signature.roles:
            continue
        args = [plain_value(trace.method.values, arg) for arg in call.args[:-1]]
        try:
            needed, given = sizers[call.name](args), args[-2].nbytes
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            problem = f"has arguments for which no scratch size is known on {cpu}"
        else:
            if given >= needed:
                continue
            problem = f"has {given:,} bytes of scratch and needs {needed:,} on {cpu}; export it for that core"
        message = f"instruction {number} ({call.name}) {problem}"
        yield Finding("scratch", trace.method.name, message, number, (call.args[-3],))
