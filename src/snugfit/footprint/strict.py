"""What `--strict` refuses: a limit that only a lower bound is known to meet. An estimate passes."""

from __future__ import annotations

from collections.abc import Collection

from snugfit.device import Device
from snugfit.footprint.figure import RamFigure
from snugfit.footprint.uncounted import Uncounted
from snugfit.target import Target

REMEDY = "Measure them on your device, allow for them in the limit and drop --strict; or export without them."


def limited_devices(target: Target, budget: int | None) -> set[Device]:
    """Empty if all are limited alike, by a budget or by nothing."""
    return set() if budget is not None else {bank.device for bank in target.banks if bank.size is not None}


def unknown_within(ram: RamFigure, devices: Collection[Device] = ()) -> tuple[Uncounted, ...]:
    """On these devices, or on any if none is given. A delegate on a GPU takes from the host's allocators too."""
    on_host = not devices or any(device.is_cpu for device in devices)
    return tuple(item for item in ram.unknown if on_host or item.device in devices)


def strict_reason(item: Uncounted) -> str:
    return f"unknown, which --strict refuses: {item.description}"
