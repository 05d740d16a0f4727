"""Add constants to a program, and drop the ones that nothing uses, without reading any."""

from __future__ import annotations

import copy
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeGuard

from snugfit.formats.alignment import constant_alignment
from snugfit.formats.blob import Blob, Computed, Span, join
from snugfit.formats.program import Method, Program, Subsegments, Tensor, Value
from snugfit.ranges import merged
from snugfit.sizes import align_up


@dataclass(frozen=True, eq=False)
class Constant:
    """Bytes that are kept or dropped together. Tensors may name any part of them."""

    data: Blob
    order: int  # its place in the file


def _is_stored(value: Value) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.data_index > 0 and value.allocation is None and not value.is_external


def _stored(methods: Sequence[Method]) -> list[Tensor]:
    """Most values have no data, and the first test spares them a call."""
    return [v for method in methods for v in method.values if getattr(v, "data_index", 0) and _is_stored(v)]


class ConstantPool:
    """Numbers parts of constants. The original's numbers stay valid until `store` renumbers them all."""

    def __init__(self, program: Program) -> None:
        self._program = program
        table = program.constant_segment
        self._inline = len(program.inline_constants) > 1 and not (table and table.offsets)
        self._parts: dict[int, tuple[Constant, int]] = {}
        self._numbers: dict[tuple[Constant, int], int] = {}
        self._count = 0
        spans: dict[int, Span] = {}
        for tensor in _stored(program.methods):
            if tensor.data_index not in spans or tensor.nbytes > spans[tensor.data_index].size:
                spans[tensor.data_index] = program.constant(tensor)
        self._original_numbers = frozenset(spans)
        extents = merged(((span.start, span.start + span.size) for span in spans.values()), touching=False)
        source = next((span.source for span in spans.values()), b"")
        constants = [self.add(Span(source, start, stop - start)) for start, stop in extents]
        starts = [start for start, _ in extents]
        empty = self.add(Span.of(b""))
        for number, span in spans.items():
            at = bisect_right(starts, span.start) - 1
            self._parts[number] = (constants[at], span.start - starts[at]) if span.size else (empty, 0)
            self._numbers[self._parts[number]] = number
        self._next_number = max(spans, default=0) + 1
        self.alignment = constant_alignment(program, extents, inline=self._inline)

    def copy(self) -> ConstantPool:
        """It has the same constants and numbers. What either gains later, the other does not."""
        twin = copy.copy(self)
        twin._parts, twin._numbers = self._parts.copy(), self._numbers.copy()
        return twin

    def add(self, data: Blob) -> Constant:
        self._count += 1
        return Constant(data, self._count)

    def find(self, tensor: Tensor) -> tuple[Constant, int]:
        """The constant that holds a stored tensor, and the tensor's offset in it."""
        return self._parts[tensor.data_index]

    def used_by(self, method: Method) -> set[Constant]:
        return {self.find(tensor)[0] for tensor in _stored([method])}

    def number(self, constant: Constant, offset: int) -> int:
        if (constant, offset) not in self._numbers:
            self._numbers[constant, offset] = self._next_number
            self._parts[self._next_number] = (constant, offset)
            self._next_number += 1
        return self._numbers[constant, offset]

    def store(self, methods: Sequence[Method]) -> Program:
        """The original program with these methods, and exactly the constants that they use."""
        program = replace(self._program, methods=tuple(methods))
        used = {tensor.data_index for tensor in _stored(methods)}
        if used == self._original_numbers:
            return program
        order = sorted(used, key=lambda number: (self._parts[number][0].order, self._parts[number][1]))
        renumbered = {number: new for new, number in enumerate(order, 1)}

        def renumber(value: Value) -> Value:
            return value.placed(None, renumbered[value.data_index]) if _is_stored(value) else value

        program = replace(program, methods=tuple(replace(m, values=tuple(map(renumber, m.values))) for m in methods))
        parts = [self._parts[number] for number in order]
        if self._inline:
            return replace(program, inline_constants=(Span.of(b""), *(_tail(c.data, at) for c, at in parts)))
        kept = list(dict.fromkeys(constant for constant, _ in parts))
        alignment = self.alignment.affordable([constant.data.size for constant in kept])
        starts, end = {}, 0
        for constant in kept:
            starts[constant] = align_up(end, alignment)
            end = starts[constant] + constant.data.size
        segment = join([(start, constant.data) for constant, start in starts.items()])
        index = self._constant_segment_index()
        return replace(
            program,
            segments=(*program.segments[:index], segment, *program.segments[index + 1 :]),
            constant_segment=Subsegments(index, (0, *(starts[constant] + offset for constant, offset in parts))),
        )

    def _constant_segment_index(self) -> int:
        """The old segment's, unless there is none or something else uses it too."""
        program, table = self._program, self._program.constant_segment
        taken = {index for _, index in program.named_data or ()}
        taken |= {mutable.segment for mutable in program.mutable_segments or ()}
        taken |= {d.data_index for method in program.methods for d in method.delegates if d.in_segment}
        reusable = table and table.segment < len(program.segments) and table.segment not in taken
        return table.segment if table and reusable else len(program.segments)


def _tail(data: Blob, offset: int) -> Blob:
    return Computed(data.size - offset, lambda: [data.read()[offset:]]) if offset else data
