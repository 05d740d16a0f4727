"""Rejects malformed problems, and numbers that would overflow the search's 64-bit arithmetic."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugfit.device import Device
from snugfit.errors import InputError, suggest
from snugfit.solver._model import Bank, Buffer

Table = NDArray[np.int64]

MAX_BYTES = 2**60
MAX_TIME = 2**62
MAX_BANKS = 64
MAX_BUFFERS = 1_000_000


def require_integer(value: object, what: str, lowest: int = 0, highest: int = MAX_BYTES) -> int:
    """As a Python int: numpy's wrap around, and an unsigned one would turn room to spare into an excess."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise InputError(f"{what} must be an integer, not {value!r}")
    if not lowest <= int(value) <= highest:
        limit = f"at least {lowest}" if int(value) < lowest else f"at most {highest}"
        raise InputError(f"{what} must be {limit}, not {value}")
    return int(value)


def checked_banks(given: Iterable[Bank]) -> list[Bank]:
    banks = list(given)
    if not 1 <= len(banks) <= MAX_BANKS:
        raise InputError(f"there must be 1 to {MAX_BANKS} banks, not {len(banks)}")
    _require_all(banks, Bank)
    _require_distinct([bank.name for bank in banks], "banks are named")
    return [_checked_bank(bank, f"bank {bank.name!r}") for bank in banks]


def _checked_bank(bank: Bank, name: str) -> Bank:
    _require_device(bank.device, name)
    reserved = []
    for span in bank.reserved:
        if not _is_pair(span):
            raise InputError(f"the reserved ranges of {name} must be pairs, like ((0, 1024),), not {span!r}")
        start = require_integer(span[0], f"the start of a reserved range of {name}")
        reserved.append((start, require_integer(span[1], f"the end of a reserved range of {name}", start)))
    return dataclasses.replace(
        bank,
        capacity=None if bank.capacity is None else require_integer(bank.capacity, f"the capacity of {name}", 0, 2**62),
        alignment=require_integer(bank.alignment, f"the alignment of {name}", 1),
        reserved=tuple(reserved),
    )


def checked_buffers(given: Iterable[Buffer], banks: Sequence[Bank]) -> list[Buffer]:
    buffers = list(given)
    if len(buffers) > MAX_BUFFERS:
        raise InputError(f"there are {len(buffers):,} buffers, and the solver takes at most {MAX_BUFFERS:,}")
    _require_all(buffers, Buffer)
    _require_distinct([buffer.id for buffer in buffers], "buffers have the id")
    for field, lowest, highest in (
        ("size", 0, MAX_BYTES),
        ("lower", -MAX_TIME, MAX_TIME),
        ("upper", -MAX_TIME, MAX_TIME),
        ("alignment", 1, MAX_BYTES),
        ("traffic", 0, MAX_BYTES),
        ("offset", 0, MAX_BYTES),
        ("hint", 0, MAX_BYTES),
    ):
        optional = field in ("offset", "hint")
        for index, value in enumerate(map(operator.attrgetter(field), buffers)):
            if not ((type(value) is int and lowest <= value <= highest) or (optional and value is None)):
                what = f"the {field} of buffer {buffers[index].id!r}"
                change: dict[str, Any] = {field: require_integer(value, what, lowest, highest)}
                buffers[index] = dataclasses.replace(buffers[index], **change)
    if sum(buffer.traffic for buffer in buffers) > MAX_BYTES:
        raise InputError(f"the buffers' traffic adds up to more than {MAX_BYTES}")
    names = {bank.name for bank in banks}
    for buffer in buffers:
        if buffer.upper < buffer.lower:
            raise InputError(f"buffer {buffer.id!r} ends at {buffer.upper}, before it begins at {buffer.lower}")
        if not isinstance(buffer.device, Device):
            _require_device(buffer.device, f"buffer {buffer.id!r}")
        if buffer.inside is not None and not _is_pair(buffer.inside):
            raise InputError(f"inside of buffer {buffer.id!r} must be a parent's id and an offset, like ('parent', 0)")
        if isinstance(buffer.not_in, str):
            raise InputError(f"not_in of buffer {buffer.id!r} must be a tuple of names, like ({buffer.not_in!r},)")
        for name in buffer.not_in if buffer.bank is None else (buffer.bank, *buffer.not_in):
            if name not in names:
                raise InputError(f"buffer {buffer.id!r} names the unknown bank {name!r}{suggest(str(name), names)}")
    return buffers


def tabulate_uses(buffers: Sequence[Buffer]) -> Table:
    """One row `(buffer's index, lower, upper, start, stop)` for every use that is not empty."""
    whole = [(buffer.lower, buffer.upper, 0, buffer.size) for buffer in buffers]
    limits = np.array(whole, dtype=np.int64).reshape(-1, 4)
    counts = np.array([len(buffer.uses) for buffer in buffers], dtype=np.int64)
    owners = np.repeat(np.arange(len(buffers)), counts)
    uses = itertools.chain.from_iterable(buffer.uses for buffer in buffers)
    numbers = itertools.chain.from_iterable(map(operator.attrgetter("lower", "upper", "start", "stop"), uses))
    try:
        parts = np.fromiter(map(operator.index, numbers), np.int64, 4 * len(owners)).reshape(-1, 4)
    except (TypeError, OverflowError, AttributeError) as error:
        raise InputError(f"each use must be a Use of four 64-bit integers: {error}") from error
    begins, ends = parts[:, ::2], parts[:, 1::2]
    stray = ((begins < limits[owners, ::2]) | (ends < begins) | (limits[owners, 1::2] < ends)).any(axis=1)
    if stray.any():
        buffer, (lower, upper, start, stop) = buffers[owners[stray.argmax()]], parts[stray.argmax()]
        raise InputError(
            f"buffer {buffer.id!r} uses bytes [{start}, {stop}) during [{lower}, {upper}), "
            f"which is not within its {buffer.size} bytes and its lifetime [{buffer.lower}, {buffer.upper})"
        )
    plain = np.flatnonzero(counts == 0)
    table = np.concatenate([np.column_stack([plain, limits[plain]]), np.column_stack([owners, parts])])
    return np.ascontiguousarray(table[(table[:, 1] < table[:, 2]) & (table[:, 3] < table[:, 4])], dtype=np.int64)


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple | list | np.ndarray) and len(value) == 2


def _require_all(values: Sequence[object], kind: type) -> None:
    for value in values:
        if not isinstance(value, kind):
            raise InputError(f"expected a snugfit.solver.{kind.__name__}, not {value!r}")


def _require_device(device: object, owner: str) -> None:
    if not isinstance(device, Device):
        raise InputError(f"the device of {owner} must be a Device, not {device!r}")


def _require_distinct(names: Sequence[str], what: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"two {what} {name!r}")
        seen.add(name)
