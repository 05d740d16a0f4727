"""Runs of bytes that are streamed, never held, so that weights may be larger than memory."""

from __future__ import annotations

import hashlib
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

CHUNK = 4 << 20
_HUGE_PAGE = 2 << 20


class Blob(ABC):
    size: int

    @abstractmethod
    def chunks(self) -> Iterator[bytes]:
        """The bytes in order, a few MiB at a time."""

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def digest(self) -> bytes:
        hasher = hashlib.sha256()
        for chunk in self.chunks():
            hasher.update(chunk)
        return hasher.digest()


@dataclass(frozen=True, eq=False)
class Span(Blob):
    """Part of a mapped file, or of bytes in memory."""

    source: bytes | mmap.mmap
    start: int
    size: int

    @classmethod
    def of(cls, source: bytes | mmap.mmap) -> Span:
        return cls(source, 0, len(source))

    def part(self, offset: int, size: int) -> Span:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise IndexError(f"bytes {offset} to {offset + size} lie outside {self.size} bytes")
        return Span(self.source, self.start + offset, size)

    def view(self) -> memoryview:
        """The bytes without a copy."""
        return memoryview(self.source)[self.start : self.start + self.size]

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK):
            piece = self.part(offset, min(CHUNK, self.size - offset))
            data = self.source[piece.start : piece.start + piece.size]
            piece.evict()
            yield data

    def evict(self) -> None:
        """Let go of the pages that were touched; they would otherwise count as this process's memory."""
        if self.size >= mmap.PAGESIZE and isinstance(self.source, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            first = self.start - self.start % _HUGE_PAGE  # touching one page may have brought in its neighbours
            self.source.madvise(mmap.MADV_DONTNEED, first, self.start + self.size - first)


@dataclass(frozen=True, eq=False)
class Computed(Blob):
    """Bytes that are worked out each time they are wanted."""

    size: int
    produce: Callable[[], Iterable[bytes]]

    def chunks(self) -> Iterator[bytes]:
        return iter(self.produce())


def join(parts: Sequence[tuple[int, Blob]]) -> Blob:
    """One blob with each part at its offset, and zeros between. Parts are in order and do not overlap."""

    def produce() -> Iterator[bytes]:
        end = 0
        for offset, blob in parts:
            yield bytes(offset - end)
            yield from blob.chunks()
            end = offset + blob.size

    return Computed(parts[-1][0] + parts[-1][1].size if parts else 0, produce)
