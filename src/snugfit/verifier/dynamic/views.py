"""A tensor's bytes as a strided walk through those of a base. Moves change only the walk, and a reshape nothing.

Each step here is an identity of polynomials, so it holds at every size.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from snugfit.verifier.dynamic.polynomials import Shape, Size, product, quotient, total

Digit = tuple[Size, Size]  # a count, and a stride in bytes


class View(NamedTuple):
    """Two that compare equal hold the same bytes. Digits go from the outermost inwards, and are as few as can be."""

    base: Hashable
    offset: Size
    digits: tuple[Digit, ...]

    @property
    def nbytes(self) -> Size:
        return product(count for count, _ in self.digits)

    @property
    def root(self) -> Hashable:
        return self.base.view.root if isinstance(self.base, Gathered) else self.base


@dataclass(frozen=True, slots=True)
class Gathered:
    """A base with the bytes of a view whose digits cut across the axes that were asked for."""

    view: View


@dataclass(frozen=True, slots=True)
class Joined:
    """A base in which each of so many rows is a row of each part, end to end."""

    rows: Size
    parts: tuple[View, ...]


EMPTY = View(None, 0, ((0, 0),))


def walk(base: Hashable, offset: Size, digits: Iterable[Digit]) -> View:
    kept: list[Digit] = []
    for count, stride in digits:
        if count == 0:
            return EMPTY
        if count == 1:
            continue
        if kept and kept[-1][1] == count * stride:
            count *= kept.pop()[0]
        kept.append((count, stride))
    if isinstance(base, Gathered) and offset == 0 and kept == [(base.view.nbytes, 1)]:
        return base.view
    return View(base, offset, tuple(kept))


def all_of(base: Hashable, nbytes: Size) -> View:
    return walk(base, 0, [(nbytes, 1)])


def _grouped(digits: Sequence[Digit], shape: Shape) -> list[list[Digit]] | None:
    left, groups = list(digits), []
    for wanted in reversed(shape):
        group: list[Digit] = []
        while wanted != 1:
            if not left:
                return None
            count, stride = left.pop()
            if (rest := quotient(wanted, count)) is None:
                if (outer := quotient(count, wanted)) is None:
                    return None
                left.append((outer, stride * wanted))
                count, rest = wanted, 1
            group.insert(0, (count, stride))
            wanted = rest
        groups.append(group)
    return None if left else groups[::-1]


def _dense(view: View, shape: Shape) -> tuple[View, list[list[Digit]]]:
    is_dense = all(stride == 1 for _, stride in view.digits) and len(view.digits) < 2
    groups: list[list[Digit]] = [[(size, product(shape[axis + 1 :]))] for axis, size in enumerate(shape)]
    return view if is_dense else View(Gathered(view), 0, ()), groups


def by_axis(view: View, shape: Shape) -> tuple[View, list[list[Digit]]]:
    """The base and offset, and the digits of each axis. The shape counts bytes, so it ends in an element's size."""
    groups = _grouped(view.digits, shape)
    return _dense(view, shape) if groups is None else (view, groups)


def permuted(view: View, shape: Shape, order: Sequence[int]) -> View:
    moved = [axis for axis in order if shape[axis] != 1]
    if view == EMPTY or moved == sorted(moved):
        return view
    start, groups = by_axis(view, shape)
    return walk(start.base, start.offset, [digit for axis in (*order, -1) for digit in groups[axis]])


def expanded(view: View, shape: Shape, wanted: Shape) -> View:
    """Each size of `shape` is 1 or the wanted one."""
    if view == EMPTY or shape == wanted:
        return view
    start, groups = by_axis(view, shape)
    axes = zip(groups, shape, wanted, strict=True)
    digits = [digit for group, size, new in axes for digit in (group if size == new else [(new, 0)])]
    return walk(start.base, start.offset, digits)


def around(shape: Shape, axis: int) -> Shape:
    return product(shape[:axis]), shape[axis], product(shape[axis + 1 :])


def _taken(digits: list[Digit], start: Size, length: Size, step: int) -> tuple[Size, list[Digit]] | None:
    """An offset and digits, unless the range cuts across these."""
    if len(digits) < 2:
        stride = digits[0][1] if digits else 0
        return start * stride, [(length, stride * step)]
    stride, row = digits[0][1], product(count for count, _ in digits[1:])
    first, rows = quotient(start, row), quotient(length, row)
    if step == 1 and first is not None and rows is not None:
        return first * stride, [(rows, stride), *digits[1:]]
    if isinstance(start, int) and isinstance(length, int) and isinstance(row, int):
        inner = _taken(digits[1:], start % row, length, step) if start % row + (length - 1) * step < row else None
        return inner and (start // row * stride + inner[0], inner[1])
    return None


def sliced(view: View, shape: Shape, axis: int, start: Size, length: Size, step: int = 1) -> View:
    """The range lies within the axis."""
    if view == EMPTY or (start, length, step) == (0, shape[axis], 1):
        return view
    if length == 0:
        return EMPTY
    origin, groups = by_axis(view, around(shape, axis))
    if not (taken := _taken(groups[1], start, length, step)):
        origin, groups = _dense(view, around(shape, axis))
        taken = _taken(groups[1], start, length, step)
    assert taken
    return walk(origin.base, origin.offset + taken[0], (*groups[0], *taken[1], *groups[2]))


def rejoined(rows: Size, parts: Sequence[tuple[View, Size]], inner: Size) -> View | None:
    """The view whose slices these are, each with its length along the axis, if there is one."""
    if (whole := _rejoined(rows, parts, inner)) or len(parts) < 3 or len({view.base for view, _ in parts}) > 1:
        return whole
    runs = [parts[0]]  # parts of one head make that head, and the heads then make the whole
    for view, length in parts[1:]:
        if run := _rejoined(rows, [runs[-1], (view, length)], inner):
            runs[-1] = run, runs[-1][1] + length
        else:
            runs.append((view, length))
    return _rejoined(rows, runs, inner)


def _rejoined(rows: Size, parts: Sequence[tuple[View, Size]], inner: Size) -> View | None:
    parts = [part for part in parts if part[0] != EMPTY]
    if len(parts) < 2:
        return parts[0][0] if parts else EMPTY
    size = total(length for _, length in parts)
    for whole in _wholes(rows, parts, inner, size):
        start: Size = 0
        for view, length in parts:
            if view != sliced(whole, (rows, size, inner), 1, start, length):
                break
            start += length
        else:
            return whole
    return None


def _wholes(rows: Size, parts: Sequence[tuple[View, Size]], inner: Size, size: Size) -> Iterator[View]:
    """Guesses: the first part's outermost digit goes on, or the parts are the steps of a new one."""
    (first, length), (second, _) = parts[:2]
    if first.base != second.base or not (groups := _grouped(first.digits, (rows, length, inner))):
        return
    before, own, after = groups
    for stride, rest in [*((stride, own[1:]) for _, stride in own[:1]), (second.offset - first.offset, own)]:
        if (count := quotient(size, product(count for count, _ in rest))) is not None:
            yield walk(first.base, first.offset, (*before, (count, stride), *rest, *after))


def joined(rows: Size, parts: Sequence[View]) -> View:
    kept = tuple(part for part in parts if part != EMPTY)
    return all_of(Joined(rows, kept), total(part.nbytes for part in kept))
