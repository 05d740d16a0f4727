"""Split a delegate into units, and find the tensors that pass between them in one call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from snugfit.dtypes import BY_NAME
from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.methods import flat_instructions
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.formats.xnnpack.shapes import in_memory_order, shapes_of
from snugfit.ops.xnnpack.unit import Unit, unit_of
from snugfit.ops.xnnpack_facts import fewest_rows, inseparable, needs_one_size

_DTYPES = {
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "qint8": "int8",
    "quint8": "uint8",
    "qint32": "int32",
    "int32": "int32",
}
_NEVER_OPENED = {
    "ArgMaxPooling2d": "the runtime widens its indices after the call",
    "ScaledDotProductAttention": "today's runtime has no such kernel to try",
}
_KNOWN_FLAGS = (
    x.TRANSPOSED_WEIGHTS | x.SAME_PADDING | x.ALIGN_CORNERS | x.TRANSIENT_INDIRECTION | x.KEEP_DIMS | x.LEGACY_RESIZE
)
_LARGEST_SIZE = 2**31 - 1


class Step(NamedTuple):
    """A unit, and the values of the whole graph that are its arguments."""

    unit: Unit
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class OpenedCall:
    graph: x.Graph
    steps: Sequence[Step]
    between: dict[int, p.Tensor]  # by value: those that are not arguments of the call


_STEPS: WeakKeyDictionary[x.Graph, dict[frozenset[int], list[Step]]] = WeakKeyDictionary()


def _rewritable_graph(program: p.Program, delegate: p.Delegate, *, is_dynamic: bool) -> x.Graph:
    """Raise UnsupportedError unless it can be written anew. `is_dynamic` says that some call's sizes can vary."""
    graph = graph_of(program, delegate)
    unknown = [
        *graph.unknown,
        *(f"the compile spec {key!r}" for key, _ in delegate.compile_specs),
        *(f"the flags {node.flags:#x} on a {node.kind} node" for node in graph.nodes if node.flags & ~_KNOWN_FLAGS),
    ]
    if unknown:
        raise UnsupportedError(f"it has {unknown[0]}, which this snugfit does not know")
    if is_dynamic and any(needs_one_size(graph, node) for node in graph.nodes):
        raise UnsupportedError("its global average of dynamic shape may overrun a workspace that was any smaller")
    return graph


def open_delegates(
    program: p.Program, method: p.Method, *, splits_float16: bool = False
) -> tuple[dict[int, OpenedCall], dict[int, str]]:
    """By instruction, the calls that can be opened; and by delegate, why the other XNNPACK ones cannot.

    A delegate is opened in all its calls or in none, or its weights would be packed twice.
    """
    calls: dict[int, dict[int, p.DelegateCall]] = defaultdict(dict)
    for at, call in enumerate(flat_instructions(method) if method.delegates else ()):
        if isinstance(call, p.DelegateCall) and method.delegates[call.delegate].backend == x.BACKEND:
            calls[call.delegate][at] = call
    opened: dict[int, OpenedCall] = {}
    reasons = {}
    for number, own in calls.items():
        try:
            args = {at: [method.values[arg] for arg in call.args] for at, call in own.items()}
            is_dynamic = any(isinstance(arg, p.Tensor) and not arg.is_static for some in args.values() for arg in some)
            graph = _rewritable_graph(program, method.delegates[number], is_dynamic=is_dynamic)
            kept = inseparable(graph, float16_kernels=splits_float16)
            if kept not in (known := _STEPS.setdefault(graph, {})):
                known[kept] = _steps(graph, kept)
            opened |= {at: _opened(graph, known[kept], args[at]) for at in own}
        except UnsupportedError as error:
            reasons[number] = str(error)
    return opened, reasons


