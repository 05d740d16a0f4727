"""What a delegate holds from the moment that it is loaded.

The sizes of XNNPACK's and ExecuTorch's structures are those of a 64-bit build, seen in the wheel's calls to malloc.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from snugfit.footprint.malloc import block_bytes
from snugfit.footprint.xnnpack.machines import MACHINES, Machine
from snugfit.footprint.xnnpack.packing import FILTERS, Packer
from snugfit.footprint.xnnpack.rewrites import PRODUCTS, SIDES, Operator, Runtime, runtime_of
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.sizes import align_up

EXECUTOR = 272  # from the method allocator
WORKSPACE_HANDLE = 264
OVERREAD = 16  # kernels may read so far past a buffer

_NEVER_SHARED = ("ConvTranspose2d", "BatchMatrixMultiply")  # the weights cache holds a copy for each
_DELEGATE, _ARGUMENT, _VALUE = 270, 20, 160
_NODE = 370  # with a name and times for the profiler
_OPERATOR, _STAGE, _WINDOW, _LOOKUP_TABLE = 540, 92, 232, 280
_PRODUCT_CONTEXT, _FILTER_CONTEXT, _SMALL_CONTEXT, _PHASE = 740, 440, 290, 72
_DRAFT_VALUE, _DRAFT_NODE = 232, 232


@dataclass(frozen=True)
class Packed:
    size: int
    name: Hashable | None  # under which the weights cache shares it


@dataclass(frozen=True)
class Loaded:
    runtime: Runtime
    weights: tuple[Packed, ...]
    overhead: int
    draft: int  # what it needs only while it loads: mainly the graph that the operators are built from


_LOADED: WeakKeyDictionary[x.Graph, dict[str, Loaded]] = WeakKeyDictionary()


def load(graph: x.Graph, arch: str) -> Loaded:
    """Raise UnsupportedError for a graph whose memory is not known."""
    known = _LOADED.setdefault(graph, {})
    if arch not in known:
        machine = MACHINES[arch]
        runtime = runtime_of(graph, machine)
        overhead = _DELEGATE + _ARGUMENT * len(graph.arguments) + _VALUE * len(runtime.slots)
        overhead += sum(_NODE + _operator_bytes(operator, runtime, machine) for operator in runtime.operators)
        draft = _DRAFT_VALUE * _capacity(len(runtime.slots)) + _DRAFT_NODE * _capacity(len(graph.nodes))
        weights = tuple(_weights(graph, runtime, machine))
        draft += max(runtime.table_workspace - sum(packed.size for packed in weights), 0)  # freed before packing
        known[arch] = Loaded(runtime, weights, overhead, draft)
    return known[arch]


def packs_each_call(operator: Operator, runtime: Runtime) -> bool:
    return any(runtime.slots[value].data is None for value in operator.inputs[1:])


def _weights(graph: x.Graph, runtime: Runtime, machine: Machine) -> Iterator[Packed]:
    slots = runtime.slots
    for slot in slots[len(graph.values) :]:
        if slot.data:  # the float32 copy of a 16-bit constant
            yield Packed(block_bytes(2 * slot.data.size + OVERREAD), None)
    for operator in runtime.operators:
        if operator.kind not in FILTERS | PRODUCTS or packs_each_call(operator, runtime):
            continue
        packer = Packer(operator, slots, graph, machine)
        if operator.kind in FILTERS:
            size = packer.filter_bytes()
        else:
            dims = graph.values[operator.node.inputs[1]].dims
            packer.require_weights(math.prod(packer.sides(dims)))
            size = packer.matrix_bytes(dims)
        keys = [data.key for value in operator.inputs[1:] if (data := slots[value].data)]
        is_shared = keys[0] is not None and operator.kind not in _NEVER_SHARED
        name = (operator.kind, size, *keys) if is_shared else None
        yield Packed(block_bytes(align_up(size, machine.alignment)), name)


def _operator_bytes(operator: Operator, runtime: Runtime, machine: Machine) -> int:
    kind, node = operator.kind, operator.node
    bits = x.BITS[runtime.slots[operator.inputs[0]].datatype]
    if kind in PRODUCTS:
        return _OPERATOR + 2 * _STAGE + _WINDOW + machine.kernel_table + _PRODUCT_CONTEXT
    if kind in FILTERS:
        size = _OPERATOR + 3 * _STAGE + _WINDOW + machine.kernel_table + _FILTER_CONTEXT
        if kind == "ConvTranspose2d":
            size += _PHASE * min(
                node["stride_height"] * node["stride_width"], node["kernel_height"] * node["kernel_width"]
            )
        if kind == "ConvTranspose2d" or any(node[side] for side in SIDES):
            channels = node["groups"] if kind == "DepthwiseConv2d" else node["group_inputs"]
            size += block_bytes(channels * bits // 8 + OVERREAD)  # a pixel of zeros
        return int(size)
    if kind in kinds.CONCATENATIONS:
        return len(operator.inputs) * (_OPERATOR + 2 * _STAGE)
    if kind in kinds.UNARY and bits == 8:
        return _OPERATOR + 2 * _STAGE + _LOOKUP_TABLE
    if kind in (*kinds.POOLS, "ArgMaxPooling2d", "GlobalAvgPooling2d", "StaticResizeBilinear2D", "StaticConstantPad"):
        return _OPERATOR + 2 * _STAGE + _SMALL_CONTEXT
    return _OPERATOR + 2 * _STAGE


def _capacity(count: int) -> int:
    capacity = 64
    while capacity < count:
        capacity += min(capacity, 512)
    return capacity
