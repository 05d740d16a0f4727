"""The interface that every device implements."""

from __future__ import annotations

import ctypes
import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass

from snugfit.device import Device
from snugfit.errors import UnsupportedError

DEFAULT_ALIGNMENT = 64
_FILL_CHUNK = 1 << 20


class Direction(enum.Enum):
    TO_DEVICE = "to_device"
    TO_HOST = "to_host"
    WITHIN = "within"


@dataclass(frozen=True)
class MemoryInfo:
    """Bytes; None where the system does not say."""

    free: int | None
    total: int | None


@dataclass(frozen=True)
class Transfers:
    """Copies between the host and one device."""

    to_device: int = 0
    to_host: int = 0
    bytes_to_device: int = 0
    bytes_to_host: int = 0

    def __sub__(self, earlier: Transfers) -> Transfers:
        return Transfers(*(now - vars(earlier)[name] for name, now in vars(self).items()))


class Backend(ABC):
    """The memory of one device. A new device implements the five abstract methods; `Storage` does the rest."""

    is_host = False  # whether the CPU may follow this back end's addresses

    def __init__(self, device: Device | str) -> None:
        self.device = Device.parse(device)
        self._traffic = {Direction.TO_DEVICE: [0, 0], Direction.TO_HOST: [0, 0]}

    @abstractmethod
    def allocate(self, nbytes: int, alignment: int) -> int:
        """The address of `nbytes` (at least 1) uncleared bytes. Raises MemoryError if they do not fit."""

    @abstractmethod
    def free(self, address: int) -> None:
        """Give back what `allocate` returned."""

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int, direction: Direction) -> None:
        """Copy between ranges that do not overlap, and return when it is done."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work on the device."""

    @abstractmethod
    def memory_info(self) -> MemoryInfo:
        """How much memory the device has, and how much of it is free."""

    def zero(self, address: int, nbytes: int) -> None:
        """Clear a range. Override this where the device can do so without a copy."""
        zeros = ctypes.create_string_buffer(min(nbytes, _FILL_CHUNK))
        for offset in range(0, nbytes, _FILL_CHUNK):
            self.copy(address + offset, ctypes.addressof(zeros), min(_FILL_CHUNK, nbytes - offset), Direction.TO_DEVICE)

    def check_range(self, address: int, nbytes: int) -> None:  # noqa: B027 (optional: not every device can tell)
        """Raise AccessError if a range that is about to be borrowed is known not to be this device's."""

    def kernel_address(self, address: int) -> tuple[Device, int]:
        """The torch device and the address at which kernels reach `address`. Without it, only delegates run here."""
        raise UnsupportedError(f"torch's kernels cannot reach the memory of {self.device}")

    @property
    def transfers(self) -> Transfers:
        """What tensors and programs have copied to and from this device so far."""
        up, down = self._traffic[Direction.TO_DEVICE], self._traffic[Direction.TO_HOST]
        return Transfers(up[0], down[0], up[1], down[1])

    def _count(self, direction: Direction, nbytes: int) -> None:
        if traffic := self._traffic.get(direction):
            traffic[0] += 1
            traffic[1] += nbytes

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.device)!r})"


def route(destination: Backend, source: Backend) -> tuple[Backend, Direction] | None:
    """Who copies from `source` to `destination`, and which way; None if the bytes must pass through the host."""
    if destination is source or (destination.is_host and source.is_host):
        return destination, Direction.WITHIN
    if source.is_host:
        return destination, Direction.TO_DEVICE
    return (source, Direction.TO_HOST) if destination.is_host else None
