"""Roughly how long Cortex-M code runs, in multiplications of a dense convolution.

The weights are from instructions that an emulated Cortex-M55 executed.
"""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.cutting.pieces import JOIN, SLICE
from snugfit.cutting.regions import CutRegion, Member, Regions
from snugfit.ir.model import Graph
from snugfit.ops.records import record_of

MAX_ADDED_TIME = 0.065  # of the whole; the estimate can be a third too low
_CALL_TIME = 4000
_ELEMENT_TIME = 32
_COPIED_BYTE_TIME = 3


def is_for_cortex_m(graph: Graph) -> bool:
    return any(record_of(node.name).needs_core for node in graph.nodes)


def row_time(member: Member) -> int:
    return member.period // member.rows * (member.cut.work * member.cut.slowness + _ELEMENT_TIME)


def call_time(member: Member) -> int:
    """Of one more piece. Kernels take pixels in twos or fours, and those left over cost about one more."""
    sizes = member.result.tensor.sizes
    return _CALL_TIME + (row_time(member) // sizes[-1] if len(sizes) == 4 else 0)


def time_of(regions: Regions) -> int:
    """Of the nodes that could be cut, which is no more than that of the whole."""
    times = ([member.rows * row_time(member) for member in regions.members(at)] for at in range(len(regions.results)))
    return max(sum(max(each, default=0) + _CALL_TIME for each in times), 1)


def added_time(graph: Graph, cut: Sequence[CutRegion]) -> int:
    """By these regions, with those of their copies that later passes have left in the graph."""
    left, total = set(graph.nodes), 0
    for region in cut:
        copies = [node.results[0].nbytes for node in region.nodes if node in left and node.name in (JOIN, SLICE)]
        total += sum(_CALL_TIME + _COPIED_BYTE_TIME * size for size in copies) + region.repeated_work
        total += (region.pieces - 1) * sum(map(call_time, region.members))
    return total
