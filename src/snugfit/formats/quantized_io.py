"""The record, in a program's own file, of the inputs and outputs that `--int8-io` turned into integers.

Each is the key of an empty entry of named data. The runtime never looks it up, so it costs no RAM, and with no bytes of
its own it needs no padding. ExecuTorch's convention of five constant methods a tensor would count as methods to load.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from snugfit.errors import InputError
from snugfit.formats import program as p
from snugfit.formats.blob import Span

PREFIX = "snugfit.quantized_io:"
RANGES = {"int8": (-128, 127), "uint8": (0, 255), "int16": (-32768, 32767), "uint16": (0, 65535)}
_STORED = ("method", "kind", "index", "scale", "zero_point", "quant_min", "quant_max")
_TYPES = [str, str, int, float, int, int, int]


@dataclass(frozen=True)
class QuantizedTensor:
    """An input or output that holds integers. Each stands for the real number `(q - zero_point) * scale`.

    For an input, the caller works out `round(x / scale) + zero_point` and clamps it to `quant_min` and `quant_max`.
    """

    method: str
    kind: str  # "input" or "output"
    index: int
    dtype: str
    scale: float
    zero_point: int
    quant_min: int
    quant_max: int
    shape: tuple[int, ...]  # the upper bounds, if it is dynamic
    dim_order: tuple[int, ...]  # its dims as they lie in memory, outermost first


def quantized_io(program: p.Program) -> tuple[QuantizedTensor, ...]:
    """By method, inputs first. Raise InputError if the record does not fit the program."""
    found = [_decoded(program, key) for key, _ in program.named_data or () if key.startswith(PREFIX)]
    if len({(each.method, each.kind, each.index) for each in found}) < len(found):
        raise InputError("it records two scales for one input or output; the file is damaged")
    names = [method.name for method in program.methods]
    return tuple(sorted(found, key=lambda each: (names.index(each.method), each.kind, each.index)))


def newly_quantized(new: p.Program, old: p.Program) -> list[QuantizedTensor]:
    """The record of the others is named data of the original, which must stay as it is."""
    before = {(each.method, each.kind, each.index) for each in quantized_io(old)}
    return [each for each in quantized_io(new) if (each.method, each.kind, each.index) not in before]


def with_record(program: p.Program, tensors: Iterable[QuantizedTensor]) -> p.Program:
    stored = ({name: getattr(tensor, name) for name in _STORED} for tensor in tensors)
    keys = [(PREFIX + json.dumps(fields, separators=(",", ":")), len(program.segments)) for fields in stored]
    if not keys:
        return program
    return replace(program, segments=(*program.segments, Span.of(b"")), named_data=(*(program.named_data or ()), *keys))


def _decoded(program: p.Program, key: str) -> QuantizedTensor:
    damaged = InputError("its record of quantized inputs and outputs does not fit the program; the file is damaged")
    try:
        stored = json.loads(key.removeprefix(PREFIX))
        fields = {name: stored[name] for name in _STORED}
    except (ValueError, LookupError, TypeError, RecursionError):
        raise damaged from None
    method = next((method for method in program.methods if method.name == fields["method"]), None)
    if method is None or list(map(type, fields.values())) != _TYPES or not math.isfinite(fields["scale"]):
        raise damaged
    listed = {"input": method.inputs, "output": method.outputs}.get(fields["kind"], ())
    tensor = method.values[listed[fields["index"]]] if 0 <= fields["index"] < len(listed) else None
    if not isinstance(tensor, p.Tensor) or tensor.dtype.name not in RANGES:
        raise damaged
    return QuantizedTensor(**fields, dtype=tensor.dtype.name, shape=tensor.sizes, dim_order=tensor.dim_order)
