"""A device made of host memory, for testing device programs without the device."""

from __future__ import annotations

import ctypes
import itertools
import threading

from snugfit.device import CPU, Device
from snugfit.errors import InputError
from snugfit.runtime.backends.base import Backend, Direction, MemoryInfo
from snugfit.runtime.backends.cpu import HOST
from snugfit.runtime.errors import AccessError
from snugfit.sizes import parse_size

# An address is a serial number above an offset. With its top bit set it is no host address, and it is never reused.
_OFFSET_BITS = 40
_SERIALS = itertools.count(1 << (63 - _OFFSET_BITS))
_UNCLEARED = 0xA5


class EmulatedBackend(Backend):
    """Stands in for `device`: it has a capacity, checks every range, and is reached from the host only by copies."""

    def __init__(self, device: Device | str = "cuda:0", *, capacity: int | str = "16GiB") -> None:
        super().__init__(device)
        if self.device.is_cpu:
            raise InputError("the host cannot be emulated; name a device such as cuda:0")
        self.capacity = parse_size(capacity)
        self._used = 0
        self._blocks: dict[int, tuple[int, int]] = {}  # serial number: host address, bytes
        self._lock = threading.RLock()

    def allocate(self, nbytes: int, alignment: int) -> int:
        with self._lock:
            if nbytes > self.capacity - self._used or nbytes >> _OFFSET_BITS:
                raise MemoryError
            backing = HOST.allocate(nbytes, alignment)
            self._used += nbytes
            serial = next(_SERIALS)
            self._blocks[serial] = backing, nbytes
        ctypes.memset(backing, _UNCLEARED, nbytes)
        return serial << _OFFSET_BITS

    def free(self, address: int) -> None:
        serial, offset = divmod(address, 1 << _OFFSET_BITS)
        with self._lock:
            if offset or serial not in self._blocks:
                raise AccessError(f"{address:#x} is not an allocation on {self.device}")
            backing, nbytes = self._blocks.pop(serial)
            self._used -= nbytes
        HOST.free(backing)

    def copy(self, destination: int, source: int, nbytes: int, direction: Direction) -> None:
        ctypes.memmove(
            _on_host(destination) if direction is Direction.TO_HOST else self._backing(destination, nbytes),
            _on_host(source) if direction is Direction.TO_DEVICE else self._backing(source, nbytes),
            nbytes,
        )

    def synchronize(self) -> None:
        pass

    def memory_info(self) -> MemoryInfo:
        return MemoryInfo(self.capacity - self._used, self.capacity)

    def zero(self, address: int, nbytes: int) -> None:
        ctypes.memset(self._backing(address, nbytes), 0, nbytes)

    def check_range(self, address: int, nbytes: int) -> None:
        self._backing(address, nbytes)

    def kernel_address(self, address: int) -> tuple[Device, int]:
        return CPU, self._backing(address, 0) if address else 0

    def _backing(self, address: int, nbytes: int) -> int:
        serial, offset = divmod(address, 1 << _OFFSET_BITS)
        backing, size = self._blocks.get(serial, (0, -1))
        if offset + nbytes > size:
            raise AccessError(f"{nbytes:,} bytes at {address:#x} are not within an allocation on {self.device}")
        return backing + offset


def _on_host(address: int) -> int:
    if address >> 63:
        raise AccessError(f"{address:#x} is device memory, and was used as a host address")
    return address
