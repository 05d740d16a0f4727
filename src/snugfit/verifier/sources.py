"""Follow one side of a link to where its bytes came from: into the pieces of a content, or back through a move."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import NamedTuple

from snugfit.formats.program import Tensor
from snugfit.verifier.arrays import described
from snugfit.verifier.links import Link, Side, parted, without_carries
from snugfit.verifier.terms import Application, Content, Result, Term
from snugfit.verifier.windows import IDENTITIES, Window, joined_axis, windows


class _Strided(NamedTuple):
    """Byte n of the result is byte `start + sum(n // row * gain)` of the operand."""

    start: int
    rows: list[int]
    gains: list[tuple[int, int]]

    def distance(self, address: int) -> int:
        return sum([address // row * gain for row, gain in self.gains])


class _Joined(NamedTuple):
    """Each row of the result is a row of each part, end to end."""

    ends: list[int]


def _strided(window: Window, result: Tensor) -> _Strided:
    unit = result.dtype.itemsize
    gains, row, expected = [(1, 1)], unit, unit
    for axis in reversed(result.dim_order):
        if (size := result.sizes[axis]) > 1:
            stride = window.strides[axis] * unit
            if stride != expected:
                gains.append((row, stride - expected))
            row, expected = row * size, stride * size
    return _Strided(window.offset * unit, [row for row, _ in gains[1:]], gains)


def _moves_of(call: Application) -> list[_Strided | _Joined]:
    """One for each result."""
    args, results = described(call.args), [result.tensor for result in call.results if result.tensor]
    if found := windows(call.operator, args, results):
        return list(map(_strided, found, results))
    axis, [result] = joined_axis(call.operator, args), results
    assert axis is not None
    rows = math.prod(result.sizes[:axis])
    return [_Joined(list(accumulate(part.nbytes // rows for part in args[0])))]


def is_move(term: Term) -> bool:
    return type(term) is Result and term.call.only_moves and term.call.is_static and term.tensor is not None


class Sources:
    def __init__(self) -> None:
        self._by_form: dict[Hashable, list[_Strided | _Joined]] = {}
        self._moves: dict[Result, _Strided | _Joined] = {}
        self._ends: dict[int, tuple[Content, list[int]]] = {}  # by id, which holding the content keeps unique

    def pieces(self, content: Content, link: Link, side: Side) -> Iterator[tuple[Term, Link]]:
        """The link counts from the start of the content, and those that come back from the start of their terms."""
        if len(content) == 1:
            term, offset, _ = content[0]
            yield term, link.shifted(side, offset) if offset else link
            return
        if id(content) not in self._ends:
            self._ends[id(content)] = content, list(accumulate(size for _, _, size in content))
        ends = self._ends[id(content)][1]
        for at, part in parted(link, side, ends):
            term, offset, size = content[at]
            yield term, part.shifted(side, offset - (ends[at] - size))

    def behind(self, term: Term, link: Link, side: Side) -> Iterator[tuple[Term, Link]]:
        """What a move read to make these bytes. Any other term stands for itself."""
        if not (isinstance(term, Result) and is_move(term)):
            yield term, link
            return
        call = term.call
        if term not in self._moves:
            if not (moves := self._by_form.get(call.form)):
                moves = self._by_form[call.form] = _moves_of(call)
            self._moves.update(zip(call.results, moves, strict=True))
        move = self._moves[term]
        if isinstance(move, _Strided):
            for part in without_carries(link, side, move.rows):
                strides = [move.distance(step[side]) for step in part.steps]
                source = part.redirected(side, move.start + move.distance(part[side]), strides)
                yield from self.pieces(call.args[IDENTITIES.get(call.operator, 0)].content, source, side)
            return
        row = move.ends[-1]
        for at, part in parted(link, side, move.ends):
            first = move.ends[at - 1] if at else 0
            others = row - (move.ends[at] - first)
            strides = [step[side] - step[side] // row * others for step in part.steps]
            source = part.redirected(side, part[side] - part[side] // row * others - first, strides)
            yield from self.pieces(call.args[0][at].content, source, side)
