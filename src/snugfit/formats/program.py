"""A program as plain data. Numbers in instructions and lists are indices into the method's `values`."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from functools import cached_property

from snugfit.device import CPU, Device
from snugfit.dtypes import DType
from snugfit.errors import InputError
from snugfit.formats.blob import Blob, Span

STATIC, DYNAMIC_BOUND, DYNAMIC_UNBOUND = 0, 1, 2
DEVICE_TYPES = ("cpu", "cuda")  # by their number in a file


@dataclass(frozen=True, slots=True)
class Allocation:
    mem_id: int
    offset: int


@dataclass(frozen=True, slots=True)
class TensorInfo:
    mutable_segment: int = 0
    name: str | None = None
    external: bool = False
    device: Device = CPU


class _Sized:
    """A slot that is no field, so that `replace` and comparisons pass it by."""

    __slots__ = ("nbytes",)
    nbytes: int


@dataclass(frozen=True, slots=True)
class Tensor(_Sized):
    """With a dynamic shape, `sizes` are upper bounds."""

    dtype: DType
    sizes: tuple[int, ...]
    dim_order: tuple[int, ...]
    allocation: Allocation | None = None
    data_index: int = 0  # into the constants, or if planned into the initial states; 0 is none
    dynamism: int = STATIC
    info: TensorInfo | None = None
    requires_grad: bool = False
    layout: int = 0
    storage_offset: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "nbytes", math.prod(self.sizes) * self.dtype.itemsize)

    def __reduce__(self) -> tuple[type[Tensor], tuple[object, ...]]:
        return Tensor, tuple(getattr(self, field.name) for field in fields(self))

    def __hash__(self) -> int:
        """Of the fields that tell most tensors apart, with no call to another class's hash."""
        place, info = self.allocation, self.info
        return hash((self.sizes, self.data_index, place and place.offset, info and info.name))

    @property
    def device(self) -> Device:
        return self.info.device if self.info else CPU

    @property
    def name(self) -> str | None:
        return (self.info.name or None) if self.info else None

    @property
    def is_external(self) -> bool:
        return self.info is not None and self.info.external

    @property
    def is_constant(self) -> bool:
        return self.allocation is None and (self.data_index > 0 or self.is_external)

    @property
    def is_initialised(self) -> bool:
        """Planned, and filled when the method loads."""
        return self.allocation is not None and (self.data_index > 0 or self.is_external)

    @property
    def is_static(self) -> bool:
        return self.dynamism == STATIC

    def placed(self, allocation: Allocation | None, data_index: int) -> Tensor:
        """The same tensor with its bytes elsewhere. Several times as quick as `dataclasses.replace`."""
        rest = (self.dynamism, self.info, self.requires_grad, self.layout, self.storage_offset)
        return Tensor(self.dtype, self.sizes, self.dim_order, allocation, data_index, *rest)

    def describe(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.sizes))}]{'' if self.is_static else ' at most'}"


@dataclass(frozen=True, slots=True)
class Null:
    pass


@dataclass(frozen=True, slots=True)
class Int:
    value: int


@dataclass(frozen=True, slots=True)
class Bool:
    value: bool


@dataclass(frozen=True, slots=True)
class Double:
    value: float


@dataclass(frozen=True, slots=True)
class String:
    value: str


@dataclass(frozen=True, slots=True)
class DoubleList:
    value: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class BoolList:
    value: tuple[bool, ...]


@dataclass(frozen=True, slots=True)
class IntList:
    items: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class TensorList:
    items: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class OptionalTensorList:
    items: tuple[int, ...]  # -1 is None


Literal = Int | Bool | Double | String | DoubleList | BoolList
IndexList = IntList | TensorList | OptionalTensorList
Value = Null | Literal | IndexList | Tensor


@dataclass(frozen=True, slots=True)
class KernelCall:
    operator: int
    args: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class DelegateCall:
    delegate: int
    args: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Move:
    source: int
    destination: int


@dataclass(frozen=True, slots=True)
class JumpFalse:
    condition: int
    destination: int  # an instruction


@dataclass(frozen=True, slots=True)
class Free:
    value: int


Instruction = KernelCall | DelegateCall | Move | JumpFalse | Free


@dataclass(frozen=True, slots=True)
class Frame:
    filename: str | None
    line: int
    function: str | None
    context: str | None


