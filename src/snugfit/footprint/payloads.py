"""What the data of Ethos-U and CUDA delegates says about their memory. Damaged data gives None."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from snugfit.pte.program import Delegate, Program
from snugfit.sizes import align_up

ETHOS_U = "EthosUBackend"
CUDA = "CudaBackend"

_VELA_BLOCK = struct.Struct("<16sIB11x")  # name, bytes that follow, whether they are only a key into named data
_MAX_VELA_BLOCKS = 64
_CUDA_MAGIC = b"ETCUDAFQN3"
_CUDA_ENTRY = struct.Struct("<QiiqI")  # bytes, dtype, device type, storage offset, rank
_LENGTH = struct.Struct("<I")
_MAX_KEY_BYTES = 4096


def ethos_u_scratch(program: Program, delegate: Delegate) -> int | None:
    """The block that each call takes from the temp allocator."""
    data = program.delegate_data(delegate).view()
    position, scratch = 0, None
    for _ in range(_MAX_VELA_BLOCKS):
        start = position + _VELA_BLOCK.size
        if start > len(data):
            return None
        padded_name, size, is_key = _VELA_BLOCK.unpack_from(data, position)
        name = padded_name.partition(b"\0")[0]
        if (name == b"vela_bin_stream") != (position == 0) or start + size > len(data):
            return None
        if name == b"vela_end_stream":
            return scratch
        if name == b"scratch_size":
            scratch = _LENGTH.unpack_from(data, start)[0] if size == _LENGTH.size and not is_key else None
        elif name == b"scratch_data":  # early releases stored the whole block, as zeros
            scratch = size
        position = start + align_up(size, 16)
    return None


def uses_dedicated_sram(delegate: Delegate) -> bool:
    """Was it compiled for an Ethos-U with a fast scratch area, which the firmware provides apart from any pool?"""
    return any(b"memory-mode=dedicated_sram" in value.lower() for _, value in delegate.compile_specs)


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
