"""Run regions piece by piece.

In each step, every node makes just the rows that the last node's next piece needs and that it has not made yet.
Rows that two bands share are kept, not computed again. Most kernels pad both ends alike, so a band at an edge
keeps the padding and drops the row or so that comes out wrong at its other end; that is the only work done twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice, takewhile
from typing import NamedTuple

from snugfit.cutting.bands import Bands, in_bands
from snugfit.cutting.dynamic_pieces import DynamicPieces, UnevenPiecesError
from snugfit.cutting.permissions import Permissions
from snugfit.cutting.pieces import Chunk, with_rows
from snugfit.cutting.regions import CutRegion, Member, Regions, row_elements
from snugfit.cutting.walk import End, Walk, is_view
from snugfit.ir.model import Arg, Graph, Home, Node, Storage, View, substitute
from snugfit.ops import facts as s
from snugfit.ops.cut_rule import Follow
from snugfit.sizes import align_up


@dataclass(frozen=True)
class Choice:
    """The nodes from `first` to the end, cut so that the last makes `step` of its rows at a time."""

    first: int
    end: End
    step: int


def cut_regions(graph: Graph, choices: Sequence[Choice | Bands], permissions: Permissions) -> list[CutRegion]:
    """Choices are in order and do not overlap. One that would need a forbidden kernel is left whole."""
    regions = Regions(graph, permissions.rules)
    nodes: list[Node] = []
    done, at = [], 0
    for choice in choices:
        walk = list(islice(Walk(regions, choice.end), choice.end.time - choice.first + 1))[::-1]
        members = [member for _, member in walk if member]
        try:
            region = (
                in_bands(regions, members, choice)
                if isinstance(choice, Bands)
                else _Streamer(regions, members, choice).run()
            )
        except UnevenPiecesError:
            continue
        if not permissions.allows(region.nodes):
            continue
        for view in (node.args[-1] for node in region.nodes if node.name == s.VIEW):
            assert isinstance(view, View)
            view.redirected = True  # only now that the region is sure to stay
        made = {member.result.storage for member in region.members}
        others = [graph.nodes[time] for time, member in walk if not member]
        # A view of a tensor that is made in pieces must wait for the whole, if that is made at all.
        late = [node for node in others if is_view(node) and node.operands[0].view.storage in made]
        nodes += [*graph.nodes[at : choice.first], *(node for node in others if node not in late), *region.nodes]
        nodes += (node for node in late if regions.outlives(node.operands[0].view.storage, choice.end.time))
        done.append(region)
        at = choice.end.time + 1
    graph.nodes = nodes + graph.nodes[at:]
    return done


def _needed(follow: Follow, first: int, stop: int) -> tuple[int, int]:
    return first * follow.stride - follow.padding, (stop - 1) * follow.stride - follow.padding + follow.span


class _Band(NamedTuple):
    """The rows that a piece makes, which at an edge are more than were asked for."""

    start: int
    rows: int
    keeps_padding: bool = False


def _band(member: Member, first: int, stop: int) -> _Band:
    cut = member.cut
    for view, follow, *_ in () if cut.filler or cut.padding_above else member.followers:
        (low, high), size = _needed(follow, first // cut.grain, stop // cut.grain), view.tensor.sizes[follow.axis]
        if low < 0 or high > size or cut.always_pads:
            start = max(low // follow.stride, 0)
            grains = cut.rows_from(min(high, size) - start * follow.stride, follow)
            return _Band(start * cut.grain, grains * cut.grain, keeps_padding=True)
    return _Band(first, stop - first)


class _Streamer:
    def __init__(self, regions: Regions, members: list[Member], choice: Choice) -> None:
        self._members, self._step = members, choice.step
        made = {member.result.storage for member in members}
        followers = (follower for member in members for follower in member.followers)
        draining = {follower.view.storage for follower in followers if regions.drains(follower, choice.end.time)}
        self._pieces = DynamicPieces(regions.graph, draining - made)
        self._kept = {m.result.storage for m in members if regions.outlives(m.result.storage, choice.end.time)}
        self._region = CutRegion(members, -(-members[-1].rows // choice.step))

    def run(self) -> CutRegion:
        # Early nodes run ahead of late ones, so they get steps of their own before the last node's first.
        early = takewhile(lambda rows: max(rows) > 0, (self._frontier(-n * self._step) for n in count()))
        steps = [rows for _, rows in zip(range(4 * self._region.pieces), early, strict=False)][::-1]
        steps += [self._frontier(n * self._step) for n in range(1, self._region.pieces + 1)]
        in_place = {member.node for member in self._members if self._writes_into_whole(member, steps)}
        made = [0] * len(self._members)
        self._region.pieces = len({frontier[-1] for frontier in steps if frontier[-1] > 0})
        for frontier in steps:
            self._pieces.start_step()
            for number, (member, stop) in enumerate(zip(self._members, frontier, strict=True)):
                if stop > made[number]:
                    self._piece(member, made[number], stop, member.node in in_place)
                    made[number] = stop
        for member in self._members:
            if member.result.storage in self._kept and member.node not in in_place:
                self._pieces.finish(member.result, member.axis, member.node)
        self._region.nodes = [node for group in self._pieces.groups for node in group]
        return self._region

    def _frontier(self, rows: int) -> list[int]:
        """How far each node must have come for the last to make so many rows. It may be before their start."""
        last = self._members[-1]
        wanted: dict[Storage, int] = {}
        frontier = []
        for member in reversed(self._members):
            result, grain = member.result, member.cut.grain
            row = member.period // member.rows
            stop = align_up(-(-wanted.get(result.storage, rows * row) // row), member.cut.multiple)
            is_due = rows >= last.rows and result.storage in self._kept
            frontier.append(member.rows if is_due or member.rows - stop < member.cut.multiple else stop)
            for view, follow, period, *_ in member.followers:
                elements = _needed(follow, 0, frontier[-1] // grain)[1] * (period // view.tensor.sizes[follow.axis])
                wanted[view.storage] = max(wanted.get(view.storage, elements), elements)
        return frontier[::-1]

    def _writes_into_whole(self, member: Member, steps: list[list[int]]) -> bool:
        """Can the pieces of a tensor that is needed later be made right where they belong in it?"""
        result = member.result
        if result.storage not in self._kept or result.storage.home is not Home.ARENA:
            return False
        number = self._members.index(member)
        row = row_elements(result.tensor, member.axis) * result.tensor.dtype.itemsize
        aligned = all(
            max(step[number], 0) * row % self._pieces.alignment(member.node, result.storage) == 0
            or step[number] == member.rows
            for step in steps
        )
        return aligned and member.is_one_run and not member.is_padded

    def _piece(self, member: Member, first: int, stop: int, in_place: bool) -> None:
        node, cut, result, pieces = member.node, member.cut, member.result, self._pieces
        band, row = _band(member, first, stop), member.period // member.rows
        args: list[Arg] = list(node.args)
        above = 0
        for position, follow in cut.follows.items():
            low, high = _needed(follow, first // cut.grain, stop // cut.grain)
            low = band.start // cut.grain * follow.stride if band.keeps_padding else low
            above = max(-low, 0) if cut.padding_above else 0
            take = partial(pieces.filled_rows, cut.filler) if cut.filler else pieces.rows
            args[position] = substitute(args[position], partial(take, follow.axis, low + above, high, node))
        literals = cut.literals(band.rows, True) if band.keeps_padding else cut.literals_below(above, band.rows)

        tensor = with_rows(result.tensor, member.axis, band.rows)
        offset = band.start * row * tensor.dtype.itemsize
        made = result.storage.view(tensor, offset) if in_place else pieces.new(tensor, result)
        piece = pieces.call(member, args, literals, made)
        pieces.groups.append([piece])
        extent = (band.start * row, (band.start + band.rows) * row)
        chunk = Chunk(made, *extent, (first * row, stop * row), pieces.groups[-1], member.axis)
        pieces.chunks[result.storage].append(chunk)
        self._region.repeated_work += (band.rows - (stop - first)) * member.row_work
