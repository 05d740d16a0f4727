"""A typed, strided view of a Storage. It computes nothing."""

from __future__ import annotations

import math
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugfit.device import Device
from snugfit.dtypes import DType
from snugfit.errors import InputError, UnsupportedError
from snugfit.runtime import _capsule, elements, layout
from snugfit.runtime.backends.base import Backend, Direction, route
from snugfit.runtime.backends.cpu import HOST
from snugfit.runtime.backends.cuda import CudaBackend, CudaStream
from snugfit.runtime.backends.registry import DeviceLike, get_backend
from snugfit.runtime.errors import AccessError
from snugfit.runtime.storage import Storage, allocate, copy_bytes, count_of

DLPACK_CPU, DLPACK_CUDA = 1, 2


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Tensor:
    """Strides and `offset` count elements. Views share their storage, and keep it alive."""

    storage: Storage
    dtype: DType
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def __init__(
        self,
        storage: Storage,
        sizes: Sequence[int],
        dtype: Any,
        *,
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> None:
        dtype, offset = elements.dtype_of(dtype), count_of(offset, "an offset")
        sizes, strides = checked_layout(sizes, strides)
        reach = layout.reach(sizes, strides)
        if (end := (offset + reach) * dtype.itemsize) > storage.nbytes and reach:
            raise AccessError(f"a view of {dtype}{list(sizes)} ends at byte {end:,} of a storage of {storage.nbytes:,}")
        storage._hold()
        vars(self).update(storage=storage, dtype=dtype, sizes=sizes, strides=strides, offset=offset if reach else 0)

    @property
    def device(self) -> Device:
        return self.storage.device

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)

    @property
    def nbytes(self) -> int:
        return self.numel * self.dtype.itemsize

    @property
    def address(self) -> int:
        """Of the first element."""
        return self.storage.address + self.offset * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        return not self.numel or layout.same_order(self.sizes, self.strides, layout.dense_strides(self.sizes))

    def as_strided(self, sizes: Sequence[int], strides: Sequence[int], *, offset: int | None = None) -> Tensor:
        return Tensor(
            self.storage, sizes, self.dtype, strides=strides, offset=self.offset if offset is None else offset
        )

    def view(self, sizes: Sequence[int]) -> Tensor:
        """The same elements in another shape, of which one size may be -1. The tensor must be contiguous."""
        known = math.prod(size for size in sizes if size != -1)
        inferred = [self.numel // known if size == -1 and known else size for size in sizes]
        if list(sizes).count(-1) > 1 or math.prod(inferred) != self.numel or not self.is_contiguous:
            raise InputError(f"{self!r} with strides {list(self.strides)} cannot be viewed as {list(sizes)}")
        return Tensor(self.storage, inferred, self.dtype, offset=self.offset)

    def reinterpret(self, dtype: Any) -> Tensor:
        """The same bytes as another type of the same size."""
        if (dtype := elements.dtype_of(dtype)).itemsize != self.dtype.itemsize:
            raise InputError(f"{self.dtype} and {dtype} differ in size")
        return Tensor(self.storage, self.sizes, dtype, strides=self.strides, offset=self.offset)

    def permute(self, axes: Sequence[int]) -> Tensor:
        order = [self._axis(axis) for axis in axes]
        if sorted(order) != list(range(len(self.sizes))):
            raise InputError(f"{list(axes)} is not an order of the {len(self.sizes)} axes of {self!r}")
        return self.as_strided([self.sizes[axis] for axis in order], [self.strides[axis] for axis in order])

    def narrow(self, axis: int, start: int, length: int) -> Tensor:
        axis = self._axis(axis)
        if start < 0 or length < 0 or start + length > self.sizes[axis]:
            raise AccessError(f"elements {start} to {start + length} lie beyond axis {axis} of {self!r}")
        sizes = (*self.sizes[:axis], length, *self.sizes[axis + 1 :])
        return self.as_strided(sizes, self.strides, offset=self.offset + start * self.strides[axis])

    def select(self, axis: int, index: int) -> Tensor:
        row, axis = self.narrow(axis, index, 1), self._axis(axis)
        return row.as_strided(row.sizes[:axis] + row.sizes[axis + 1 :], row.strides[:axis] + row.strides[axis + 1 :])

    def to(self, device: DeviceLike) -> Tensor:
        """This tensor if it is there already, or else a copy."""
        here = device is self.storage.backend if isinstance(device, Backend) else Device.parse(device) == self.device
        self.storage._hold()
        return self if here else self._copy_on(get_backend(device))

    def clone(self) -> Tensor:
        """A copy on the same device, never pinned. It keeps the order in memory of a tensor that has no gaps."""
        return self._copy_on(HOST if self.storage.backend.is_host else self.storage.backend)

    def copy_(self, source: Tensor, *, stream: CudaStream | None = None) -> Tensor:
        """Take the elements of a tensor of the same sizes and type, on any device, overlapping or not.

        With a stream the copy is only queued; both tensors must then have the same layout, without gaps.
        """
        if not isinstance(source, Tensor):
            raise InputError(f"copy_ takes a Tensor, not {type(source).__name__}; from_dlpack makes one")
        if (source.dtype, source.sizes) != (self.dtype, self.sizes):
            raise InputError(f"cannot copy {source!r} into {self!r}")
        if self.storage.is_read_only:
            raise AccessError(f"{self!r} is read-only")
        if layout.may_overlap_itself(self.sizes, self.strides):
            raise AccessError(f"elements of {self!r} may share memory, so it cannot be written")
        ours, theirs = self.storage.backend, source.storage.backend
        is_plain = self._is_dense() and layout.same_order(self.sizes, self.strides, source.strides)
        if stream:
            self._enqueue_copy(source, stream, is_plain)
        elif is_plain or not self.numel:
            copy_bytes(ours, self.address, theirs, source.address, self.nbytes)
        elif ours.is_host:
            # numpy's own handling of overlap misses some strides, so shared bytes are always read first.
            into, out_of = self._opaque(), source._mirror()._opaque()
            np.copyto(into, out_of.copy() if np.may_share_memory(into, out_of) else out_of)
        else:
            staged = self._mirror(fetch=not self._is_dense()).copy_(source)
            copy_bytes(ours, self.address, HOST, staged.address, staged.storage.nbytes)
        return self

    def numpy(self) -> NDArray[Any]:
        """The same memory as an array."""
        if (dtype := elements.to_numpy(self.dtype)) is None:
            raise UnsupportedError(f"numpy has no {self.dtype}; use torch.from_dlpack, or reinterpret it as integers")
        return self._array(dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy()
        if copy is False and dtype is not None and dtype != array.dtype:
            raise InputError(f"{self!r} cannot become {dtype} without a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        if isinstance(self.storage.backend, CudaBackend):
            return DLPACK_CUDA, self.device.index
        self._need_host()
        return DLPACK_CPU, 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(f"{self!r} can be exported only on its own device; move it with `to` first")
        tensor = self.clone() if copy else self
        read_only, versioned = tensor.storage.is_read_only, max_version is not None and max_version[0] >= 1
        if read_only and not versioned:
            raise BufferError(f"{self!r} is read-only, which DLPack before 1.0 cannot say")
        if stream != -1:
            self.storage.backend.synchronize()
        lease, dtype = tensor.storage._hold(), elements.to_dlpack(self.dtype)
        packed = _capsule.pack(lease, tensor.address, device, dtype, tensor.sizes, tensor.strides, read_only, versioned)
        if copy and versioned:
            _capsule.mark_copied(packed)
        return packed

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        dtype = elements.to_numpy(self.dtype)
        if not isinstance(self.storage.backend, CudaBackend) or dtype is None:
            raise AttributeError(f"{self!r} has no __cuda_array_interface__: that is for numpy's types on a real GPU")
        self.storage.backend.synchronize()
        return {**self._interface(dtype), "stream": None}

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype}{list(self.sizes)} on {self.device}>"

    def _axis(self, axis: int) -> int:
        if not -len(self.sizes) <= axis < len(self.sizes):
            raise InputError(f"{self!r} has no axis {axis}")
        return axis % len(self.sizes)

    def _is_dense(self) -> bool:
        without_gaps = layout.reach(self.sizes, self.strides) == self.numel
        return without_gaps and not layout.may_overlap_itself(self.sizes, self.strides)

    def _copy_on(self, backend: Backend) -> Tensor:
        storage = allocate(backend, {"other": self.nbytes})
        return Tensor(storage, self.sizes, self.dtype, strides=self.strides if self._is_dense() else None).copy_(self)

    def _mirror(self, *, fetch: bool = True) -> Tensor:
        """On the host with the same strides. Back ends copy only runs of bytes, so the gaps come too."""
        if self.storage.backend.is_host:
            return self
        storage = allocate(HOST, {"other": layout.reach(self.sizes, self.strides) * self.dtype.itemsize})
        if fetch:
            copy_bytes(HOST, storage.address, self.storage.backend, self.address, storage.nbytes)
        return Tensor(storage, self.sizes, self.dtype, strides=self.strides)

    def _enqueue_copy(self, source: Tensor, stream: CudaStream, is_plain: bool) -> None:
        way = route(self.storage.backend, source.storage.backend)
        if not way or way[0] is not stream.backend:
            raise InputError(f"a stream of {stream.backend.device} cannot copy {source!r} into {self!r}")
        if not is_plain or (way[1] is Direction.WITHIN and abs(self.address - source.address) < self.nbytes):
            raise InputError("a copy on a stream needs tensors of the same layout, without gaps, that do not overlap")
        if self.nbytes:
            leases = self.storage._hold(), source.storage._hold()
            stream._enqueue(self.address, source.address, self.nbytes, way[1], leases)
            stream.backend._count(way[1], self.nbytes)

    def _need_host(self) -> None:
        if not self.storage.backend.is_host:
            raise AccessError(f"the host cannot reach {self!r}; copy it with .to('cpu')")

    def _opaque(self) -> NDArray[Any]:
        size = self.dtype.itemsize
        return self._array(np.dtype(f"u{size}" if size <= 8 else f"V{size}"))

    def _array(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        self._need_host()
        holder = types.SimpleNamespace(__array_interface__=self._interface(dtype), lease=self.storage._hold())
        return np.asarray(holder) if self.numel else np.empty(self.sizes, dtype)

    def _interface(self, dtype: np.dtype[Any]) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.sizes,
            "typestr": dtype.str,
            "strides": None if self.is_contiguous else tuple(stride * dtype.itemsize for stride in self.strides),
            "data": (self.address if self.numel else 0, self.storage.is_read_only),
        }


def checked_layout(sizes: Sequence[int], strides: Sequence[int] | None) -> tuple[layout.Extents, layout.Extents]:
    if isinstance(sizes, int):
        raise InputError(f"sizes are a sequence, such as [{sizes}]")
    sizes = tuple(count_of(size, "a size") for size in sizes)
    strides = layout.dense_strides(sizes) if strides is None else tuple(count_of(step, "a stride") for step in strides)
    if len(strides) != len(sizes):
        raise InputError(f"{len(sizes)} sizes need as many strides, not {len(strides)}")
    return sizes, strides
