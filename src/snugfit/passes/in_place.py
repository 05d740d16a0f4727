"""Let an operator write its result over an operand that nothing needs afterwards."""

from __future__ import annotations

from snugfit.ir.merging import Merger, can_overwrite
from snugfit.ir.model import Graph


def run_in_place(graph: Graph, *, whole_chains: bool = True) -> int:
    """Without `whole_chains`, the last operator of each chain keeps its own result, free to be in another bank."""
    merger = Merger(graph, in_place=True)
    nodes = [node for node in graph.nodes if node.signature.in_place]
    continued = {o.view for node in nodes for o in node.operands if o.position in node.signature.in_place}
    for node in (node for node in nodes if node.results):
        result = node.results[0]
        if not whole_chains and result not in continued:
            continue
        if not result.nbytes or any(
            operand.view.overlaps(result) for operand in node.operands if operand.view is not result
        ):
            continue
        # The largest storage last, since a result inside it keeps its whole extent reserved.
        for operand in sorted(node.operands, key=lambda operand: operand.view.storage.size):
            if can_overwrite(graph, node, result, operand) and merger.merge(operand.view, [(result, 0)]):
                break
    return merger.finish()
