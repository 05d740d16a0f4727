"""The tensors that a growing region reads and does not make, with running totals for the cost model."""

from __future__ import annotations

from dataclasses import dataclass, field

from snugfit.cutting.loads import arena_bytes
from snugfit.cutting.regions import Follower, Regions
from snugfit.dtypes import DType
from snugfit.ir.model import Home, Storage

# Where a reader's piece starts and ends, as shares of the tensor, relative to the last node's piece.
Reach = tuple[float, float]


@dataclass(slots=True)
class _Input:
    bytes: int  # of arena
    is_spent: bool  # nothing needs it after the region
    is_whole: bool = False  # some member needs all of it
    is_one_run: bool = True
    is_sliced: bool = False  # at run time; slices of a weight are folded
    drains: bool = False
    reaches: list[Reach] = field(default_factory=list)


class Inputs:
    def __init__(self, regions: Regions, end: int) -> None:
        self._regions, self._end = regions, end
        self._inputs: dict[Storage, _Input] = {}
        self.streams = 0  # in an arena, and read in pieces
        self.flowing = 0  # bytes of those whose pieces take room
        self.draining = 0  # bytes that are freed as they are read, in order
        self.steady = 0  # bytes that are freed only when the region ends
        self.slices = 0  # for each piece
        self.drains = 0  # likewise

    def __contains__(self, storage: Storage) -> bool:
        return storage in self._inputs

    def read(self, follower: Follower, reach: Reach) -> None:
        storage = follower.view.storage
        entry = self._taken_out(storage)
        if not entry.reaches:
            entry.is_one_run, entry.drains = follower.periods == 1, self._regions.drains(follower, self._end)
            entry.is_sliced = not entry.is_one_run and storage.home is not Home.FILE
        entry.reaches.append(reach)
        self._put_in(storage, entry)

    def need_whole(self, storage: Storage) -> None:
        if arena_bytes(storage):
            entry = self._taken_out(storage)
            entry.is_whole = True
            self._put_in(storage, entry)

    def supply(self, storage: Storage) -> list[Reach]:
        """A member now makes it. Return what its readers want."""
        return self._taken_out(storage).reaches if storage in self._inputs else []

    def sliced_types(self) -> set[DType]:
        return {
            storage.views[0].tensor.dtype
            for storage, entry in self._inputs.items()
            if entry.reaches and (not entry.is_one_run or storage.home is Home.CALLER)
        }

    def _taken_out(self, storage: Storage) -> _Input:
        if entry := self._inputs.pop(storage, None):
            self._tally(storage, entry, -1)
        return entry or _Input(arena_bytes(storage), not self._regions.outlives(storage, self._end))

    def _put_in(self, storage: Storage, entry: _Input) -> None:
        self._inputs[storage] = entry
        self._tally(storage, entry, 1)

    def _tally(self, storage: Storage, entry: _Input, sign: int) -> None:
        if entry.reaches and (entry.bytes or entry.is_sliced):
            self.streams += sign if entry.bytes else 0
            self.flowing += sign * storage.size
            self.slices += sign * len(entry.reaches) if entry.is_sliced else 0
        if entry.drains:
            self.drains += sign * len(entry.reaches)
        if entry.is_spent and not entry.is_whole and (entry.is_one_run or entry.drains):
            self.draining += sign * entry.bytes
        elif entry.is_spent:
            self.steady += sign * entry.bytes
