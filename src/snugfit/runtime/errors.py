"""What the runtime raises, beside the errors that all of snugfit shares."""

from __future__ import annotations

from snugfit.device import Device
from snugfit.errors import SnugfitError


class DeviceError(SnugfitError):
    """A device is absent, or refused a call."""


class OutOfMemoryError(DeviceError, MemoryError):
    """An allocation did not fit. `free` is None where the system does not say."""

    def __init__(self, device: Device, requested: int, free: int | None) -> None:
        left = "" if free is None else f", and {free:,} were free"
        super().__init__(f"out of memory on {device}: {requested:,} bytes were requested{left}")
        self.device, self.requested, self.free = device, requested, free

    def __reduce__(self) -> tuple[type[OutOfMemoryError], tuple[Device, int, int | None]]:
        return type(self), (self.device, self.requested, self.free)


class AccessError(SnugfitError):
    """Memory was used after its release, beyond its end, from the wrong side of a device, or written when read-only."""


class ExecutionError(SnugfitError):
    """An instruction failed."""


class PlanViolationError(ExecutionError):
    """A checked run saw an instruction read or write outside its plan."""

    exit_code = 1
