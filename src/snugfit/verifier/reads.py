"""What a rule says of the elements that an operator reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from snugfit.dtypes import DType
from snugfit.verifier.rules import Ints


@dataclass(frozen=True, eq=False)
class Arg:
    """A tensor argument. One that is given twice is two of these."""

    sizes: Ints
    order: Ints
    dtype: DType
    is_read: bool

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def is_row_major(self) -> bool:
        return self.order == tuple(range(self.rank))


class Along(NamedTuple):
    """Index i on this `axis` of the result reads `span` of the operand's, from `i // grain * stride - padding`."""

    axis: int
    stride: int = 1  # 0 if the operand is broadcast
    span: int = 1
    padding: int = 0
    grain: int = 1
    phased: bool = False  # it matters where in its grain i lies
    rounds_up: bool = False  # a last, partial window counts
    after: int | None = None  # the padding at the end, if not that at the start; below 0, so many are not read

    @property
    def end_padding(self) -> int:
        return self.padding if self.after is None else self.after


Axes = dict[int, Along]  # by axis of the operand


class Reads(NamedTuple):
    operands: Mapping[Arg | None, Axes]  # None is an optional one that was not given
    free: tuple[str, ...] = ()  # literals that say only which elements are read, and so may differ in a piece
    is_uniform: bool = False  # all elements of the result are alike


Rule = Callable[..., Reads]  # takes the first result, then the call's arguments
