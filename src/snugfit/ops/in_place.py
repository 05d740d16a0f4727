"""When an operator's result may lie exactly on one of its operands."""

from __future__ import annotations

import math
from collections.abc import Sequence

from snugfit.formats.program import Program, Tensor
from snugfit.ops.signatures import SIGNATURES, Signature
from snugfit.target import KNOWN_LIBRARIES


def is_cadence(operator: str) -> bool:
    return operator.startswith("cadence::") or (operator in SIGNATURES and SIGNATURES[operator].rigid)


def kernel_library(program: Program, declared: str) -> str:
    """Cadence has its own kernels under aten:: names too, so one Cadence operator speaks for the whole program."""
    used = (str(operator) for method in program.methods for operator in method.operators)
    return "cadence" if declared == "stock" and any(map(is_cadence, used)) else declared


def is_contiguous(tensor: Tensor) -> bool:
    return tensor.dim_order == tuple(range(len(tensor.sizes)))


def may_overwrite(
    signature: Signature, position: int, operand: Tensor, result: Tensor, others: Sequence[Tensor], kernels: str
) -> bool:
    """May the first result start where argument `position` does? `others` are the remaining tensors read."""
    if position not in signature.in_place or kernels not in KNOWN_LIBRARIES:
        return False
    if signature.portable_only and kernels != "portable":
        return False
    if operand.dtype != result.dtype or operand.nbytes != result.nbytes or not result.device.is_cpu:
        return False
    same_layout = (operand.sizes, operand.dim_order) == (result.sizes, result.dim_order)
    if not same_layout and not (signature.broadcasts and is_contiguous(operand) and is_contiguous(result)):
        return False
    # While it broadcasts, a kernel reads by strides and writes in row-major order.
    if signature.broadcasts and not is_contiguous(result) and any(other.sizes != result.sizes for other in others):
        return False
    # Equal upper bounds do not show that the operand is not the broadcast one at run time.
    if signature.broadcasts and not operand.is_static:
        return same_layout and all(math.prod(other.sizes) == 1 for other in others)
    return True
