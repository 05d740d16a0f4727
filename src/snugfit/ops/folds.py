"""Work on constants whose result is the same on every machine, as bytes that are made when the file is written."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugfit.formats import paged
from snugfit.formats.blob import CHUNK, Blob, Computed, Span
from snugfit.formats.constants import Constant
from snugfit.formats.limits import MAX_BYTES
from snugfit.formats.program import Tensor
from snugfit.ops.facts import SHAPE, is_contiguous
from snugfit.ops.record import Operator

Array = NDArray[Any]

_NUMPY_TYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"}
_RAW_BYTES = (1, 2, 4, 8)
_MOST_AXES = 16  # the runtime's limit; NumPy's is higher


@dataclass(frozen=True)
class Input:
    constant: Constant
    offset: int
    tensor: Tensor


def may_fold(record: Operator, args: Sequence[Any]) -> bool:
    """As far as the arguments' descriptions show."""
    rule = record.fold
    if not rule or not record.accepts(args):
        return False
    tensors = [
        (role, member)
        for arg, role in zip(args, record.arguments.roles, strict=False)
        for member in (arg if type(arg) is tuple else (arg,))
        if isinstance(member, Tensor)
    ]
    if not all(_numpy_holds(tensor) and (rule.any_dim_order or is_contiguous(tensor)) for _, tensor in tensors):
        return False
    dtypes = {tensor.dtype for role, tensor in tensors if role != SHAPE}
    if rule.moves:
        return len(dtypes) == 1 and dtypes.pop().itemsize in _RAW_BYTES
    return all(dtype.name in _NUMPY_TYPES for dtype in dtypes)


def _numpy_holds(tensor: Tensor) -> bool:
    """It minds the other sizes even of an empty array."""
    return len(tensor.sizes) <= _MOST_AXES and math.prod(filter(None, tensor.sizes)) <= MAX_BYTES


def evaluate(record: Operator, inputs: Sequence[Any], result: Tensor) -> Array | None:
    """The result, indexed as its shape says, of a call that `may_fold`. A move is given unsigned integers."""
    assert record.fold
    found = record.arguments.call(record.fold.array, (*inputs, result), np=np)
    if found is None or (array := np.asarray(found)).shape != result.sizes:
        return None
    return array if record.fold.moves or array.dtype == result.dtype.name else None


def folded_bytes(record: Operator, inputs: tuple[Any, ...], result: Tensor) -> Blob | None:
    """None if the call cannot be folded exactly. `inputs` are Inputs, literals and tuples of these."""
    moves = bool(record.fold and record.fold.moves)

    def in_memory_order(*, mapped: bool = False) -> Array:
        array = evaluate(record, _arrays(inputs, raw=moves, mapped=mapped), result)
        assert array is not None
        return array.transpose(result.dim_order)

    def produce() -> Iterator[bytes]:
        first = inputs[0]
        source = first.constant.data if isinstance(first, Input) else None
        if moves and isinstance(source, Span) and first.tensor.nbytes > paged.BLOCK:
            view = in_memory_order(mapped=True)
            if np.may_share_memory(view, paged.mapped(source)):
                return paged.Paged(source, view).chunks()
        return _chunks(in_memory_order())

    is_exact = evaluate(record, _arrays(inputs, raw=moves, hollow=moves), result) is not None
    return Computed(result.nbytes, produce) if is_exact else None


def _arrays(args: tuple[Any, ...], *, raw: bool, hollow: bool = False, mapped: bool = False) -> list[Any]:
    """A `hollow` array has the shape and no data, which is enough to try a move."""

    def convert(arg: Any) -> Any:
        if type(arg) is tuple:
            return [convert(member) for member in arg]
        if not isinstance(arg, Input):
            return arg
        tensor, data = arg.tensor, arg.constant.data
        if hollow:
            return np.ndarray(tensor.sizes, np.uint8, b"\0", strides=(0,) * len(tensor.sizes))
        source = data.part(arg.offset, tensor.nbytes) if isinstance(data, Span) else data
        buffer = source.view() if mapped and isinstance(source, Span) else _gathered(source)
        dtype = np.dtype(f"u{tensor.dtype.itemsize}") if raw else np.dtype(tensor.dtype.name)
        flat = np.frombuffer(buffer, dtype, tensor.nbytes // dtype.itemsize, 0 if source is not data else arg.offset)
        return flat.reshape([tensor.sizes[dim] for dim in tensor.dim_order]).transpose(np.argsort(tensor.dim_order))

    return [convert(arg) for arg in args]


def _gathered(blob: Blob) -> bytearray:
    buffer = bytearray()
    for chunk in blob.chunks():
        buffer += chunk
    return buffer


def _chunks(array: Array) -> Iterator[bytes]:
    if array.nbytes <= CHUNK:
        yield array.tobytes()
    elif (rows := CHUNK // (array.nbytes // len(array))) == 0:
        for row in array:
            yield from _chunks(row)
    else:
        for start in range(0, len(array), rows):
            yield array[start : start + rows].tobytes()
