"""Aligned host memory."""

from __future__ import annotations

import ctypes
import sys

import numpy as np
from numpy.typing import NDArray

from snugfit.device import CPU, Device
from snugfit.runtime import system
from snugfit.runtime.backends.base import Backend, Direction, MemoryInfo
from snugfit.runtime.errors import AccessError
from snugfit.sizes import align_up


class CpuBackend(Backend):
    is_host = True

    def __init__(self) -> None:
        super().__init__(CPU)
        self._blocks: dict[int, NDArray[np.uint8]] = {}

    def allocate(self, nbytes: int, alignment: int) -> int:
        if nbytes + alignment > sys.maxsize:
            raise MemoryError
        block = np.empty(nbytes + alignment - 1, np.uint8)
        address = align_up(block.ctypes.data, alignment)
        self._blocks[address] = block
        return address

    def free(self, address: int) -> None:
        if self._blocks.pop(address, None) is None:
            raise AccessError(f"{address:#x} is not an allocation on {self.device}")

    def copy(self, destination: int, source: int, nbytes: int, direction: Direction) -> None:
        ctypes.memmove(destination, source, nbytes)

    def synchronize(self) -> None:
        pass

    def memory_info(self) -> MemoryInfo:
        return MemoryInfo(*system.physical_memory())

    def zero(self, address: int, nbytes: int) -> None:
        ctypes.memset(address, 0, nbytes)

    def kernel_address(self, address: int) -> tuple[Device, int]:
        return CPU, address


HOST = CpuBackend()