@dataclass(frozen=True)
class Chain:
    instructions: tuple[Instruction, ...]
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    stacktrace: tuple[tuple[Frame, ...], ...] | None = None  # one entry an instruction


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    overload: str = ""

    def __str__(self) -> str:
        return f"{self.name}.{self.overload}" if self.overload else self.name


@dataclass(frozen=True)
class Delegate:
    backend: str
    data_index: int
    in_segment: bool = True  # otherwise `data_index` counts in `Program.inline_delegate_data`
    compile_specs: tuple[tuple[str, bytes], ...] = ()


@dataclass(frozen=True)
class Method:
    name: str
    values: tuple[Value, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    chains: tuple[Chain, ...]
    operators: tuple[Operator, ...]
    delegates: tuple[Delegate, ...] = ()
    arena_sizes: tuple[int, ...] = (0,)  # by mem_id; entry 0 is unused
    arena_devices: tuple[tuple[int, Device], ...] | None = None  # sparse: (mem_id, device)
    containers: tuple[str | None, str | None] | None = None  # how inputs and outputs nest in Python

    @property
    def instruction_count(self) -> int:
        return sum(len(chain.instructions) for chain in self.chains)

    @property
    def mem_ids(self) -> range:
        return range(1, len(self.arena_sizes))

    def arena_device(self, mem_id: int) -> Device:
        return next((device for index, device in self.arena_devices or () if index == mem_id), CPU)


@dataclass(frozen=True)
class Subsegments:
    """Where each tensor's data starts within one segment. Entry 0 is unused."""

    segment: int
    offsets: tuple[int, ...]


@dataclass(frozen=True)
class Program:
    methods: tuple[Method, ...]
    segments: tuple[Blob, ...] = ()
    constant_segment: Subsegments | None = None
    mutable_segments: tuple[Subsegments, ...] | None = None
    named_data: tuple[tuple[str, int], ...] | None = None  # (key, segment)
    inline_constants: tuple[Blob, ...] = ()  # how early releases stored constants
    inline_delegate_data: tuple[Blob, ...] = ()
    version: int = 0
    # A file does not record its alignments; these are the largest that its layout is consistent with.
    segment_alignment: int = 128
    inline_alignment: int = 16  # of all inline data; each kind may have more
    unknown: tuple[str, ...] = ()  # what the file holds that was not understood; such a program is never written
    inline_constant_alignment: int = 16
    inline_delegate_alignment: int = 16

    def constant(self, tensor: Tensor) -> Span:
        """The data of a constant that is stored in the file."""
        table = self.constant_segment
        if table and table.offsets:
            return self._subsegment(table, tensor)
        if tensor.data_index >= len(self.inline_constants):
            raise InputError(f"constant {tensor.data_index} is not in the file")
        return _part(self.inline_constants[tensor.data_index], 0, tensor)

    def initial_state(self, tensor: Tensor) -> Span:
        """The data that the runtime copies into a planned tensor; it always looks in the first mutable segment."""
        if not self.mutable_segments:
            raise InputError(f"initial state {tensor.data_index} is not in the file")
        return self._subsegment(self.mutable_segments[0], tensor)

    def delegate_data(self, delegate: Delegate) -> Span:
        return _span((self.segments if delegate.in_segment else self.inline_delegate_data)[delegate.data_index])

    def named(self, key: str) -> Span | None:
        return _span(self.segments[self._named[key]]) if key in self._named else None

    @cached_property
    def _named(self) -> dict[str, int]:
        return dict(reversed(self.named_data or ()))  # of equal keys, the runtime finds the first

    def _subsegment(self, table: Subsegments, tensor: Tensor) -> Span:
        if tensor.data_index >= len(table.offsets) or table.segment >= len(self.segments):
            raise InputError(f"tensor data {tensor.data_index} is not in the file")
        return _part(self.segments[table.segment], table.offsets[tensor.data_index], tensor)


def _span(blob: Blob) -> Span:
    return blob if isinstance(blob, Span) else Span.of(blob.read())


def _part(blob: Blob, offset: int, tensor: Tensor) -> Span:
    if offset + tensor.nbytes > blob.size:
        raise InputError(f"tensor data {tensor.data_index} ({tensor.describe()}) runs past the end of its segment")
    return _span(blob).part(offset, tensor.nbytes)
