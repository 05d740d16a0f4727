"""Turn a large split into a slice for each part, since only a node with one result can join a region."""

from __future__ import annotations

from itertools import accumulate

from snugfit.cutting.pieces import SLICE
from snugfit.dtypes import DType
from snugfit.ir.model import Graph, Node, View, kernel, literal
from snugfit.ops.copies import as_copy
from snugfit.ops.facts import is_contiguous
from snugfit.ops.records import record_of

_MOST_PARTS = 4


def splits_to_slices(graph: Graph, least_bytes: float, unsliced: frozenset[DType] = frozenset()) -> int:
    replacements = [_slices(node, least_bytes, unsliced) for node in graph.nodes]
    graph.nodes = [new for node, slices in zip(graph.nodes, replacements, strict=True) for new in slices or [node]]
    return sum(map(bool, replacements))


def _slices(node: Node, least_bytes: float, unsliced: frozenset[DType]) -> list[Node]:
    record = record_of(node.name)
    if not record.is_split or not node.is_rewritable:
        return []
    source, parts, args = node.args[0], node.results, node.plain_args()
    if not record.accepts(args) or not isinstance(source, View):
        return []
    if source.nbytes < least_bytes or len(parts) > _MOST_PARTS:
        return []
    plain = all(is_contiguous(view.tensor) and view.tensor.dtype == source.tensor.dtype for view in (source, *parts))
    if not plain or source.tensor.dtype in unsliced or as_copy(node.name, args):
        return []  # parts that lie end to end need no copy at all
    dim = args[record.arguments.positions["dim"]]
    stops = list(accumulate(part.tensor.sizes[dim] for part in parts))
    return [
        kernel(SLICE, source, *map(literal, (dim, start, stop, 1)), part, origins=node.origins)
        for part, start, stop in zip(parts, [0, *stops], stops, strict=False)
    ]
