"""The result of a fold as bytes that are only worked out when the file is written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from snugfit.formats import paged
from snugfit.formats.blob import CHUNK, Blob, Computed, Span
from snugfit.formats.constants import Constant
from snugfit.formats.program import Tensor
from snugfit.ops import folds


@dataclass(frozen=True)
class Input:
    constant: Constant
    offset: int
    tensor: Tensor


def folded_bytes(name: str, result: Tensor, args: tuple[Any, ...]) -> Blob | None:
    """None if the call cannot be folded exactly. `args` are Inputs, literals and tuples of these."""
    moves = name in folds.MOVES

    def produce() -> Iterator[bytes]:
        source = args[0].constant.data if isinstance(args[0], Input) else None
        if moves and isinstance(source, Span) and args[0].tensor.nbytes > paged.BLOCK:
            view = folds.evaluate(name, result, _arrays(args, raw=True, mapped=True)).transpose(result.dim_order)
            if np.may_share_memory(view, paged.mapped(source)):
                return paged.Paged(source, view).chunks()
        return _chunks(folds.evaluate(name, result, _arrays(args, raw=moves)).transpose(result.dim_order))

    try:
        folds.evaluate(name, result, _arrays(args, raw=moves, hollow=moves))
    except folds.NotFoldable:
        return None
    return Computed(result.nbytes, produce)


def _arrays(args: tuple[Any, ...], *, raw: bool, hollow: bool = False, mapped: bool = False) -> list[Any]:
    """A `hollow` array has the shape and no data, which is enough to try a move."""

    def convert(arg: Any) -> Any:
        if type(arg) is tuple:
            return [convert(member) for member in arg]
        if not isinstance(arg, Input):
            return arg
        tensor, data = arg.tensor, arg.constant.data
        if hollow:
            return np.broadcast_to(np.uint8(0), tensor.sizes)
        source = data.part(arg.offset, tensor.nbytes) if isinstance(data, Span) else data
        buffer = source.view() if mapped and isinstance(source, Span) else _gathered(source)
        dtype = np.dtype(f"u{tensor.dtype.itemsize}") if raw else folds.numpy_type(tensor)
        flat = np.frombuffer(buffer, dtype, tensor.nbytes // dtype.itemsize, 0 if source is not data else arg.offset)
        return flat.reshape([tensor.sizes[dim] for dim in tensor.dim_order]).transpose(np.argsort(tensor.dim_order))

    return [convert(arg) for arg in args]


def _gathered(blob: Blob) -> bytearray:
    buffer = bytearray()
    for chunk in blob.chunks():
        buffer += chunk
    return buffer


def _chunks(array: folds.Array) -> Iterator[bytes]:
    if array.nbytes <= CHUNK:
        yield array.tobytes()
    elif (rows := CHUNK // (array.nbytes // len(array))) == 0:
        for row in array:
            yield from _chunks(row)
    else:
        for start in range(0, len(array), rows):
            yield array[start : start + rows].tobytes()
