"""What a rule for cutting an operator says."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from snugfit.ops.xnnpack.unit import Unit

Key = TypeVar("Key", int, str)


@dataclass(frozen=True)
class Follow:
    """Grain g of the result needs rows [g * stride - padding, g * stride - padding + span) of this operand."""

    axis: int
    stride: int = 1
    span: int = 1
    padding: int = 0
    excess: int = 0  # of the padding after its last row over that before its first


@dataclass(frozen=True)
class _Cut(Generic[Key]):
    """Arguments that do not follow are needed whole. Further results are cut along the same axis."""

    follows: Mapping[Key, Follow]  # a list's members all follow alike
    grain: int = 1  # rows of the result come in multiples of this
    # New literal arguments, given the rows of the piece and whether it keeps the padding on this axis.
    literals: Callable[[int, bool], Mapping[Key, Any]] = lambda rows, padded: {}
    rounds_up: bool = False  # a last, partial window counts
    fewest_rows: int = 1  # that are worth a call
    multiple: int = 1  # the kernel takes the whole's path if pieces start at multiples of this, and are no shorter
    work: int = 1  # multiplications for each element of the result
    slowness: int = 1  # the time that each takes, beside one in a dense convolution
    scratch: Callable[[Sequence[Any]], int] | None = None  # bytes, given the arguments of the piece
    # Makes a unit that adds so many rows above and below. Pieces then never keep the padding.
    filler: Callable[[int, int], Unit] | None = None
    always_pads: bool = False  # every piece keeps the padding, and drops the rows that come out wrong at its ends
    # New literal arguments for so many rows of padding above. The kernel pads below as far as the result needs.
    padding_above: Callable[[int], Mapping[Key, Any]] | None = None

    def literals_below(self, padding: int, rows: int) -> Mapping[Key, Any]:
        """For a piece that has so many rows of padding above it, and does not keep the whole's."""
        return self.padding_above(padding) if self.padding_above else self.literals(rows, False)

    def rows_from(self, rows: int, follow: Follow) -> int:
        """How many rows the operator makes of so many, padded at both ends."""
        padded = rows + 2 * follow.padding + follow.excess
        count = (padded - follow.span + (follow.stride - 1) * self.rounds_up) // follow.stride + 1
        return count - (self.rounds_up and (count - 1) * follow.stride >= rows + follow.padding)


class NamedCut(_Cut[str]):
    """As an operator's rule gives it: by the arguments' names."""


class Cut(_Cut[int]):
    """As it is applied to a call: by the arguments' positions."""


Rule = Callable[..., Cut | None]  # takes the axis, the first result, and the arguments


def with_size(sizes: Sequence[int], axis: int, rows: int) -> tuple[int, ...]:
    return (*sizes[:axis], rows, *sizes[axis + 1 :])
