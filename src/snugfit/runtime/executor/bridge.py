"""The runtime's memory, as torch tensors."""

from __future__ import annotations

from typing import Any

import torch

from snugfit.device import Device
from snugfit.dtypes import BY_CODE, DType
from snugfit.errors import InputError, UnsupportedError
from snugfit.runtime import _capsule, elements
from snugfit.runtime.errors import DeviceError
from snugfit.runtime.tensor import DLPACK_CPU, DLPACK_CUDA, Tensor


def torch_dtype(dtype: DType) -> Any:
    return getattr(torch, elements.STORED_AS.get(dtype.name, dtype.name))


def dtype_argument(code: int) -> Any:
    """What a ScalarType argument means."""
    if code not in BY_CODE:
        raise InputError(f"{code} is not the number of an element type")
    return getattr(torch, BY_CODE[code].name)


def as_torch(tensor: Tensor) -> Any:
    """Each gets a torch storage of exactly its own bytes, which no kernel can then grow over its neighbours."""
    device, address = tensor.storage.backend.kernel_address(tensor.address)
    _check_reachable(device)
    if not tensor.numel:
        return torch.empty_strided(tensor.sizes, tensor.strides, dtype=torch_dtype(tensor.dtype), device=str(device))
    where = (DLPACK_CPU, 0) if device.is_cpu else (DLPACK_CUDA, device.index)
    lease, dtype = tensor.storage._hold(), elements.to_dlpack(tensor.dtype)
    return torch.from_dlpack(_capsule.pack(lease, address, where, dtype, tensor.sizes, tensor.strides, False, False))


def _check_reachable(device: Device) -> None:
    if device.is_cpu:
        return
    if device.type != "cuda":
        raise UnsupportedError(f"kernels run on cpu and cuda, not on {device}")
    if not torch.cuda.is_available():
        raise DeviceError(f"torch {torch.__version__} cannot use {device}; install a CUDA build, or use --emulate")
