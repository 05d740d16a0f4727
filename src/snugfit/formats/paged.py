"""A strided view of a weight, such as its transpose, read a block at a time so that the weight is never held."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugfit.formats.blob import CHUNK, Blob, Span

Array = NDArray[Any]

BLOCK = 8 * CHUNK  # each block of a transpose takes a pass over the whole weight


def mapped(span: Span) -> Array:
    """Its bytes without a copy. Only a Paged should read them, since pages that are touched stay resident."""
    return np.frombuffer(span.view(), np.uint8)


class Paged(Blob):
    """The bytes of `array` in row-major order. It is a view of `mapped(span)`, with no negative stride."""

    def __init__(self, span: Span, array: Array) -> None:
        self.size = array.nbytes
        self._span, self._array = span, array
        self._base: int = mapped(span).ctypes.data
        self._start, self._block = 0, np.empty(0, np.uint8)

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK):
            yield self.part(offset, min(CHUNK, self.size - offset)).tobytes()

    def part(self, offset: int, size: int) -> Array:
        if size and not self._start <= offset <= self._start + len(self._block) - size:
            unit = self._array.itemsize
            first, stop = offset // unit, min(-(-(offset + max(size, BLOCK)) // unit), self._array.size)
            block, at = np.empty(stop - first, self._array.dtype), 0
            for piece in _covering(self._array, first, stop):
                self._copy(piece, block[at : at + piece.size].reshape(piece.shape))
                at += piece.size
            self._start, self._block = first * unit, block.view(np.uint8)
        return self._block[offset - self._start : offset - self._start + size]

    def _copy(self, source: Array, destination: Array) -> None:
        reaches = [(count - 1) * stride for count, stride in zip(source.shape, source.strides, strict=True)]
        if sum(reaches) <= CHUNK:
            destination[...] = source
            self._span.part(source.ctypes.data - self._base, sum(reaches) + source.itemsize).evict()
            return
        axis = reaches.index(max(reaches))
        for half in (slice(source.shape[axis] // 2), slice(source.shape[axis] // 2, None)):
            index = (*[slice(None)] * axis, half)
            self._copy(source[index], destination[index])


def _covering(array: Array, start: int, stop: int) -> Iterator[Array]:
    """Views that hold elements [start, stop) of the array, counted row-major, in order."""
    if stop - start == array.size:
        yield array
        return
    row_size = array.size // len(array)
    while start < stop:
        row, skipped = divmod(start, row_size)
        if not skipped and (rows := (stop - start) // row_size):
            yield array[row : row + rows]
            start += rows * row_size
        else:
            end = min(stop - row * row_size, row_size)
            yield from _covering(array[row], skipped, end)
            start = row * row_size + end
