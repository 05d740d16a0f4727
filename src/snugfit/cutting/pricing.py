"""Every region of a graph that is worth a thought, with an estimate of its peak and its price."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from snugfit.cutting.regions import FEW_PERIODS, Member, Regions, is_one_run, period_of
from snugfit.dtypes import DType
from snugfit.footprint.method_allocator import instruction_bytes
from snugfit.ir.liveness import Liveness
from snugfit.ir.merging import can_overwrite, copied_parts
from snugfit.ir.model import Home, Node, Storage
from snugfit.ops import facts as s

MAX_PIECES = 64
_SHARED = 0.35  # the share of new tensors that equal no other in the value table


class Option(NamedTuple):
    """In k pieces, the peak is the larger of `floor` and `fixed + working / k`."""

    first: int
    last: int
    axis: int
    wide: bool
    floor: float
    fixed: float
    working: float
    rows: int  # of the last node
    most_pieces: int
    price: float  # method-allocator bytes for each piece after the first
    setup: float  # and once
    repeated_work: float


def _bytes(storage: Storage) -> int:
    return storage.size if storage.home is Home.ARENA and not storage.persistent else 0


def work_of(regions: Regions) -> int:
    """Roughly, multiplications in one run."""
    total = 0
    for time, node in enumerate(regions.graph.nodes):
        members = (regions.member(time, axis) for axis in regions.axes(time))
        each = max((member.cut.work for member in members if member), default=1)
        total += each * sum(math.prod(view.tensor.sizes) for view in node.results[:1])
    return max(total, 1)


class Loads:
    """Bytes in use during and after each node, once later passes have run it in place or removed it."""

    def __init__(self, regions: Regions, *, in_place: bool) -> None:
        graph = regions.graph
        live, storages = Liveness(graph), graph.storages()
        self.during = live.load(storages)
        self.after = list(self.during)
        self.overwrites: dict[Node, bool] = {}
        for time, node in enumerate(graph.nodes):
            dying = {
                view.storage
                for view, role, _ in node.operands
                if role != s.SHAPE and not regions.outlives(view.storage, time)
            }
            self.after[time] -= sum(map(_bytes, dying))
            results = node.results
            reused = [
                o
                for o in node.operands
                if in_place
                and results
                and o.view.storage in dying
                and _bytes(o.view.storage)
                and can_overwrite(graph, node, results[0], o)
            ]
            self.overwrites[node] = bool(reused)
            if reused or copied_parts(node):
                self.during[time] -= sum(_bytes(view.storage) for view in results[: 1 if reused else None])


@dataclass
class _Demand:
    """Where each reader's piece starts and ends, as shares of the tensor, relative to the last node's piece."""

    one_run: bool
    drains: bool = False
    reaches: list[tuple[float, float]] = field(default_factory=list)


class _Estimate:
    """Grows backwards, a node at a time."""

    def __init__(self, regions: Regions, loads: Loads, end: int, pointer_bits: int) -> None:
        self._regions, self._loads, self._end, self._bits = regions, loads, end, pointer_bits
        self._demands: dict[Storage, _Demand] = {}
        self._wholes: set[Storage] = set()
        self._early: list[list[float]] = []  # [time, load] of nodes that run before the region
        self._tensor_price = _SHARED * (
            instruction_bytes(0, [4], pointer_bits) - instruction_bytes(0, [], pointer_bits)
        )
        self._copy_price = instruction_bytes(6, [], pointer_bits) + 2 * self._tensor_price
        self._kept = self._joined = self._held = self._working = self._price = self._setup = self._repeated = 0.0
        self._most = MAX_PIECES
        self.has_side_results = False
        self._copied: set[DType] = set()  # the types that it slices or joins

    def pass_over(self, time: int) -> None:
        self._early.append([time, self._loads.during[time]])
        for view in self._regions.graph.nodes[time].results:
            self._wholes.update({view.storage} & self._demands.keys())

    def add(self, time: int, member: Member) -> None:
        regions, node, result, cut = self._regions, member.node, member.result, member.cut
        one_run = is_one_run(result.tensor, period_of(result.tensor, member.axis))
        self.has_side_results |= time != self._end and result.storage not in self._demands
        reaches = self._demands.pop(result.storage, _Demand(one_run, reaches=[(0, 0)])).reaches
        lead = max(high for _, high in reaches)
        self._held += result.nbytes * min(1, lead - min(low for low, _ in reaches))
        mismatched = sum(1 if one_run else 2 + (high < lead) for low, high in set(reaches) if low < lead)
        self._price += mismatched * self._copy_price
        kept = regions.outlives(result.storage, self._end)
        if kept:
            self._kept += _bytes(result.storage)
        in_whole = kept and one_run and not any(follow.padding for _, follow, _ in member.followers)
        if kept and not in_whole:
            self._joined = max(self._joined, _bytes(result.storage))
            self._copied.add(result.tensor.dtype)
        for entry in self._early:
            entry[1] -= _bytes(result.storage)

        known = {*self._demands, *self._wholes}
        windows = 0
        for view, follow, period in member.followers:
            size = view.tensor.sizes[follow.axis]
            drains = regions.drains(view, period, self._end)
            demand = self._demands.setdefault(view.storage, _Demand(is_one_run(view.tensor, period), drains))
            demand.reaches.append(
                (lead - follow.padding / size, lead + (follow.span - follow.stride - follow.padding) / size)
            )
            if follow.span != follow.stride or follow.padding:
                windows += view.nbytes
                self._copied.add(view.tensor.dtype)
            if follow.padding:
                self._repeated += (
                    2 * follow.padding / follow.stride * math.prod(result.tensor.sizes) / member.rows * cut.work
                )
                self._setup += 2 * self._copy_price
            if view.storage.home is Home.FILE:
                self._price += self._tensor_price / _SHARED
        self._wholes.update(view.storage for view in member.wholes)
        for storage in {view.storage for view, role, _ in node.operands if role == s.READ} - known:
            for entry in self._early:
                entry[1] += _bytes(storage) * (regions.last_use[storage] < entry[0])

        flowing = sum(storage.size for storage, demand in self._demands.items() if _is_in_pieces(storage, demand))
        made = sum(view.nbytes for view in node.results[in_whole or self._loads.overwrites[node] :])
        self._working = max(self._working, flowing + max(made, windows))
        own = instruction_bytes(len(node.args), [], self._bits) + self._tensor_price * len(
            [v for v in node.results if v.nbytes]
        )
        self._price += own
        self._setup += own * (lead > 0)
        self._most = min(self._most, member.rows // max(cut.multiple, cut.fewest_rows))

    def option(self, first: int, axis: int, *, wide: bool) -> Option:
        regions, after = self._regions, self._loads.after[self._end]
        inputs = [storage for storage in self._wholes.union(self._demands) if not regions.outlives(storage, self._end)]
        # An input that is read in order frees its bytes as the results fill theirs.
        in_order = {storage for storage, demand in self._demands.items() if demand.one_run or demand.drains}
        shrinking = sum(_bytes(x) for x in inputs if x not in self._wholes and x in in_order)
        steady = sum(map(_bytes, inputs)) - shrinking
        sliced = sum(len(demand.reaches) for storage, demand in self._demands.items() if _is_sliced(storage, demand))
        fixed = after - self._kept + steady + max(shrinking, self._kept) + self._held
        floor = max([after + self._joined, *(load for _, load in self._early)])
        drained = sum(len(demand.reaches) for demand in self._demands.values() if demand.drains)
        price = self._price + sliced * self._copy_price + drained * FEW_PERIODS * self._tensor_price / _SHARED
        return Option(
            first,
            self._end,
            axis,
            wide,
            floor,
            fixed,
            self._working,
            regions.graph.nodes[self._end].results[0].tensor.sizes[axis],
            self._most,
            price,
            self._setup,
            self._repeated,
        )

    def copied_types(self) -> set[DType]:
        sliced = (storage for storage, d in self._demands.items() if not d.one_run or storage.home is Home.CALLER)
        return self._copied | {storage.views[0].tensor.dtype for storage in sliced}


def _is_in_pieces(storage: Storage, demand: _Demand) -> bool:
    return bool(_bytes(storage)) or _is_sliced(storage, demand)


def _is_sliced(storage: Storage, demand: _Demand) -> bool:
    """At run time; slices of a weight are folded."""
    return not demand.one_run and storage.home is not Home.FILE


def _walks(regions: Regions) -> Iterator[tuple[int, int, bool, list[tuple[int, Member | None]]]]:
    """(last node, axis, is it wide, the nodes backwards from there)"""
    for end in range(len(regions.graph.nodes)):
        for axis in regions.axes(end):
            narrow, wide = (list(regions.walk(end, axis, wide=wide)) for wide in (False, True))
            yield end, axis, False, narrow
            if any(a is not b for (_, a), (_, b) in zip(narrow, wide, strict=False)):
                yield end, axis, True, wide


def options(regions: Regions, loads: Loads, pointer_bits: int, *, uncopied: frozenset[DType]) -> Iterator[Option]:
    """In the order of their last node. None needs a slice or a join of an `uncopied` type."""
    for end, axis, wide, walk in _walks(regions):
        estimate, highest = _Estimate(regions, loads, end, pointer_bits), 0
        for time, member in walk:
            highest = max(highest, loads.during[time])
            if not member:
                estimate.pass_over(time)
                continue
            estimate.add(time, member)
            if wide and not estimate.has_side_results:
                continue
            option = estimate.option(time, axis, wide=wide)
            if option.most_pieces < 2:
                break
            lowest = max(option.floor, option.fixed + option.working / option.most_pieces)
            if lowest < highest and not (uncopied and uncopied & estimate.copied_types()):
                yield option
