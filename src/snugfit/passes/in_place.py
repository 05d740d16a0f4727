"""Let an operator write its result over an operand that nothing needs afterwards."""

from __future__ import annotations

from snugfit.graph.merging import Merger, can_overwrite
from snugfit.graph.model import Graph


def run_in_place(graph: Graph) -> int:
    merger = Merger(graph, in_place=True)
    for node in graph.nodes:
        if not node.signature.in_place or not node.results:
            continue
        result = node.results[0]
        if not result.nbytes or any(
            operand.view.overlaps(result) for operand in node.operands if operand.view is not result
        ):
            continue
        # The largest storage last, since a result inside it keeps its whole extent reserved.
        for operand in sorted(node.operands, key=lambda operand: operand.view.storage.size):
            if can_overwrite(graph, node, result, operand) and merger.merge(operand.view, [(result, 0)]):
                break
    return merger.finish()
