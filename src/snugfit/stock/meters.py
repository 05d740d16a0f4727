"""How the child measures its memory: by a preloaded counter of heap blocks, or else by its resident size."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from snugfit import stock

HEAP, RESIDENT = "heap", "resident"

ResidentSize = Callable[[], tuple[int | None, int | None]]  # now, and the most so far

_COUNTER = "heap_counter.preload.so"
_ALLOCATORS = re.compile(r"malloc|[atl]san")


def counting_environment(folder: str) -> dict[str, str] | None:
    """The environment in which a child's heap is counted, while `folder` lasts. None if the counter was not built."""
    built = [path for package in stock.__path__ if (path := Path(package, _COUNTER)).exists()]
    if not built:
        return None
    counter = built[0].resolve()
    if re.search(r"[ :]", str(counter)):  # LD_PRELOAD cannot quote
        (link := Path(folder, _COUNTER)).symlink_to(counter)
        counter = link
    # Another allocator would be asked the sizes of glibc's blocks.
    others = re.findall(r"[^ :]+", os.environ.get("LD_PRELOAD", ""))
    kept = [library for library in others if not _ALLOCATORS.search(os.path.basename(library))]
    return {**os.environ, "LD_PRELOAD": ":".join([str(counter), *kept])}


class HeapMeter:
    """Bytes in heap blocks since `start`. Raises AttributeError if the counter was not preloaded."""

    kind = HEAP

    def __init__(self) -> None:
        process = ctypes.CDLL(None)
        self._live, self._most = process.snugfit_heap_live, process.snugfit_heap_peak
        self._restart = process.snugfit_heap_restart
        self._live.restype = self._most.restype = self._restart.restype = ctypes.c_int64
        self._base = self._earlier_peak = 0

    def start(self) -> None:
        self._base = self._restart()

    def now(self) -> int:
        return int(self._live() - self._base)

    def peak(self) -> int:
        return int(max(self._earlier_peak, self._most() - self._base))

    def overlook(self, size: int) -> None:
        """Leave out a block that is about to be allocated and kept."""
        self._earlier_peak = self.peak()
        self._base += size

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._earlier_peak, held = self.peak(), self.now()
        yield
        self._base = self._restart() - held


class ResidentMeter:
    """Growth in resident size since `start`. The high-water mark cannot be reset, so a pause ends the measurement."""

    kind = RESIDENT

    def __init__(self, read: ResidentSize) -> None:
        self._read = read
        self._base = 0
        self._final_peak: int | None = None

    def start(self) -> None:
        now, most = self._read()
        if now is None or most is None:
            raise RuntimeError("this system does not report a process's resident size")
        # Up to the high-water mark that the imports left, growth would not show.
        self._ballast = b"\1" * max(0, most - now)
        self._base = self._read()[0] or 0

    def now(self) -> int:
        return max(0, (self._read()[0] or 0) - self._base)

    def peak(self) -> int:
        return max(0, (self._read()[1] or 0) - self._base) if self._final_peak is None else self._final_peak

    def overlook(self, size: int) -> None:
        self._base += size

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._final_peak = self.peak()
        yield


def best_meter(resident_size: ResidentSize) -> HeapMeter | ResidentMeter:
    if _COUNTER in os.environ.get("LD_PRELOAD", ""):
        with contextlib.suppress(AttributeError):
            return HeapMeter()
    return ResidentMeter(resident_size)
