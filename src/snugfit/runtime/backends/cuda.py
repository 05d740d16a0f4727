"""NVIDIA GPUs, through the driver API. Memory comes from the primary context, which torch uses too."""

from __future__ import annotations

import contextlib
import importlib
import weakref
from collections.abc import Iterator
from typing import Any

from snugfit.device import Device
from snugfit.errors import InputError, MissingExtraError
from snugfit.runtime.backends.base import Backend, Direction, MemoryInfo
from snugfit.runtime.backends.cpu import CpuBackend
from snugfit.runtime.errors import AccessError, DeviceError
from snugfit.sizes import align_up

_GUARANTEED_ALIGNMENT = 256  # of every address that the driver allocates
_DEFAULT_STREAM = 0  # the legacy stream, which is also torch's default one
_HINT = "to try a device program without a GPU, use --emulate"
_COPIES = {
    Direction.TO_DEVICE: "cuMemcpyHtoDAsync",
    Direction.TO_HOST: "cuMemcpyDtoHAsync",
    Direction.WITHIN: "cuMemcpyDtoDAsync",
}


def _load_driver() -> Any:
    try:
        return importlib.import_module("cuda.bindings.driver")
    except ImportError:
        raise MissingExtraError("running on a GPU without --emulate", "cuda") from None


class CudaBackend(Backend):
    """One GPU. `get_backend("cuda:0")` returns the one that tensors and programs use unless given another."""

    def __init__(self, device: Device | str = "cuda:0") -> None:
        super().__init__(device)
        if self.device.type != "cuda":
            raise InputError(f"{self.device} is not a CUDA device")
        self._driver = _load_driver()
        try:
            self._call("cuInit", 0)
        except DeviceError as error:
            raise DeviceError(f"{self.device} is not available ({error}); {_HINT}") from None
        except (RuntimeError, OSError):  # how the bindings say that the driver's library did not load
            raise DeviceError(f"{self.device} is not available: no NVIDIA driver was found; {_HINT}") from None
        (count,) = self._call("cuDeviceGetCount")
        if self.device.index >= count:
            raise DeviceError(f"{self.device} is not available: the number of GPUs here is {count}; {_HINT}")
        (handle,) = self._call("cuDeviceGet", self.device.index)
        (self._context,) = self._call("cuDevicePrimaryCtxRetain", handle)
        _finalize(self, _checked, self._driver, self.device, "cuDevicePrimaryCtxRelease", handle)
        self._bases: dict[int, int] = {}  # the address handed out: the address the driver gave

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Make this the calling thread's device, and put the previous one back afterwards."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent")

    def allocate(self, nbytes: int, alignment: int) -> int:
        slack = alignment if alignment > _GUARANTEED_ALIGNMENT else 0
        return self._allocate("cuMemAlloc", self._bases, nbytes + slack, alignment)

    def free(self, address: int) -> None:
        self._free("cuMemFree", self._bases, address)

    def copy(self, destination: int, source: int, nbytes: int, direction: Direction) -> None:
        # The driver's "synchronous" copies may return early too, so both kinds need the wait.
        with self.guard():
            self._call(_COPIES[direction], destination, source, nbytes, _DEFAULT_STREAM)
            self._call("cuStreamSynchronize", _DEFAULT_STREAM)

    def synchronize(self) -> None:
        with self.guard():
            self._call("cuCtxSynchronize")

    def memory_info(self) -> MemoryInfo:
        with self.guard():
            return MemoryInfo(*self._call("cuMemGetInfo"))

    def zero(self, address: int, nbytes: int) -> None:
        with self.guard():
            self._call("cuMemsetD8Async", address, 0, nbytes, _DEFAULT_STREAM)
            self._call("cuStreamSynchronize", _DEFAULT_STREAM)

    def check_range(self, address: int, nbytes: int) -> None:
        attributes = self._driver.CUpointer_attribute
        with self.guard():
            for byte in (address, address + nbytes - 1):
                try:
                    (kind,) = self._call("cuPointerGetAttribute", attributes.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, byte)
                    (ordinal,) = self._call(
                        "cuPointerGetAttribute", attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, byte
                    )
                except DeviceError as error:
                    raise AccessError(f"{byte:#x} is not memory of {self.device} ({error})") from None
                if kind == self._driver.CUmemorytype.CU_MEMORYTYPE_HOST:  # pinned memory has an ordinal too
                    raise AccessError(f"{byte:#x} is pinned host memory, not memory of {self.device}")
                if ordinal != self.device.index:
                    raise AccessError(f"{byte:#x} is memory of cuda:{ordinal}, not of {self.device}")

    def kernel_address(self, address: int) -> tuple[Device, int]:
        return self.device, address

    def pinned(self) -> Backend:
        """Page-locked host memory, which copies to and from any GPU faster, and can do so in the background."""
        return _PinnedBackend(self)

    def stream(self) -> CudaStream:
        """A new queue for copies, to pass to `Tensor.copy_`."""
        return CudaStream(self)

    def _allocate(self, function: str, bases: dict[int, int], nbytes: int, alignment: int, *flags: int) -> int:
        if nbytes >> 63:
            raise MemoryError
        with self.guard():
            (base,) = self._call(function, nbytes, *flags)
        address = align_up(int(base), alignment)
        bases[address] = int(base)
        return address

    def _free(self, function: str, bases: dict[int, int], address: int) -> None:
        if address not in bases:
            raise AccessError(f"{address:#x} is not an allocation of {self.device}")
        with self.guard():
            self._call("cuCtxSynchronize")  # a kernel may still be using it, and freeing need not wait for one
            self._call(function, bases.pop(address))

    def _call(self, function: str, *arguments: Any) -> list[Any]:
        return _checked(self._driver, self.device, function, *arguments)


