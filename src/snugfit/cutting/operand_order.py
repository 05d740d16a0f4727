"""Compute each call's last operand first.

A product that is cut into rows needs its second operand whole. Making keys and values before queries therefore lets
both their making and the attention be regions, which cannot overlap.
"""

from __future__ import annotations

from itertools import groupby

from snugfit.ir.dependencies import depth_first, tasks_of
from snugfit.ir.liveness import Liveness, liveness_of
from snugfit.ir.model import Graph, Node


def last_operands_first(graph: Graph) -> int:
    live = liveness_of(graph)
    nodes: list[Node] = []
    for is_call, run in groupby(graph.nodes, lambda node: node.is_call):
        calls = list(run)
        nodes += _reordered(live, len(nodes), calls) if is_call else calls
    moved = sum(new is not old for new, old in zip(nodes, graph.nodes, strict=True))
    graph.nodes = nodes
    return moved


def _reordered(live: Liveness, first: int, calls: list[Node]) -> list[Node]:
    def position(reader: int, writer: int) -> int:
        written = {view.storage for view in calls[writer].results}
        return max((o.position for o in calls[reader].operands if o.view.storage in written), default=-1)

    tasks = tasks_of(live, first, first + len(calls), in_place=False)
    return [calls[number] for number in depth_first(tasks, lambda reader, writer: (-position(reader, writer), writer))]
