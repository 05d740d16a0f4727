"""Weights, state and operators that were 8 bits or fewer in one program, and are floats in another.

Files do not name their layers, and planning splits and repeats calls. So a loss needs evidence on both sides: fewer
quantized elements, and more float ones, in the same kind of operator.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from snugfit.dtypes import BY_NAME
from snugfit.errors import UnsupportedError
from snugfit.footprint.timeline import Timeline
from snugfit.formats import program as p
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.reader import graph_of

WEIGHTS, STATE = "weight tensor", "state tensor"
_KINDS = {  # the first that matches an operator's name, or an XNNPACK node's, in lower case
    "convolution": r"conv(?!ert)",
    "linear layer": r"linear(?<!bilinear)|fully_?connected|addmm|(^|_)mm",
    "matrix product": r"bmm|matmul|matrixmultiply",
    "embedding": r"embedding",
    "attention call": r"sdpa|attention",
    "pooling call": r"pool|^mean",
    "softmax call": r"softmax",
    "layer norm": r"layer_norm",
    "elementwise call": r"(^|_)(add|sub|subtract|mul|multiply|div)(_|$)",
    "activation": r"relu|clamp|hardtanh|hardswish|sigmoid|tanh|gelu|activation",
}
_QUANTIZED = {
    **dict.fromkeys(("int8", "uint8", "qint8", "quint8", "qcint8", "qdint8", "qpint8"), "8-bit"),
    **dict.fromkeys(("qcint4", "qbint4", "quint4x2"), "4-bit"),
}
_FLOATS = {
    **dict.fromkeys(("float32", "fp32", "pfp32"), "float32"),
    **dict.fromkeys(("float16", "fp16"), "float16"),
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    "float64": "float64",
}
_PACKED = re.compile(r"(?<!\d)([24])bit")  # in the name of an operator whose weights are packed into bytes
_CASTS = ("_to_copy", "_to_dim_order_copy")
_PLACES_NAMED = 3


@dataclass(frozen=True)
class LostQuantization:
    what: str  # "weight tensor", "state tensor", or a kind of operator such as "convolution"
    count: int
    old_count: int  # of this kind that were quantized in the old program
    old_type: str  # such as "8-bit"
    new_type: str
    places: tuple[str, ...]  # the first few, in the new program


class _Part(NamedTuple):
    """A tensor or a call. `elements` are the tensor's, or those of the call's result."""

    kind: str
    elements: int
    type: str
    place: str
    identity: Hashable = None  # of a weight, which counts once however many calls read it
    is_cast: bool = False  # a weight that is only converted to a float, which `plan` may do ahead of time

    @property
    def is_quantized(self) -> bool:
        return self.type.endswith("-bit")


class Layers:
    """A program's weights, state and calls, by kind. `timelines` has one for each method."""

    def __init__(self, program: p.Program, timelines: Sequence[Timeline]) -> None:
        self.by_kind: dict[str, list[_Part]] = defaultdict(list)
        seen: set[Hashable] = set()
        for timeline in timelines:
            for part in (*_parts(program, timeline.method), *_state(timeline)):
                if part.identity is None or part.identity not in seen:
                    seen.add(part.identity)
                    self.by_kind[part.kind].append(part)


def lost_quantization(old: Layers, new: Layers, foldable_bytes: int) -> tuple[LostQuantization, ...]:
    """`foldable_bytes` is how much `plan` may grow the old file by."""
    found = (_loss(kind, old.by_kind[kind], new.by_kind[kind], foldable_bytes) for kind in (WEIGHTS, STATE, *_KINDS))
    return tuple(filter(None, found))


def _loss(kind: str, old: Sequence[_Part], new: Sequence[_Part], foldable_bytes: int) -> LostQuantization | None:
    was, still = ([part for part in side if part.is_quantized] for side in (old, new))
    were_float, floats = ([part for part in side if not part.is_quantized] for side in (old, new))
    fall, rise = _elements(was) - _elements(still), _elements(floats) - _elements(were_float)
    if fall <= 0 or rise <= 0:
        return None
    gone, came = _without(was, still), _without(floats, were_float)
    same_sizes = _without(gone, _without(gone, came)), _without(came, _without(came, gone))
    # If most is lost, sizes need not match: the model may have been edited too.
    is_wholesale = not still or (2 * fall >= _elements(was) and 2 * rise >= fall)
    if not is_wholesale or 2 * _elements(same_sizes[0]) >= min(fall, rise):
        gone, came = same_sizes
    is_folded = all(part.is_cast for part in gone) and _elements(gone) <= foldable_bytes
    if is_folded or not (gone and came):
        return None
    old_type, new_type = (" or ".join(sorted({part.type for part in side})) for side in (gone, came))
    places = tuple(dict.fromkeys(part.place for part in came))[:_PLACES_NAMED]
    return LostQuantization(kind, min(len(gone), len(came)), len(was), old_type, new_type, places)