class _PinnedBackend(CpuBackend):
    def __init__(self, gpu: CudaBackend) -> None:
        super().__init__()
        self._gpu = gpu
        self._bases: dict[int, int] = {}

    def allocate(self, nbytes: int, alignment: int) -> int:
        for_every_gpu = self._gpu._driver.CU_MEMHOSTALLOC_PORTABLE
        return self._gpu._allocate("cuMemHostAlloc", self._bases, nbytes + alignment - 1, alignment, for_every_gpu)

    def free(self, address: int) -> None:
        self._gpu._free("cuMemFreeHost", self._bases, address)


class CudaStream:
    """Copies that run in order, in the background. Their memory is kept alive until `synchronize`.

    The stream orders itself with the default stream, so blocking copies and programs wait for it.
    """

    def __init__(self, backend: CudaBackend) -> None:
        self.backend = backend
        self._in_flight: list[object] = []
        with backend.guard():
            (self._stream,) = backend._call("cuStreamCreate", backend._driver.CUstream_flags.CU_STREAM_DEFAULT.value)
        self._destroy = _finalize(self, _destroy_stream, backend, self._stream, self._in_flight)

    @property
    def handle(self) -> int:
        """The CUstream, as `torch.cuda.ExternalStream` takes it."""
        if not self._destroy.alive:
            raise AccessError("this stream was closed")
        return int(self._stream)

    def synchronize(self) -> None:
        with self.backend.guard():
            self.backend._call("cuStreamSynchronize", self.handle)
        self._in_flight.clear()

    def close(self) -> None:
        """Wait for the copies, then destroy the stream."""
        self._destroy()

    def __enter__(self) -> CudaStream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _enqueue(self, destination: int, source: int, nbytes: int, direction: Direction, keep: object) -> None:
        with self.backend.guard():
            self.backend._call(_COPIES[direction], destination, source, nbytes, self.handle)
        self._in_flight.append(keep)


def _destroy_stream(backend: CudaBackend, stream: Any, in_flight: list[object]) -> None:
    with backend.guard():
        try:
            backend._call("cuStreamSynchronize", stream)
        finally:
            backend._call("cuStreamDestroy", stream)
    in_flight.clear()


def _finalize(owner: object, function: Any, *arguments: Any) -> weakref.finalize[..., Any]:
    finalizer = weakref.finalize(owner, function, *arguments)
    finalizer.atexit = False  # by then the driver may be gone, and it frees everything itself
    return finalizer


def _checked(driver: Any, device: Device, function: str, *arguments: Any) -> list[Any]:
    """Every call to the driver passes through here."""
    status, *results = getattr(driver, function)(*arguments)
    if status == driver.CUresult.CUDA_SUCCESS:
        return list(results)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY and function in ("cuMemAlloc", "cuMemHostAlloc"):
        raise MemoryError
    raise DeviceError(f"{function} failed on {device} with {getattr(status, 'name', status)}")
