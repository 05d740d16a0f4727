"""A call of a delegate as a row of stages, each of which becomes one application."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from snugfit.formats.blob import Span
from snugfit.formats.program import Tensor
from snugfit.formats.xnnpack import graph as x
from snugfit.verifier.rules import Ints
from snugfit.verifier.xnnpack.recipes import Recipe


class Move(NamedTuple):
    """As the kernel call that moves the same elements."""

    operator: str
    literals: tuple[object, ...]
    run: tuple[int, int] | None = None  # if the result is one run of the operands' bytes: its start and size


class Work(NamedTuple):
    """A node that computes, or any whose shapes are dynamic."""

    recipe: Recipe
    node: x.Node  # without the rows of padding that have become a join
    values: tuple[x.Value, ...]  # its inputs, weights too, then its results
    sizes: tuple[Ints, ...]  # of its inputs, in this call
    operands: tuple[int, ...]  # the positions of the inputs that are no weights
    may_round: bool  # in a piece
    only_moves: bool  # a move of dynamic shape


@dataclass(frozen=True, slots=True)
class Stage:
    """One with neither `move` nor `work` is equal only to one of the same form."""

    name: str
    node: int | None  # its number in the graph
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    form: Hashable
    is_static: bool = False
    move: Move | None = None
    work: Work | None = None


@dataclass(eq=False)
class Unfolded:
    """Stages name tensors by number: first the graph's values, then those that unfolding adds."""

    roles: str = ""
    tensors: dict[int, Tensor] = field(default_factory=dict)  # row-major, as they lie in memory
    inputs: dict[int, int] = field(default_factory=dict)  # by position among the arguments
    outputs: dict[int, int] = field(default_factory=dict)
    constants: dict[int, Span | str | int] = field(default_factory=dict)  # bytes, a .ptd's key, or one byte repeated
    stages: list[Stage] = field(default_factory=list)
    in_place: frozenset[tuple[int, int]] = frozenset()  # the positions of an output and an input that may be one
    in_place_at_one_size: frozenset[tuple[int, int]] = frozenset()  # ...if they have as many elements at run time
