"""What one file shows by itself."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.ops.facts import Kernels, kernel_library
from snugfit.ops.xnnpack_facts import inseparable
from snugfit.target import Target
from snugfit.verifier import layout
from snugfit.verifier.alignment import loose_operands
from snugfit.verifier.dynamic.in_place import check_sizes_in_place
from snugfit.verifier.findings import Finding
from snugfit.verifier.initial_state import check_initial_state
from snugfit.verifier.roles import calls_of
from snugfit.verifier.shared_state import shared_state_bytes
from snugfit.verifier.trace import Trace
from snugfit.verifier.values import Values
from snugfit.verifier.xnnpack.unfolding import understood_graph


@dataclass
class Examined:
    program: p.Program
    kernels: str
    target: Target
    float16_kernels: bool  # XNNPACK is taken to have them
    traces: dict[str, Trace] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)  # never errors, and no excuse for any

    @cached_property
    def shared_bytes(self) -> int:
        return shared_state_bytes(self.program)


def examine(
    program: p.Program, target: Target, original: Examined | None = None, *, float16_kernels: bool = False
) -> Examined:
    examined = Examined(program, kernel_library(program, target.kernels), target, float16_kernels)
    initial = check_initial_state(program)
    examined.findings += initial.findings
    for method in program.methods:
        before = original.traces.get(method.name) if original else None
        table = Values(method)
        calls = calls_of(program, table, before.calls if before else (), float16_kernels=float16_kernels)
        try:
            trace = examined.traces[method.name] = Trace(
                program, table, calls, initial.data[method.name], Kernels(examined.kernels, target.cpu)
            )
            found = [*trace.tensors.findings.values(), *check_sizes_in_place(trace)]
            for finding, is_new in loose_operands(trace, before):
                (found if is_new else examined.warnings).append(finding)
        except UnsupportedError as error:
            found = [Finding("unchecked", method.name, f"not followed: {error}")]
        examined.findings += [*layout.check_layout(table, calls), *layout.check_devices(table, calls), *found]
    return examined


def with_float16_kernels(old: Examined, new: Examined) -> tuple[Examined, Examined] | None:
    """The two as a CPU with such kernels runs them. None if that is no different."""
    graphs = (
        understood_graph(each.program, delegate)
        for each in (old, new)
        for method in each.program.methods
        for delegate in method.delegates
    )
    if old.float16_kernels or all(inseparable(g) == inseparable(g, float16_kernels=True) for g in graphs if g):
        return None
    old = examine(old.program, old.target, float16_kernels=True)
    return old, examine(new.program, new.target, old, float16_kernels=True)


def is_advisory(finding: Finding) -> bool:
    return finding.kind in (*layout.ADVISORY, "unchecked")
