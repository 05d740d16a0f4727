"""The operators that XNNPACK makes of a graph when it loads it. None of its rewrites depends on a call's shapes."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from snugfit.errors import UnsupportedError
from snugfit.footprint.xnnpack.machines import Machine
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds

PRODUCTS = frozenset({"FullyConnected", "BatchMatrixMultiply"})
SIDES = ("top", "right", "bottom", "left")

_CLAMPING = frozenset({"Clamp", "FullyConnected", "ConvTranspose2d", *kinds.CONVOLUTIONS, *kinds.POOLS})
_MOVING = frozenset({"StaticReshape", "StaticTranspose", "StaticSlice", "StaticConstantPad", "Copy"})
_LONGEST_TABLE_CHAIN = 10


@dataclass
class Slot:
    """A value of the graph, under the same number, or one that XNNPACK adds."""

    datatype: str
    shaped_like: int  # a value of the graph
    data: x.Data | None = None
    is_argument: bool = False
    is_widened: bool = False  # to float32, for want of a kernel

    @property
    def in_workspace(self) -> bool:
        return self.data is None and not self.is_argument


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: list[int]
    outputs: list[int]
    at: int  # the node that it comes from
    node: x.Node
    quantizes: str | None = None  # the type of an operand that it quantizes itself, as the file has it


@dataclass(frozen=True)
class Runtime:
    operators: list[Operator]
    slots: list[Slot]
    table_workspace: int  # for working out look-up tables, while it loads


def runtime_of(graph: x.Graph, machine: Machine) -> Runtime:
    rewriter = _Rewriter(graph)
    for rewrite in (
        rewriter.drop_unused,
        rewriter.fuse_pads_and_copies,
        rewriter.fuse_tables,
        rewriter.simplify,
        rewriter.fuse_quantization,
    ):
        rewrite()
    rewriter.widen(machine)
    return Runtime(rewriter.operators, rewriter.slots, rewriter.table_workspace)


def _is_pointwise(node: x.Node) -> bool:
    """Such a convolution is a fully connected layer from the start, so no pad is fused into it."""
    ones = ("groups", "kernel_height", "kernel_width", "stride_height", "stride_width")
    plain = all(node[name] == 1 for name in ones) and not any(node[side] for side in SIDES)
    return plain and node["group_inputs"] + node["group_outputs"] > 2


class _Rewriter:
    def __init__(self, graph: x.Graph) -> None:
        self._values = graph.values
        self.slots = [Slot(v.datatype, n, v.data, v.position is not None) for n, v in enumerate(graph.values)]
        self.operators: list[Operator] = []
        self.table_workspace = 0
        self._writers: dict[int, Operator] = {}
        self._readers: dict[int, list[Operator]] = {}
        for at, node in enumerate(graph.nodes):
            self._define(at, node)

    def _define(self, at: int, node: x.Node) -> None:
        if node.kind == "ScaledDotProductAttention":
            raise UnsupportedError(f"its node {at} ({node.kind}) is of a kind that the runtime no longer has")
        kind = "FullyConnected" if node.kind == "Conv2d" and _is_pointwise(node) else node.kind
        operator = Operator(kind, list(node.inputs), list(node.outputs), at, node)
        self.operators.append(operator)
        is_limited = node.limits not in (None, (-math.inf, math.inf))
        if is_limited and (kind in kinds.BINARY or kind == "GlobalAvgPooling2d"):
            operator.outputs = [self._twin(node.outputs[0])]
            self.operators.append(Operator("Clamp", [*operator.outputs], [*node.outputs], at, node))
        elif node.kind == "FullyConnected" and self.slots[node.outputs[0]].datatype == "bf16":  # ExecuTorch's doing
            operator.outputs = [self._twin(node.outputs[0], "fp32")]
            self.operators.append(Operator("Convert", [*operator.outputs], [*node.outputs], at, node))

    def _twin(self, value: int, datatype: str | None = None) -> int:
        slot = self.slots[value]
        self.slots.append(Slot(datatype or slot.datatype, slot.shaped_like, slot.data))
        return len(self.slots) - 1

    def _link(self) -> None:
        self._writers = {value: operator for operator in self.operators for value in operator.outputs}
        self._readers = defaultdict(list)
        for operator in self.operators:
            for value in dict.fromkeys(operator.inputs):
                self._readers[value].append(operator)

    def _only_reader(self, value: int) -> Operator | None:
        readers = self._readers[value]
        return readers[0] if len(readers) == 1 and self.slots[value].in_workspace else None

    def _private_writer(self, value: int, kind: str | None = None) -> Operator | None:
        writer = self._writers.get(value)
        return writer if writer and self._only_reader(value) and kind in (None, writer.kind) else None

    def _bypass(self, operator: Operator, reader: Operator) -> None:
        """`reader` takes the operand of `operator` in place of its result."""
        result, source = operator.outputs[0], operator.inputs[0]
        reader.inputs = [source if value == result else value for value in reader.inputs]
        self._readers[result].remove(reader)
        if reader not in self._readers[source]:
            self._readers[source].append(reader)
        if not self._readers[result] and operator in self._readers[source]:
            self._readers[source].remove(operator)

    def _absorb(self, writer: Operator, operator: Operator) -> None:
        """`writer` makes the result of `operator`, which is then left with none."""
        source, result = operator.inputs[0], operator.outputs[0]
        writer.outputs = [result if value == source else value for value in writer.outputs]
        self._writers[result] = writer
        operator.outputs = []

    def drop_unused(self) -> None:
        needed = {number for number, slot in enumerate(self.slots) if slot.is_argument}
        kept = []
        for operator in reversed(self.operators):
            if not needed.isdisjoint(operator.outputs):
                needed.update(operator.inputs)
                kept.append(operator)
        self.operators = kept[::-1]
        self._link()

    def fuse_pads_and_copies(self) -> None:
        for operator in self.operators:
            reader = self._only_reader(operator.outputs[0])
            if operator.kind == "StaticConstantPad" and reader and self._takes_padding(reader, operator):
                self._bypass(operator, reader)
            elif operator.kind == "Copy":
                if writer := self._private_writer(operator.inputs[0]):
                    self._absorb(writer, operator)
                elif reader and not any(operator.at < r.at < reader.at for r in self._readers[operator.inputs[0]]):
                    self._bypass(operator, reader)
        self.drop_unused()

    def _takes_padding(self, reader: Operator, pad: Operator) -> bool:
        before, after = pad.node["before"], pad.node["after"]
        return (
            reader.kind in kinds.CONVOLUTIONS
            and not reader.node.flags & x.SAME_PADDING
            and len(before) == len(after) == 4
            and not any((before[0], before[3], after[0], after[3], pad.node["value"]))
            and self.slots[pad.outputs[0]].datatype in ("fp32", "qint8", "quint8")
        )

    def fuse_tables(self) -> None:
        """A chain of elementwise operators from 8 bits to 8 bits becomes one look-up."""
        for first in self.operators:
            source = self._sole_operand(first, set()) if first.outputs else None
            if source is None or x.BITS[self.slots[source].datatype] != 8:
                continue
            chain, known = [first], {source, first.outputs[0]}
            while len(chain) < _LONGEST_TABLE_CHAIN and (reader := self._only_reader(chain[-1].outputs[0])):
                if self._sole_operand(reader, known) is None:
                    break
                chain.append(reader)
                known.add(reader.outputs[0])
            while chain and x.BITS[self.slots[chain[-1].outputs[0]].datatype] != 8:
                chain.pop()
            if len(chain) > 1:
                self._note_table_workspace([fused.outputs[0] for fused in chain[:-1]])
                chain[-1].inputs = [source]
                for fused in chain[:-1]:
                    fused.outputs = []
        self.drop_unused()

    def _note_table_workspace(self, between: list[int]) -> None:
        """The chain runs once, on 256 elements, but its values get the room that the file's dims ask for."""
        elements = math.prod(self._values[self.slots[between[0]].shaped_like].dims)
        bits = sum({x.BITS[self.slots[value].datatype] for value in between})  # those of one size are in one place
        self.table_workspace = max(self.table_workspace, elements * bits // 8)

    def _sole_operand(self, operator: Operator, known: set[int]) -> int | None:
        """The value that each element of the result is a function of, along with any in `known`."""
        if operator.kind in kinds.UNARY - {"Copy"}:
            return None if self.slots[operator.outputs[0]].datatype == "qdint8" else operator.inputs[0]
        if operator.kind not in kinds.BINARY:
            return None
        others = [value for value in operator.inputs if not self._is_scalar(value)]
        return others[0] if others and (len(others) == 1 or known.issuperset(others)) else None

    def _is_scalar(self, value: int) -> bool:
        slot = self.slots[value]
        return slot.data is not None and math.prod(self._values[slot.shaped_like].dims) == 1

    def simplify(self) -> None:
        for operator in self.operators:
            if operator.kind in ("Minimum", "Maximum") and (source := self._sole_operand(operator, set())) is not None:
                operator.kind, operator.inputs = "Clamp", [source]
            source = operator.inputs[0]
            if operator.kind == "Clamp":
                if (writer := self._private_writer(source)) and writer.kind in _CLAMPING:
                    self._absorb(writer, operator)
            elif operator.kind == "StaticReshape" and all(operator.node["shape"]):
                self._simplify_reshape(operator)
            elif operator.kind in PRODUCTS and (writer := self._private_writer(operator.inputs[1], "StaticTranspose")):
                rank = len(writer.node["perm"])
                if writer.node["perm"] == (*range(rank - 2), rank - 1, rank - 2):
                    self._bypass(writer, operator)
        self.drop_unused()

    def _simplify_reshape(self, reshape: Operator) -> None:
        source, result = self.slots[reshape.inputs[0]], self.slots[reshape.outputs[0]]
        if writer := self._private_writer(reshape.inputs[0], "StaticReshape"):
            self._bypass(writer, reshape)
        elif source.data and len(self._readers[reshape.inputs[0]]) == 1 and not result.is_argument:
            result.data, reshape.outputs = source.data, []

    def fuse_quantization(self) -> None:
        """A product quantizes its own left operand, and reads a right one of symmetric int8 as it is."""
        for operator in self.operators:
            if operator.kind not in PRODUCTS:
                continue
            left, right = operator.inputs[:2]
            if self.slots[left].datatype == "qdint8" and (writer := self._writers.get(left)):
                operator.quantizes = self.slots[writer.inputs[0]].datatype
                self._bypass(writer, operator)
            elif operator.kind == "BatchMatrixMultiply" and (writer := self._private_writer(right, "Convert")):
                source = self._values[self.slots[writer.inputs[0]].shaped_like]
                is_symmetric = isinstance(source.quantization, x.PerTensor) and not source.quantization.zero_point
                if source.datatype == "qint8" and is_symmetric and self.slots[right].datatype == "fp32":
                    self.slots[right].datatype = "qcint8"
        self.drop_unused()

    def widen(self, machine: Machine) -> None:
        """An operator with no 16-bit kernel runs in float32, and so does all that follows from it."""
        twins: dict[int, int] = {}
        for operator in list(self.operators):
            operator.inputs = [
                twins.get(v, v) if self.slots[v].is_argument and v in self._writers else v for v in operator.inputs
            ]
            if self._must_widen(operator, machine):
                operator.outputs = [self._wide_result(operator, value, twins) for value in operator.outputs]
                operator.inputs = [self._wide_operand(operator, value, twins) for value in operator.inputs]
        if twins or any(slot.is_widened for slot in self.slots):
            self._sort()

    def _must_widen(self, operator: Operator, machine: Machine) -> bool:
        slots = [self.slots[value] for value in (*operator.inputs, *operator.outputs)]
        if operator.kind == "Convert":
            return False
        if any(slot.is_widened for slot in slots):
            return True
        if any(slot.datatype == "bf16" for slot in slots):
            return operator.kind not in _MOVING | kinds.CONCATENATIONS
        has_no_kernel = operator.quantizes is not None or operator.kind in machine.without_fp16
        return has_no_kernel and any(slot.datatype == "fp16" for slot in slots)

    def _wide_result(self, operator: Operator, value: int, twins: dict[int, int]) -> int:
        if self.slots[value].datatype not in ("fp16", "bf16"):
            return value
        if self.slots[value].is_argument:
            twins[value] = self._twin(value)
            self.operators.append(Operator("Convert", [twins[value]], [value], operator.at, operator.node))
            value = twins[value]
        self.slots[value].datatype, self.slots[value].is_widened = "fp32", True
        return value

    def _wide_operand(self, operator: Operator, value: int, twins: dict[int, int]) -> int:
        if self.slots[value].datatype not in ("fp16", "bf16"):
            return value
        if value not in twins:
            twins[value] = self._twin(value, "fp32")
            if self.slots[value].data is None:
                self.operators.append(Operator("Convert", [value], [twins[value]], operator.at, operator.node))
        return twins[value]

    def _sort(self) -> None:
        """In sweeps, each of which takes every operator whose operands are ready."""
        waiting, self.operators = self.operators, []
        unmade = {value for operator in waiting for value in operator.outputs}
        while waiting:
            later = []
            for operator in waiting:
                if unmade.isdisjoint(operator.inputs):
                    unmade.difference_update(operator.outputs)
                    self.operators.append(operator)
                else:
                    later.append(operator)
            assert len(later) < len(waiting)
            waiting = later
