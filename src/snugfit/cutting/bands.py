"""Run a region in bands of rows that need no copy.

    x    [aaaa::bbbb::cccc]     each band reads a view of the region's input,
    t    [aaaa:] [:bbbb:] ...   has tensors of its own, whose halo rows (:) the next band computes again,
    y    [aaaabbbbcccc]         and writes a view of the result

That takes kernels that can pad on one side only, and rows that are one run of bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from snugfit.cutting.pieces import Pieces, with_rows
from snugfit.cutting.regions import CutRegion, Follower, Member, Regions
from snugfit.cutting.walk import End
from snugfit.ir.model import Arg, Home, Storage, View
from snugfit.ops import facts as s

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Bands:
    """The nodes from `first` to the end, cut at these rows of the last one's result."""

    first: int
    end: End
    edges: tuple[int, ...]  # from 0 to its height
    backwards: bool = False  # the lowest band first, which lets the result lie above the input


def may_be_in_bands(member: Member) -> bool:
    cut = member.cut
    if member.node.unit or len(member.node.results) > 1 or member.is_padded or cut.grain > 1 or cut.rounds_up:
        return False
    views = (member.result, *(follower.view for follower in member.followers))
    are_views = all(view.is_plain and view.storage.home in (Home.ARENA, Home.FILE) for view in views)
    return are_views and member.is_one_run and all(follower.periods == 1 for follower in member.followers)


def row_bytes(view: View, axis: int) -> int:
    return view.nbytes // view.tensor.sizes[axis]


class Spans:
    """The rows of each member's result that a band needs, by the edge at which it starts and that at which it stops.

    Members are added from the last to the first. `usable` marks the edges at which every view is aligned.
    """

    def __init__(self, last: Member, edges: Rows, alignment: int) -> None:
        self.members: list[Member] = []  # in running order
        self.starts: dict[Storage, Rows] = {last.result.storage: edges}
        self.stops: dict[Storage, Rows] = {last.result.storage: edges}
        self._alignment, multiple = alignment, last.cut.multiple
        self.usable = (edges % multiple == 0) & (last.rows - edges >= multiple)
        self.usable &= edges * row_bytes(last.result, last.axis) % alignment == 0

    def readers(self, storage: Storage) -> list[tuple[Member, Follower]]:
        return [(each, read) for each in self.members for read in each.followers if read.view.storage is storage]

    def can_add(self, member: Member) -> bool:
        """Its readers must see the same rows in its result as it does."""
        readers = self.readers(member.result.storage)
        return all(read.view.tensor.sizes[read.follow.axis] == member.rows for _, read in readers)

    def add(self, member: Member) -> None:
        made, multiple = member.result.storage, member.cut.multiple
        if readers := self.readers(made):
            lows, highs = zip(*(self.read(*reader) for reader in readers), strict=True)
            start, stop = np.min(lows, axis=0), np.max(highs, axis=0)
            start = np.minimum(start, member.rows - multiple) // multiple * multiple
            stop += -stop % multiple
            self.starts[made], self.stops[made] = start, np.where(member.rows - stop < multiple, member.rows, stop)
        self.members.insert(0, member)

    def read(self, member: Member, follower: Follower) -> tuple[Rows, Rows]:
        """The rows of an operand, without padding."""
        made, follow = member.result.storage, follower.follow
        low = self.starts[made] * follow.stride - follow.padding
        high = (self.stops[made] - 1) * follow.stride - follow.padding + follow.span
        return np.maximum(low, 0), np.clip(high, 0, follower.view.tensor.sizes[follow.axis])

    def aligned(self) -> NDArray[np.bool_]:
        usable: NDArray[np.bool_] = self.usable.copy()
        for member in self.members:
            for follower in member.followers:
                view = follower.view
                rows = self.read(member, follower)[0] - self.starts.get(view.storage, 0)
                usable &= (view.offset + rows * row_bytes(view, follower.follow.axis)) % self._alignment == 0
        return usable


def in_bands(regions: Regions, members: Sequence[Member], choice: Bands) -> CutRegion:
    spans, pieces = Spans(members[-1], np.array(choice.edges), regions.graph.alignment), Pieces(regions.graph, set())
    for member in reversed(members):
        spans.add(member)
    region = CutRegion(list(members), len(choice.edges) - 1)
    bands = list(pairwise(range(len(choice.edges))))
    for top, bottom in bands[::-1] if choice.backwards else bands:
        own: dict[Storage, tuple[View, int]] = {}  # this band's tensors, and their first rows
        for member in members:
            result = member.result
            start, stop = int(spans.starts[result.storage][top]), int(spans.stops[result.storage][bottom])
            args: list[Arg] = list(member.node.args)
            above = 0
            operands = (o for o in member.node.operands if o.role == s.READ and o.position in member.cut.follows)
            for operand, follower in zip(operands, member.followers, strict=True):
                lows, highs = spans.read(member, follower)
                source, base = own.get(follower.view.storage, (follower.view, 0))
                args[operand.position] = _rows(source, follower, int(lows[top]) - base, int(highs[bottom]) - base)
                above = max(follower.follow.padding - start * follower.follow.stride, 0)
            tensor = with_rows(result.tensor, member.axis, stop - start)
            if member is members[-1]:
                made = result.storage.view(tensor, start * row_bytes(result, member.axis))
            else:
                made = pieces.new(tensor, result)
                own[result.storage] = made, start
            region.nodes.append(pieces.call(member, args, member.cut.literals_below(above, stop - start), made))
            region.repeated_work += (stop - start) * member.row_work
    region.repeated_work = max(region.repeated_work - sum(member.rows * member.row_work for member in members), 0)
    return region


def _rows(source: View, follower: Follower, low: int, high: int) -> View:
    view, axis = follower.view, follower.follow.axis
    return source.storage.view(with_rows(view.tensor, axis, high - low), source.offset + low * row_bytes(view, axis))
