"""The core that a Cortex-M program was exported for. The file does not name it, but the sizes of scratch show it."""

from __future__ import annotations

from collections.abc import Iterator

from snugfit.errors import MissingExtraError
from snugfit.formats.methods import plain_value
from snugfit.formats.program import Program
from snugfit.ops.calls import resolve_calls
from snugfit.ops.facts import ONE_OF_EACH_KIND
from snugfit.ops.records import record_of
from snugfit.ops.table import scratch_sizers


def needs_core(program: Program) -> bool:
    return any(record_of(str(operator)).needs_core for method in program.methods for operator in method.operators)


def exported_for(program: Program) -> str | None:
    """The exporter gives a few calls more scratch than their kernel asks for, so not every size need match."""
    try:
        spare = {cpu: list(_spare_scratch(program, cpu)) for cpu in ONE_OF_EACH_KIND}
    except (MissingExtraError, RuntimeError, TypeError, ValueError):  # CMSIS-NN refuses a malformed call
        return None
    suited = (cpu for cpu, sizes in spare.items() if min(sizes, default=0) >= 0)
    return max(suited, key=lambda cpu: spare[cpu].count(0), default=None)


def _spare_scratch(program: Program, cpu: str) -> Iterator[int]:
    sizers = scratch_sizers(cpu)
    for method in program.methods:
        for call in resolve_calls(program, method):
            if call and call.name in sizers:
                args = [plain_value(method.values, arg) for arg in call.args[:-1]]
                yield args[-2].nbytes - sizers[call.name](args)
