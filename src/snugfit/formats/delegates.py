"""What a delegate's own data says about its arguments."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import NamedTuple

from snugfit.device import Device
from snugfit.errors import InputError, SnugfitError
from snugfit.formats.blob import Span
from snugfit.formats.flat import Decoder, Table, Union
from snugfit.formats.program import Delegate, DelegateCall, Method, Tensor
from snugfit.formats.xnnpack.graph import BACKEND as XNNPACK

XNNPACK_PADDING = 64  # XNNPACK reads past the end of its inputs

_SKIP = "I"  # a field that is not followed
_XNN_TENSOR = Table("a tensor", [_SKIP] * 4 + ["I", "I"], lambda *fields: fields[4:])
_XNN_QUANTIZED = Table("a quantized tensor", [_XNN_TENSOR], lambda tensor: tensor or (0, 0))
_XNN_VALUE = Table("value", [Union((tuple, _XNN_TENSOR), (list, _XNN_QUANTIZED))], lambda value: value)
_XNN_GRAPH = Table("a graph", [_SKIP, _SKIP, [_XNN_VALUE]], lambda *fields: fields[2] or ())
_XNN_INPUT, _XNN_OUTPUT = 1, 2
_VULKAN_GRAPH = Table("a graph", [_SKIP] * 4 + ["[I"], lambda *fields: len(fields[4] or ()))


class Declared(NamedTuple):
    """Positions among a call's arguments. Of any other, the data says nothing."""

    inputs: frozenset[int]
    outputs: frozenset[int]


def arena_padding(method: Method) -> int:
    """Spare bytes that each arena needs at its end."""
    return XNNPACK_PADDING if any("xnnpack" in delegate.backend.lower() for delegate in method.delegates) else 0


def target_device(delegate: Delegate) -> Device | None:
    """None if the delegate names no device, or none that can be read."""
    try:
        return Device.parse(dict(delegate.compile_specs).get("target_device", b"").decode(errors="replace"))
    except InputError:
        return None


def has_misplaced_delegate(method: Method) -> bool:
    """Is some delegate given a tensor that is not on the device which it names?"""
    return any(
        isinstance(value := method.values[arg], Tensor) and value.nbytes and value.device != device
        for chain in method.chains
        for call in chain.instructions
        if isinstance(call, DelegateCall) and (device := target_device(method.delegates[call.delegate]))
        for arg in call.args
    )


def _graph(data: Span, magic: bytes) -> Decoder:
    """Both back ends may put a header before their graph."""
    if data.size >= 18 and data.view()[4:8] == magic:
        data = data.part(*struct.unpack_from("<II", data.view(), 10))
    return Decoder(data, strict=False)


def _xnnpack(data: Span, count: int) -> Declared | None:
    flags = {position: flag & 3 for position, flag in _graph(data, b"XH00").root(_XNN_GRAPH) if flag & 3}
    if not flags or max(flags) >= count:
        return None
    return Declared(*(frozenset(at for at in flags if flags[at] == kind) for kind in (_XNN_INPUT, _XNN_OUTPUT)))


def _vulkan(data: Span, count: int) -> Declared | None:
    outputs: int = _graph(data, b"VH00").root(_VULKAN_GRAPH)
    return Declared(frozenset(), frozenset(range(count - outputs, count))) if 0 < outputs <= count else None


_READERS: dict[str, Callable[[Span, int], Declared | None]] = {XNNPACK: _xnnpack, "VulkanBackend": _vulkan}


def declared_arguments(backend: str, data: Span, count: int) -> Declared | None:
    """Of a call with `count` arguments, if the back end is known and its data can be read."""
    try:
        return _READERS[backend](data, count) if backend in _READERS else None
    except (SnugfitError, IndexError):
        return None
