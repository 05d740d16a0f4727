"""The format's element types, as numpy and DLPack spell them."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from snugfit.dtypes import BY_NAME, DTYPES, DType
from snugfit.errors import InputError, suggest

# Neither numpy nor DLPack has these, so they travel as the integers that they are stored in.
STORED_AS = {
    "qint8": "int8",
    "quint8": "uint8",
    "qint32": "int32",
    "quint4x2": "uint8",
    "quint2x4": "uint8",
    "bits16": "uint16",
}
_DLPACK_CODES = {
    "int": 0,
    "uint": 1,
    "float": 2,
    "bfloat": 4,
    "complex": 5,
    "bool": 6,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
}
_NOT_IN_NUMPY = ("bfloat16", "complex32", "float8")


def dtype_of(dtype: Any) -> DType:
    """From a DType, a name, or a numpy or torch dtype."""
    if isinstance(dtype, DType):
        return dtype
    name = str(dtype).removeprefix("torch.")
    if isinstance(dtype, type):
        with contextlib.suppress(TypeError):
            name = str(np.dtype(dtype))
    if name not in BY_NAME:
        raise InputError(f"{name!r} is not an element type{suggest(name, BY_NAME)}")
    return BY_NAME[name]


def to_numpy(dtype: DType) -> np.dtype[Any] | None:
    return None if dtype.name.startswith(_NOT_IN_NUMPY) else np.dtype(STORED_AS.get(dtype.name, dtype.name))


def to_dlpack(dtype: DType) -> tuple[int, int]:
    """The type's code and bits."""
    name = STORED_AS.get(dtype.name, dtype.name)
    return _DLPACK_CODES[name if name in _DLPACK_CODES else name.rstrip("0123456789")], 8 * dtype.itemsize


FROM_DLPACK = {to_dlpack(dtype): dtype for dtype in DTYPES if dtype.name not in STORED_AS}
