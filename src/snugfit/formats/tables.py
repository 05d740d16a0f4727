"""Which slot of which table holds each part of a Program."""

from __future__ import annotations

from dataclasses import replace
from operator import attrgetter
from typing import Any, TypeVar

from snugfit import dtypes
from snugfit.device import CPU, Device
from snugfit.errors import InputError, UnsupportedError
from snugfit.formats import limits
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.flat import Table, Union, unwrapped, wrapped

T = TypeVar("T")


def required(value: T | None, what: str) -> T:
    if value is None:
        raise InputError(f"{what} is missing; the file is damaged")
    return value


def _known(code: int, count: int, what: str) -> int:
    if not 0 <= code < count:
        raise UnsupportedError(f"it has a {what} ({code}) that this snugfit does not know")
    return code


def dtype_of(code: int) -> dtypes.DType:
    if code not in dtypes.BY_CODE:
        raise UnsupportedError(f"it has an element type ({code}) that this snugfit does not know")
    return dtypes.BY_CODE[code]


def _device(code: int, index: int) -> Device:
    if not code and not index:
        return CPU
    return Device(p.DEVICE_TYPES[_known(code, len(p.DEVICE_TYPES), "device type")], index)


def _device_fields(device: Device) -> tuple[int, int]:
    if device.type not in p.DEVICE_TYPES or device.index > 127:
        raise UnsupportedError(f"a .pte can name only cpu and cuda:0 to cuda:127, not {device}")
    return p.DEVICE_TYPES.index(device.type), device.index


def _tensor(*fields: Any) -> p.Tensor:
    code, storage_offset, sizes, dim_order, requires_grad, data_index, allocation, layout, dynamism, info = fields
    limits.check_limit(len(sizes or ()), limits.MAX_RANK, "dimensions in one tensor")  # before they are multiplied
    return p.Tensor(
        dtype_of(code),
        required(sizes, "a tensor's shape"),
        required(dim_order, "a tensor's dim order"),
        allocation,
        data_index,
        _known(dynamism, 3, "kind of shape"),
        info,
        bool(requires_grad),
        layout,
        storage_offset,
    )


_TENSOR_FIELDS = attrgetter(
    *("dtype.code", "storage_offset", "sizes", "dim_order", "requires_grad"),
    *("data_index", "allocation", "layout", "dynamism", "info"),
)


def _method(*fields: Any) -> p.Method:
    name, containers, values, inputs, outputs, chains, operators, delegates, sizes, devices = fields
    return p.Method(
        required(name, "a method's name"),
        required(values, "a method's value table"),
        inputs or (),
        outputs or (),
        required(chains, "a method's instructions"),
        operators or (),
        delegates or (),
        sizes or (),
        devices,
        containers,
    )


def _method_fields(m: p.Method) -> tuple[Any, ...]:
    head = (m.name, m.containers, m.values, m.inputs, m.outputs)
    return (*head, m.chains, m.operators, m.delegates, m.arena_sizes, m.arena_devices)


def _delegate(backend: str | None, data: tuple[int, int] | None, specs: Any) -> p.Delegate:
    location, index = required(data, "a delegate's data")
    in_segment = bool(_known(location, 2, "place for delegate data"))
    return p.Delegate(required(backend, "a delegate's name"), index, in_segment, specs or ())


def _literal(kind: Any, field: str, convert: Any) -> tuple[type, Table]:
    return kind, Table(
        kind.__name__, [field], lambda value: kind(convert(value)), lambda item: (item.value,), repeats="d" not in field
    )


def _index_list(kind: Any, field: str) -> tuple[type, Table]:
    return kind, Table(kind.__name__, [field], lambda items: kind(items or ()), lambda item: (item.items,))


def _wrapper(name: str, field: Any, absent: Any = None) -> Table:
    return Table(
        name, [field], unwrapped if absent is None else lambda inner: absent if inner is None else inner, wrapped
    )


