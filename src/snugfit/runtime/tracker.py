"""Measures memory while code runs."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from snugfit.device import CPU, Device
from snugfit.errors import InputError
from snugfit.runtime import ledger, system
from snugfit.runtime.backends.base import Backend
from snugfit.runtime.backends.registry import DeviceLike, get_backend


@dataclass(frozen=True)
class Usage:
    """Bytes on one device, counted from the tracker's start. In a peak, each field is its own maximum."""

    arenas: int = 0
    weights: int = 0  # mapped on the host, uploaded on a device
    other: int = 0  # unplanned inputs and outputs, results, tensors, padding
    total: int = 0  # of those three
    system: int | None = None  # growth in resident size, or in what the driver says is used
    workspace: int | None = None  # in a peak, and only if asked for: what torch's kernels allocated


@dataclass(frozen=True)
class Sample:
    tag: str
    usage: dict[Device, Usage]


class Tracker:
    """A context manager. It follows the host, the `devices` given, and any device that the runtime allocates on.

    With `workspace`, it also measures what torch allocates in the block, which needs torch and slows kernels down.
    """

    def __init__(self, *, devices: Iterable[DeviceLike] = (), workspace: bool = False) -> None:
        self._named = [get_backend(device) for device in devices]
        self._wants_workspace = workspace
        self._lock = threading.RLock()  # a finalizer may run while it is held
        self._exits = contextlib.ExitStack()
        self._started = False
        self._samples: list[Sample] = []
        self._held: dict[Device, Counter[str]] = {}
        self._peaks: dict[Device, dict[str, int]] = {}
        self._free_at_start: dict[Backend, int | None] = {}
        self._workspace: dict[Device, int] = {}

    def __enter__(self) -> Tracker:
        if self._started:
            raise InputError("a Tracker is used once; make another")
        self._started = True
        if self._wants_workspace:
            from snugfit.runtime.executor.workspace import measure_workspace

            self._workspace = self._exits.enter_context(measure_workspace())
        self._resident_at_start, self._high_water_at_start = system.resident_size()
        for backend in (get_backend(CPU), *self._named):
            self._watch(backend)
        ledger.listeners.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            try:
                self._read()
            finally:
                ledger.listeners.remove(self)

    def sample(self, tag: str) -> Sample:
        """Read every device now, and keep the reading."""
        if self not in ledger.listeners:
            raise InputError("a Tracker takes samples only inside its `with` block")
        self._samples.append(Sample(tag, self._read()))
        return self._samples[-1]

    @property
    def samples(self) -> tuple[Sample, ...]:
        return tuple(self._samples)

    @property
    def peak(self) -> dict[Device, Usage]:
        """The most since the start. `workspace` is filled in when the block ends."""
        if self in ledger.listeners:
            self._read()
        return {
            device: dataclasses.replace(Usage(**peaks), workspace=self._workspace.get(device))
            for device, peaks in sorted(self._peaks.items())
        }

    def _watch(self, backend: Backend) -> None:
        with self._lock:
            self._held.setdefault(backend.device, Counter())
            self._peaks.setdefault(backend.device, {})
            if not backend.is_host and backend not in self._free_at_start:
                self._free_at_start[backend] = backend.memory_info().free

    def _record(self, backend: Backend, bill: ledger.Bill, sign: int) -> None:
        with self._lock:
            if self not in ledger.listeners:
                return
            self._watch(backend)
            held = self._held[backend.device]
            for purpose, nbytes in bill.items():
                held[purpose] += sign * nbytes
                held["total"] += sign * nbytes
            if sign > 0:
                self._raise_peaks(backend.device, held if backend.is_host else self._usage(backend.device))

    def _read(self) -> dict[Device, Usage]:
        with self._lock:
            readings = {device: self._usage(device) for device in sorted(self._held)}
            for device, reading in readings.items():
                self._raise_peaks(device, reading)
            # The system's high-water mark sees between samples, but says nothing until it passes its earlier value.
            high_water = system.resident_size()[1]
            if high_water and self._resident_at_start and high_water > (self._high_water_at_start or 0):
                self._raise_peaks(CPU, {"system": high_water - self._resident_at_start})
            return {device: Usage(**reading) for device, reading in readings.items()}

    def _usage(self, device: Device) -> dict[str, int]:
        if device.is_cpu:
            changes = [(system.resident_size()[0], self._resident_at_start)]
        else:
            watched = [item for item in self._free_at_start.items() if item[0].device == device]
            changes = [(free, backend.memory_info().free) for backend, free in watched]
        growth = [more - less for more, less in changes if more is not None and less is not None]
        return {**self._held[device], **({"system": sum(growth)} if growth else {})}

    def _raise_peaks(self, device: Device, reading: dict[str, int]) -> None:
        peaks = self._peaks[device]
        for name, nbytes in tuple(reading.items()):
            peaks[name] = max(peaks.get(name, 0), nbytes)
