"""Names for what bytes hold. The content of a range is a row of pieces, each a stretch of one term.

Scalars, run-time shapes and the outside world are treated as memory too, one unit each.
"""

from __future__ import annotations

import mmap
from bisect import bisect_right
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from snugfit.device import Device
from snugfit.formats.program import Tensor
from snugfit.verifier.xnnpack.stages import Stage

Space = Hashable  # a mem_id, one of the three below, or a tuple that names a caller's buffer
SCALARS, SHAPES, WORLD = "scalars", "shapes", "world"
INSIDE = -1  # in place of a value's number, for a tensor within a delegate


class Place(NamedTuple):
    space: Space
    start: int
    stop: int

    def overlaps(self, other: Place) -> bool:
        if self.stop <= other.start or other.stop <= self.start:
            return False
        return self.space == other.space and self.start < self.stop and other.start < other.stop

    def __str__(self) -> str:
        where = f"arena {self.space}" if isinstance(self.space, int) else "memory outside the arenas"
        return f"bytes {self.start} to {self.stop} of {where}"


@dataclass(frozen=True, slots=True)
class Fill:
    """The key of a symbol that has this byte throughout."""

    byte: int


@dataclass(eq=False, slots=True)
class Symbol:
    """Equal in both programs if the keys are: an input, a literal, an external weight."""

    key: Hashable
    description: str

    @property
    def is_uniform(self) -> bool:
        """Is any stretch of it as good as another?"""
        return isinstance(self.key, Fill) or self.key in ("undefined", "untouched")


@dataclass(eq=False, slots=True)
class Stored:
    """The bytes of a file; offsets count from its start."""

    source: bytes | mmap.mmap


@dataclass(eq=False, slots=True)
class Carried:
    """What a space held when a call (loop 0) or an iteration began; offsets are addresses."""

    loop: int
    space: Space


@dataclass(eq=False, slots=True)
class Choice:
    condition: Content
    yes: Content
    no: Content


@dataclass(eq=False, slots=True)
class Result:
    """One thing that a call wrote: the bytes or the shape of a tensor, a scalar, or the world."""

    call: Application
    slot: Hashable
    tensor: Tensor | None = None


Term = Symbol | Stored | Carried | Choice | Result
Piece = tuple[Term, int, int]  # offset in the term, and length
Content = tuple[Piece, ...]


@dataclass(eq=False, slots=True)
class Operand:
    """A tensor or a run-time scalar as a call found it. Without `content`, its bytes were not read."""

    value: int
    tensor: Tensor | None
    content: Content | None
    shape: Content | None = None  # if dynamic
    place: Place | None = None


@dataclass(eq=False, slots=True)
class Application:
    """One execution of an instruction, or of one stage of a delegate."""

    name: str
    instruction: int
    args: list[Any]  # operands, Python literals, and tuples of these
    form: Hashable  # everything about it but what its operands hold
    operands: list[Operand]
    world: Content = ()
    device: Device | None = None  # a delegate's own
    is_delegate: bool = False
    only_moves: bool = False  # a well-formed copy, view or transfer, which no data can make fail
    is_static: bool = False  # a known pure operator, with fixed shapes and scalars
    is_constant: bool = False  # the verifier can work out its result from the file
    results: list[Result] = field(default_factory=list)
    kinds: tuple[str, ...] = ()  # the type of each argument
    is_refused: bool = False  # a copy or a view whose kernel would fail
    loose: dict[int, int] = field(default_factory=dict)  # the offsets of operands that should be aligned, and are not
    stage: Stage | None = None
    order: int = 0  # its place in the trace
    changes: Sequence[int] = ()  # the operands that it writes or points

    @property
    def operator(self) -> str:
        """A delegate's move goes by the kernel that moves the same elements."""
        return self.stage.move.operator if self.stage and self.stage.move else self.name

    @property
    def label(self) -> str:
        node = f", node {self.stage.node} of its delegate" if self.stage and self.stage.node is not None else ""
        return f"instruction {self.instruction} ({self.name}{node})"

    @property
    def outline(self) -> tuple[str, tuple[tuple[int, ...], ...]]:
        return self.name, tuple(operand.tensor.sizes for operand in self.operands if operand.tensor)

    def contents(self) -> Iterator[Content]:
        yield self.world
        for operand in self.operands:
            yield operand.content or ()
            yield operand.shape or ()


def whole(term: Term, size: int = 1, offset: int = 0) -> Content:
    return ((term, offset, size),) if size else ()


def part(content: Content, start: int, size: int) -> Content:
    if len(content) == 1 and 0 <= start < start + size <= content[0][2]:
        return ((content[0][0], content[0][1] + start, size),)
    pieces, stop, at = [], start + size, 0
    for term, offset, length in content:
        low, high = max(start, at), min(stop, at + length)
        if low < high:
            pieces.append((term, offset + low - at, high - low))
        at += length
        if at >= stop:
            break
    return tuple(pieces)


def parts(content: Content, runs: Sequence[tuple[int, int]]) -> list[Content]:
    """A part for each start and size."""
    if len(runs) == 1:
        return [part(content, *runs[0])]
    starts = [0, *accumulate(length for _, _, length in content)]
    firsts = ((bisect_right(starts, start) - 1, start, size) for start, size in runs)
    return [part(content[n : bisect_right(starts, at + size)], at - starts[n], size) for n, at, size in firsts]


def size_of(content: Content) -> int:
    return content[0][2] if len(content) == 1 else sum(length for _, _, length in content)


def aligned_pieces(first: Content, second: Content) -> Iterator[tuple[int, int, Term, int, Term, int]]:
    """Cut two contents of one size at each other's boundaries: position, length, and term and offset in each."""
    others = iter(second)
    position = remaining = other_offset = 0
    for term, offset, length in first:
        while length:
            if not remaining:
                other, other_offset, remaining = next(others)
            step = min(length, remaining)
            yield position, step, term, offset, other, other_offset
            position, offset, other_offset = position + step, offset + step, other_offset + step
            length, remaining = length - step, remaining - step


def is_constant(term: Term) -> bool:
    return isinstance(term, Stored) or (isinstance(term, Result) and term.call.is_constant)


def contrast(old: Term, new: Term) -> str:
    """How two nodes of one kind differ, to end a message with."""
    works = [term.call.stage.work for term in (old, new) if isinstance(term, Result) and term.call.stage]
    if len(works) < 2 or not works[0] or not works[1] or works[0].recipe.kind != works[1].recipe.kind:
        return ""
    difference = works[0].recipe.difference(works[1].recipe)
    return f", and the two nodes differ in {difference}" if difference else ""


def describe(term: Term) -> str:
    if isinstance(term, Symbol):
        return term.description
    if isinstance(term, Result):
        return f"the result of {term.call.label}"
    if isinstance(term, Carried):
        return "what the previous iteration left" if term.loop else "what the previous call left"
    return "a constant" if isinstance(term, Stored) else "the result of a branch"
