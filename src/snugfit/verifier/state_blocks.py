"""A method's state as numbered blocks, so that two files can be compared whose state has moved.

Blocks are numbered in the order of the value table. A wrong pairing can only fail a proof, never pass one.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from snugfit.ops.sharing import SHARED_MEM_ID
from snugfit.ranges import RangeMap, merged
from snugfit.verifier.findings import UNPROVEN, Mismatch
from snugfit.verifier.terms import Carried, Choice, Content, Piece, Place, Result, Space
from snugfit.verifier.trace import Trace


def reached(contents: Iterable[Content], *, through_calls: bool = True) -> Iterator[Piece]:
    """Every piece that the contents are made of."""
    pending, seen = list(contents), set[Hashable]()
    while pending:
        for piece in pending.pop():
            term = piece[0]
            yield piece
            if isinstance(term, Choice) and term not in seen:
                seen.add(term)
                pending += (term.condition, term.yes, term.no)
            elif through_calls and isinstance(term, Result) and term.call not in seen:
                seen.add(term.call)
                pending += term.call.contents()


class StateBlocks:
    """A block is a run of overlapping tensors that carries something which `roots` depend on."""

    def __init__(self, trace: Trace, roots: list[Content], shared_bytes: int) -> None:
        self._shared = Place(SHARED_MEM_ID, 0, shared_bytes)
        homes = [place for index in range(len(trace.method.values)) if (place := trace.tensors.home(index))]
        used = [place for _, place in trace.contents()]
        found: set[Place] = set()
        while True:
            carried = {Place(t.space, at, at + size) for t, at, size in reached(roots) if isinstance(t, Carried)}
            blocks = self._blocks_around(carried, used)
            if blocks <= found:
                break
            roots = [*roots, *(trace.exit.read(place) for place in blocks - found)]
            found |= blocks

        def first_value(block: Place) -> int:
            inside = (
                n for n, p in enumerate(homes) if p.overlaps(block) and block.start <= p.start and p.stop <= block.stop
            )
            return next(inside, len(homes))

        self.places = sorted(found, key=lambda block: (first_value(block), block))
        self._numbers: dict[Space, RangeMap[tuple[Hashable, int]]] = {}
        whole_arena = [("shared", self._shared)] * any(place.overlaps(self._shared) for place in carried)
        for name, place in (*enumerate(self.places), *whole_arena):
            self._numbers.setdefault(place.space, RangeMap()).assign(place.start, place.stop, (name, place.start))

    def _blocks_around(self, carried: set[Place], used: list[Place]) -> set[Place]:
        private = [place for place in carried if isinstance(place.space, int) and not place.overlaps(self._shared)]
        blocks = set()
        for space in {place.space for place in private}:
            runs: RangeMap[Place] = RangeMap()
            for start, stop in merged((p[1:] for p in (*used, *private) if p.space == space), touching=False):
                runs.assign(start, stop, Place(space, start, stop))
            blocks |= {run for p in private if p.space == space for _, _, run in runs.within(p.start, p.stop)}
        return blocks

    def named(self, space: Space, start: int, size: int) -> list[tuple[Hashable, int, int]]:
        """A carried range as (block, offset in it, size) stretches."""
        if isinstance(space, tuple):
            return [(space, start, size)]
        blocks = self._numbers.get(space) or RangeMap()
        if blocks.gaps(start, start + size):
            raise Mismatch(
                UNPROVEN, "it keeps a scalar or a shape from call to call, which cannot be followed by element"
            )
        return [(name, low - base, high - low) for low, high, (name, base) in blocks.within(start, start + size)]
