"""Regions: nodes that can pass pieces along, so that the tensors between them never exist whole.

A range along an axis is the same stretch of every `period` elements in memory, whatever shape a view gives them:

    [..####....][..####....][..####....]      so regions run through views
     <-period->
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from snugfit.cutting.dynamic import at_every_size, has_only_dynamic_operands
from snugfit.formats.program import Tensor
from snugfit.ir.model import Graph, Home, Node, Storage, View
from snugfit.ops import facts as s
from snugfit.ops.cut_rule import Cut, Follow, Rule
from snugfit.ops.cuts import cut_along
from snugfit.ops.facts import is_contiguous

FEW_PERIODS = 4  # an image's channels


def row_elements(tensor: Tensor, axis: int) -> int:
    return math.prod([tensor.sizes[dim] for dim in tensor.dim_order[tensor.dim_order.index(axis) + 1 :]])


def period_of(tensor: Tensor, axis: int) -> int:
    return row_elements(tensor, axis) * tensor.sizes[axis]


class Follower(NamedTuple):
    """An operand of which each piece needs only some rows."""

    view: View
    follow: Follow
    period: int
    periods: int  # with one, a piece of it is one run of bytes
    may_be_made_in_pieces: bool


@dataclass(frozen=True, eq=False, slots=True)
class Member:
    """A node, and how it is cut."""

    node: Node
    axis: int
    cut: Cut
    result: View
    rows: int
    period: int
    followers: tuple[Follower, ...]
    wholes: tuple[View, ...]  # the operands that every piece needs all of

    @property
    def is_one_run(self) -> bool:
        return self.result.is_plain and self.period * self.result.tensor.dtype.itemsize == self.result.nbytes

    @property
    def is_padded(self) -> bool:
        """On both sides, so that a piece at an edge makes rows that are wrong."""
        is_exact = self.cut.filler or self.cut.padding_above
        return not is_exact and any(follower.follow.padding for follower in self.followers)

    @property
    def scratch(self) -> int:
        return sum(view.nbytes for view, role, _ in self.node.operands if role == s.SCRATCH)

    @property
    def row_work(self) -> int:
        return math.prod(self.result.tensor.sizes) // self.rows * self.cut.work


@dataclass
class CutRegion:
    members: list[Member]
    pieces: int
    nodes: list[Node] = field(default_factory=list)
    repeated_work: int = 0


class Regions:
    """What is known of a graph's nodes before any is cut. A node's time is its position."""

    def __init__(self, graph: Graph, more_rules: Mapping[str, Rule]) -> None:
        self.graph, self._more_rules = graph, more_rules
        self._members: dict[int, list[Member]] = {}
        self.results = [node.results for node in graph.nodes]
        self.writers: dict[Storage, list[int]] = defaultdict(list)
        self.last_use: dict[Storage, int] = {}
        self._escaping: set[Storage] = set()  # through the result of a branch
        for time, node in enumerate(graph.nodes):
            for named, role, _ in node.operands:
                self._escaping.update(target.storage for target in named.targets)
                for view in (named, *named.targets) if role != s.SHAPE or not named.is_plain else ():
                    self.last_use[view.storage] = time
                    if role in s.WRITES:
                        self.writers[view.storage].append(time)

    def outlives(self, storage: Storage, time: int) -> bool:
        return storage.persistent or storage in self._escaping or self.last_use[storage] > time

    def drains(self, follower: Follower, time: int) -> bool:
        """Is it worth naming each run of this operand by itself, so that bytes that were read can be reused?"""
        storage = follower.view.storage
        if not 1 < follower.periods <= FEW_PERIODS or storage.home is not Home.ARENA:
            return False
        return self.graph.allows_unaligned(storage.device) and not self.outlives(storage, time)

    def members(self, time: int) -> list[Member]:
        """Every way to cut this node."""
        if time not in self._members:
            sizes = self.results[time][0].tensor.sizes if self._may_be_cut(time) else ()
            found = (self._member(time, axis) for axis, size in enumerate(sizes) if size > 1)
            self._members[time] = [member for member in found if member]
        return self._members[time]

    def member(self, time: int, axis: int) -> Member | None:
        return next((member for member in self.members(time) if member.axis == axis), None)

    def member_with_period(self, time: int, period: int) -> Member | None:
        for member in self.members(time):
            if member.period == period and _has_its_storages_type(member.result):
                return member
        return None

    def _may_be_cut(self, time: int) -> bool:
        """It alone makes all of a storage that is free to go, and nothing needs its further results."""
        node = self.graph.nodes[time]
        if not (node.is_rewritable or has_only_dynamic_operands(node)) or not self.results[time]:
            return False
        result, *further = self.results[time]
        storage = result.storage
        is_state = storage.persistent and storage.home is Home.ARENA
        if self.writers[storage] != [time] or not result.nbytes == storage.size > 0:
            return False
        if storage.pins or storage.sealed or is_state or not _can_be_sliced(result):
            return False
        return all(view.storage.home is Home.ARENA and not self.outlives(view.storage, time) for view in further)

    def _member(self, time: int, axis: int) -> Member | None:
        node, results = self.graph.nodes[time], self.results[time]
        inputs = node.plain_args()[: node.signature.roles.index(s.WRITE)]
        cut = cut_along(node.name, inputs, [view.tensor for view in results], axis, self._more_rules)
        if cut and node.variables:
            cut = at_every_size(cut, node, axis)
        if not cut:
            return None
        reads = [operand for operand in node.operands if operand.role == s.READ]
        followers = tuple(self._follower(o.view, cut.follows[o.position]) for o in reads if o.position in cut.follows)
        if not all(_can_be_sliced(follower.view) and follower.period for follower in followers):
            return None
        wholes = tuple(operand.view for operand in reads if operand.position not in cut.follows)
        tensor = results[0].tensor
        return Member(node, axis, cut, results[0], tensor.sizes[axis], period_of(tensor, axis), followers, wholes)

    def _follower(self, view: View, follow: Follow) -> Follower:
        period, storage = period_of(view.tensor, follow.axis), view.storage
        is_all_of_it = view.nbytes == storage.size and _has_its_storages_type(view)
        periods = math.prod(view.tensor.sizes) // max(period, 1)
        periods = periods if view.is_plain else max(periods, FEW_PERIODS + 1)  # its rows lie at no fixed offset
        return Follower(view, follow, period, periods, is_all_of_it and len(self.writers.get(storage, ())) == 1)


def _has_its_storages_type(view: View) -> bool:
    return view.tensor.dtype == view.storage.views[0].tensor.dtype


def _can_be_sliced(view: View) -> bool:
    """The caller's memory can only be named in its own shape, and a .ptd may be swapped for another."""
    home = view.storage.home
    return home in (Home.ARENA, Home.FILE) or (home is Home.CALLER and is_contiguous(view.tensor))
