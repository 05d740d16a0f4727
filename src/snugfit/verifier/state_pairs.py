"""Pair the state of two methods, which may have moved. A wrong pairing can only fail a proof, never pass one."""

from __future__ import annotations

from collections import defaultdict

from snugfit.ranges import RangeMap, merged
from snugfit.verifier.moved import Moved
from snugfit.verifier.terms import Place, Space


class StatePairs:
    """The caller and other methods may change state between calls, so each byte has one partner only."""

    def __init__(self) -> None:
        # For the old side and the new: the other's space, and how much further on the partner lies in it.
        self._partners: list[dict[Space, RangeMap[tuple[Space, int]]]] = [defaultdict(RangeMap) for _ in range(2)]

    def copy(self) -> StatePairs:
        other = StatePairs()
        for mine, theirs in zip(self._partners, other._partners, strict=True):
            theirs.update((space, partners.copy()) for space, partners in mine.items())
        return other

    def pair(self, old: Place, new: Place) -> list[Moved] | None:
        """The stretches that were not paired before, or None if some byte has another partner."""
        gaps = self._partners[0][old.space].gaps(old.start, old.stop)
        for partners, here, there in zip(self._partners, (old, new), (new, old), strict=True):
            partner = there.space, there.start - here.start
            if any(known != partner for _, _, known in partners[here.space].within(here.start, here.stop)):
                return None
            partners[here.space].assign(here.start, here.stop, partner)
        return [Moved(place, Moved(old, new).part(place)) for place in (Place(old.space, *gap) for gap in gaps)]

    def moved(self) -> list[Moved]:
        stretches = defaultdict(list)
        for space, partners in self._partners[0].items():
            for start, stop, (other, shift) in partners:
                stretches[space, other, shift].append((start, stop))
        return [
            Moved(Place(space, start, stop), Place(other, start + shift, stop + shift))
            for (space, other, shift), ranges in stretches.items()
            for start, stop in merged(ranges)
        ]
