"""What every byte holds at one point on one path through a method."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from snugfit.ranges import RangeMap, merged
from snugfit.verifier.places import PlaceIndex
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


class Fork(NamedTuple):
    condition: Content
    holds: bool
    since: int  # the length of `Memory.changes` then


Slot = tuple[Place, int]  # the place and element type of a move's destination, which the move does not write


@dataclass
class Memory:
    at_entry: dict[Space, Carried] = field(default_factory=dict)  # shared by all paths
    changes: list[Place | int | Slot] = field(default_factory=list)  # shared too: all that branches have changed
    spaces: dict[Space, RangeMap[tuple[Term, int]]] = field(default_factory=dict)  # term, and offset less address
    aliases: dict[int, Pointer] = field(default_factory=dict)
    moved: dict[int, Pointer] = field(default_factory=dict)
    vacant: dict[Slot, int] = field(default_factory=dict)
    watched: PlaceIndex[int | Slot] = field(default_factory=PlaceIndex)  # the moved and vacant that a write may spoil
    path: tuple[Fork, ...] = ()  # the conditions that lead here

    def copy(self) -> Memory:
        return replace(
            self,
            spaces={space: ranges.copy() for space, ranges in self.spaces.items()},
            aliases=self.aliases.copy(),
            moved=self.moved.copy(),
            vacant=self.vacant.copy(),
            watched=self.watched.copy(),
        )

    def fork(self, condition: Content) -> Memory:
        """Go on where the condition holds, and return the other path."""
        other, since = self.copy(), len(self.changes)
        self.path += (Fork(condition, True, since),)
        other.path += (Fork(condition, False, since),)
        return other

    def read(self, place: Place) -> Content:
        space, at, stop = place
        pieces: list[tuple[Term, int, int]] = []
        mapped = self.spaces[space].within(at, stop) if space in self.spaces else []
        if len(mapped) == 1 and mapped[0][:2] == (at, stop):
            term, shift = mapped[0][2]
            return ((term, at + shift, stop - at),)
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
        if self.path:
            self.changes.append(place)
        for key in self.watched.take(place) if writer and (self.moved or self.vacant) else ():
            if not isinstance(key, int):
                self.vacant.pop(key, None)
                self.changes.append(key)
            elif (pointer := self.moved.get(key)) and not pointer.damage and any(map(place.overlaps, pointer.places)):
                self.set_moved(key, replace(pointer, damage=writer))

    def set_alias(self, index: int, pointer: Pointer | None) -> None:
        _assign(self.aliases, index, pointer)
        self.changes.append(index)

    def set_moved(self, index: int, pointer: Pointer | None) -> None:
        _assign(self.moved, index, pointer)
        self.changes.append(index)
        for place in pointer.places if pointer and not pointer.damage else ():
            self.watched.add(place, index)

    def set_vacant(self, slot: Slot, index: int) -> None:
        self.vacant[slot] = index
        self.changes.append(slot)
        self.watched.add(slot[0], slot)

    def _carried(self, space: Space) -> Carried:
        return self.at_entry.setdefault(space, Carried(0, space))


def _assign(pointers: dict[int, Pointer], index: int, pointer: Pointer | None) -> None:
    if pointer:
        pointers[index] = pointer
    else:
        pointers.pop(index, None)


def choose(condition: Content, yes: Content, no: Content) -> Content:
    return tuple(
        (a, at_a, size)
        if a is b and at_a == at_b
        else (Choice(condition, whole(a, size, at_a), whole(b, size, at_b)), 0, size)
        for _, size, a, at_a, b, at_b in aligned_pieces(yes, no)
    )


def join(yes: Memory, no: Memory) -> Memory:
    """Where two paths meet whose last conditions are opposite. It is made of `yes`, and of what either changed."""
    condition, _, since = yes.path[-1]
    written = defaultdict(list)
    for key in dict.fromkeys(yes.changes[since:]):
        if isinstance(key, Place):
            written[key.space].append((key.start, key.stop))
        elif isinstance(key, int):
            _join_pointers(yes, no, key, condition)
        elif yes.vacant.get(key) != no.vacant.get(key):
            yes.vacant.pop(key, None)
    yes.path = yes.path[:-1]
    for space, ranges in written.items():
        for start, stop in merged(ranges):
            place = Place(space, start, stop)
            yes.write(place, choose(condition, yes.read(place), no.read(place)))
    return yes


def _join_pointers(yes: Memory, no: Memory, index: int, condition: Content) -> None:
    if yes.aliases.get(index) != no.aliases.get(index):
        yes.set_alias(index, None)
    a, b, joined = yes.moved.get(index), no.moved.get(index), None
    if a and b and a.content is not None and b.content is not None:
        shape = choose(condition, a.shape, b.shape) if a.shape and b.shape else None
        places = tuple(dict.fromkeys(a.places + b.places))
        joined = Pointer(places, choose(condition, a.content, b.content), shape, a.damage or b.damage)
    yes.set_moved(index, joined)
