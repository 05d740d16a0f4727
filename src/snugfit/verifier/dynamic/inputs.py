"""The inputs that a proof is about, and the lowering of their bounds."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from snugfit.formats import program as p
from snugfit.formats.methods import members
from snugfit.verifier.dynamic.knowledge import Knowledge
from snugfit.verifier.dynamic.polynomials import Shape, Unknown, bounds

_NAMES = "nmkjihgfedcba"


class Inputs:
    """Those that this method accepts. Each size of a dynamic one is an unknown, unless its bound is 1."""

    def __init__(self, method: p.Method) -> None:
        self._values = self.values_in(method)
        self._bounds: dict[Hashable, int] = {
            (number, axis): bound
            for number, value in enumerate(self._values)
            if isinstance(value, p.Tensor) and not value.is_static
            for axis, bound in enumerate(value.sizes)
            if bound > 1
        }
        self.unknowns = {
            site: Unknown(1, bound, _NAMES[at % len(_NAMES)] + "'" * (at // len(_NAMES)))
            for at, (site, bound) in enumerate(self._bounds.items())
        }

    @staticmethod
    def values_in(method: p.Method) -> list[p.Value]:
        return [method.values[index] for arg in method.inputs for index in members(method.values, arg)]

    def shape(self, number: int, known: Knowledge, unknowns: Mapping[Hashable, Unknown]) -> Shape:
        tensor = self._values[number]
        assert isinstance(tensor, p.Tensor)
        shape = tuple(
            known.of_input(unknowns[number, axis]) if (number, axis) in unknowns else bound
            for axis, bound in enumerate(tensor.sizes)
        )
        for size, bound in zip(shape, tensor.sizes, strict=True):
            known.require_at_most(0, size)
            known.require_at_most(size, bound)
        return shape

    def describe(self, known: Knowledge) -> str:
        """The dynamic ones, such as "input 0 as [1, n, 64], with n up to 256"."""
        shapes = {
            number: self.shape(number, known, self.unknowns)
            for number, value in enumerate(self._values)
            if isinstance(value, p.Tensor) and not value.is_static
        }
        free = [unknown.size for unknown in self.unknowns.values() if known.of_input(unknown) == unknown.size]
        listed = [f"input {number} as {list(shape)}" for number, shape in shapes.items()]
        return ", ".join([*listed, *(f"{size} from 0 to {bounds(size)[1]}" for size in free)])


def is_lowered(old: p.Value, new: p.Value) -> bool:
    """Are they dynamic tensors, and the new one's bounds other than the old one's and none above them?"""
    if not (isinstance(old, p.Tensor) and isinstance(new, p.Tensor)) or old.is_static or old.sizes == new.sizes:
        return False
    return len(old.sizes) == len(new.sizes) and all(0 < b <= a for a, b in zip(old.sizes, new.sizes, strict=True))


def narrowed(old: p.Method, new: p.Method) -> list[str]:
    """A line for each input whose bound was lowered."""
    pairs = enumerate(zip(Inputs.values_in(old), Inputs.values_in(new), strict=False))
    return [
        f"{new.name}: input {number} is at most {b.dtype}{list(b.sizes)}, where the original takes {list(a.sizes)}"
        for number, (a, b) in pairs
        if isinstance(a, p.Tensor) and isinstance(b, p.Tensor) and is_lowered(a, b)
    ]
