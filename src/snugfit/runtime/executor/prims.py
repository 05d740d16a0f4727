"""Instructions that the executor carries out itself: scalar arithmetic, views, transfers, moves and jumps."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.ops.facts import VIEW
from snugfit.runtime.errors import AccessError, ExecutionError
from snugfit.runtime.executor.bridge import as_torch
from snugfit.runtime.executor.steps import Step
from snugfit.runtime.frame import Frame
from snugfit.runtime.operand import Operand
from snugfit.runtime.storage import copy_bytes


class Prim(NamedTuple):
    arities: tuple[int, ...]
    bind: Callable[[Frame, tuple[int, ...]], Step]
    assigns_last: bool = True  # whether its last argument becomes another scalar, or points elsewhere


def _scalar(arity: int, function: Callable[..., Any]) -> Prim:
    def bind(frame: Frame, args: tuple[int, ...]) -> Step:
        slots, sources, result = frame.slots, args[:-1], args[-1]

        def run() -> None:
            slots[result] = function(*[slots[index] for index in sources])

        return Step(run)

    return Prim((arity + 1,), bind)


def _truncating_divide(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(a: int, b: int) -> int:
    """With the sign of `a`, as in C++."""
    return a - b * _truncating_divide(a, b)


def _divide(a: float, b: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.float64(a) / np.float64(b))


def _floor_divide(a: float, b: float) -> float:
    by_zero = b == 0 and (isinstance(a, float) or isinstance(b, float))
    return math.copysign(math.inf, a) if by_zero else a // b


def _first_element(operand: Operand) -> Any:
    if not operand.nbytes:
        raise ExecutionError("the tensor is empty")
    return as_torch(operand.tensor().as_strided((), ()).to("cpu")).item()


def _tensors(frame: Frame, *indices: int) -> None:
    if not all(isinstance(frame.slots[index], Operand) for index in indices):
        raise InputError("an argument that must be a tensor is not one")


def _writable(operand: Operand) -> Operand:
    if operand.storage.is_read_only:
        raise AccessError("it writes to a constant")
    return operand


def _view(frame: Frame, args: tuple[int, ...]) -> Step:
    _tensors(frame, args[0], args[2])

    def run() -> None:
        base, sizes, out = frame.slots[args[0]], frame.argument(args[1]), frame.slots[args[2]]
        count, known = math.prod(base.sizes), math.prod(size for size in sizes if size != -1)
        sizes = [count // known if size == -1 and known else size for size in sizes]
        if math.prod(sizes) != count or base.spec.dtype != out.spec.dtype:
            raise ExecutionError(f"{base.tensor()!r} cannot be viewed as {out.spec.dtype}{sizes}")
        out.resize(sizes)
        out.point_at(base.storage)

    return Step(run)


def _copy_row(frame: Frame, args: tuple[int, ...]) -> Step:
    _tensors(frame, *args[:2])

    def run() -> None:
        rows, row, index = (frame.slots[arg] for arg in args)
        if index < 0 or rows.sizes[1:] != row.sizes or rows.spec.dtype != row.spec.dtype:
            raise ExecutionError(f"{row.tensor()!r} cannot be row {index} of {rows.tensor()!r}")
        _writable(rows).resize((index + 1, *row.sizes))
        into, out_of = rows.storage, row.storage
        copy_bytes(into.backend, into.address + index * row.nbytes, out_of.backend, out_of.address, row.nbytes)

    return Step(run)


def _transfer(to_host: bool) -> Prim:
    def bind(frame: Frame, args: tuple[int, ...]) -> Step:
        _tensors(frame, *args[:2])
        source, out = (frame.slots[index].spec for index in args[:2])
        if source.nbytes and (source.device.is_cpu, out.device.is_cpu) != (not to_host, to_host):
            raise InputError(f"it would copy from {source.device} to {out.device}")
        if source.dtype != out.dtype:
            raise InputError(f"it would copy {source.dtype} into {out.dtype}")

        def run() -> None:
            origin, target = frame.slots[args[0]], _writable(frame.slots[args[1]])
            target.resize(origin.sizes)
            if origin.spec.dim_order == target.spec.dim_order:
                into, out_of = target.storage, origin.storage
                copy_bytes(into.backend, into.address, out_of.backend, out_of.address, origin.nbytes)
            else:
                target.tensor().copy_(origin.tensor())

        return Step(run)

    return Prim((2, 3), bind, assigns_last=False)


def move(frame: Frame, instruction: p.Move) -> Step:
    """No bytes move: the destination now is the source."""
    slots = frame.slots
    return Step(lambda: slots.__setitem__(instruction.destination, slots[instruction.source]))


def jump(frame: Frame, instruction: p.JumpFalse) -> Step:
    def holds() -> bool:
        condition = frame.slots[instruction.condition]
        if isinstance(condition, Operand) and condition.spec.dtype.name == "bool":
            return bool(condition.tensor().to("cpu").numpy().all())
        if not isinstance(condition, bool):
            raise ExecutionError("its condition is not a bool")
        return condition

    return Step(holds, jump_to=instruction.destination)


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{f"{name}.Scalar": getattr(operator, name) for name in ("add", "sub", "mul", "eq", "gt", "lt", "ge", "le")},
    "floordiv.Scalar": _floor_divide,
    "floordiv.int": _truncating_divide,
    "mod.Scalar": _remainder,
    "mod.int": _remainder,
    "sym_max.Scalar": max,
    "sym_min.Scalar": min,
    "truediv.Scalar": _divide,
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "ceil.Scalar": math.ceil,
    "neg.Scalar": operator.neg,
    "round.Scalar": round,
    "sym_float.Scalar": float,
    "sym_int.Scalar": int,
    "sym_not.Scalar": operator.not_,
    "trunc.Scalar": math.trunc,
}
PRIMS: dict[str, Prim] = {
    **{f"executorch_prim::{name}": _scalar(2, function) for name, function in _BINARY.items()},
    **{f"executorch_prim::{name}": _scalar(1, function) for name, function in _UNARY.items()},
    "executorch_prim::sym_ite.Scalar": _scalar(3, lambda condition, yes, no: yes if condition else no),
    "aten::sym_size.int": _scalar(2, lambda operand, axis: operand.sizes[axis]),
    "aten::sym_numel": _scalar(1, lambda operand: math.prod(operand.sizes)),
    "aten::_local_scalar_dense": _scalar(1, _first_element),
    VIEW: Prim((3,), _view),
    "executorch_prim::et_copy_index.tensor": Prim((3,), _copy_row, assigns_last=False),
    "et_copy::_h2d_copy.out": _transfer(to_host=False),
    "et_copy::_d2h_copy.out": _transfer(to_host=True),
}
