"""The kernels that a firmware must link, in the terms of ExecuTorch's selective build."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from snugfit.formats.methods import flat_instructions, members
from snugfit.formats.program import KernelCall, Method, Program, Tensor
from snugfit.ops.linked import linked_kernels


@dataclass(frozen=True)
class LinkedOperator:
    name: str
    element_types: tuple[str, ...]  # of the tensors that it is given
    kernel_keys: tuple[str, ...]  # its entries under et_kernel_metadata


def linked_operators(program: Program) -> tuple[LinkedOperator, ...]:
    calls: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for method in program.methods:
        for name, tensors in _calls(method):
            calls[name].add(tensors)
    found = []
    for name, types in sorted(linked_kernels(program).items()):
        # A key describes a list by its first tensor, but the kernel must be built for the others' types too.
        named = {tensor.partition(";")[0] for tensors in calls[name] for tensor in tensors}
        calls[name].update((f"{dtype.code};",) for dtype in types if str(dtype.code) not in named)
        keys = (f"v1/{'|'.join(tensors)}" if tensors else "v1" for tensors in calls[name])
        found.append(LinkedOperator(name, tuple(sorted(map(str, types))), tuple(sorted(keys))))
    return tuple(found)


def merged_operators(operators: Iterable[LinkedOperator]) -> tuple[LinkedOperator, ...]:
    types: dict[str, set[str]] = defaultdict(set)
    keys: dict[str, set[str]] = defaultdict(set)
    for operator in operators:
        types[operator.name].update(operator.element_types)
        keys[operator.name].update(operator.kernel_keys)
    return tuple(LinkedOperator(name, tuple(sorted(types[name])), tuple(sorted(keys[name]))) for name in sorted(types))


def select_ops_list(operators: Iterable[LinkedOperator]) -> str:
    """The value of EXECUTORCH_SELECT_OPS_LIST."""
    return ",".join(operator.name for operator in operators)


def _calls(method: Method) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each call's operator, with the element type and dim order of its tensor arguments."""
    names, values = [str(operator) for operator in method.operators], method.values
    described: dict[int, str] = {}
    for call in flat_instructions(method):
        if not isinstance(call, KernelCall):
            continue
        for arg in call.args:
            if arg not in described:
                first = next((v for index in members(values, arg) if isinstance(v := values[index], Tensor)), None)
                described[arg] = f"{first.dtype.code};{','.join(map(str, first.dim_order))}" if first else ""
        yield names[call.operator], tuple(described[arg] for arg in call.args if described[arg])
