"""Scratch that calls take from the temp allocator, where the file says how much. Each call gives it all back."""

from __future__ import annotations

from snugfit.footprint.ethos_u import ETHOS_U_BACKENDS, read_stream
from snugfit.formats import program as p

SCRATCH_ALIGNMENT = 16

_TOPK = "aten::topk.values"
_TOPK_ARGUMENTS = 8
_TOPK_ENTRY_BYTES = 16  # an element and its 64-bit index
# Stock kernels in these namespaces take nothing, topk apart. Cortex-M scratch is planned in an arena.
_WITHOUT_SCRATCH = ("aten", "cortex_m", "dim_order_ops", "et_copy", "executorch_prim", "quantized_decomposed")


def scratch_bytes(program: p.Program) -> int:
    return max((method_scratch_bytes(program, method) for method in program.methods), default=0)


def method_scratch_bytes(program: p.Program, method: p.Method) -> int:
    needs = [delegate_scratch_bytes(program, delegate) or 0 for delegate in method.delegates]
    if topk := {index for index, operator in enumerate(method.operators) if str(operator) == _TOPK}:
        needs += (
            _topk_bytes(method, call)
            for chain in method.chains
            for call in chain.instructions
            if isinstance(call, p.KernelCall) and call.operator in topk
        )
    return max(needs, default=0)


def delegate_scratch_bytes(program: p.Program, delegate: p.Delegate) -> int | None:
    """None if it is not known."""
    stream = read_stream(program, delegate) if delegate.backend in ETHOS_U_BACKENDS else None
    return stream.temp_bytes if stream else None


def operators_with_unknown_scratch(method: p.Method) -> list[str]:
    return [str(op) for op in method.operators if op.name.partition("::")[0] not in _WITHOUT_SCRATCH]


def _topk_bytes(method: p.Method, call: p.KernelCall) -> int:
    if len(call.args) != _TOPK_ARGUMENTS:
        return 0
    tensor, dim = method.values[call.args[0]], method.values[call.args[2]]
    if not isinstance(tensor, p.Tensor) or not tensor.nbytes:
        return 0
    sizes = tensor.sizes or (1,)
    return _TOPK_ENTRY_BYTES * (sizes[dim.value % len(sizes)] if isinstance(dim, p.Int) else max(sizes))
