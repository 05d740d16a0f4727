"""What a method's table of values says, worked out once for all the calls that name them."""

from __future__ import annotations

import struct
from collections.abc import Collection, Hashable, Sequence

from snugfit.formats import program as p
from snugfit.verifier.terms import Place

NUMBERS = (p.Int, p.Bool, p.Double)
LISTS = (p.IntList, p.TensorList, p.OptionalTensorList)


def literal_key(value: p.Value) -> Hashable:
    """Doubles by their bits: 0.0 is not -0.0, and a NaN is itself."""
    if isinstance(value, (p.Int, p.Bool, p.String, p.BoolList)):
        return type(value).__name__, value.value
    if isinstance(value, p.Double):
        return struct.pack("<d", value.value)
    if isinstance(value, p.DoubleList):
        return "doubles", struct.pack(f"<{len(value.value)}d", *value.value)
    return "Null" if isinstance(value, p.Null) else value


def looks_of(values: Sequence[p.Value], variables: Collection[int] = ()) -> list[int]:
    """A number for each value. Two have the same if they differ only in their place and in what they hold there."""
    numbers: dict[object, int] = {}
    looks, lists = [], []
    key: object
    for index, value in enumerate(values):
        if type(value) is p.Tensor:
            device = value.info.device if value.info else None
            key = value.dtype.code, value.sizes, value.dim_order, value.dynamism, value.is_constant, device
        elif type(value) is p.Int and index not in variables:
            key = value.value
        elif isinstance(value, LISTS):
            key = None
            lists.append((index, value))
        else:
            key = type(value) if index in variables and isinstance(value, NUMBERS) else literal_key(value)
        looks.append(numbers.setdefault(key, len(numbers)))
    for index, value in lists:
        key = type(value), *[looks[item] if item >= 0 else None for item in value.items]
        looks[index] = numbers.setdefault(key, len(numbers))
    return looks


class Values:
    def __init__(self, method: p.Method) -> None:
        self.method, self.looks = method, looks_of(method.values)
        self.tensors = {index: value for index, value in enumerate(method.values) if type(value) is p.Tensor}
        self.homes: dict[int, Place] = {}  # where the file puts each tensor that is no constant and has memory
        callers = {index: ("output", number) for number, index in reversed(list(enumerate(method.outputs)))}
        callers |= {index: ("input", number) for number, index in reversed(list(enumerate(method.inputs)))}
        for index, tensor in self.tensors.items():
            if at := tensor.allocation:
                self.homes[index] = Place(at.mem_id, at.offset, at.offset + tensor.nbytes)
            elif not tensor.is_constant and (index in callers or tensor.name):
                self.homes[index] = Place(callers.get(index, ("state", tensor.name)), 0, tensor.nbytes)
