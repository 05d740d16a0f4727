"""Remove copies by making both sides the same bytes."""

from __future__ import annotations

from snugfit.ir.merging import Merger, copied_parts
from snugfit.ir.model import Graph
from snugfit.ops.facts import COPY_INTO


def remove_copies(graph: Graph, *, in_place: bool, slices: bool = True, joins: bool = True) -> int:
    """An alias never raises the bytes in use, but one into part of a storage can make it harder to pack."""
    merger = Merger(graph, in_place=in_place)
    copies = [(node, found) for node in graph.nodes if (found := copied_parts(node))]
    for node, (whole, parts) in copies:
        partial = any(part.nbytes < whole.nbytes for part, _ in parts)
        if partial and not (joins if whole in node.results else slices):
            continue
        if node.name != COPY_INTO or not node.results[0].storage.persistent:
            merger.merge(whole, parts, node)
    return merger.finish()
