"""Where a tensor or an arena lives."""

from __future__ import annotations

import re
from dataclasses import dataclass

from snugfit.errors import InputError


@dataclass(frozen=True, order=True)
class Device:
    """A kind of device and its number, such as `cuda:0`."""

    type: str = "cpu"
    index: int = 0

    @classmethod
    def parse(cls, device: Device | str) -> Device:
        if isinstance(device, Device):
            return device
        match = re.fullmatch(r"([a-z][a-z0-9_]*)(?::(\d{1,3}))?", str(device).strip().lower(), re.ASCII)
        if not match:
            raise InputError(f"{device!r} is not a device; write it like cpu or cuda:0")
        return cls(match[1], int(match[2] or 0))

    @property
    def is_cpu(self) -> bool:
        return self.type == "cpu"

    def __eq__(self, other: object) -> bool:
        """Nearly every comparison is of CPU with itself."""
        if self is other:
            return True
        return self.type == other.type and self.index == other.index if isinstance(other, Device) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return self is not other and not self == other

    def __str__(self) -> str:
        return "cpu" if self == CPU else f"{self.type}:{self.index}"


CPU = Device()
