"""What an Ethos-U delegate needs in RAM, from its Vela stream and its compiler flags."""

from __future__ import annotations

import enum
import re
import struct
from dataclasses import dataclass

from snugfit.formats.program import Delegate, Program
from snugfit.sizes import align_up

ETHOS_U_BACKENDS = ("EthosUBackend", "ArmBackend")  # the second is its name in early releases
STREAM_ALIGNMENT = 16

_BLOCK = struct.Struct("<16sIB11x")  # name, bytes that follow, whether they are only a key into named data
_SIZE = struct.Struct("<I")
_MAX_BLOCKS = 64
_MAX_KEY_BYTES = 4096


class MemoryMode(enum.Enum):
    SRAM_ONLY = "sram_only"  # the network lies in SRAM, with the scratch
    SHARED_SRAM = "shared_sram"
    DEDICATED_SRAM = "dedicated_sram"  # the firmware provides a fast scratch area apart from any pool
    CUSTOM = "custom"  # from the user's own Vela configuration


@dataclass(frozen=True)
class Stream:
    temp_bytes: int  # the scratch that each call takes from the temp allocator
    holds_scratch: bool  # early releases keep it inside the stream, and write to it there
    keys: tuple[str, ...]  # of the blocks that are stored as named data


def read_stream(program: Program, delegate: Delegate) -> Stream | None:
    """None if it is damaged, or of a later format."""
    data = program.delegate_data(delegate).view()
    position, temp_bytes, holds_scratch, keys = 0, None, False, []
    for _ in range(_MAX_BLOCKS):
        start = position + _BLOCK.size
        if start > len(data):
            return None
        padded_name, size, is_key = _BLOCK.unpack_from(data, position)
        name = padded_name.partition(b"\0")[0]
        if (name == b"vela_bin_stream") != (position == 0) or start + size > len(data):
            return None
        if name == b"vela_end_stream":
            return None if temp_bytes is None else Stream(temp_bytes, holds_scratch, tuple(keys))
        if name == b"scratch_size":
            temp_bytes = _SIZE.unpack_from(data, start)[0] if size == _SIZE.size and not is_key else None
        elif name == b"scratch_data":
            temp_bytes, holds_scratch = temp_bytes or 0, True
        elif is_key:
            keys.append(bytes(data[start : start + min(size, _MAX_KEY_BYTES)]).decode(errors="surrogateescape"))
        position = start + align_up(size, STREAM_ALIGNMENT)
    return None


def memory_mode(delegate: Delegate) -> MemoryMode:
    specs = (value for key, value in delegate.compile_specs if key in ("compile_flags", "target"))
    flags = b" ".join(specs).decode(errors="replace").lower()
    if named := re.findall(r"--memory-mode[=\s]+(\S+)", flags):  # of several, Vela obeys the last
        return next((mode for mode in MemoryMode if mode.value in named[-1]), MemoryMode.CUSTOM)
    return MemoryMode.SRAM_ONLY if "ethos-u85" in flags else MemoryMode.SHARED_SRAM


def resident_bytes(program: Program) -> int:
    """Delegate data that cannot stay in flash: the NPU writes to it, or reads it only from SRAM."""
    sizes: dict[tuple[bool, int] | str, int] = {}  # delegates may name the same data
    for delegate in (d for method in program.methods for d in method.delegates if d.backend in ETHOS_U_BACKENDS):
        stream, in_sram = read_stream(program, delegate), memory_mode(delegate) is MemoryMode.SRAM_ONLY
        if in_sram or (stream and stream.holds_scratch):
            sizes[delegate.in_segment, delegate.data_index] = program.delegate_data(delegate).size
        if in_sram and stream:
            sizes.update({key: block.size for key in stream.keys if (block := program.named(key))})
    return sum(align_up(size, STREAM_ALIGNMENT) for size in sizes.values())
