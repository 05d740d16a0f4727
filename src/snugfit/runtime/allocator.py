"""Memory that is handed out piece by piece and taken back all at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from snugfit.runtime.errors import OutOfMemoryError
from snugfit.runtime.storage import Storage, check_alignment, count_of
from snugfit.sizes import align_up


class Allocator:
    """Hands out consecutive parts of `buffer`; without one, host memory for as long as there is any."""

    def __init__(self, buffer: Any = None) -> None:
        self._buffer = buffer if buffer is None or isinstance(buffer, Storage) else Storage.borrow(buffer)
        self._given: list[tuple[Storage, int]] = []  # each with what was used before it
        self._used = self._peak = 0

    @property
    def used(self) -> int:
        """Bytes since the last reset, padding included."""
        return self._used

    @property
    def peak(self) -> int:
        """The most that `used` has been: the size of buffer that would have sufficed."""
        return self._peak

    def allocate(self, nbytes: int, *, alignment: int = 16) -> Storage:
        check_alignment(alignment)
        nbytes = count_of(nbytes, "a size")
        base = self._buffer.address if self._buffer else 0
        start = align_up(base + self._used, alignment) - base
        if self._buffer is None:
            storage = Storage.allocate(nbytes, alignment=alignment)
        elif start + nbytes > self._buffer.nbytes:
            raise OutOfMemoryError(self._buffer.device, nbytes, max(self._buffer.nbytes - start, 0))
        else:
            storage = self._buffer.part(start, nbytes)
        self._given.append((storage, self._used))
        self._used = start + nbytes
        self._peak = max(self._peak, self._used)
        return storage

    def reset(self) -> None:
        """Take everything back. What was handed out is released, so a later use of it raises."""
        for storage, _ in self._given:
            storage.release()
        self._given, self._used = [], 0

    @contextlib.contextmanager
    def _lending(self, cleanup: contextlib.ExitStack) -> Iterator[None]:
        """What is handed out in the block is taken back by `cleanup`."""
        first = len(self._given)
        try:
            yield
        finally:
            cleanup.callback(self._take_back, [storage for storage, _ in self._given[first:]])

    def _take_back(self, storages: list[Storage]) -> None:
        """Their room is reused only once all that was handed out after them has come back too."""
        for storage in storages:
            storage.release()
        while self._given and self._given[-1][0].is_released:
            self._used = self._given.pop()[1]
