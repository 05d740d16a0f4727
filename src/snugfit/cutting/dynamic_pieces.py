"""Ranges of dynamic tensors. They lie at no fixed offset, so each is sliced, reshaped or joined by a call."""

from __future__ import annotations

from snugfit.cutting.dynamic import outer_size
from snugfit.cutting.pieces import JOIN, SLICE, Chunk, Pieces, mem_id_for, with_rows
from snugfit.cutting.regions import row_elements
from snugfit.formats.program import Tensor, TensorList
from snugfit.ir.model import Home, Items, Node, View, kernel
from snugfit.ir.reshaping import fresh_with_sizes, pointing, reshaped
from snugfit.ops.cut_rule import with_size
from snugfit.symbolic import Size


class UnevenPiecesError(Exception):
    """A reader's rows do not fit those in which the tensor was made, or the pieces cannot be joined."""


class DynamicPieces(Pieces):
    """For static tensors too."""

    def new(self, tensor: Tensor, like: View) -> View:
        if like.tensor.is_static:
            return super().new(tensor, like)
        return fresh_with_sizes(tensor, tensor.sizes, _sizes_like(like, tensor.sizes), mem_id_for(like))

    def rows(self, axis: int, first: int, stop: int, reader: Node, operand: View) -> View:
        chunks = self.chunks.get(operand.storage, [])
        if operand.is_plain and all(chunk.view.is_plain for chunk in chunks):
            return super().rows(axis, first, stop, reader, operand)
        stop = min(stop, operand.tensor.sizes[axis])
        if not chunks:
            return self._sliced(operand, axis, first, stop, reader)
        parts = self._parts(chunks, operand, axis, range(first, stop), reader)
        if len(parts) == 1:
            return parts[0]
        return self._join(parts, axis, self.new(with_rows(operand.tensor, axis, stop - first), operand), reader)

    def finish(self, result: View, axis: int, writer: Node) -> None:
        if result.is_plain:
            super().finish(result, axis, writer)
            return
        parts = self._parts(self.chunks[result.storage], result, axis, range(result.tensor.sizes[axis]), writer)
        self._join(parts, axis, result, writer)

    def _parts(self, chunks: list[Chunk], like: View, axis: int, rows: range, cause: Node) -> list[View]:
        row, parts = row_elements(like.tensor, axis), []
        for chunk in chunks:
            low, high = max(rows.start * row, chunk.valid[0]), min(rows.stop * row, chunk.valid[1])
            if low >= high:
                continue
            if any(edge % row for edge in (chunk.start, chunk.stop, low, high)):
                raise UnevenPiecesError
            bounds = with_size(like.tensor.sizes, axis, (chunk.stop - chunk.start) // row)
            found = reshaped(chunk.view, bounds, _sizes_like(like, bounds), cause.origins)
            if not found or outer_size(chunk.view, chunk.axis) != outer_size(like, axis):
                raise UnevenPiecesError
            self.groups.append(found[1])
            parts.append(self._sliced(found[0], axis, (low - chunk.start) // row, (high - chunk.start) // row, cause))
        return parts

    def _sliced(self, whole: View, axis: int, first: int, stop: int, cause: Node) -> View:
        if stop - first == whole.tensor.sizes[axis]:
            return whole
        part = self.new(with_rows(whole.tensor, axis, stop - first), whole)
        bounds = map(self.literal, (axis, first, stop, 1))
        self.groups.append([kernel(SLICE, whole, *bounds, part, origins=cause.origins)])
        return part

    def _join(self, parts: list[View], axis: int, into: View, cause: Node) -> View:
        tensors = Items(TensorList, tuple(parts))
        if into.tensor.is_static:
            self.groups.append([kernel(JOIN, tensors, self.literal(axis), into, origins=cause.origins)])
            return into
        # The kernel does not count the rows of empty parts, so a view gives the result its sizes.
        joined = into.storage.view(into.tensor, into.offset, unique=True)
        joined.shape = into.shape
        sizing = pointing(into, joined, cause.origins)
        if not sizing or into.storage.home is not Home.ARENA or into.tensor.name:
            raise UnevenPiecesError
        self.groups.append([kernel(JOIN, tensors, self.literal(axis), joined, origins=cause.origins), *sizing])
        return into


def _sizes_like(whole: View, bounds: tuple[int, ...]) -> list[Size]:
    """Those of a piece that has these bounds."""
    assert whole.sizes is not None
    return [
        size if bound == own else bound
        for size, own, bound in zip(whole.sizes, whole.tensor.sizes, bounds, strict=True)
    ]
