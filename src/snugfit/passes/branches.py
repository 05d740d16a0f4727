"""Give the two arms of a cond the same bytes for their result, since only one of them runs."""

from __future__ import annotations

from snugfit.ir.merging import Merger
from snugfit.ir.model import Graph


def share_branch_results(graph: Graph) -> int:
    pointers = {view: None for view in graph.views() if len(view.targets) > 1}
    if not pointers:
        return 0
    merger = Merger(graph, in_place=False)
    for pointer in pointers:
        for count, target in enumerate(pointer.targets):
            for earlier in pointer.targets[:count]:
                if target.storage is not earlier.storage and merger.merge(earlier, [(target, 0)], exclusive=True):
                    break
    return merger.finish()
