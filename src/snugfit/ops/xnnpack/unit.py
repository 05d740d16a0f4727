"""A unit: one node of a delegate, or the few that XNNPACK runs as one. It becomes a delegate of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.formats.xnnpack.shapes import shapes_of

_HELPERS = kinds.UNARY | {"StaticConstantPad", "StaticTranspose", "StaticReshape"}  # they fuse into other nodes
_HAVE_INDIRECTION = kinds.CONVOLUTIONS | {"StaticResizeBilinear2D"}


@dataclass(frozen=True, eq=False)
class Unit:
    """Its inputs come first among its arguments. All calls of one unit share one copy of its packed weights."""

    graph: x.Graph
    _variants: dict[tuple[x.Node, ...], Unit] = field(default_factory=dict, repr=False)
    _sized: dict[tuple[x.Shape, ...], x.Graph] = field(default_factory=dict, repr=False)

    @cached_property
    def inputs(self) -> list[int]:
        return [number for number in self.graph.arguments.values() if self.graph.values[number].is_input]

    @cached_property
    def outputs(self) -> list[int]:
        return [number for number in self.graph.arguments.values() if self.graph.values[number].is_output]

    @cached_property
    def main(self) -> x.Node:
        """The node that it is named after."""
        nodes = self.graph.nodes
        return next((node for node in nodes if node.kind not in _HELPERS), nodes[0])

    def graph_for(self, inputs: tuple[x.Shape, ...]) -> x.Graph:
        """With the dims of a call on these. XNNPACK makes room for a value inside it by its declared dims at least."""
        values = self.graph.values
        if all(value.data or value.position is not None for value in values):
            return self.graph
        if inputs not in self._sized:
            shapes = shapes_of(self.graph, dict(enumerate(inputs)))
            pairs = zip(values, shapes, strict=True)
            sized = tuple(replace(v, dims=shape) if len(shape) == len(v.dims) else v for v, shape in pairs)
            self._sized[inputs] = replace(self.graph, values=sized)
        return self._sized[inputs]

    def with_nodes(self, changes: Mapping[int, x.Node]) -> Unit:
        """With other nodes at these places."""
        nodes = tuple(changes.get(at, node) for at, node in enumerate(self.graph.nodes))
        if nodes == self.graph.nodes:
            return self
        if nodes not in self._variants:
            self._variants[nodes] = Unit(replace(self.graph, nodes=nodes))
        return self._variants[nodes]


def unit_of(graph: x.Graph, nodes: Sequence[x.Node], inputs: Sequence[int], outputs: Sequence[int]) -> Unit:
    """These nodes of a graph, with these of its values as arguments."""
    positions = {number: at for at, number in enumerate((*inputs, *outputs))}
    used = sorted({number for node in nodes for number in (*node.inputs, *node.outputs)})
    values = tuple(replace(graph.values[n], position=positions.get(n), is_output=n in outputs) for n in used)
    numbers = {number: at for at, number in enumerate(used)}
    return Unit(with_transient_indirection(x.Graph(tuple(node.renumbered(numbers) for node in nodes), values)))


def with_transient_indirection(graph: x.Graph) -> x.Graph:
    """Each such buffer then takes its turn in the workspace, and is filled anew in each call."""
    nodes = tuple(
        replace(node, flags=node.flags | x.TRANSIENT_INDIRECTION) if node.kind in _HAVE_INDIRECTION else node
        for node in graph.nodes
    )
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


def _move(node: x.Node, like: x.Value, dims: x.Shape, result_dims: x.Shape) -> Unit:
    source = x.Value(like.datatype, dims, like.quantization, position=0)
    return Unit(x.Graph((node,), (source, replace(source, dims=result_dims, position=1, is_output=True))))


@lru_cache(maxsize=1024)
def transposing(like: x.Value, dims: x.Shape, perm: x.Shape) -> Unit:
    node = x.Node("StaticTranspose", (0,), (1,), (("rank", len(perm)), ("perm", perm)))
    return _move(node, like, dims, tuple(dims[axis] for axis in perm))


@lru_cache(maxsize=1024)
def adding_rows(like: x.Value, above: int, below: int) -> Unit:
    """Rows of zeros around an image of any size. In a quantized one they hold the zero point."""
    options = (("before", (0, above, 0, 0)), ("after", (0, below, 0, 0)), ("value", 0.0))
    return _move(x.Node("StaticConstantPad", (0,), (1,), options), like, (1,) * 4, (1, above + 1 + below, 1, 1))