def _opened(graph: x.Graph, steps: list[Step], args: Sequence[p.Value]) -> OpenedCall:
    tensors = [arg for arg in args if isinstance(arg, p.Tensor) and arg.device.is_cpu]
    if not len(args) == len(tensors) == len(graph.arguments) == max(graph.arguments, default=0) + 1:
        raise UnsupportedError("its arguments are not one tensor on the host for each input and output")
    shapes = shapes_of(graph, dict(enumerate(map(in_memory_order, tensors))))
    if any(0 in shape for shape in shapes):
        raise UnsupportedError("one of its tensors is empty")
    if any(fewest_rows(node) and shapes[node.outputs[0]][1] < fewest_rows(node) for node in graph.nodes):
        raise UnsupportedError("one of its average pools has so few rows that it reads past its input")
    for tensor, number in zip(tensors, graph.arguments.values(), strict=True):
        value = graph.values[number]
        if in_memory_order(tensor) != shapes[number] or 8 * tensor.dtype.itemsize != x.BITS[value.datatype]:
            raise UnsupportedError(f"its argument {value.position} has another shape or type than its graph gives it")

    dynamic = {n for tensor, n in zip(tensors, graph.arguments.values(), strict=True) if not tensor.is_static}
    between = {}
    for step in steps:
        dynamism = p.STATIC if dynamic.isdisjoint(step.inputs) else p.DYNAMIC_BOUND
        for number in step.outputs:
            value, shape = graph.values[number], shapes[number]
            has_its_rank = len(shape) == len(value.dims) or (not shape and value.dims == (1,))  # as scalars are written
            if value.datatype not in _DTYPES or not has_its_rank or max(shape, default=0) > _LARGEST_SIZE:
                raise UnsupportedError(f"a {value.datatype} value of shape {list(shape)} cannot be an argument")
            if value.position is None:
                dtype = BY_NAME[_DTYPES[value.datatype]]
                between[number] = p.Tensor(dtype, shape, tuple(range(len(shape))), dynamism=dynamism)
                dynamic.update((number,) if dynamism else ())
    return OpenedCall(graph, steps, between)


def _steps(graph: x.Graph, kept: frozenset[int]) -> list[Step]:
    for node in (node for node in graph.nodes if node.kind in _NEVER_OPENED):
        raise UnsupportedError(f"it has a node of kind {node.kind}, and {_NEVER_OPENED[node.kind]}")
    steps = []
    for group in _in_order(graph, _groups(graph, kept)):
        nodes = [graph.nodes[at] for at in group]
        made = [number for node in nodes for number in node.outputs]
        read = dict.fromkeys(number for node in nodes for number in node.inputs)
        inputs = tuple(number for number in read if number not in made and not graph.values[number].data)
        outputs = tuple(n for n in made if graph.values[n].is_output or not set(graph.readers[n]) <= set(group))
        if not inputs or not outputs:
            raise UnsupportedError("some of its nodes read no argument, or reach no output")
        steps.append(Step(unit_of(graph, nodes, inputs, outputs), inputs, outputs))
    return steps


def _groups(graph: x.Graph, kept: frozenset[int]) -> list[list[int]]:
    """The nodes that must stay together."""
    group_of = {at: [at] for at in range(len(graph.nodes))}

    def join(nodes: list[int]) -> None:
        joined = sorted({member for at in nodes for member in group_of[at]})
        group_of.update(dict.fromkeys(joined, joined))

    for number in sorted(kept):
        join([graph.writers[number], *graph.readers[number]])
    for group in [group for at, group in group_of.items() if at == group[-1] and group[-1] - group[0] >= len(group)]:
        join([*group, *_between(graph, group)])
    return [group for at, group in group_of.items() if at == group[-1]]


def _between(graph: x.Graph, group: list[int]) -> set[int]:
    """The nodes on a way from one of these to another."""
    after, before, span = set(group), set(group), range(group[0], group[-1])
    for at in span:
        if any(graph.writers.get(number) in after for number in graph.nodes[at].inputs):
            after.add(at)
    for at in reversed(span):
        if any(reader in before for number in graph.nodes[at].outputs for reader in graph.readers[number]):
            before.add(at)
    return after & before


def _in_order(graph: x.Graph, groups: list[list[int]]) -> list[list[int]]:
    """Each group runs where its last node did, or as soon after that as its inputs are made."""
    done: set[int] = set()
    ordered: list[list[int]] = []
    waiting: list[list[int]] = []

    def is_ready(group: list[int]) -> bool:
        writers = (graph.writers.get(number) for at in group for number in graph.nodes[at].inputs)
        return all(writer is None or writer in done or writer in group for writer in writers)

    for group in groups:
        waiting.append(group)
        while ready := next(filter(is_ready, waiting), None):
            waiting.remove(ready)
            ordered.append(ready)
            done.update(ready)
    if waiting:
        raise UnsupportedError("nodes that must stay together need each other's results")
    return ordered
