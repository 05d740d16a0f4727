"""What the solver is asked, and what it answers."""

from __future__ import annotations

import enum
from dataclasses import KW_ONLY, dataclass, field

from snugfit.device import CPU, Device


@dataclass(frozen=True, slots=True)
class Use:
    """Bytes `[start, stop)` of a buffer are in use during times `[lower, upper)`."""

    lower: int
    upper: int
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class Buffer:
    """`size` bytes that live during times `[lower, upper)`."""

    id: str
    size: int
    lower: int
    upper: int
    _: KW_ONLY
    alignment: int = 1
    uses: tuple[Use, ...] = ()
    """When given, only these bytes are in use; other buffers may take the rest."""
    bank: str | None = None
    offset: int | None = None
    """Pins the buffer at this offset from the start of its bank."""
    not_in: tuple[str, ...] = ()
    device: Device = CPU
    traffic: int = 0
    """Bytes read and written: what is gained by putting the buffer in a faster bank."""
    inside: tuple[str, int] | None = None
    """A parent's id and an offset in it. Buffers joined this way move as one and may share bytes."""
    hint: int | None = None
    """A suggested offset. If all buffers have one and together they are valid, the search starts from them."""


@dataclass(frozen=True, slots=True)
class Bank:
    """A memory of `capacity` bytes, or without a limit."""

    name: str
    capacity: int | None = None
    _: KW_ONLY
    alignment: int = 1
    reserved: tuple[tuple[int, int], ...] = ()
    """Byte ranges `[start, stop)` that no buffer may cover."""
    device: Device = CPU


@dataclass(frozen=True, slots=True)
class Placement:
    bank: str
    offset: int


class Status(str, enum.Enum):
    OPTIMAL = "optimal"
    """A plan, and it is proven that none has more traffic in faster banks and that no bank's buffers pack lower."""
    FEASIBLE = "feasible"
    """A plan; a better one may exist."""
    IMPOSSIBLE = "impossible"
    """It is proven that there is no plan."""
    NOT_FOUND = "not_found"
    """The search ended with neither a plan nor a proof."""


@dataclass(frozen=True, slots=True)
class Progress:
    """The state of a running search."""

    seconds: float
    height: int | None
    """Of the best plan so far, over all banks; None until every bank has been packed."""
    bound: int


@dataclass(frozen=True)
class Solution:
    status: Status
    placements: dict[str, Placement] = field(default_factory=dict)
    """By buffer id; empty when there is no plan."""
    heights: dict[str, int] = field(default_factory=dict)
    """By bank name: where its highest buffer ends."""
    bound: int = 0
    """No plan has heights that add up to less."""
    reason: str = ""
    """Why there is no plan."""
    traffic: dict[str, int] = field(default_factory=dict)
    """By bank name: the traffic of its buffers."""
    interrupted: bool = False

    @property
    def found(self) -> bool:
        return self.status in (Status.OPTIMAL, Status.FEASIBLE)

    @property
    def height(self) -> int:
        return sum(self.heights.values())
