"""Give the two arms of a cond the same bytes for their result, since only one of them runs."""

from __future__ import annotations

from collections import Counter
from itertools import islice

from snugfit.ir.merging import Merger
from snugfit.ir.model import Graph, View

_MOST_REFUSALS = 8  # in a chain of conds that may pass their operand through, each result may be any earlier one


def share_branch_results(graph: Graph) -> int:
    pointers = {view: None for view in graph.views() if len(view.targets) > 1}
    if not pointers:
        return 0
    merger = Merger(graph, in_place=False)
    refusals: Counter[View] = Counter()
    for pointer in pointers:
        for count, target in enumerate(pointer.targets):
            for earlier in islice(pointer.targets, count):
                if refusals[target] == _MOST_REFUSALS:
                    break
                if target.storage is not earlier.storage:
                    if merger.merge(earlier, [(target, 0)], exclusive=True):
                        break
                    refusals[target] += 1
    return merger.finish()
