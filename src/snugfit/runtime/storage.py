"""A run of bytes on a device, owned or borrowed."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from snugfit.device import Device
from snugfit.errors import InputError
from snugfit.runtime import ledger
from snugfit.runtime.backends.base import DEFAULT_ALIGNMENT, Backend, route
from snugfit.runtime.backends.cpu import HOST
from snugfit.runtime.backends.registry import DeviceLike, get_backend
from snugfit.runtime.errors import AccessError, OutOfMemoryError


class Lease:
    """The memory lasts as long as this does. Exports hold it too, so that a release cannot leave one dangling."""

    __slots__ = ("__weakref__", "lender")

    def __init__(self, lender: object = None, on_end: Callable[[], None] | None = None) -> None:
        self.lender = lender
        if on_end:
            weakref.finalize(self, on_end).atexit = False  # at exit, something may still be using it


class Storage:
    """Make one with `allocate`, `borrow` or `part`."""

    def __init__(
        self,
        backend: Backend,
        address: int,
        nbytes: int,
        lease: Lease,
        *,
        is_owning: bool = False,
        read_only: bool = False,
        parent: Storage | None = None,
    ) -> None:
        self._backend, self._address, self._nbytes, self._parent = backend, address, nbytes, parent
        self._is_owning, self._read_only = is_owning, read_only
        self._lease: Lease | None = lease

    @classmethod
    def allocate(cls, nbytes: int, *, device: DeviceLike = "cpu", alignment: int = DEFAULT_ALIGNMENT) -> Storage:
        """Uncleared memory, freed when the last tensor or export that uses it has gone."""
        nbytes = count_of(nbytes, "a size")
        return allocate(get_backend(device), {"other": nbytes}, alignment)

    @classmethod
    def borrow(
        cls,
        blob: Any,
        nbytes: int | None = None,
        *,
        device: DeviceLike = "cpu",
        lender: object = None,
        read_only: bool = False,
    ) -> Storage:
        """Someone else's memory: an address with `nbytes`, or a buffer. The buffer and `lender` are kept alive."""
        backend = get_backend(device)
        if isinstance(blob, int | np.integer):
            if nbytes is None:
                raise InputError("borrowing an address needs its size in bytes")
            address, nbytes = count_of(blob, "an address"), count_of(nbytes, "a size")
            if nbytes and (not address or (backend.is_host and address >> 63)):
                raise AccessError(f"{address:#x} is not memory of {backend.device}")
            if nbytes:
                backend.check_range(address, nbytes)
            # A storage or tensor of ours that lends is held through its lease, and its release is seen here too.
            parent = next((it for it in (lender, getattr(lender, "storage", None)) if isinstance(it, Storage)), None)
            lease = parent._hold() if parent else Lease(lender)
            return cls(backend, address, nbytes, lease, read_only=read_only, parent=parent)
        if not backend.is_host:
            raise InputError(f"a buffer is host memory; to borrow memory on {backend.device}, give its address")
        array = _bytes_of(blob)
        nbytes = array.size if nbytes is None else count_of(nbytes, "a size")
        if nbytes > array.size:
            raise AccessError(f"{nbytes:,} bytes do not fit in a buffer of {array.size:,}")
        read_only = read_only or not array.flags.writeable
        return cls(backend, array.ctypes.data, nbytes, Lease((array, lender)), read_only=read_only)

    def part(self, offset: int, nbytes: int) -> Storage:
        """Borrow a range of this storage."""
        offset, nbytes = count_of(offset, "an offset"), count_of(nbytes, "a size")
        if offset + nbytes > self._nbytes:
            raise AccessError(f"bytes {offset:,} to {offset + nbytes:,} lie beyond a storage of {self._nbytes:,}")
        address = self.address + offset
        return Storage(self._backend, address, nbytes, self._hold(), read_only=self._read_only, parent=self)

    def release(self) -> None:
        """Refuse all further use. An owner's memory is freed now, or after the last part or export that holds it."""
        self._lease = self._parent = None

    @property
    def address(self) -> int:
        self._hold()
        return self._address

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def backend(self) -> Backend:
        return self._backend

    @property
    def device(self) -> Device:
        return self._backend.device

    @property
    def is_owning(self) -> bool:
        return self._is_owning

    @property
    def is_read_only(self) -> bool:
        return self._read_only

    @property
    def is_released(self) -> bool:
        return self._lease is None or (self._parent is not None and self._parent.is_released)

    def _hold(self) -> Lease:
        if self._lease is None or self.is_released:
            raise AccessError(f"this storage ({self._nbytes:,} bytes on {self.device}) was released")
        return self._lease

    def __reduce__(self) -> NoReturn:
        raise TypeError("a storage is an address, so it cannot be pickled or copied; use Tensor.clone or Tensor.numpy")

    def __repr__(self) -> str:
        state = "released" if self.is_released else "owning" if self._is_owning else "borrowed"
        return f"<Storage of {self._nbytes:,} bytes on {self.device}, {state}>"


def allocate(backend: Backend, bill: ledger.Bill, alignment: int = DEFAULT_ALIGNMENT) -> Storage:
    """An owner of as many bytes as `bill` adds up to."""
    check_alignment(alignment)
    nbytes = sum(bill.values())
    if not nbytes:
        return Storage(backend, 0, 0, Lease(), is_owning=True)
    ledger.announce(backend)
    try:
        address = backend.allocate(nbytes, alignment)
    except MemoryError:
        raise OutOfMemoryError(backend.device, nbytes, backend.memory_info().free) from None
    memory = Lease(on_end=lambda: backend.free(address))
    return Storage(backend, address, nbytes, Lease(memory, ledger.charge(backend, bill)), is_owning=True)


def copy_bytes(destination: Backend, to_address: int, source: Backend, from_address: int, nbytes: int) -> None:
    """Copy between any two back ends. The ranges may overlap."""
    if not nbytes or (destination is source and to_address == from_address):
        return
    way = route(destination, source)
    if way and (way[0].is_host or destination is not source or abs(to_address - from_address) >= nbytes):
        way[0].copy(to_address, from_address, nbytes, way[1])
        way[0]._count(way[1], nbytes)
        return
    staging = allocate(source if way else HOST, {"other": nbytes})
    copy_bytes(staging.backend, staging.address, source, from_address, nbytes)
    copy_bytes(destination, to_address, staging.backend, staging.address, nbytes)


def count_of(number: Any, what: str) -> int:
    try:
        if (count := operator.index(number)) >= 0:
            return count
    except TypeError:
        pass
    raise InputError(f"{what} must be a whole number, 0 or more, not {number!r}")


def check_alignment(alignment: int) -> None:
    if count_of(alignment, "an alignment").bit_count() != 1:
        raise InputError(f"an alignment must be a power of two, not {alignment}")


def _bytes_of(blob: Any) -> np.ndarray[Any, np.dtype[np.uint8]]:
    try:
        view = memoryview(blob)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected an address or a buffer, not {type(blob).__name__} ({error})") from None
    if not view.c_contiguous or view.format == "O":
        raise InputError("only a contiguous buffer of numbers can be borrowed; from_dlpack takes a strided array")
    return np.frombuffer(view, np.uint8) if view.nbytes else np.empty(0, np.uint8)
