"""What one file shows by itself."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.ops.facts import Kernels, kernel_library
from snugfit.target import Target
from snugfit.verifier import layout
from snugfit.verifier.alignment import loose_operands
from snugfit.verifier.findings import Finding
from snugfit.verifier.initial_state import check_initial_state
from snugfit.verifier.roles import calls_of
from snugfit.verifier.shared_state import shared_state_bytes
from snugfit.verifier.trace import Trace
from snugfit.verifier.values import Values


@dataclass
class Examined:
    program: p.Program
    kernels: str
    traces: dict[str, Trace] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)  # never errors, and no excuse for any

    @cached_property
    def shared_bytes(self) -> int:
        return shared_state_bytes(self.program)


def examine(program: p.Program, target: Target, original: Examined | None = None) -> Examined:
    examined = Examined(program, kernel_library(program, target.kernels))
    initial = check_initial_state(program)
    examined.findings += initial.findings
    for method in program.methods:
        before = original.traces.get(method.name) if original else None
        table = Values(method)
        calls = calls_of(program, table, before.calls if before else ())
        try:
            trace = examined.traces[method.name] = Trace(
                program, table, calls, initial.data[method.name], Kernels(examined.kernels, target.cpu)
            )
            found = list(trace.tensors.findings.values())
            for finding, is_new in loose_operands(trace, before):
                (found if is_new else examined.warnings).append(finding)
        except UnsupportedError as error:
            found = [Finding("unchecked", method.name, f"not followed: {error}")]
        examined.findings += [*layout.check_layout(table, calls), *layout.check_devices(table, calls), *found]
    return examined


def is_advisory(finding: Finding) -> bool:
    return finding.kind in (*layout.ADVISORY, "unchecked")
