"""The element types that a program's tensors can have."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class DType:
    """An element type: its name as torch spells it, its number in a file, and its size in bytes."""

    name: str
    code: int
    itemsize: int

    def __hash__(self) -> int:
        return self.code

    def __str__(self) -> str:
        return self.name


DTYPES = tuple(
    DType(*row)
    for row in (
        ("uint8", 0, 1),
        ("int8", 1, 1),
        ("int16", 2, 2),
        ("int32", 3, 4),
        ("int64", 4, 8),
        ("float16", 5, 2),
        ("float32", 6, 4),
        ("float64", 7, 8),
        ("complex32", 8, 4),
        ("complex64", 9, 8),
        ("complex128", 10, 16),
        ("bool", 11, 1),
        ("qint8", 12, 1),
        ("quint8", 13, 1),
        ("qint32", 14, 4),
        ("bfloat16", 15, 2),
        ("quint4x2", 16, 1),
        ("quint2x4", 17, 1),
        ("bits16", 22, 2),
        ("float8_e5m2", 23, 1),
        ("float8_e4m3fn", 24, 1),
        ("float8_e5m2fnuz", 25, 1),
        ("float8_e4m3fnuz", 26, 1),
        ("uint16", 27, 2),
        ("uint32", 28, 4),
        ("uint64", 29, 8),
    )
)
BY_CODE = {dtype.code: dtype for dtype in DTYPES}
BY_NAME = {dtype.name: dtype for dtype in DTYPES}
