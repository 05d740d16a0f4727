"""Every region of a graph that is worth a thought, with its cost."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from snugfit.cutting.loads import Loads
from snugfit.cutting.pricing import Cost, Estimate, Prices
from snugfit.cutting.regions import Regions
from snugfit.cutting.walk import MAX_LENGTH, End, Walk, is_view
from snugfit.dtypes import DType

# A waist is a point where no more is live than at the region's end. Two regions that meet there do nearly as well as
# one that runs through it.
_MOST_WAISTS = 2
_MOST_STREAMS = 32  # tensors that a region reads in pieces


class Option(NamedTuple):
    first: int
    end: End
    rows: int  # of the last node
    highest: int  # the peak of its nodes if they are left whole
    cost: Cost


def find_options(regions: Regions, loads: Loads, prices: Prices, uncopied: frozenset[DType]) -> Iterator[Option]:
    """In the order of their last node. None needs a slice or a join of an `uncopied` type."""

    def growing(walk: Walk, end: End, rows: int) -> Iterator[Option]:
        estimate, highest, waists = Estimate(regions, loads, prices, end.time), 0, 0
        for time, member in walk:
            if is_view(regions.graph.nodes[time]):
                continue
            if time < end.time and loads.after[time] <= loads.after[end.time]:
                waists += 1
                if waists > _MOST_WAISTS:
                    return
            highest = max(highest, loads.during[time])
            if not member:
                estimate.pass_over(time)
                continue
            estimate.add(time, member)
            if estimate.inputs.streams > _MOST_STREAMS:
                return
            if end.wide and not estimate.has_side_results:
                continue  # so far it is the narrow one
            cost = estimate.cost()
            if cost.most_pieces < 2:
                return
            gains = cost.lowest_peak < highest or cost.lowest_workspace < cost.workspace
            if gains and not (uncopied and uncopied & estimate.copied_types()):
                yield Option(time, end, rows, highest, cost)

    for time, after in enumerate(loads.after):
        if after >= max(loads.during[max(time - MAX_LENGTH, 0) : time + 1]) and not loads.workspace[time]:
            continue
        for last in regions.members(time):
            narrow, wide = (End(time, last.axis, wide=wide) for wide in (False, True))
            yield from growing(walk := Walk(regions, narrow), narrow, last.rows)
            if walk.could_be_wider:
                yield from growing(Walk(regions, wide), wide, last.rows)
