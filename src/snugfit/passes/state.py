"""Compute new state straight into the old, where the exporter computes a copy and writes it back."""

from __future__ import annotations

from snugfit.ir.merging import Merger, copied_parts
from snugfit.ir.model import Graph
from snugfit.ops.facts import COPY_INTO


def update_state_in_place(graph: Graph) -> int:
    write_backs = [
        node for node in graph.nodes if node.name == COPY_INTO and node.results and node.results[0].storage.persistent
    ]
    if not write_backs:
        return 0
    merger = Merger(graph, in_place=True)
    for node in write_backs:
        if found := copied_parts(node):
            merger.merge(*found, node)
    return merger.finish()
