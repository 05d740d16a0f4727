"""Checks a plan against the buffers as they were given. It shares no logic with the search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from snugfit.ranges import RangeMap
from snugfit.solver import _native
from snugfit.solver._inputs import Table
from snugfit.solver._model import Bank, Buffer, Placement


def find_fault(
    buffers: Sequence[Buffer], banks: Sequence[Bank], uses: Table, family: Table, placements: Mapping[str, Placement]
) -> str:
    """What is wrong with the plan, or an empty string."""
    number = {bank.name: index for index, bank in enumerate(banks)}
    places = [placements[buffer.id] for buffer in buffers]
    reserved: dict[str, RangeMap[None]] = {bank.name: RangeMap() for bank in banks}
    for bank in banks:
        for start, stop in bank.reserved:
            reserved[bank.name].assign(start, stop, None)
    for buffer, place in zip(buffers, places, strict=True):
        if fault := _broken_constraint(buffer, place, banks[number[place.bank]], reserved[place.bank], placements):
            return f"{buffer.id!r} at offset {place.offset} of {place.bank!r} {fault}"
    bank_of = np.array([number[place.bank] for place in places], dtype=np.int64)
    offsets = np.array([place.offset for place in places], dtype=np.int64)
    if collision := find_collision(uses, family, bank_of, offsets):
        first, second, time = collision
        return f"{buffers[first].id!r} and {buffers[second].id!r} share bytes at time {time}"
    return ""


def find_collision(uses: Table, family: Table, bank_of: Table, offsets: Table) -> tuple[int, int, int] | None:
    """Two buffers of different families that share a byte, and when. Buffers in bank -1 are left out."""
    for bank in np.unique(bank_of[bank_of >= 0]):
        rows = uses[bank_of[uses[:, 0]] == bank]
        owners = rows[:, 0].copy()
        rows[:, 3:] += offsets[owners, None]
        rows[:, 0] = family[owners]
        if pair := _native.find_overlap(rows):
            first, second = pair
            return int(owners[first]), int(owners[second]), int(max(rows[first, 1], rows[second, 1]))
    return None


def _broken_constraint(
    buffer: Buffer, place: Placement, bank: Bank, reserved: RangeMap[None], placements: Mapping[str, Placement]
) -> str:
    start, stop = place.offset, place.offset + buffer.size
    if start < 0 or (bank.capacity is not None and stop > bank.capacity):
        return "leaves the bank"
    if start % buffer.alignment or (buffer.inside is None and start % bank.alignment):
        return "is misaligned"
    if buffer.bank not in (None, bank.name) or bank.name in buffer.not_in:
        return "is in a bank it may not use"
    if buffer.device is not bank.device and buffer.device != bank.device:
        return "is on another device"
    if buffer.offset not in (None, start):
        return "is not at its pin"
    if bank.reserved and reserved.within(start, stop):
        return "covers a reserved range"
    if buffer.inside is not None and placements[buffer.inside[0]] != Placement(
        bank.name, start - int(buffer.inside[1])
    ):
        return "is not where its parent holds it"
    return ""
