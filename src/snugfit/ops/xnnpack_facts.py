"""What XNNPACK does beyond what its nodes say, on any CPU. `tests/sweep` holds each fact to the stock runtime.

A *unit* is a set of nodes that inseparable values join. As a graph of its own it gives the bits that it gave within
the whole, provided that
- every value that was an output, or that has a reader elsewhere, is an output of it (a second use stops a fusion);
- its values stay as they were: one that is read twice is still one value, and two are never made one;
- its nodes and values keep their order, and each value its rank.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from snugfit.formats.xnnpack import kinds
from snugfit.formats.xnnpack.graph import BITS, SAME_PADDING, Graph, Node, PerTensor, PerToken

ELEMENTWISE = kinds.UNARY | kinds.BINARY
MOVES = kinds.CONCATENATIONS | {"Copy", "StaticConstantPad", "StaticReshape", "StaticSlice", "StaticTranspose"}
PRODUCTS = kinds.CONVOLUTIONS | {"BatchMatrixMultiply", "ConvTranspose2d", "FullyConnected"}

_EIGHT_BIT, _SIXTEEN_BIT = ("qint8", "quint8"), ("fp16", "bf16")
_UNLIMITED = (None, (-math.inf, math.inf))
_CLAMP_FOR_FREE = kinds.CONVOLUTIONS | kinds.POOLS | {"Clamp", "ConvTranspose2d", "FullyConnected"}
_CLAMP_AFTERWARDS = frozenset({"Add", "Subtract", "Multiply", "Div", "GlobalAvgPooling2d"})
# These have float16 kernels both on x86-64 with AVX2 and on Armv8.2.
FLOAT16_KERNELS = (PRODUCTS | kinds.POOLS | kinds.BINARY | kinds.UNARY | {"GlobalAvgPooling2d", "Softmax"}) - {
    "Convert"
}
_FOUND: WeakKeyDictionary[Graph, dict[bool, frozenset[int]]] = WeakKeyDictionary()


def inseparable(graph: Graph, *, float16_kernels: bool = False) -> frozenset[int]:
    """The values whose writer and readers must stay in one delegate. An output that a node reads can be one.

    With `float16_kernels` there are fewer: a split at the others adds a rounding only on a CPU that has none.
    """
    known = _FOUND.setdefault(graph, {})
    if float16_kernels not in known:
        flow = _Flow(graph)
        found = {value for rule in _RULES for value in rule(flow)}
        found.update(_widened(flow, FLOAT16_KERNELS if float16_kernels else frozenset()))
        known[float16_kernels] = frozenset(value for value in found if value in graph.writers and graph.readers[value])
    return known[float16_kernels]


def may_run_in_place(graph: Graph, source: int, result: int) -> bool:
    """Whether this output value may lie exactly on this input value, given that the two have one shape."""
    if [number for number, value in enumerate(graph.values) if value.is_output] != [result]:
        return False
    flow = _Flow(graph)
    nodes = [node for node in graph.nodes if node.outputs[0] not in flow.fixed]
    ends = [graph.values[source], graph.values[result]]
    return (
        BITS[ends[0].datatype] == BITS[ends[1].datatype]  # otherwise one thread writes where another has yet to read
        and all(node.kind in ELEMENTWISE or node.kind == "Softmax" for node in nodes)
        and not any(isinstance(value.quantization, PerToken) for value in graph.values)
    )


def may_round(graph: Graph) -> bool:
    """Whether a piece's bits may differ from the whole's.

    The sizes choose the kernel, and so the order of a sum. They can also swap the operands of a minimum or maximum,
    which shows in the sign of a zero, and on x86-64 in whether a NaN or the other operand wins.
    """
    ordered = PRODUCTS | {"AvgPooling2d", "GlobalAvgPooling2d", "Minimum", "Maximum"}
    return any(
        node.kind in ordered and graph.values[node.outputs[0]].datatype not in _EIGHT_BIT for node in graph.nodes
    )


def whole_axes(graph: Graph, node: Node) -> int:
    """How many of its last axes a dynamic quantization takes its scale over. No piece may divide those."""
    quantization = graph.values[node.outputs[0]].quantization
    return quantization.nonbatch_dims if isinstance(quantization, PerToken) else 0


def fewest_rows(node: Node) -> int:
    """With fewer in a call's result, a padded average pool reads the wrong rows, or past its input."""
    if node.kind != "AvgPooling2d":
        return 0
    if node.flags & SAME_PADDING:
        borders = ((node["kernel_height"] - 1) // 2, node["kernel_height"] // 2)  # at most
    else:
        borders = (node["top"], node["bottom"])
    return sum(math.ceil(rows / node["stride_height"]) for rows in borders)


def needs_one_size(graph: Graph, node: Node) -> bool:
    """Whether the node's result must have as many elements in every call of its delegate.

    A global average of anything but fp32 sums in the workspace, and overruns it if a later result is larger.
    """
    return node.kind == "GlobalAvgPooling2d" and graph.values[node.inputs[0]].datatype != "fp32"


class _Flow:
    """The graph as XNNPACK's rewrites see it: without the nodes that no output needs."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.values = graph, graph.values
        self.readers: list[list[Node]] = [[] for _ in graph.values]
        self.nodes: list[Node] = []
        for node in reversed(graph.nodes):
            if any(self.values[value].is_output or self.readers[value] for value in node.outputs):
                self.nodes.append(node)
                for value in set(node.inputs):
                    self.readers[value].append(node)
        self.nodes.reverse()
        self.fixed = {number for number, value in enumerate(graph.values) if value.data}  # made from constants alone
        for node in graph.nodes:
            if self.fixed.issuperset(node.inputs):
                self.fixed.update(node.outputs)

    def writer(self, value: int) -> Node | None:
        return self.graph.nodes[self.graph.writers[value]] if value in self.graph.writers else None

    def sole_reader(self, value: int) -> Node | None:
        return self.readers[value][0] if len(self.readers[value]) == 1 and not self.values[value].is_output else None

    def is_scalar(self, value: int) -> bool:
        return value in self.fixed and math.prod(self.values[value].dims) == 1

    def copies(self, value: int) -> list[int]:
        """The value, what it is a copy of, and so on."""
        chain = [value]
        while (writer := self.writer(chain[-1])) and _vanishes(writer):
            chain.append(writer.inputs[0])
        return chain

    def fused(self, value: int, through: Callable[[Node], bool]) -> Iterator[tuple[list[int], Node]]:
        """Each writer that could meet this value's reader, with the values between, as nodes between them vanish."""
        chain = [value]
        while self.sole_reader(chain[-1]) and (writer := self.writer(chain[-1])):
            yield chain, writer
            if not through(writer):
                return
            chain = [*chain, writer.inputs[0]]

    def ancestry(self, value: int, follow: Callable[[int], bool]) -> set[int]:
        found, waiting = set(), [value]
        while waiting:
            if (value := waiting.pop()) not in found and follow(value):
                found.add(value)
                waiting += writer.inputs if (writer := self.writer(value)) else ()
        return found


def _vanishes(node: Node) -> bool:
    return node.kind == "Copy" or (node.kind == "Clamp" and node.limits in _UNLIMITED)


def _ends_in_clamp(node: Node) -> bool:
    return node.kind in _CLAMP_AFTERWARDS and node.limits not in _UNLIMITED


def _no_arguments(flow: _Flow) -> Iterator[int]:
    """Values that a call cannot pass. A pool's indices have 32 bits inside and 64 outside."""
    yield from flow.fixed
    indices: set[int] = set()
    for node in flow.graph.nodes:
        indices.update(node.outputs if indices.intersection(node.inputs) else node.outputs[1:])
    yield from indices
    for number, value in enumerate(flow.values):
        if value.datatype in _EIGHT_BIT and isinstance(value.quantization, PerTensor):
            continue
        if value.datatype not in ("fp32", *_SIXTEEN_BIT) or value.quantization:
            yield number


def _widened(flow: _Flow, with_kernels: frozenset[str]) -> Iterator[int]:
    """Where the CPU lacks a 16-bit kernel, that node and all after it work in 32 bits, and round only the outputs."""
    wide: set[int] = set()
    for node in flow.nodes:
        narrows = node.kind == "Convert" and flow.values[node.inputs[0]].datatype not in _SIXTEEN_BIT
        types = {flow.values[value].datatype for value in (*node.inputs, *node.outputs)}
        stays_narrow = node.kind in MOVES or (node.kind in with_kernels and types <= {"fp16", "fp32"})
        if not narrows and (not stays_narrow or wide.intersection(node.inputs)):
            wide.update(value for value in node.outputs if flow.values[value].datatype in _SIXTEEN_BIT)
    computed_on: set[int] = set()
    for node in reversed(flow.nodes):
        if node.kind not in MOVES or computed_on.intersection(node.outputs):
            computed_on.update(wide.intersection(node.inputs))
    yield from computed_on


def _statically_shaped(flow: _Flow) -> set[int]:
    """The values whose shapes XNNPACK knows before the first call. It drops a reshape of one to the same shape."""
    known = set(flow.fixed)
    for node in flow.nodes:
        is_whole_reshape = node.kind == "StaticReshape" and all(node["shape"])
        if is_whole_reshape or (node.kind in ELEMENTWISE and known.issuperset(node.inputs)):
            known.update(node.outputs)
    return known


def _met(
    flow: _Flow, shaped: set[int], value: int, wanted: Callable[[Node], bool], skipped: Callable[[Node], bool]
) -> Iterator[int]:
    """What must stay for this value's reader to meet a wanted writer, if it could."""

    def is_idle_reshape(node: Node) -> bool:
        source = node.inputs[0]
        return node.kind == "StaticReshape" and source in shaped and len(flow.values[source].dims) == len(node["shape"])

    def gives_shape(value: int) -> bool:
        return value in shaped and any(_is_elementwise_in(reader, shaped) for reader in flow.readers[value])

    for chain, writer in flow.fused(value, lambda node: _vanishes(node) or is_idle_reshape(node) or skipped(node)):
        if wanted(writer):
            yield from chain
            if any(is_idle_reshape(flow.graph.nodes[flow.graph.writers[link]]) for link in chain):
                for operand in writer.inputs:
                    yield from flow.ancestry(operand, gives_shape)


def _is_elementwise_in(node: Node, values: set[int]) -> bool:
    return node.kind in ELEMENTWISE and node.outputs[0] in values


def _taken_for_numbers(flow: _Flow) -> set[int]:
    """The values that XNNPACK may take for 0 or 1 throughout, such as a product with a scalar that may be 0."""
    found = {value for value in flow.fixed if flow.is_scalar(value)}
    for node in flow.nodes:
        known = [value in found for value in node.inputs]
        if node.kind in kinds.BINARY:
            follows = (
                any(known) if node.kind == "Multiply" else known[0] if node.kind in ("Div", "PReLU") else all(known)
            )
        else:
            carries = node.kind in kinds.UNARY or node.kind.startswith("Static") or node.kind == "GlobalAvgPooling2d"
            follows = carries and known[0]
        if follows:
            found.update(node.outputs)
    return found


def _merged_clamps(flow: _Flow) -> Iterator[int]:
    """A clamp joins the kernel before it. A minimum or maximum with one number counts as a clamp."""
    numbers, shaped = _taken_for_numbers(flow), _statically_shaped(flow)

    def is_clamp(node: Node) -> bool:
        return node.kind == "Clamp" or (node.kind in ("Minimum", "Maximum") and not numbers.isdisjoint(node.inputs))

    def can_clamp(node: Node) -> bool:
        return node.kind in _CLAMP_FOR_FREE or _ends_in_clamp(node) or is_clamp(node)

    for node in filter(is_clamp, flow.nodes):
        for value in node.inputs:
            yield from _met(flow, shaped, value, can_clamp, lambda _: False)
            if node.kind != "Clamp":
                yield from flow.ancestry(value, numbers.__contains__)


def _quantized_products(flow: _Flow) -> Iterator[int]:
    """A product whose second operand is dequantized for it alone reads the 8 bits, and scales its sums."""
    shaped = _statically_shaped(flow)

    def dequantizes(node: Node) -> bool:
        return node.kind == "Convert" and flow.values[node.inputs[0]].datatype == "qint8"

    def is_folded(node: Node) -> bool:
        return node.kind == "StaticTranspose" and tuple(node["perm"][:-2]) == tuple(range(len(node["perm"]) - 2))

    for node in flow.nodes:
        if node.kind == "BatchMatrixMultiply":
            yield from _met(flow, shaped, node.inputs[1], dequantizes, is_folded)


def _fused_pads(flow: _Flow) -> Iterator[int]:
    """Zeros around an image become a convolution's own padding, which can change its kernel."""

    def is_zero_border(node: Node) -> bool:
        if (
            node.kind != "StaticConstantPad"
            or len(node["before"]) != 4
            or any(node["before"][::3] + node["after"][::3])
        ):
            return False
        result = flow.values[node.outputs[0]]
        if isinstance(q := result.quantization, PerTensor):  # the value is rounded and saturates
            return bool(
                abs(node["value"]) <= q.scale or q.zero_point in (-128, 127, 255) or result.datatype == "quint8"
            )
        return bool(result.datatype == "fp32" and node["value"] == 0)

    for node in flow.nodes:
        if node.kind in kinds.CONVOLUTIONS and not node.flags & SAME_PADDING:
            for chain, writer in flow.fused(node.inputs[0], lambda node: node.kind == "Copy" or is_zero_border(node)):
                if is_zero_border(writer):
                    yield from chain


def _lookup_tables(flow: _Flow) -> Iterator[int]:
    """A run of elementwise nodes from one 8-bit value to another becomes one table."""

    def is_eight_bit(value: int) -> bool:
        return flow.values[value].datatype in _EIGHT_BIT

    def is_unary(node: Node) -> bool:
        return node.kind in kinds.UNARY or (node.kind in kinds.BINARY and any(map(flow.is_scalar, node.inputs)))

    for first in flow.nodes:
        starts = is_unary(first) and first.kind != "Copy" and all(map(is_eight_bit, first.inputs))
        if not starts and not (_ends_in_clamp(first) and is_eight_bit(first.outputs[0])):
            continue
        members = {flow.copies(value)[-1] for value in first.inputs} if starts else set()
        passed = [copy for value in first.inputs for copy in flow.copies(value)[:-1]]
        between, value = [], first.outputs[0]
        while node := flow.sole_reader(value):
            members.add(flow.copies(value)[-1])
            others = [flow.copies(operand) for operand in node.inputs if operand != value]
            if not is_unary(node) and not (node.kind in kinds.BINARY and all(chain[-1] in members for chain in others)):
                break
            between += [value, *(copy for chain in others for copy in chain[:-1])]
            between += () if is_unary(node) else passed
            if is_eight_bit(value := node.outputs[0]) and node.kind != "Copy":
                yield from between


def _vanished_copies(flow: _Flow) -> Iterator[int]:
    """Where it shows that a copy is dropped: its two ends differ in type or scale, or a product becomes a square."""
    for node in flow.nodes:
        source, result = flow.values[node.inputs[0]], flow.values[node.outputs[0]]
        if _vanishes(node) and (source.datatype, source.quantization) != (result.datatype, result.quantization):
            yield from range(len(flow.values))
        if node.kind == "Multiply" and source.datatype != "fp32" and node.inputs[0] != node.inputs[1]:
            left, right = map(flow.copies, node.inputs)
            if left[-1] == right[-1]:
                yield from left[:-1] + right[:-1]


_RULES = (_no_arguments, _merged_clamps, _quantized_products, _fused_pads, _lookup_tables, _vanished_copies)