def _elements(parts: Sequence[_Part]) -> int:
    return sum(part.elements for part in parts)


def _without(parts: Sequence[_Part], others: Sequence[_Part]) -> list[_Part]:
    """Each of `others` cancels one part of its size."""
    spare, kept = Counter(other.elements for other in others), []
    for part in parts:
        spare[part.elements] -= 1
        if spare[part.elements] < 0:
            kept.append(part)
    return kept


def _state(timeline: Timeline) -> Iterator[_Part]:
    """Such as a KV cache."""
    for tensor in (tensor for tensor in timeline.tensors if tensor.kind == "state"):
        dtype = tensor.type.partition("[")[0]
        if type_ := _type_of(dtype):
            yield _Part(STATE, tensor.bytes // BY_NAME[dtype].itemsize, type_, f"{timeline.method.name}, {tensor.name}")


def _parts(program: p.Program, method: p.Method) -> Iterator[_Part]:
    names = [operator.name.rpartition("::")[2] for operator in method.operators]
    kinds, delegates_seen = list(map(_kind_of, names)), set()
    for number, call in enumerate(call for chain in method.chains for call in chain.instructions):
        place = f"{method.name}, instruction {number}"
        if isinstance(call, p.KernelCall):
            tensors = [value for arg in call.args if isinstance(value := method.values[arg], p.Tensor)]
            yield from _of_kernel(names[call.operator], kinds[call.operator], tensors, place)
        elif isinstance(call, p.DelegateCall) and call.delegate not in delegates_seen:
            delegates_seen.add(call.delegate)
            with contextlib.suppress(UnsupportedError):  # another back end, or a graph that cannot be read
                yield from _of_xnnpack(graph_of(program, method.delegates[call.delegate]), place)


def _of_kernel(name: str, kind: str | None, tensors: Sequence[p.Tensor], place: str) -> Iterator[_Part]:
    bits, types = int(packed[1]) if (packed := _PACKED.search(name)) else 8, []
    for tensor in tensors:
        type_, elements = _type_of(tensor.dtype.name), math.prod(tensor.sizes)
        if type_ == "8-bit" and tensor.is_constant:
            type_, elements = f"{bits}-bit", elements * 8 // bits
        types.append(type_)
        if type_ and tensor.is_constant and _is_weight(tensor.sizes):
            yield _Part(
                WEIGHTS, elements, type_, place, (tensor.name or tensor.data_index, tensor.nbytes), name in _CASTS
            )
    if kind and (narrowest := _narrowest(types)):
        yield _Part(kind, math.prod(tensors[-1].sizes), narrowest, place)


def _of_xnnpack(graph: x.Graph, call: str) -> Iterator[_Part]:
    for number, node in enumerate(graph.nodes):
        values, place = [graph.values[at] for at in (*node.inputs, *node.outputs)], f"{call}, node {number}"
        for at, value in zip(node.inputs, values, strict=False):
            if value.data and (type_ := _type_of(value.datatype)) and _is_weight(value.dims):
                yield _Part(WEIGHTS, math.prod(value.dims), type_, place, value.data.key or (graph, at))
        if (kind := _kind_of(node.kind)) and (narrowest := _narrowest([_type_of(value.datatype) for value in values])):
            yield _Part(kind, math.prod(values[-1].dims), narrowest, place)


def _kind_of(name: str) -> str | None:
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, name.lower())), None)


def _type_of(element_type: str) -> str | None:
    return _QUANTIZED.get(element_type) or _FLOATS.get(element_type)


def _is_weight(shape: Sequence[int]) -> bool:
    """Biases, scales and tables have one dim."""
    return len(shape) > 1 and math.prod(shape) > 1


def _narrowest(types: Sequence[str | None]) -> str | None:
    """A call with any quantized operand is quantized. Widths sort before the names of floats."""
    return min(filter(None, types), default=None)
