"""The cost model: the peak that a region reaches in so many pieces, and what its pieces cost the method allocator.

x -> [ expand -> gelu -> project ] -> y          in k pieces

fixed    what is live anyway, the larger of x and y (x drains as y fills), and rows kept between bands
working  the most that passes between two members, of which only 1/k exists at once
floor    what no k lowers: joining y from its pieces, and the nodes that run before the region
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from snugfit.cutting.inputs import Inputs, Reach
from snugfit.cutting.loads import Loads, arena_bytes
from snugfit.cutting.regions import FEW_PERIODS, Follower, Member, Regions
from snugfit.dtypes import DType
from snugfit.footprint.method_allocator import instruction_bytes
from snugfit.ir.model import Home

MAX_PIECES = 64
_UNSHARED = 0.35  # the share of new tensors that equal no other in the value table
_COPY_ARGUMENTS = 6


class Prices:
    """Method-allocator bytes."""

    def __init__(self, pointer_bits: int) -> None:
        self._call = instruction_bytes(0, [], pointer_bits)
        self._argument = instruction_bytes(1, [], pointer_bits) - self._call
        self.own_tensor = instruction_bytes(0, [4], pointer_bits) - self._call  # one that has an address to itself
        self.copy = self.call(_COPY_ARGUMENTS, tensors=2)
        self.typical_call = self.call(_COPY_ARGUMENTS, tensors=1)

    def call(self, arguments: int, tensors: int) -> float:
        return self._call + self._argument * arguments + _UNSHARED * self.own_tensor * tensors


class Cost(NamedTuple):
    """In k pieces, the peak is the larger of `floor` and `fixed + working / k`."""

    floor: float
    fixed: float
    working: float
    most_pieces: int
    price: float  # method-allocator bytes for each piece after the first
    setup: float  # and once
    repeated_work: float
    workspace: float = 0  # of delegates, of which 1/k is needed; it lies beside the arenas
    least_workspace: float = 0  # what no k lowers

    @property
    def lowest_peak(self) -> float:
        return max(self.floor, self.fixed + self.working / self.most_pieces)

    @property
    def lowest_workspace(self) -> float:
        return max(self.least_workspace, self.workspace / self.most_pieces)


@dataclass(slots=True)
class _EarlyNode:
    """One that the region passes over, and that will run before it."""

    time: int
    load: int


class Estimate:
    """The cost of a region that grows backwards from the node `end`, a node at a time."""

    def __init__(self, regions: Regions, loads: Loads, prices: Prices, end: int) -> None:
        self._regions, self._loads, self._prices, self._end = regions, loads, prices, end
        self.inputs = Inputs(regions, end)
        self._early: list[_EarlyNode] = []
        self._kept = 0  # results that are needed after the region
        self._joined = 0  # the largest of them that must be put together from its pieces
        self._halos = 0.0  # rows that are held from one piece to the next
        self._filled = 0.0  # the most that a window with rows of padding adds to its piece
        self._working = self._scratch = 0
        self._workspace = self._least_workspace = 0
        self._price = 0.0
        self._setup = 0.0
        self._repeated_work = 0.0
        self._most_pieces = MAX_PIECES
        self._copied: set[DType] = set()
        self.has_side_results = False  # some member's result is read by no other

    def pass_over(self, time: int) -> None:
        self._early.append(_EarlyNode(time, self._loads.during[time]))
        self._least_workspace = max(self._least_workspace, self._loads.workspace[time])
        for view in self._regions.results[time]:
            if view.storage in self.inputs:
                self.inputs.need_whole(view.storage)

    def add(self, time: int, member: Member) -> None:
        results, made = self._regions.results[time], member.result.storage
        reaches = self.inputs.supply(made)
        self.has_side_results |= time != self._end and not reaches
        lead = self._serve(member, reaches) if reaches else 0
        is_made_in_whole = self._regions.outlives(made, self._end) and self._keep(member)
        if self._early:
            self._delay(member)
        windows = sum([self._read(member, follower, lead) for follower in member.followers])
        for view in member.wholes:
            self.inputs.need_whole(view.storage)

        fresh = results[1:] if is_made_in_whole or self._loads.overwrites[time] else results
        self._working = max(self._working, self.inputs.flowing + max(sum([view.nbytes for view in fresh]), windows))
        self._scratch = max(self._scratch, member.scratch)
        self._workspace = max(self._workspace, self._loads.workspace[time])
        if member.wholes:  # each call packs such an operand anew
            self._least_workspace = max(self._least_workspace, self._loads.workspace[time])
        price = self._prices.call(len(member.node.args), tensors=len([view for view in results if view.nbytes]))
        self._price += price
        if lead > 0:
            self._setup += price  # it runs ahead, so it has one more piece
        self._most_pieces = min(self._most_pieces, member.rows // max(member.cut.multiple, member.cut.fewest_rows))

    def cost(self) -> Cost:
        inputs, after = self.inputs, self._loads.after[self._end]
        reading = inputs.slices * self._prices.copy + inputs.drains * FEW_PERIODS * self._prices.own_tensor
        ends = after - self._kept + inputs.steady + max(inputs.draining, self._kept)
        return Cost(
            floor=max([after + self._joined, *(node.load for node in self._early)]),
            fixed=ends + self._halos + self._filled + self._scratch,
            working=self._working,
            most_pieces=self._most_pieces,
            price=self._price + reading,
            setup=self._setup,
            repeated_work=self._repeated_work,
            workspace=self._workspace,
            least_workspace=self._least_workspace,
        )

    def copied_types(self) -> set[DType]:
        """Those that it slices or joins."""
        return self._copied | self.inputs.sliced_types()

    def _serve(self, member: Member, reaches: list[Reach]) -> float:
        """Pay for readers that want other rows than the member's latest piece. Return how far it must run ahead."""
        lead = max([high for _, high in reaches])
        self._halos += member.result.nbytes * min(1, lead - min([low for low, _ in reaches]))
        for low, high in set(reaches):
            if low < lead:  # a join, and unless rows are views, a slice of the last piece and perhaps of this one
                self._price += self._prices.copy * (1 if member.is_one_run else 3 if high < lead else 2)
        return lead

    def _keep(self, member: Member) -> bool:
        """For a result that is needed after the region. Can its pieces be made right where they belong?"""
        size = arena_bytes(member.result.storage)
        self._kept += size
        if member.is_one_run and not member.is_padded:
            return True
        self._joined = max(self._joined, size)
        self._copied.add(member.result.tensor.dtype)
        return False

    def _delay(self, member: Member) -> None:
        """The early nodes now run before this member: without its result, and beside its operands."""
        read = {view.storage for view in (*member.wholes, *(follower.view for follower in member.followers))}
        held = [x for x in read if arena_bytes(x) and x not in self.inputs]
        freed = arena_bytes(member.result.storage)
        for node in self._early:
            node.load += sum([x.size for x in held if self._regions.last_use[x] < node.time]) - freed

    def _read(self, member: Member, follower: Follower, lead: float) -> int:
        """Return its size if it is read in windows that overlap, each of which is then a copy."""
        view, follow = follower.view, follower.follow
        rows, beyond = view.tensor.sizes[follow.axis], follow.span - follow.stride - follow.padding
        self.inputs.read(follower, (lead - follow.padding / rows, lead + beyond / rows))
        if view.storage.home is Home.FILE:
            self._price += self._prices.own_tensor
        if member.cut.filler:
            self._setup += 2 * self._prices.copy
            self._filled = max(self._filled, view.nbytes * (follow.span - follow.stride) / rows)
        elif follow.padding and member.is_padded:
            self._repeated_work += 2 * follow.padding / follow.stride * member.row_work
            self._setup += 2 * self._prices.copy
        if follow.span == follow.stride and not follow.padding:
            return 0
        self._copied.add(view.tensor.dtype)
        return view.nbytes
