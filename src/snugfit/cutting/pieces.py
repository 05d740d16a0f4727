"""Ranges of tensors as views: taken from whole tensors, or put together from the pieces made so far."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from snugfit.cutting.regions import FEW_PERIODS, Member, period_of, row_elements
from snugfit.formats.program import Tensor, TensorList
from snugfit.ir.model import Arg, Graph, Home, Items, Node, Storage, View, described, fresh, kernel, literal, substitute
from snugfit.ir.units import unit_call
from snugfit.ops import facts as s
from snugfit.ops.facts import is_contiguous
from snugfit.ops.xnnpack.unit import Unit

SLICE, JOIN = "aten::slice_copy.Tensor_out", "aten::cat.out"


@dataclass(eq=False)
class Chunk:
    """Elements [start, stop) of every period of a tensor. Those outside `valid` come from padding, and are wrong."""

    view: View
    start: int
    stop: int
    valid: tuple[int, int]
    followed_by: list[Node] | None = None  # slices of it are taken at once, so that the rest can go
    axis: int = 0  # of `view`
    slices: dict[tuple[int, int], View] = field(default_factory=dict)

    def is_exactly(self, extent: tuple[int, int]) -> bool:
        return self.valid == extent == (self.start, self.stop) and self.view.storage.home is Home.ARENA


@lru_cache(maxsize=1024)
def with_rows(tensor: Tensor, axis: int, rows: int) -> Tensor:
    return described(tensor, (*tensor.sizes[:axis], rows, *tensor.sizes[axis + 1 :]))


def mem_id_for(like: View) -> int:
    """Of a piece of this tensor."""
    return like.storage.mem_id if like.storage.home is Home.ARENA and not like.storage.shared else 0


def _viewed(view: View, tensor: Tensor, offset: int = 0) -> View:
    same = not offset and (view.tensor.sizes, view.tensor.dim_order) == (tensor.sizes, tensor.dim_order)
    return view if same else view.storage.view(tensor, view.offset + offset)


class Pieces:
    """Collects the nodes of one region, in `groups`."""

    def __init__(self, graph: Graph, draining: set[Storage]) -> None:
        self._graph, self._draining = graph, draining
        self.groups: list[list[Node]] = []
        self.chunks: dict[Storage, list[Chunk]] = defaultdict(list)
        self._windows: dict[tuple[Storage, int, int, tuple[int, int]], View] = {}
        self.literal = lru_cache(maxsize=None, typed=True)(literal)  # pieces repeat the same few

    def start_step(self) -> None:
        self._windows.clear()

    def alignment(self, node: Node, storage: Storage) -> int:
        """That of a view for this node."""
        return (
            1 if not node.signature.aligned and self._graph.allows_unaligned(storage.device) else self._graph.alignment
        )

    def rows(self, axis: int, first: int, stop: int, reader: Node, operand: View) -> View:
        """Rows [first, stop) of an operand, or as many of them as it has."""
        tensor, storage = operand.tensor, operand.storage
        row, stop = row_elements(tensor, axis), min(stop, tensor.sizes[axis])
        period, wanted = row * tensor.sizes[axis], with_rows(tensor, axis, stop - first)
        extent, chunks = (first * row, stop * row), self.chunks.get(storage)
        if chunks and chunks[-1].is_exactly(extent) and not chunks[-1].view.offset:
            return _viewed(chunks[-1].view, wanted)  # most operators read just what the last one made
        key = (storage, operand.offset, period, extent)
        window = self._windows.get(key)
        if not window or window.nbytes != wanted.nbytes or window.offset % self.alignment(reader, storage):
            chunks = chunks or [Chunk(operand, 0, period, (0, period))]
            window = self._windows[key] = self._gathered(chunks, *extent, operand, axis, reader)
        return _viewed(window, wanted)

    def filled_rows(
        self, filler: Callable[[int, int], Unit], axis: int, first: int, stop: int, reader: Node, operand: View
    ) -> View:
        """The same, with rows of padding for those that lie beyond its ends."""
        rows = self.rows(axis, max(first, 0), stop, reader, operand)
        above, below = max(-first, 0), max(stop - operand.tensor.sizes[axis], 0)
        if not above and not below:
            return rows
        filled = self.new(with_rows(operand.tensor, axis, stop - first), operand)
        self.groups.append([unit_call(filler(above, below), [rows], [filled], reader.origins)])
        return filled

    def call(self, member: Member, args: list[Arg], literals: Mapping[int, Any], made: View) -> Node:
        """One piece of a member. `args` already have its operands; it gets further results and scratch of its own."""
        node, axis = member.node, member.axis
        for position, value in literals.items():
            args[position] = self.literal(value)
        swaps = {member.result: made}
        for view in node.results[1:]:
            rows = view.nbytes and view.tensor.sizes[axis] * made.tensor.sizes[axis] // member.rows
            swaps[view] = self.new(with_rows(view.tensor, axis, rows), view) if rows else view
        for position, role in enumerate(node.signature.roles):
            if role == s.WRITE or role == s.UNUSED:
                args[position] = substitute(args[position], swaps.__getitem__)
            elif role == s.SHAPE:
                args[position] = made
        piece = Node(node.kind, node.name, node.signature, tuple(args), node.origins)
        if sizer := member.cut.scratch:
            for view, _, position in (operand for operand in node.operands if operand.role == s.SCRATCH):
                args[position] = self.new(described(view.tensor, (sizer(piece.plain_args()[:-1]),)), view)
            piece.rebind(tuple(args))
        return piece

    def finish(self, result: View, axis: int, writer: Node) -> None:
        """Put the whole of a tensor together."""
        self._gathered(self.chunks[result.storage], 0, period_of(result.tensor, axis), result, axis, writer, result)

    def _gathered(
        self, chunks: list[Chunk], start: int, stop: int, like: View, axis: int, cause: Node, into: View | None = None
    ) -> View:
        spans = [
            (c, max(start, c.valid[0]), min(stop, c.valid[1]))
            for c in chunks
            if c.valid[0] < stop and start < c.valid[1]
        ]
        form = _Form(like.tensor, axis, [edge for c, low, high in spans for edge in (c.start, c.stop, low, high)])
        direct = len(spans) == 1 and into is None
        joins_anywhere = not direct and self._graph.allows_unaligned(like.storage.device)
        alignment = 1 if joins_anywhere else self.alignment(cause, like.storage)
        parts = tuple(self._part(chunk, low, high, form, cause, alignment) for chunk, low, high in spans)
        if direct:
            return parts[0]
        joined = _viewed(into, form.of(stop - start)) if into else self.new(form.of(stop - start), like)
        self.groups.append(
            [kernel(JOIN, Items(TensorList, parts), self.literal(form.axis), joined, origins=cause.origins)]
        )
        return joined

    def new(self, tensor: Tensor, like: View) -> View:
        return fresh(tensor, mem_id_for(like))

    def _part(self, chunk: Chunk, start: int, stop: int, form: _Form, cause: Node, alignment: int) -> View:
        view, tensor = chunk.view, form.of(stop - start)
        offset = (start - chunk.start) * tensor.dtype.itemsize
        in_one_run = form.periods == 1 or (start, stop) == (chunk.start, chunk.stop)
        if in_one_run and view.storage.home is not Home.CALLER and not (view.offset + offset) % alignment:
            return _viewed(view, tensor, offset)
        if (start, stop) not in chunk.slices:
            part = chunk.slices[start, stop] = self.new(tensor, view)
            if view.storage in self._draining and 1 < form.periods <= FEW_PERIODS:
                node = _joined_runs(view, offset, form.periods, part, cause)
            else:
                bounds = (form.axis, (start - chunk.start) // form.row, (stop - chunk.start) // form.row, 1)
                source = _viewed(view, form.of(chunk.stop - chunk.start))
                node = kernel(SLICE, source, *map(self.literal, bounds), part, origins=cause.origins)
            if chunk.followed_by is None:
                self.groups.append([node])
            else:
                chunk.followed_by.append(node)
        return _viewed(chunk.slices[start, stop], tensor)


def _joined_runs(whole: View, offset: int, periods: int, into: View, cause: Node) -> Node:
    """The same as a slice, but it reads only the bytes that it copies, so the others may be reused by then."""
    count = math.prod(into.tensor.sizes)
    run, flat = (replace(into.tensor, sizes=(size,), dim_order=(0,)) for size in (count // periods, count))
    runs = tuple(_viewed(whole, run, offset + period * whole.nbytes // periods) for period in range(periods))
    return kernel(JOIN, Items(TensorList, runs), literal(0), _viewed(into, flat), origins=cause.origins)


class _Form:
    """A row-major shape in which all the `edges` fall between rows: the tensor's own, where that serves."""

    def __init__(self, tensor: Tensor, axis: int, edges: list[int]) -> None:
        own = row_elements(tensor, axis)
        self.row = math.gcd(own, *edges)
        self.periods = math.prod(tensor.sizes) // period_of(tensor, axis)
        self._tensor, self.axis = tensor, axis
        if self.row != own or not is_contiguous(tensor):
            self._tensor, self.axis = replace(tensor, sizes=(self.periods, 1, self.row), dim_order=(0, 1, 2)), 1

    def of(self, elements: int) -> Tensor:
        return with_rows(self._tensor, self.axis, elements // self.row)
