"""Cuts of tensors that are only read a slice at a time, as an unrolled recurrent network reads its inputs.

They save nothing by themselves, so no estimate finds them; the schedule then makes each piece when it is needed.
"""

from __future__ import annotations

import math
from collections import defaultdict

from snugfit.cutting.pricing import MAX_PIECES
from snugfit.cutting.regions import Regions
from snugfit.cutting.streaming import Choice
from snugfit.cutting.walk import End
from snugfit.ir.merging import copied_parts
from snugfit.ir.model import Storage
from snugfit.ops import facts as s
from snugfit.sizes import align_up

_FEWEST_SLICES = 4
_LEAST_SHARE = 0.1  # of the peak


def on_demand(regions: Regions, peak: float) -> tuple[Choice, ...]:
    nodes = regions.graph.nodes
    taken: dict[Storage, list[int]] = defaultdict(list)  # bytes by each reader
    for node in nodes:
        whole, parts = copied_parts(node) or (None, [])
        for view in (view for view, role, _ in node.operands if role in s.READS):
            taken[view.storage] += [part.nbytes for part, _ in parts] if view is whole else [view.storage.size]
    choices = []
    for storage, sizes in taken.items():
        if storage.size <= _LEAST_SHARE * peak or max(sizes, default=storage.size) * _FEWEST_SLICES > storage.size:
            continue
        for time in regions.writers.get(storage, [])[:1]:
            for member in (member for member in regions.members(time) if member.is_one_run):
                grain = math.lcm(member.cut.multiple, -(-max(sizes) * member.rows // storage.size))
                step = align_up(max(member.cut.fewest_rows, -(-member.rows // MAX_PIECES)), grain)
                if step < member.rows:
                    choices.append(Choice(time, End(time, member.axis), step))
    return tuple(sorted(choices, key=lambda choice: choice.first))
