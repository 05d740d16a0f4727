"""Devices, storage, tensors, a memory manager and an executor. Only `load` needs more than numpy.

Strides count elements and are never negative. Quantized dtypes are exported as their integers. A loaded program maps
its host weights, uploads those of each device into one allocation, and copies inputs in. `load` checks a
MemoryManager's buffers for count, size, device, 16-byte alignment and overlap. Resident size has been read only on
Linux.
"""

from snugfit.runtime.allocator import Allocator
from snugfit.runtime.backends.base import Backend, Direction, MemoryInfo, Transfers
from snugfit.runtime.backends.cuda import CudaBackend, CudaStream
from snugfit.runtime.backends.emulated import EmulatedBackend
from snugfit.runtime.backends.registry import get_backend, register_backend
from snugfit.runtime.delegates import DelegateArguments, DelegateInfo, register_delegate
from snugfit.runtime.errors import AccessError, DeviceError, ExecutionError, OutOfMemoryError, PlanViolationError
from snugfit.runtime.factories import empty, empty_strided, from_blob, from_dlpack
from snugfit.runtime.memory import MemoryManager
from snugfit.runtime.method import LoadedMethod
from snugfit.runtime.program import LoadedProgram, load
from snugfit.runtime.storage import Storage
from snugfit.runtime.tensor import Tensor
from snugfit.runtime.tracker import Sample, Tracker, Usage

__all__ = [
    "AccessError",
    "Allocator",
    "Backend",
    "CudaBackend",
    "CudaStream",
    "DelegateArguments",
    "DelegateInfo",
    "DeviceError",
    "Direction",
    "EmulatedBackend",
    "ExecutionError",
    "LoadedMethod",
    "LoadedProgram",
    "MemoryInfo",
    "MemoryManager",
    "OutOfMemoryError",
    "PlanViolationError",
    "Sample",
    "Storage",
    "Tensor",
    "Tracker",
    "Transfers",
    "Usage",
    "empty",
    "empty_strided",
    "from_blob",
    "from_dlpack",
    "get_backend",
    "load",
    "register_backend",
    "register_delegate",
]
