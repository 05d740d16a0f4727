"""What a graph needs if it is not cut, once later passes have run its nodes in place or removed them."""

from __future__ import annotations

import math

from snugfit.cutting.regions import Regions
from snugfit.footprint.xnnpack.call import call_needs
from snugfit.ir.liveness import liveness_of
from snugfit.ir.merging import can_overwrite, copied_parts
from snugfit.ir.model import Graph, Home, Node, Storage, View
from snugfit.ir.sliding import slides_of
from snugfit.ir.units import input_shapes
from snugfit.ops import facts as s
from snugfit.ops.records import record_of
from snugfit.target import Xnnpack


def arena_bytes(storage: Storage) -> int:
    """What cutting could save of it."""
    return storage.size if storage.home is Home.ARENA and not storage.persistent else 0


def _workspace(node: Node, build: Xnnpack) -> int:
    if not node.unit:
        return 0
    needs = call_needs(node.unit.graph, dict(enumerate(input_shapes(node))), build)
    return needs.workspace + needs.indirection


class Loads:
    """Bytes in use during and after each node. Beside them lies the `workspace` that each needs in its delegate."""

    def __init__(
        self, regions: Regions, *, in_place: bool, xnnpack: Xnnpack | None = None, overlaps_on: str | None = None
    ) -> None:
        graph = regions.graph
        self.during = liveness_of(graph).load(graph.storages())
        self.after = list(self.during)
        self.overwrites = [False] * len(graph.nodes)  # its result will lie on an operand
        # How far below each operand the result must start, if it may lie on it at all.
        self.distances = [_distances(graph, node, in_place, overlaps_on) for node in graph.nodes]
        self.workspace = [_workspace(node, xnnpack or Xnnpack()) for node in graph.nodes]
        for time, (node, results) in enumerate(zip(graph.nodes, regions.results, strict=True)):
            touched = {view.storage for view, role, _ in node.operands if role != s.SHAPE}
            dying = {storage for storage in touched if arena_bytes(storage) and not regions.outlives(storage, time)}
            self.after[time] -= sum(storage.size for storage in dying)
            spent = (operand for operand in node.operands if operand.view.storage in dying)
            if in_place and results and any(can_overwrite(graph, node, results[0], operand) for operand in spent):
                self.overwrites[time] = True
                self.during[time] -= arena_bytes(results[0].storage)
            elif copied_parts(node):
                self.during[time] -= sum(arena_bytes(view.storage) for view in results)
        self.apart = list(self.during)  # if no result slides
        for time, distances in enumerate(self.distances):
            ending = (view for view in distances if not regions.outlives(view.storage, time))
            shared = [min(regions.results[time][0].nbytes - distances[view], view.nbytes) for view in ending]
            self.during[time] -= 0 if self.overwrites[time] else max([0, *shared])


def _distances(graph: Graph, node: Node, in_place: bool, core: str | None) -> dict[View, int]:
    if not record_of(node.name).needs_core or not node.results:
        return {}
    slides = slides_of(node, core)
    found = {view: slides[position].distance for view, _, position in node.operands if position in slides}
    return found | {o.view: 0 for o in node.operands if in_place and can_overwrite(graph, node, node.results[0], o)}


def work_of(regions: Regions) -> int:
    """Roughly, multiplications in one run."""
    total = 0
    for time, results in enumerate(regions.results):
        each = max((member.cut.work for member in regions.members(time)), default=1)
        total += each * math.prod(results[0].tensor.sizes) if results else 0
    return max(total, 1)
