"""Grow a region backwards from its last node.

a = relu(x)         joins, since `c` reads it in pieces
b = exp(w)          is passed over, since `c` needs it whole; it will run before the region
c = mm(a, b)        the last node, cut into rows
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from snugfit.cutting.regions import Member, Regions
from snugfit.ir.model import Node, Storage
from snugfit.ops import facts as s

MAX_LENGTH = 160  # nodes


class End(NamedTuple):
    """Where a region ends: a node, and an axis of its result."""

    time: int
    axis: int
    wide: bool = False  # it also takes in nodes with as many rows whose results are only needed after it


def is_view(node: Node) -> bool:
    """It gives a tensor a second shape at run time. Regions run through it, as they do through a static view."""
    return node.name == s.VIEW and node.has_known_sizes


class Walk:
    """Yields each node from the end backwards, as a member if it joins, for as long as an earlier one still could."""

    def __init__(self, regions: Regions, end: End) -> None:
        last = regions.member(end.time, end.axis)
        assert last
        self._regions, self._end, self._rows = regions, end, last.rows
        self._wanted = {last.result.storage: last.period}  # read in pieces by members, and not yet made by one
        self._whole: set[Storage] = set()  # read whole by some node, so its writer cannot join
        self._changed: set[Storage] = set()  # by nodes that will run before members that now precede them
        self.could_be_wider = False  # a node was passed over that a wide region would take in

    def __iter__(self) -> Iterator[tuple[int, Member | None]]:
        nodes = self._regions.graph.nodes
        for time in range(self._end.time, max(self._end.time - MAX_LENGTH, 0), -1):
            node = nodes[time]
            if not self._wanted or not node.is_call:
                return
            results = self._regions.results[time]
            member = self._member(time, results[0].storage) if results else None
            if member and self._changed and any(operand.view.storage in self._changed for operand in node.operands):
                member = None
            for view in results:
                self._wanted.pop(view.storage, None)
            yield time, member
            if member:
                self._take_in(member)
            elif not is_view(node):
                self._pass_over(node)

    def _member(self, time: int, made: Storage) -> Member | None:
        regions = self._regions
        if made in self._wanted:
            return regions.member_with_period(time, self._wanted[made])
        if made in self._whole or not regions.outlives(made, self._end.time):
            return None
        beside = next((member for member in regions.members(time) if member.rows == self._rows), None)
        self.could_be_wider |= beside is not None
        return beside if self._end.wide else None

    def _take_in(self, member: Member) -> None:
        for view in member.wholes:
            self._need_whole(view.storage)
        for follower in member.followers:
            storage = follower.view.storage
            is_free = follower.may_be_made_in_pieces and storage not in self._whole
            if not is_free or self._wanted.setdefault(storage, follower.period) != follower.period:
                self._need_whole(storage)

    def _pass_over(self, node: Node) -> None:
        for named, role, _ in node.operands:
            for view in named.targets or (named,):
                self._need_whole(view.storage)
                if role in s.WRITES:
                    self._changed.add(view.storage)

    def _need_whole(self, storage: Storage) -> None:
        self._whole.add(storage)
        self._wanted.pop(storage, None)
