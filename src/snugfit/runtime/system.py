"""What the operating system says about host memory. Each figure is None where it does not say."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import re
import sys
from pathlib import Path

if sys.platform == "win32":

    def physical_memory() -> tuple[int | None, int | None]:
        """Free and total bytes."""
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which begins with its own size
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            return None, None
        return status[2], status[1]

    def resident_size() -> tuple[int | None, int | None]:
        """This process's resident bytes: now, and the most so far."""
        counters = (ctypes.c_uint64 * 9)(72)  # PROCESS_MEMORY_COUNTERS of a 64-bit process
        this_process = ctypes.c_void_p(-1)
        if sys.maxsize < 2**32 or not ctypes.windll.kernel32.K32GetProcessMemoryInfo(this_process, counters, 72):
            return None, None
        return counters[2], counters[1]

elif sys.platform == "darwin":
    import resource

    def physical_memory() -> tuple[int | None, int | None]:
        return None, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE

    def resident_size() -> tuple[int | None, int | None]:
        task = (ctypes.c_uint64 * 12)()  # proc_taskinfo, which flavour 4 fills
        filled = ctypes.CDLL(None).proc_pidinfo(os.getpid(), 4, ctypes.c_uint64(0), task, 96)
        return task[1] if filled == 96 else None, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

else:

    def physical_memory() -> tuple[int | None, int | None]:
        return _read_kibibytes("/proc/meminfo", "MemAvailable", "MemTotal")

    def resident_size() -> tuple[int | None, int | None]:
        return _read_kibibytes("/proc/self/status", "VmRSS", "VmHWM")


def _read_kibibytes(path: str, first: str, second: str) -> tuple[int | None, int | None]:
    fields: dict[str, int] = {}
    with contextlib.suppress(OSError):
        text = Path(path).read_text(errors="replace")
        fields = {name: int(count) * 1024 for name, count in re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}
    return fields.get(first), fields.get(second)
