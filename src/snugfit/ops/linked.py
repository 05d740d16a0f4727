"""The kernels that a firmware must link. A selective build may compile each for some element types only."""

from snugfit.dtypes import DType
from snugfit.formats.methods import members
from snugfit.formats.program import KernelCall, Program, Tensor
from snugfit.ops import facts as s


def linked_kernels(program: Program) -> dict[str, set[DType]]:
    """For each operator, the types of the tensors that it is given."""
    linked: dict[str, set[DType]] = {}
    for method in program.methods:
        types = [linked.setdefault(str(operator), set()) for operator in method.operators]
        for call in (call for chain in method.chains for call in chain.instructions if isinstance(call, KernelCall)):
            given = (method.values[index] for arg in call.args for index in members(method.values, arg))
            types[call.operator].update(value.dtype for value in given if isinstance(value, Tensor))
    return linked


def new_element_types(old: Program, new: Program) -> list[str]:
    """Of operators that both programs use. The primitive ones are compiled for every type."""
    before = linked_kernels(old)
    return sorted(
        f"{name} for {dtype}"
        for name, types in linked_kernels(new).items()
        if name in before and not name.startswith("executorch_prim::")
        for dtype in types - before[name]
    )


def has_device_kernels(program: Program) -> bool:
    return any(
        isinstance(value := method.values[arg], Tensor) and not value.device.is_cpu
        for method in program.methods
        if method.arena_devices
        for chain in method.chains
        for call in chain.instructions
        if isinstance(call, KernelCall) and str(method.operators[call.operator]) not in (*s.TRANSFERS, s.VIEW)
        for arg in call.args
    )
