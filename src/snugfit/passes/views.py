"""Remove copies of dynamic tensors. A copy also gives its result its sizes, so one that reshapes becomes a view."""

from __future__ import annotations

import math

from snugfit.ir.merging import Merger
from snugfit.ir.model import Graph, Node, View, substitute
from snugfit.ir.reshaping import pointing
from snugfit.ops import facts as s
from snugfit.ops.copies import as_copy, may_copy


def remove_dynamic_copies(graph: Graph, *, may_add_views: bool = True) -> int:
    copies = [(node, ends) for node in graph.nodes if node.variables and (ends := _copied(node))]
    if not copies or graph.has_jumps:
        return 0
    merger, exposed = Merger(graph, in_place=False), graph.exposed()
    replacements: dict[Node, list[Node]] = {}
    same: dict[View, View] = {}
    for node, (source, result) in copies:
        is_same = source.sizes == result.sizes and source.tensor.sizes == result.tensor.sizes
        nodes = [] if is_same else pointing(result, source, node.origins) if may_add_views else None
        if nodes is None or result.storage in exposed or not merger.merge(source, [(result, 0)], node):
            continue
        replacements[node] = nodes
        if is_same:
            same[result] = same.get(source, source)
        else:
            result.redirected = True
    graph.nodes = [new for node in graph.nodes for new in replacements.get(node, (node,))]
    for node in graph.nodes:
        if any(operand.view in same for operand in node.operands):
            node.rebind(tuple(substitute(arg, lambda view: same.get(view, view)) for arg in node.args))
    return len(replacements)


def _copied(node: Node) -> tuple[View, View] | None:
    """Its operand and its dynamic result, if the two have the same bytes at every size."""
    if not may_copy(node.name) or node.name == s.COPY_INTO or not node.has_known_sizes or len(node.operands) != 2:
        return None
    source, result = (operand.view for operand in node.operands)
    if result.tensor.is_static or result.redirected or result.nbytes != source.nbytes:
        return None
    copy = as_copy(node.name, node.plain_args())
    is_whole = math.prod(source.sizes or ()) == math.prod(result.sizes or ())
    return (source, result) if copy and copy.offsets == (0,) and is_whole else None
