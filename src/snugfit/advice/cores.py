"""The core that a Cortex-M program was exported for. The file does not name it, but the sizes of scratch show it."""

from __future__ import annotations

from snugfit.errors import MissingExtraError
from snugfit.formats.methods import plain_value
from snugfit.formats.program import Program
from snugfit.ops.calls import resolve_calls
from snugfit.ops.records import record_of
from snugfit.ops.table import scratch_sizers

_ONE_OF_EACH_KIND = ("cortex-m55", "cortex-m4")  # the exporter's default first


def needs_core(program: Program) -> bool:
    return any(record_of(str(operator)).needs_core for method in program.methods for operator in method.operators)


def exported_for(program: Program) -> str | None:
    try:
        return next((cpu for cpu in _ONE_OF_EACH_KIND if _has_scratch_of(program, cpu)), None)
    except (MissingExtraError, RuntimeError, TypeError, ValueError):  # CMSIS-NN refuses a malformed call
        return None


def _has_scratch_of(program: Program, cpu: str) -> bool:
    sizers = scratch_sizers(cpu)
    for method in program.methods:
        for call in resolve_calls(program, method):
            if call and call.name in sizers:
                args = [plain_value(method.values, arg) for arg in call.args[:-1]]
                if sizers[call.name](args) != args[-2].nbytes:
                    return False
    return True
