"""What is known of a kernel, and what follows from it for one call. The planner and the verifier both rely on this.

`args` are a call's arguments up to its first result: tensor descriptions, numbers, tuples and None.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from snugfit.formats.program import Program, Tensor
from snugfit.target import KNOWN_LIBRARIES

# A role for each argument. A list passes its role on to its members.
READ = "r"
WRITE = "o"  # all of it, whatever was there before
MODIFY = "w"  # may be read, and written in part
SCRATCH = "s"  # means nothing before or after the call
SHAPE = "m"  # only its shape is read
ALIAS = "a"  # made to point at argument 0
UNUSED = "x"  # the slot that repeats the result

READS = READ + MODIFY
WRITES = WRITE + MODIFY + SCRATCH

# Calls that are part of how the runtime works, as jumps are.
COPY_INTO = "aten::copy_"
VIEW = "executorch_prim::et_view.default"
COPY_ROW = "executorch_prim::et_copy_index.tensor"
SIZE_OF_DIM = "aten::sym_size.int"
TO_DEVICE = "et_copy::_h2d_copy.out"
TO_HOST = "et_copy::_d2h_copy.out"
TRANSFERS = (TO_DEVICE, TO_HOST)
DMA_WAIT = "cadence::idma_wait.out"
DMA_STARTS = ("cadence::idma_copy.out", "cadence::idma_load.out", "cadence::idma_store.out")

_CORES_WITHOUT_HELIUM = ("0", "0plus", "0+", "3", "4", "7", "23", "33", "35p")
# The kinds of core whose paths through CMSIS-NN have been tried.
HELIUM, DSP = "Helium", "DSP"
CORES_TRIED_WITH = "ExecuTorch cff6f4d and CMSIS-NN dbf45db"
CPUS_OF = {
    HELIUM: ("cortex-m55", "cortex-m52", "cortex-m85"),
    DSP: ("cortex-m4", "cortex-m7", "cortex-m33", "cortex-m35p"),
}
ONE_OF_EACH_KIND = tuple(cpus[0] for cpus in CPUS_OF.values())  # the exporter's default first
_CORE_KINDS = {cpu: kind for kind, cpus in CPUS_OF.items() for cpu in cpus}


@dataclass(frozen=True)
class Kernels:
    """What a program may run on. The default is any stock library, on any core."""

    library: str = "stock"
    cpu: str | None = None

    @property
    def may_be_optimized(self) -> bool:
        return self.library != "portable"

    @property
    def may_have_helium(self) -> bool:
        return (self.cpu or "").lower().rpartition("m")[2] not in _CORES_WITHOUT_HELIUM


@dataclass(frozen=True)
class Path:
    """A branch of a kernel that only some shapes take. A piece must take it if and only if the whole does."""

    description: str
    only_rounds: bool = False  # its answers are as right as the other branch's


@dataclass(frozen=True)
class Signature:
    """The facts of one operator. Tests try each on the real kernel."""

    roles: str
    in_place: tuple[int, ...] = ()  # arguments that the first result may overwrite
    portable_only: bool = False  # ...but not with the optimized kernel
    broadcasts: bool = False  # the arguments are broadcast against each other
    ordered: bool = False  # has effects beyond its operands, so it is never dropped or moved past another such
    opaque: bool = False  # not understood: its operands stay live, distinct and aligned
    aligned: bool = False  # its operands stay 16-byte aligned, which a vendor kernel or a BLAS may depend on
    rigid: bool = False  # correct only while its operands keep their distances in memory
    is_product: bool = False  # of its first two operands; it writes nothing if their inner size is 0
    writes_from_nothing: bool = False  # it writes its result even if an operand is empty
    helium_lanes: int = 1  # on Helium, the elements beyond the last multiple of this are rounded another way
    path: Callable[[Sequence[Any], Kernels], Path | None] | None = None
    rounds: Callable[[Sequence[Any], Kernels], bool] | None = None


def cpu_name(cpu: str) -> str:
    """`M55` and `Cortex_M55` are both `cortex-m55`."""
    return "cortex-" + cpu.lower().replace("_", "-").removeprefix("cortex").strip("- ").replace("+", "plus")


def core_kind(cpu: str | None) -> str | None:
    return _CORE_KINDS.get(cpu_name(cpu or ""))


def is_cadence(operator: str) -> bool:
    return operator.startswith("cadence::") or operator.partition(".")[0].endswith("_nop")


def kernel_library(program: Program, declared: str) -> str:
    """Cadence has its own kernels under aten:: names too, so one Cadence operator speaks for the whole program."""
    used = (str(operator) for method in program.methods for operator in method.operators)
    return "cadence" if declared == "stock" and any(map(is_cadence, used)) else declared


def is_contiguous(tensor: Tensor) -> bool:
    return tensor.dim_order == tuple(range(len(tensor.sizes)))


def is_float(tensor: Tensor) -> bool:
    return "float" in tensor.dtype.name or "complex" in tensor.dtype.name


def may_overwrite(
    signature: Signature,
    position: int,
    operand: Tensor,
    result: Tensor,
    others: Sequence[Tensor],
    kernels: str,
    *,
    same_sizes: bool = False,
) -> bool:
    """May the first result start where argument `position` does? `others` are the remaining tensors read.

    `same_sizes` says that a dynamic operand has the result's sizes in every run.
    """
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
        is_row_major = same_sizes and is_contiguous(result)
        return same_layout and (is_row_major or all(math.prod(other.sizes) == 1 for other in others))
    return True


def special_path(signature: Signature, args: Sequence[Any], kernels: Kernels) -> Path | None:
    """None is the path that most shapes take."""
    return signature.path(args, kernels) if signature.path else None


def lanes(signature: Signature, kernels: Kernels) -> int:
    """The elements beyond the last multiple of this are rounded another way, whatever the shape."""
    return signature.helium_lanes if kernels.may_have_helium else 1


def rounds_by_shape(signature: Signature, args: Sequence[Any], kernels: Kernels) -> bool:
    """May a piece round differently from the whole, whatever its shape?"""
    if not any(isinstance(arg, Tensor) and is_float(arg) for arg in args):
        return False
    return kernels.library not in KNOWN_LIBRARIES or bool(signature.rounds and signature.rounds(args, kernels))


def may_leave_unwritten(signature: Signature, operands: Sequence[Tensor], results: Sequence[Tensor]) -> bool:
    """The results then hold whatever wrote their bytes last. `operands` are the tensors whose elements are read."""
    if signature.is_product and has_dynamic_inner_size(operands) and all(result.is_static for result in results):
        return True
    is_given_nothing = any(0 in operand.sizes for operand in operands)
    return is_given_nothing and not signature.writes_from_nothing and any(result.nbytes for result in results)


def has_dynamic_inner_size(operands: Sequence[Tensor]) -> bool:
    """Of a product, as far as the file shows: it does not say which of a tensor's sizes are dynamic."""
    return not any(operand.is_static for operand in operands[:2])
