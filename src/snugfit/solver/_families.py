"""Joins buffers that lie inside one another into families, which the search moves as one item."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snugfit.errors import InputError, suggest
from snugfit.solver._inputs import MAX_BYTES, Table, require_integer
from snugfit.solver._model import Bank, Buffer

Grid = tuple[int, int]
"""An alignment and a phase: the offsets that leave `phase` when divided by `alignment`."""
Berth = tuple[int, int, int]
"""A bank's index and the grid that an item keeps in that bank."""

NONE = -1


class Contradiction(Exception):
    """The constraints cannot all hold; the message says why."""


@dataclass(frozen=True)
class Families:
    roots: list[int]
    """By family: the index of its outermost buffer."""
    family: Table
    """By buffer: its family."""
    shift: Table
    """By buffer: its offset in the family's root."""
    items: Table
    """By family: size, pin, hint, traffic, and an index into `berths`."""
    berths: list[tuple[Berth, ...]]


def gather(buffers: Sequence[Buffer], banks: Sequence[Bank]) -> Families:
    root_of, shift = _find_roots(buffers)
    members: dict[int, list[tuple[Buffer, int]]] = {root: [] for root in root_of}
    for buffer, root, at in zip(buffers, root_of, shift, strict=True):
        members[root].append((buffer, at))

    berths: list[tuple[Berth, ...]] = []
    known: dict[object, int] = {}
    smallest = min((bank.capacity for bank in banks if bank.capacity is not None), default=math.inf)
    items = []
    for root, family in members.items():
        head = buffers[root]
        pin, traffic, kind = NONE, head.traffic, None
        if len(family) > 1 or head.offset is not None or head.size > smallest:
            pin, traffic = _pin(family), sum(member.traffic for member, _ in family)
        else:  # most buffers are alike, and working out their banks once is several times faster
            kind = (head.alignment, head.bank, tuple(head.not_in), head.device.type, head.device.index)
        if kind is None or kind not in known:
            known[kind] = len(berths)
            berths.append(_berths(head, family, pin, banks))
        items.append((head.size, pin, NONE if head.hint is None else head.hint, traffic, known[kind]))

    widest = [max(alignment for _, alignment, _ in choices) for choices in berths]
    fixed = [stop for bank in banks for _, stop in bank.reserved] + [item[1] for item in items]
    if sum(item[0] + widest[item[4]] for item in items) + max(fixed, default=0) > MAX_BYTES:
        raise InputError(f"the buffers' sizes, alignments and offsets add up to more than {MAX_BYTES} bytes")
    number = {root: index for index, root in enumerate(members)}
    return Families(
        list(members),
        np.array([number[root] for root in root_of], dtype=np.int64),
        np.array(shift, dtype=np.int64),
        np.array(items, dtype=np.int64).reshape(-1, 5),
        berths,
    )


def _find_roots(buffers: Sequence[Buffer]) -> tuple[list[int], list[int]]:
    index_of = {buffer.id: index for index, buffer in enumerate(buffers)}
    roots = [index if buffer.inside is None else NONE for index, buffer in enumerate(buffers)]
    shifts = [0] * len(buffers)
    for index in range(len(buffers)):
        chain: dict[int, tuple[int, int]] = {}
        while roots[index] == NONE:
            child = buffers[index]
            assert child.inside is not None
            name, at = child.inside
            if index in chain:
                raise InputError(f"buffer {child.id!r} lies inside itself")
            if name not in index_of:
                raise InputError(f"buffer {child.id!r} lies inside the unknown {name!r}{suggest(str(name), index_of)}")
            at = require_integer(at, f"the offset of buffer {child.id!r} inside {name!r}")
            if at + child.size > (room := buffers[index_of[name]].size):
                raise InputError(f"buffer {child.id!r} ends at byte {at + child.size} of {name!r}, which has {room}")
            chain[index] = (index_of[name], at)
            index = index_of[name]
        for inner, (outer, at) in reversed(chain.items()):
            roots[inner], shifts[inner] = roots[outer], shifts[outer] + at
    return roots, shifts


def _pin(family: list[tuple[Buffer, int]]) -> int:
    pins = {member.offset - at: member for member, at in family if member.offset is not None}
    if len(pins) > 1:
        first, second, *_ = pins.values()
        raise Contradiction(
            f"{first.id!r} and {second.id!r} move as one, "
            f"which their pins at {first.offset} and {second.offset} do not allow"
        )
    for pin, member in pins.items():
        if pin < 0:
            raise Contradiction(f"{member.id!r} is pinned at {member.offset}, so what holds it would begin at {pin}")
    return next(iter(pins), NONE)


def _berths(head: Buffer, family: list[tuple[Buffer, int]], pin: int, banks: Sequence[Bank]) -> tuple[Berth, ...]:
    grid: Grid | None = (1, 0)
    for member, at in family:
        grid = grid and _intersect(grid, (member.alignment, -at % member.alignment))
        if grid is None:
            raise Contradiction(f"no offset of {head.id!r} aligns {member.id!r} and all that moves with it")
    assert grid is not None
    berths, refusals = [], []
    for index, bank in enumerate(banks):
        in_bank = _intersect(grid, (bank.alignment, 0))
        if in_bank is None:
            refusals.append(f"the alignment of {bank.name!r} would misalign what is inside it")
        elif refusal := _forbidden(family, bank) or _misfit(head.size, pin, in_bank, bank):
            refusals.append(refusal)
        else:
            berths.append((index, *in_bank))
    if not berths:
        raise Contradiction(f"no bank can take {head.id!r}: {'; '.join(dict.fromkeys(refusals))}")
    return tuple(berths)


def _forbidden(family: list[tuple[Buffer, int]], bank: Bank) -> str:
    for member, _ in family:
        if member.bank not in (None, bank.name):
            return f"{member.id!r} is pinned to {member.bank!r}"
        if bank.name in member.not_in:
            return f"{member.id!r} may not be in {bank.name!r}"
        if member.device != bank.device:
            return f"{bank.name!r} is not on {member.device}"
    return ""


def _misfit(size: int, pin: int, grid: Grid, bank: Bank) -> str:
    alignment, phase = grid
    if pin != NONE and pin % alignment != phase:
        return f"its pin at {pin} breaks the alignment of {alignment} in {bank.name!r}"
    if bank.capacity is not None and (excess := max(pin, 0) + size - bank.capacity) > 0:
        where = f"at offset {pin} " if pin != NONE else ""
        return f"{where}its {size:,} bytes exceed {bank.name!r} by {excess:,}"
    for start, stop in bank.reserved if pin != NONE else ():
        if max(start, pin) < min(stop, pin + size):
            return f"at offset {pin} it covers the reserved range [{start}, {stop}) of {bank.name!r}"
    return ""


def _intersect(first: Grid, second: Grid) -> Grid | None:
    """The offsets on both grids, by the Chinese remainder theorem."""
    (step, phase), (other_step, other_phase) = first, second
    common = math.gcd(step, other_step)
    if (other_phase - phase) % common:
        return None
    turns = other_step // common
    if step * turns > MAX_BYTES:
        raise InputError(f"the alignments {step} and {other_step} have no common multiple below {MAX_BYTES}")
    return step * turns, phase + step * ((other_phase - phase) // common * pow(step // common, -1, turns) % turns)
