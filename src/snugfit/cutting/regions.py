"""Regions: nodes that can pass pieces along, so that the tensors between them never exist whole.

A range along an axis is the same stretch of every `period` elements in memory, whatever shape a view gives them:

    [..####....][..####....][..####....]      so regions run through views
     <-period->

A region is found backwards from its last node. A node on the way that cannot join runs before the region.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from snugfit.formats.program import Tensor
from snugfit.ir.model import Graph, Home, Node, Storage, View
from snugfit.ops import facts as s
from snugfit.ops.cut_rule import Cut, Follow, Rule
from snugfit.ops.cuts import cut_along
from snugfit.ops.facts import is_contiguous

MAX_LENGTH = 160  # nodes
FEW_PERIODS = 4  # an image's channels


def row_elements(tensor: Tensor, axis: int) -> int:
    return math.prod(tensor.sizes[dim] for dim in tensor.dim_order[tensor.dim_order.index(axis) + 1 :])


def period_of(tensor: Tensor, axis: int) -> int:
    return row_elements(tensor, axis) * tensor.sizes[axis]


def is_one_run(tensor: Tensor, period: int) -> bool:
    return period == math.prod(tensor.sizes)


@dataclass(frozen=True)
class Member:
    """A node, and how it is cut."""

    node: Node
    axis: int
    cut: Cut
    result: View
    followers: tuple[tuple[View, Follow, int], ...]  # with each one's period
    wholes: tuple[View, ...]

    @property
    def rows(self) -> int:
        return self.result.tensor.sizes[self.axis]


class Regions:
    """What is known of a graph's nodes before any is cut."""

    def __init__(self, graph: Graph, more_rules: Mapping[str, Rule]) -> None:
        self.graph, self._more_rules = graph, more_rules
        self._members: dict[tuple[Node, int], Member | None] = {}
        self.writers: dict[Storage, list[int]] = defaultdict(list)
        self.last_use: dict[Storage, int] = {}
        for time, node in enumerate(graph.nodes):
            for operand in node.operands:
                for view in (operand.view, *operand.view.targets) if operand.role != s.SHAPE else ():
                    self.last_use[view.storage] = time
                    if operand.role in s.WRITES:
                        self.writers[view.storage].append(time)
        self._escaping = {target.storage for view in graph.views() for target in view.targets}

    def outlives(self, storage: Storage, time: int) -> bool:
        return storage.persistent or storage in self._escaping or self.last_use[storage] > time

    def drains(self, view: View, period: int, time: int) -> bool:
        """Is it worth naming each run of this operand by itself, so that bytes that were read can be reused?"""
        storage, periods = view.storage, math.prod(view.tensor.sizes) // period
        anywhere = self.graph.allows_unaligned(storage.device)
        return (
            1 < periods <= FEW_PERIODS and storage.home is Home.ARENA and anywhere and not self.outlives(storage, time)
        )

    def axes(self, time: int) -> list[int]:
        """Those along which a region could end at this node."""
        node = self.graph.nodes[time]
        sizes = node.results[0].tensor.sizes if node.is_rewritable and node.results else ()
        return [axis for axis, size in enumerate(sizes) if size > 1 and self.member(time, axis)]

    def member(self, time: int, axis: int) -> Member | None:
        key = (self.graph.nodes[time], axis)
        if key not in self._members:
            self._members[key] = self._member(time, *key)
        return self._members[key]

    def _member(self, time: int, node: Node, axis: int) -> Member | None:
        result, *others = node.results
        storage = result.storage
        alone = self.writers[storage] == [time] and result.nbytes == storage.size > 0
        if not alone or storage.pins or storage.sealed or (storage.persistent and storage.home is Home.ARENA):
            return None
        if any(view.storage.home is not Home.ARENA or self.outlives(view.storage, time) for view in others):
            return None
        roles = node.signature.roles
        inputs = node.plain_args()[: roles.index(s.WRITE)]
        cut = cut_along(node.name, inputs, [view.tensor for view in node.results], axis, self._more_rules)
        if not cut:
            return None
        reads = [operand for operand in node.operands if operand.role == s.READ]
        followers = tuple(
            (view, follow, period_of(view.tensor, follow.axis))
            for view, _, position in reads
            if (follow := cut.follows.get(position))
        )
        if not all(map(_can_be_sliced, (result, *(view for view, _, _ in followers)))):
            return None
        return Member(node, axis, cut, result, followers, tuple(o.view for o in reads if o.position not in cut.follows))

    def walk(self, end: int, axis: int, *, wide: bool) -> Iterator[tuple[int, Member | None]]:
        """Each node from `end` backwards, as a member if it joins, for as long as an earlier one still could.

        A `wide` region also takes in nodes with as many rows whose results are only needed after it.
        """
        nodes, first = self.graph.nodes, self.member(end, axis)
        assert first
        periods = {first.result.storage: period_of(first.result.tensor, axis)}
        whole: set[Storage] = set()
        changed: set[Storage] = set()  # by nodes that will run before members that now precede them
        for time in range(end, max(end - MAX_LENGTH, 0), -1):
            node = nodes[time]
            if not periods or not node.is_call:
                return
            member = None
            if node.is_rewritable and node.results:
                storage = node.results[0].storage
                if storage in periods:
                    member = self._joining(time, periods[storage])
                elif wide and storage not in whole and self.outlives(storage, end):
                    members = (self.member(time, other) for other in self.axes(time))
                    member = next((other for other in members if other and other.rows == first.rows), None)
            if member and any(operand.view.storage in changed for operand in node.operands):
                member = None
            for view in node.results:
                periods.pop(view.storage, None)
            yield time, member
            needed = member.wholes if member else [v for o in node.operands for v in o.view.targets or (o.view,)]
            whole.update(view.storage for view in needed)
            for view, _, period in member.followers if member else ():
                storage = view.storage
                writers = self.writers.get(storage, ())
                alike = view.nbytes == storage.size and view.tensor.dtype == storage.views[0].tensor.dtype
                if len(writers) != 1 or not alike or periods.setdefault(storage, period) != period:
                    whole.add(storage)
            if not member:
                written = (operand.view for operand in node.operands if operand.role in s.WRITES)
                changed.update(view.storage for named in written for view in named.targets or (named,))
            for storage in whole.intersection(periods):
                del periods[storage]

    def _joining(self, time: int, period: int) -> Member | None:
        result = self.graph.nodes[time].results[0]
        tensor = result.tensor
        axes = (axis for axis, size in enumerate(tensor.sizes) if size > 1 and period_of(tensor, axis) == period)
        axis = next(axes, None) if tensor.dtype == result.storage.views[0].tensor.dtype else None
        return None if axis is None else self.member(time, axis)


def _can_be_sliced(view: View) -> bool:
    """The caller's memory can only be named in its own shape, and a .ptd may be swapped for another."""
    home = view.storage.home
    return home in (Home.ARENA, Home.FILE) or (home is Home.CALLER and is_contiguous(view.tensor))
