"""Says why a problem has no plan, in terms that a person can act on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from snugfit.solver import _native
from snugfit.solver._check import find_collision
from snugfit.solver._families import NONE, Families
from snugfit.solver._inputs import Table
from snugfit.solver._model import Bank, Buffer

_NAMED = 5


def colliding_pins(
    buffers: Sequence[Buffer], banks: Sequence[Bank], uses: Table, families: Families, when: Callable[[int], str]
) -> str:
    """Names two buffers whose pins put them on the same bytes, if there are any."""
    only_bank = np.array([berths[0][0] if len(berths) == 1 else NONE for berths in families.berths], dtype=np.int64)
    pins, kinds = families.items[families.family, 1], families.items[families.family, 4]
    bank_of, offsets = np.where(pins == NONE, NONE, only_bank[kinds]), pins + families.shift
    collision = find_collision(uses, families.family, bank_of, offsets)
    if collision is None:
        return ""
    *pair, time = collision
    first, second = (f"{buffers[i].id!r} at [{offsets[i]}, {offsets[i] + buffers[i].size})" for i in sorted(pair))
    return f"the pins of {first} and {second} collide in {banks[bank_of[pair[0]]].name!r} at {when(time)}"


def no_plan(
    result: _native.Result,
    buffers: Sequence[Buffer],
    banks: Sequence[Bank],
    families: Families,
    when: Callable[[int], str],
) -> str:
    if result.overload is not None:
        return _overload(result.overload, buffers, banks, families, when)
    where = " and ".join(
        f"{bank.name!r}" + ("" if bank.capacity is None else f" ({bank.capacity:,} bytes)")
        for bank in (banks[index] for index in result.tight_banks)
    )
    if result.misfit is not None:
        buffer = buffers[families.roots[result.misfit]]
        return (
            f"no bank can take {buffer.id!r}: "
            f"alignment and reserved ranges leave no {buffer.size:,} bytes in a row in {where}"
        )
    if not result.proven:
        room = "more room" if result.nearest is None else f"a capacity of {result.nearest:,}"
        return f"the search ended before it found an arrangement that fits {where}; give it more time, or {room}"
    sizes = " to ".join(f"{size:,}" for size in dict.fromkeys((result.least, result.nearest)) if size is not None)
    needs = f"; it needs {sizes} bytes" if sizes else ""
    return (
        f"no arrangement fits {where}: "
        f"lifetimes, alignment, pins or reserved ranges leave gaps that nothing can use{needs}"
    )


def _overload(
    found: _native.Overload,
    buffers: Sequence[Buffer],
    banks: Sequence[Bank],
    families: Families,
    when: Callable[[int], str],
) -> str:
    live = sorted(found.live, key=lambda entry: -entry[1])
    largest = ", ".join(f"{buffers[families.roots[item]].id!r} ({size:,})" for item, size in live[:_NAMED])
    more = f" and {len(live) - _NAMED:,} more" if len(live) > _NAMED else ""
    where = " and ".join(repr(banks[index].name) for index in found.banks)
    return (
        f"at {when(found.time)} the live buffers need {found.need:,} bytes of {where}, "
        f"{found.need - found.room:,} more than the {found.room:,} available: {largest}{more}"
    )
