"""What every byte holds at one point on one path through a method."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from snugfit.dtypes import DType
from snugfit.ranges import RangeMap, merged
from snugfit.verifier.terms import Carried, Choice, Content, Place, Space, Term, aligned_pieces, whole


class Writer(NamedTuple):
    instruction: int
    value: int
    in_submodule: bool  # a fresh result inside a branch or a loop body


@dataclass(frozen=True)
class Pointer:
    """A tensor that an instruction has pointed at another.

    With one sure place it simply names those bytes. After a move it holds what its source held, and remembers
    the first write to any place that the source may be: reading it after that is a fault.
    """

    places: tuple[Place, ...]
    content: Content | None = None
    shape: Content | None = None
    damage: Writer | None = None


@dataclass
class Memory:
    at_entry: dict[Space, Carried]  # shared by all paths
    spaces: dict[Space, RangeMap[tuple[Term, int]]] = field(default_factory=dict)  # term, and offset less address
    aliases: dict[int, Pointer] = field(default_factory=dict)
    moved: dict[int, Pointer] = field(default_factory=dict)
    vacant: dict[tuple[Place, DType], int] = field(default_factory=dict)  # slots of move destinations, unwritten
    path: tuple[tuple[Content, bool], ...] = ()  # the conditions that lead here

    def copy(self) -> Memory:
        spaces = {space: ranges.copy() for space, ranges in self.spaces.items()}
        return Memory(self.at_entry, spaces, dict(self.aliases), dict(self.moved), dict(self.vacant), self.path)

    def read(self, place: Place) -> Content:
        space, at, stop = place
        pieces: list[tuple[Term, int, int]] = []
        mapped = self.spaces[space].within(at, stop) if space in self.spaces else []
        for low, high, (term, shift) in mapped:
            if at < low:
                pieces.append((self._carried(space), at, low - at))
            if pieces and pieces[-1][0] is term and pieces[-1][1] + pieces[-1][2] == low + shift:
                pieces[-1] = (term, pieces[-1][1], pieces[-1][2] + high - low)
            else:
                pieces.append((term, low + shift, high - low))
            at = high
        if at < stop:
            pieces.append((self._carried(space), at, stop - at))
        return tuple(pieces)

    def write(self, place: Place, content: Content, writer: Writer | None = None) -> None:
        if place.space not in self.spaces:
            self.spaces[place.space] = RangeMap()
        ranges, at = self.spaces[place.space], place.start
        for term, offset, length in content:
            ranges.assign(at, at + length, (term, offset - at))
            at += length
        if writer and self.moved:
            for index, pointer in self.moved.items():
                if not pointer.damage and any(map(place.overlaps, pointer.places)):
                    self.moved[index] = replace(pointer, damage=writer)
            self.vacant = {slot: index for slot, index in self.vacant.items() if not place.overlaps(slot[0])}

    def _carried(self, space: Space) -> Carried:
        return self.at_entry.setdefault(space, Carried(0, space))


def choose(condition: Content, yes: Content, no: Content) -> Content:
    return tuple(
        (a, at_a, size)
        if a is b and at_a == at_b
        else (Choice(condition, whole(a, size, at_a), whole(b, size, at_b)), 0, size)
        for _, size, a, at_a, b, at_b in aligned_pieces(yes, no)
    )


def join(yes: Memory, no: Memory) -> Memory:
    """Where two paths meet whose last conditions are opposite."""
    condition = yes.path[-1][0]
    joined = Memory(yes.at_entry, path=yes.path[:-1])
    for space in {**yes.spaces, **no.spaces}:
        for start, stop in merged(entry[:2] for side in (yes, no) for entry in side.spaces.get(space, ())):
            place = Place(space, start, stop)
            joined.write(place, choose(condition, yes.read(place), no.read(place)))
    joined.aliases = {index: pointer for index, pointer in yes.aliases.items() if no.aliases.get(index) == pointer}
    joined.vacant = {slot: index for slot, index in yes.vacant.items() if no.vacant.get(slot) == index}
    for index, a in yes.moved.items():
        if (b := no.moved.get(index)) and a.content is not None and b.content is not None:
            shape = choose(condition, a.shape, b.shape) if a.shape and b.shape else None
            places = tuple(dict.fromkeys(a.places + b.places))
            joined.moved[index] = Pointer(places, choose(condition, a.content, b.content), shape, a.damage or b.damage)
    return joined
