"""A call's arguments, with sizes and bytes in symbols."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from snugfit.formats.program import Tensor
from snugfit.verifier.dynamic.polynomials import Shape, Size, product
from snugfit.verifier.dynamic.views import View
from snugfit.verifier.terms import Application


@dataclass(frozen=True, eq=False, slots=True)
class Given:
    """A tensor that a call finds. Without `view`, only its shape is read."""

    tensor: Tensor
    shape: Shape
    view: View | None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return product(self.shape)

    @property
    def in_bytes(self) -> Shape:
        """Its sizes as they lie in memory, and then an element's."""
        return *laid(self.shape, self.tensor), self.tensor.dtype.itemsize


@dataclass(frozen=True, eq=False, slots=True)
class Out:
    """A tensor that a call only writes, or points."""

    tensor: Tensor

    @property
    def rank(self) -> int:
        return len(self.tensor.sizes)


class Made(NamedTuple):
    shape: Shape
    view: View


class Invocation(NamedTuple):
    """A scalar that is worked out at run time is a Size if it is an integer, and else an object that stands for it."""

    call: Application
    args: list[Any]
    operands: list[Any]  # as in the call

    @property
    def outs(self) -> list[Out]:
        return [operand for operand in self.operands if isinstance(operand, Out)]

    @property
    def read(self) -> Iterator[tuple[int, Given, View]]:
        for slot, operand in enumerate(self.operands):
            if isinstance(operand, Given) and operand.view:
                yield slot, operand, operand.view


def laid(shape: Shape, tensor: Tensor) -> Shape:
    return tuple(shape[axis] for axis in tensor.dim_order)


def unlaid(shape: Shape, tensor: Tensor) -> Shape:
    return tuple(shape[tensor.dim_order.index(axis)] for axis in range(len(shape)))


def key_of(arg: Any) -> Hashable:
    """Equal for arguments that a kernel cannot tell apart, bounds aside."""
    if isinstance(arg, Given):
        return arg.tensor.dtype.code, arg.tensor.dim_order, arg.shape, arg.view
    if isinstance(arg, Out):
        return arg.tensor.dtype.code, arg.tensor.dim_order
    if isinstance(arg, tuple | list):
        return tuple(map(key_of, arg))
    if isinstance(arg, bool):
        return "bool", arg
    return struct.pack("<d", arg) if isinstance(arg, float) else arg
