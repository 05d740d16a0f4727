"""What holds a program's RAM, and the ways to need less."""

from __future__ import annotations

from dataclasses import dataclass, field

from snugfit.footprint.figure import RamFigure
from snugfit.footprint.holders import Holder
from snugfit.footprint.methods import Certainty


@dataclass(frozen=True)
class Way:
    """`name` is plan, cuts, restrictions, overlap, int8-io, share-arenas, scratch-in-arena, max-shape, context,
    file-growth or export.

    A way that is not enough by itself stays in the commands of those after it.
    """

    name: str
    cost: str  # what the user gives up
    ram_bytes: int | None  # None only for a change at export whose outcome cannot be worked out
    fits: bool | None  # None if there is no limit
    command: str | None  # None for a change at export
    excess: int = 0  # bytes over the limit; it can be 0 and yet not fit banks
    ram_certainty: Certainty = Certainty.EXACT


@dataclass(frozen=True)
class Floor:
    """The least that any options reach."""

    ram_bytes: int
    command: str
    holders: tuple[Holder, ...]
    excess: int = 0
    ram_certainty: Certainty = Certainty.EXACT


@dataclass(frozen=True)
class Advice:
    ram_bytes: int  # of the program as it is
    holders: tuple[Holder, ...]  # they add up to that
    ways: tuple[Way, ...]  # from the least to give up
    limit_bytes: int | None = None  # the budget, or the banks' sizes together if that is less
    floor: Floor | None = None  # None if a plan fits, or if a note says that some could not be tried
    notes: tuple[str, ...] = ()
    ram: RamFigure = field(default_factory=RamFigure)  # of the program as it is
