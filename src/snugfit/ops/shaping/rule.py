"""What a shape rule is given and returns, and the parts that several families use.

A rule gets each tensor as its Shape and each computed number as a Size, but `result` is the first result as the file
records it. It returns one shape for all results, or a list with one for each. It follows the kernel, not PyTorch, and
need only be right where the kernel succeeds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from snugfit.formats.program import Tensor
from snugfit.symbolic import Size, broadcast, lower


class Shape(tuple[Size, ...]):
    """A tensor among a rule's arguments, as opposed to a list of numbers."""


@dataclass(frozen=True)
class Unknown:
    """A size that depends on data."""

    limit: Size | None = None


Sizes = Sequence[Size]
Outline = tuple[Size | Unknown, ...]


class Needs:
    """Offered to a rule as `need`, to say what the call asks of its operands. This one takes no note."""

    def equal(self, a: Size, b: Size) -> None:
        """The kernel fails otherwise."""

    def expect(self, a: Size, b: Size) -> None:
        """The exporter took them to be equal, but the kernel may accept others."""

    def at_most(self, a: Size, b: Size) -> None:
        """The call is of no use otherwise."""

    def equal_shapes(self, a: Sizes, b: Sizes) -> None:
        for pair in zip(a, b, strict=True):
            self.equal(*pair)

    def expect_shapes(self, a: Sizes, b: Sizes) -> None:
        for pair in zip(a, b, strict=True):
            self.expect(*pair)

    def broadcast(self, *shapes: Sizes) -> tuple[Size, ...]:
        columns = list(zip_longest(*map(reversed, shapes), fillvalue=1))[::-1]
        for column in columns:
            wide = [size for size in column if size != 1]
            for size in wide[1:]:
                self.expect(wide[0], size)
        return tuple(broadcast(*column) for column in columns)


def with_dim(shape: Sizes, dim: int, *sizes: Size | Unknown) -> Outline:
    """With none, one or several sizes in place of that at `dim`."""
    dim %= len(shape)
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def is_natural(size: Size) -> bool:
    return lower(size) >= 0


def like_input(input: Shape) -> Outline:
    return input


def like_all(need: Needs, **inputs: Any) -> Outline:
    return need.broadcast(*(arg for arg in inputs.values() if isinstance(arg, Shape)))


def of_size(size: Sizes) -> Outline:
    return tuple(size)


def single(result: Tensor) -> Outline:
    return (1,) * len(result.sizes)


def not_resized() -> None:
    """The kernel leaves its results' sizes as they are, so it is only right for operands at their bounds."""
