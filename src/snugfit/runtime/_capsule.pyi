from collections.abc import Sequence

def pack(
    owner: object,
    address: int,
    device: tuple[int, int],
    dtype: tuple[int, int],
    sizes: Sequence[int],
    strides: Sequence[int],
    read_only: bool,
    versioned: bool,
    /,
) -> object:
    """A DLPack capsule that keeps `owner` alive. `dtype` is (code, bits)."""

def mark_copied(capsule: object, /) -> None:
    """Tell the consumer of a versioned capsule that the memory is its own."""

def unpack(
    capsule: object, /
) -> tuple[object, int, tuple[int, int], tuple[int, int], int, list[int], list[int] | None, bool]:
    """Consume a capsule: (what keeps the memory alive, address, device, dtype, lanes, sizes, strides, read-only)."""
