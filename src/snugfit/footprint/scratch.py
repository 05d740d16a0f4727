"""Scratch that calls take from the temp allocator, where the file says how much. Each call gives it all back."""

from __future__ import annotations

from snugfit.footprint.ethos_u import ETHOS_U_BACKENDS, read_stream
from snugfit.formats import program as p
from snugfit.ops.record import Operator
from snugfit.ops.records import record_of

SCRATCH_ALIGNMENT = 16

# Stock kernels in these namespaces take only what their records say. Cortex-M scratch is planned in an arena.
_WITHOUT_SCRATCH = ("aten", "cortex_m", "dim_order_ops", "et_copy", "executorch_prim", "quantized_decomposed")


def scratch_bytes(program: p.Program) -> int:
    return max((method_scratch_bytes(program, method) for method in program.methods), default=0)


def method_scratch_bytes(program: p.Program, method: p.Method) -> int:
    needs = [delegate_scratch_bytes(program, delegate) or 0 for delegate in method.delegates]
    records = [record_of(str(operator)) for operator in method.operators]
    if any(record.temp_bytes for record in records):
        needs += (
            _temp_bytes(records[call.operator], [method.values[arg] for arg in call.args])
            for chain in method.chains
            for call in chain.instructions
            if isinstance(call, p.KernelCall)
        )
    return max(needs, default=0)


def delegate_scratch_bytes(program: p.Program, delegate: p.Delegate) -> int | None:
    """None if it is not known."""
    stream = read_stream(program, delegate) if delegate.backend in ETHOS_U_BACKENDS else None
    return stream.temp_bytes if stream else None


def operators_with_unknown_scratch(method: p.Method) -> list[str]:
    return [str(op) for op in method.operators if op.name.partition("::")[0] not in _WITHOUT_SCRATCH]


def _temp_bytes(record: Operator, values: list[p.Value]) -> int:
    args = [getattr(value, "value", value) for value in values]
    if not record.temp_bytes or not record.accepts(args):
        return 0
    return record.arguments.call(record.temp_bytes, args)
