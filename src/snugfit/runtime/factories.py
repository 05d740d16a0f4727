"""Ways to make a Tensor: in new memory, or over someone else's."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from snugfit.device import Device
from snugfit.errors import InputError, UnsupportedError
from snugfit.runtime import _capsule, elements, layout
from snugfit.runtime.backends.registry import DeviceLike
from snugfit.runtime.storage import Storage, count_of
from snugfit.runtime.tensor import DLPACK_CPU, DLPACK_CUDA, Tensor, checked_layout

_DLPACK_PINNED = 3
_DLPACK_DEFAULT_STREAM = 1


def empty(sizes: Sequence[int], dtype: Any = "float32", *, device: DeviceLike = "cpu") -> Tensor:
    """A contiguous tensor in new, uncleared memory."""
    return empty_strided(*checked_layout(sizes, None), dtype, device=device)


def empty_strided(
    sizes: Sequence[int], strides: Sequence[int], dtype: Any = "float32", *, device: DeviceLike = "cpu"
) -> Tensor:
    """A tensor in new, uncleared memory that is just large enough for its strides."""
    nbytes = layout.reach(*checked_layout(sizes, strides)) * elements.dtype_of(dtype).itemsize
    return Tensor(Storage.allocate(nbytes, device=device), sizes, dtype, strides=strides)


def from_blob(
    blob: Any,
    sizes: Sequence[int],
    dtype: Any = "float32",
    *,
    strides: Sequence[int] | None = None,
    offset: int = 0,
    device: DeviceLike = "cpu",
    lender: object = None,
    read_only: bool = False,
) -> Tensor:
    """A tensor over an address or any buffer. It never frees the memory, and keeps the buffer and `lender` alive."""
    nbytes = None
    if isinstance(blob, int | np.integer):
        reach = layout.reach(*checked_layout(sizes, strides))
        nbytes = (count_of(offset, "an offset") + reach) * elements.dtype_of(dtype).itemsize if reach else 0
    storage = Storage.borrow(blob, nbytes, device=device, lender=lender, read_only=read_only)
    return Tensor(storage, sizes, dtype, strides=strides, offset=offset)


def from_dlpack(array: Any) -> Tensor:
    """A tensor over the memory of a numpy array, a torch tensor, or anything else that speaks DLPack."""
    if isinstance(array, Tensor):
        return array
    if isinstance(array, np.ndarray):
        return _from_numpy(array)
    if not hasattr(array, "__dlpack__"):
        raise InputError(f"{type(array).__name__} is not an array that speaks DLPack")
    try:
        keeper, address, (kind, index), element, lanes, sizes, strides, read_only = _capsule.unpack(_exported(array))
    except (BufferError, ValueError) as error:
        raise InputError(f"this {type(array).__name__} cannot be shared: {error}") from None
    if kind not in (DLPACK_CPU, DLPACK_CUDA, _DLPACK_PINNED):
        raise UnsupportedError(f"DLPack device type {kind} is not supported")
    if lanes != 1 or element not in elements.FROM_DLPACK:
        raise UnsupportedError(f"DLPack type {element[0]} of {lanes} x {element[1]} bits is not supported")
    device = Device("cuda", index) if kind == DLPACK_CUDA else Device()
    dtype = elements.FROM_DLPACK[element]
    return from_blob(address, sizes, dtype, strides=strides, device=device, lender=keeper, read_only=read_only)


def _exported(array: Any) -> object:
    kind, index = array.__dlpack_device__()
    options = {"stream": _DLPACK_DEFAULT_STREAM} if kind == DLPACK_CUDA else {}
    torch = sys.modules.get("torch")
    with contextlib.ExitStack() as stack:
        if kind == DLPACK_CUDA and torch and isinstance(array, torch.Tensor):
            stack.enter_context(torch.cuda.device(index))  # torch exports only from its current GPU
        try:
            return array.__dlpack__(max_version=(1, 1), **options)
        except TypeError:  # a producer from before DLPack 1.0
            return array.__dlpack__(**options)


def _from_numpy(array: np.ndarray[Any, Any]) -> Tensor:
    """numpy before 2.1 will not export a read-only array through DLPack, so its own interface is used."""
    dtype = elements.dtype_of(array.dtype)
    steps = [stride if size > 1 and array.size else 0 for size, stride in zip(array.shape, array.strides, strict=True)]
    if any(step < 0 or step % dtype.itemsize for step in steps):
        raise UnsupportedError(f"an array with byte strides {list(array.strides)} cannot be shared; copy it first")
    strides = None if array.flags.c_contiguous else [step // dtype.itemsize for step in steps]
    read_only = not array.flags.writeable
    return from_blob(array.ctypes.data, array.shape, dtype, strides=strides, lender=array, read_only=read_only)
