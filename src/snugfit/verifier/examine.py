"""What one file shows by itself."""

from __future__ import annotations

from dataclasses import dataclass, field

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.ops.calls import resolve_calls
from snugfit.ops.facts import Kernels, kernel_library
from snugfit.target import Target
from snugfit.verifier import layout
from snugfit.verifier.alignment import loose_operands
from snugfit.verifier.findings import Finding
from snugfit.verifier.initial_state import check_initial_state
from snugfit.verifier.trace import Trace


@dataclass
class Examined:
    program: p.Program
    kernels: str
    traces: dict[str, Trace] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)  # never errors, and no excuse for any


def examine(program: p.Program, target: Target, original: Examined | None = None) -> Examined:
    examined = Examined(program, kernel_library(program, target.kernels))
    initial = check_initial_state(program)
    examined.findings += initial.findings
    for method in program.methods:
        before = original.traces.get(method.name) if original else None
        calls = resolve_calls(program, method, before.calls if before else ())
        try:
            trace = examined.traces[method.name] = Trace(
                program, method, calls, initial.data[method.name], Kernels(examined.kernels, target.cpu)
            )
            found = list(trace.tensors.findings.values())
            for finding, is_new in loose_operands(trace, before):
                (found if is_new else examined.warnings).append(finding)
        except UnsupportedError as error:
            found = [Finding("unchecked", method.name, f"not followed: {error}")]
        examined.findings += [*layout.check_layout(method, calls), *layout.check_devices(method, calls), *found]
    return examined


def is_advisory(finding: Finding) -> bool:
    return finding.kind in (*layout.ADVISORY, "unchecked")
