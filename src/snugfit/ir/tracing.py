"""Follow the bytes of a method's arenas: which mentions of tensors belong together, and which bytes are state.

A value without an identity may hold unrelated tensors in turn, so each mention of it is traced apart.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.methods import SHARED_MEM_ID, arena_size
from snugfit.ir.model import Kind
from snugfit.ir.survey import Line, Survey
from snugfit.ir.webs import Mention, Step, Touch, Webs
from snugfit.ops import facts as s
from snugfit.ranges import merged

ARENA_STRIDE = 1 << 60  # all arenas lie in one address space, by mem_id
SHARED_STATE: Mention = -1

_REPLACES = s.WRITE + s.SCRATCH


class _Place(NamedTuple):
    base: int  # the value whose bytes it names
    start: int
    stop: int
    base_stop: int


class Trace:
    """`retained` values can be reached without any instruction. `shared_bytes` of state are shared by methods."""

    def __init__(self, survey: Survey, retained: Collection[int], shared_bytes: int) -> None:
        self._survey = survey
        self._whole = survey.unique.union(retained, *map(survey.targets, survey.pointers))
        self._places = {index: place for index in survey.tensors if (place := self._place(index))}
        self._stride = 2 * len(survey.values)
        self.extents: dict[Mention, tuple[int, int]] = {}
        self.shares_state = bool(shared_bytes and arena_size(survey.method, SHARED_MEM_ID))
        steps = [self._step(at, line) for at, line in enumerate(survey.lines)]

        touches = {index: self._touch(0, index, s.READ) for index in retained if index in self._places}
        lasting = [touch for i, touch in touches.items() if survey.tensors[i].name or survey.tensors[i].is_initialised]
        if self.shares_state:
            start = SHARED_MEM_ID * ARENA_STRIDE
            self.extents[SHARED_STATE] = (start, start + shared_bytes)
            lasting.append((SHARED_STATE, start, start + shared_bytes))
        self.webs = Webs(steps, lasting)

        self.sealed: list[Touch] = []  # what must not be merged with anything
        self.state = list(self.webs.state)
        for at, (line, step) in enumerate(zip(survey.lines, steps, strict=True)):
            if line.call.signature.rigid:
                operands = self._touches(at, line)
                for mention, _, _ in () if self._waits_apart(line) else operands[1:]:
                    self.webs.unite(mention, operands[0][0])
                self.sealed += operands
            elif line.call.name == s.COPY_INTO:
                write_only = [touch for touch in step.writes if (at, touch[0]) in self.webs.unread]
                self.state += write_only
                self.sealed += write_only
            for mention, start, _ in step.reads + step.writes + step.others if self.shares_state else ():
                if start // ARENA_STRIDE == SHARED_MEM_ID:
                    self.webs.unite(mention, SHARED_STATE)

    def state_ranges(self) -> dict[int, list[tuple[int, int]]]:
        """By mem_id: what is named or initialised, read before it is written, or copied into and never read."""
        found: dict[int, list[tuple[int, int]]] = {}
        for start, stop in merged(touch[1:] for touch in self.state):
            mem_id, offset = divmod(start, ARENA_STRIDE)
            found.setdefault(mem_id, []).append((offset, offset + stop - start))
        return found

    def mention(self, line: int, index: int, role: str) -> Mention:
        """A number for the line, the value and whether it is written anew; the line is 0 if it has an identity."""
        base = self._places[index].base
        return 2 * base if base in self._whole else (line + 1) * self._stride + 2 * base + (role in _REPLACES)

    def _place(self, index: int) -> _Place | None:
        survey = self._survey
        number = survey.bases.get(index, index)
        base = survey.tensors[number]
        if not base.allocation or index in survey.pointers:
            return None
        start, size = base.allocation.mem_id * ARENA_STRIDE + base.allocation.offset, base.nbytes
        own = size if number == index else min(size, survey.tensors[index].nbytes)
        return _Place(number, start, start + own, start + size)

    def _touch(self, line: int, index: int, role: str) -> Touch:
        _, start, stop, base_stop = self._places[index]
        mem_id, sizes = start // ARENA_STRIDE, self._survey.method.arena_sizes
        if not 0 < mem_id < len(sizes) or base_stop - mem_id * ARENA_STRIDE > sizes[mem_id]:
            raise UnsupportedError(f"tensor {index} lies outside its arena")
        mention = self.mention(line, index, role)
        self.extents[mention] = (start, base_stop)
        return mention, start, stop

    def _touches(self, at: int, line: Line) -> list[Touch]:
        return [self._touch(at, index, role) for index, role in line.uses if index in self._places]

    def _waits_apart(self, line: Line) -> bool:
        """The stock planner does not know that a DMA wait's result is its operand."""
        places = [self._places[index] for index, _ in line.uses if index in self._places]
        if line.call.name != s.DMA_WAIT or line.call.guessed or len(places) != 2:
            return False
        awaited, result = places
        return awaited.stop <= result.start or result.stop <= awaited.start

    def _step(self, at: int, line: Line) -> Step:
        survey, step = self._survey, Step([], [], [])
        for index, role in line.uses:
            if index in self._places:
                touches = step.reads if role in s.READS else step.writes if role in _REPLACES else step.others
                touches.append(self._touch(at, index, role))
        if line.call.name == s.DMA_WAIT and self._waits_apart(line):
            step.writes.append(step.reads.pop())
        if line.jumps_to is not None and line.kind is Kind.JUMP:
            condition = line.call.args[0]
            step.jumps_to = survey.blocks[line.jumps_to]
            step.falls_through = condition in survey.variables or survey.values[condition] != p.Bool(False)
        return step
