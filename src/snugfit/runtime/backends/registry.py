"""From a device's name to its back end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable

from snugfit.device import Device
from snugfit.errors import InputError, suggest
from snugfit.runtime.backends.base import Backend
from snugfit.runtime.backends.cpu import HOST
from snugfit.runtime.backends.cuda import CudaBackend
from snugfit.runtime.backends.emulated import EmulatedBackend
from snugfit.runtime.errors import DeviceError

DeviceLike = Device | str | Backend

_factories: dict[str, Callable[[Device], Backend]] = {"cuda": CudaBackend}
_opened: dict[Device, Backend] = {}
_lock = threading.RLock()


def register_backend(device_type: str, factory: Callable[[Device], Backend]) -> None:
    """Have `factory` open each device of a type, once, when it is first used. It replaces an earlier factory."""
    kind = Device.parse(device_type)
    if kind.is_cpu or kind.type != device_type:
        raise InputError(f"{device_type!r} cannot be registered; give a type without a number, such as 'npu'")
    with _lock:
        _factories[device_type] = factory
        for device in [device for device in _opened if device.type == device_type]:
            del _opened[device]


def get_backend(device: DeviceLike) -> Backend:
    """The back end of a device. It is never an emulation, unless one was registered."""
    if isinstance(device, Backend):
        return device
    device = Device.parse(device)
    if device.is_cpu:
        return HOST
    with _lock:
        if device not in _opened:
            if device.type not in _factories:
                raise DeviceError(f"no back end is registered for {device}{suggest(device.type, ['cpu', *_factories])}")
            _opened[device] = _factories[device.type](device)
        return _opened[device]


class Backends(dict[Device, Backend]):
    """The back ends of one program: those given, then emulated or registered ones as they are asked for."""

    def __init__(self, given: Iterable[Backend] = (), *, emulate: bool = False) -> None:
        super().__init__((backend.device, backend) for backend in given)
        self._emulate = emulate

    def __missing__(self, device: Device) -> Backend:
        self[device] = EmulatedBackend(device) if self._emulate and not device.is_cpu else get_backend(device)
        return self[device]

    def adopt(self, backends: Iterable[Backend]) -> None:
        """Use the back ends that the caller's buffers are on."""
        for backend in backends:
            if not backend.is_host and self.setdefault(backend.device, backend) is not backend:
                raise InputError(f"two different back ends were given for {backend.device}")
