"""What the data of CUDA delegates says about their memory. Damaged data gives None."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from snugfit.formats.program import Delegate, Program

CUDA = "CudaBackend"

_CUDA_MAGIC = b"ETCUDAFQN3"
_CUDA_ENTRY = struct.Struct("<QiiqI")  # bytes, dtype, device type, storage offset, rank
_LENGTH = struct.Struct("<I")
_MAX_KEY_BYTES = 4096


@dataclass(frozen=True)
class CudaWeight:
    key: str
    size: int | None  # None: only the named data says
    on_device: bool = True


def cuda_weights(program: Program, delegate: Delegate) -> tuple[CudaWeight, ...] | None:
    data = program.delegate_data(delegate).view()
    if data[: len(_CUDA_MAGIC)] == _CUDA_MAGIC:
        try:
            return _listed_weights(data)
        except struct.error:
            return None
    # The older form is two lines: the keys of the library, and of one blob with all weights.
    lines = bytes(data[:_MAX_KEY_BYTES]).decode(errors="surrogateescape").splitlines()
    return (CudaWeight(lines[1], None),) if len(lines) == 2 and lines[1].endswith("_weights_blob") else None


def _listed_weights(data: memoryview) -> tuple[CudaWeight, ...] | None:
    position = len(_CUDA_MAGIC)

    def read(layout: struct.Struct) -> tuple[int, ...]:
        nonlocal position
        position += layout.size
        return layout.unpack_from(data, position - layout.size)

    def text() -> str:
        nonlocal position
        (length,) = read(_LENGTH)
        start, position = position, position + length
        return bytes(data[start : start + min(length, _MAX_KEY_BYTES)]).decode(errors="surrogateescape")

    text()  # the library's key
    weights = []
    for _ in range(read(_LENGTH)[0]):
        text()  # the name in the model
        key = text()
        size, _, device_type, _, rank = read(_CUDA_ENTRY)
        position += 16 * rank
        weights.append(CudaWeight(key, size, on_device=device_type != 0))
    return tuple(weights) if position == len(data) else None
