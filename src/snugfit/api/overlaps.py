"""Which kinds of Cortex-M core a file can run on, if its results overlap their operands."""

from __future__ import annotations

from snugfit.footprint.overlaps import Overlaps
from snugfit.formats.program import Program
from snugfit.ops.facts import CORES_TRIED_WITH, CPUS_OF, core_kind
from snugfit.target import Target


def find_overlaps(program: Program, cpu: str | None) -> Overlaps | None:
    """A file does not say what it was planned for, so without a cpu each kind is tried."""
    if not any(op.name.startswith("cortex_m::") for method in program.methods for op in method.operators):
        return None
    from snugfit.audit.overlaps import count_overlaps  # late, as it loads the verifier

    if not (calls := count_overlaps(program)):
        return None
    kinds = (kind for kind in CPUS_OF if not cpu or kind == core_kind(cpu))
    return Overlaps(calls, tuple(kind for kind in kinds if _is_safe_on(program, kind)), CORES_TRIED_WITH)


def why_none(cpu: str | None) -> str:
    """For a plan that was allowed to overlap, and does not."""
    if core_kind(cpu):
        return (
            "--overlap laid no result on its operand: no Cortex-M operator was found where that saves RAM. "
            "It takes int8 tensors of a fixed size, images with a batch of 1, and a method with no branch or loop"
        )
    known = "; ".join(f"{kind}: {', '.join(cpus)}" for kind, cpus in CPUS_OF.items())
    return f"--overlap laid no result on its operand: the kernels' loops are not known on {cpu}, only with {known}"


def _is_safe_on(program: Program, kind: str) -> bool:
    from snugfit.verifier.examine import examine

    findings = examine(program, Target(kernels="portable", cpu=CPUS_OF[kind][0])).findings
    return not any(finding.kind == "overlap" for finding in findings)
