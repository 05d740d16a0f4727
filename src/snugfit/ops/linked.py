"""The kernels that a firmware must link. A selective build may compile each for some element types only."""

from collections.abc import Mapping, Set

from snugfit.dtypes import BY_CODE, DType
from snugfit.formats.methods import flat_instructions, members
from snugfit.formats.program import KernelCall, Program, Tensor
from snugfit.ops import facts as s
from snugfit.ops.remembered import Remembered

_LINKED: Remembered[dict[str, set[DType]]] = Remembered()


def linked_kernels(program: Program) -> Mapping[str, Set[DType]]:
    """For each operator, the types of the tensors that it is given."""
    return _LINKED.get(program, lambda: _linked_kernels(program))


def _linked_kernels(program: Program) -> dict[str, set[DType]]:
    linked: dict[str, set[DType]] = {}
    for method in program.methods:
        values, given = method.values, [set[int]() for _ in method.operators]
        for call in flat_instructions(method):
            if isinstance(call, KernelCall):
                given[call.operator].update(call.args)
        for operator, args in zip(method.operators, given, strict=True):
            codes = {v.dtype.code for arg in args for i in members(values, arg) if isinstance(v := values[i], Tensor)}
            linked.setdefault(str(operator), set()).update(BY_CODE[code] for code in codes)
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