_ALLOCATION = Table(
    "an allocation",
    "III",
    lambda mem_id, low, high: p.Allocation(mem_id, low | high << 32),
    lambda a: (a.mem_id, a.offset & 0xFFFF_FFFF, a.offset >> 32),
    repeats=True,
)
_TENSOR_INFO = Table(
    "a tensor's extra info",
    ["Q", "text", "b", "b", "b"],
    lambda segment, name, location, *device: p.TensorInfo(
        segment, name, bool(_known(location, 2, "place for tensor data")), _device(*device)
    ),
    lambda i: (i.mutable_segment, i.name, i.external, *_device_fields(i.device)),
)
_TENSOR = Table(
    "a tensor",
    ["b", "i", "[i", "[B", "?", "I", _ALLOCATION, "b", "b", _TENSOR_INFO],
    _tensor,
    _TENSOR_FIELDS,
    repeats=True,
)
_VALUE = _wrapper(
    "value",
    Union(
        (p.Null, Table("Null", [], p.Null, lambda _: ())),
        _literal(p.Int, "q", int),
        _literal(p.Bool, "?", bool),
        _literal(p.Double, "d", float),
        (p.Tensor, _TENSOR),
        _literal(p.String, "text", lambda text: text or ""),
        _index_list(p.IntList, "[q"),
        _literal(p.DoubleList, "[d", lambda items: items or ()),
        _literal(p.BoolList, "[?", lambda items: items or ()),
        _index_list(p.TensorList, "[i"),
        _index_list(p.OptionalTensorList, "[i"),
    ),
)
_VALUE = replace(_VALUE, limit=(limits.MAX_VALUES, "values"))
_KERNEL_CALL = Table("a call", ["i", "[i"], lambda i, a: p.KernelCall(i, a or ()), attrgetter("operator", "args"))
_DELEGATE_CALL = Table(
    "a delegate call", ["i", "[i"], lambda i, a: p.DelegateCall(i, a or ()), attrgetter("delegate", "args")
)
_INSTRUCTION = _wrapper(
    "instruction",
    Union(
        (p.KernelCall, _KERNEL_CALL),
        (p.DelegateCall, _DELEGATE_CALL),
        (p.Move, Table("a move", "ii", p.Move, lambda m: (m.source, m.destination))),
        (p.JumpFalse, Table("a jump", "ii", p.JumpFalse, lambda j: (j.condition, j.destination))),
        (p.Free, Table("a free", "i", p.Free, lambda f: (f.value,))),
    ),
)
_INSTRUCTION = replace(_INSTRUCTION, limit=(limits.MAX_INSTRUCTIONS, "instructions"))
_FRAME = Table("a frame", ["text", "i", "text", "text"], p.Frame, lambda f: (f.filename, f.line, f.function, f.context))
_CHAIN = Table(
    "a chain",
    ["[i", "[i", [_INSTRUCTION], [_wrapper("a stack trace", [_FRAME], ())]],
    lambda inputs, outputs, instructions, trace: p.Chain(instructions or (), inputs or (), outputs or (), trace),
    lambda c: (c.inputs, c.outputs, c.instructions, c.stacktrace),
)
_OPERATOR = Table(
    "an operator",
    ["text", "text"],
    lambda name, overload: p.Operator(required(name, "an operator's name"), overload or ""),
    lambda o: (o.name, o.overload),
)
_COMPILE_SPEC = Table("a compile spec", ["text", "bytes"], lambda key, value: (key or "", value or b""))
_DELEGATE = Table(
    "a delegate",
    ["text", Table("a delegate's data", "bI"), [_COMPILE_SPEC]],
    _delegate,
    lambda d: (d.backend, (d.in_segment, d.data_index), d.compile_specs),
)
_ARENA_DEVICE = Table(
    "an arena's device",
    "ibb",
    lambda mem_id, *device: (mem_id, _device(*device)),
    lambda entry: (entry[0], *_device_fields(entry[1])),
)
_CONTAINERS = Table("a method's containers", ["text", "text"])
_METHOD = Table(
    "a method",
    ["text", _CONTAINERS, [_VALUE], "[i", "[i", [_CHAIN], [_OPERATOR], [_DELEGATE], "[q", [_ARENA_DEVICE]],
    _method,
    _method_fields,
    limit=(limits.MAX_METHODS, "methods"),
)
_INLINE = _wrapper("inline data", "blob", Span.of(b""))
_SUBSEGMENTS = Table(
    "a segment's offsets", ["I", "[Q"], lambda i, at: p.Subsegments(i, at or ()), lambda s: (s.segment, s.offsets)
)
_NAMED_DATA = Table("named data", ["text", "I"], lambda key, segment: (key or "", segment))

VERSION = _wrapper("the version", "I")  # the first field of both kinds of file
SEGMENT = Table("a segment", "QQ")
PROGRAM = Table(
    "the program", ["I", [_METHOD], [_INLINE], [_INLINE], [SEGMENT], _SUBSEGMENTS, [_SUBSEGMENTS], [_NAMED_DATA]]
)
