"""What `plan` did."""

from __future__ import annotations

from dataclasses import dataclass, field

from snugfit.check.result import Check
from snugfit.device import Device
from snugfit.errors import InputError
from snugfit.files import PathLike, atomic_write
from snugfit.footprint.duplicates import DuplicatedState
from snugfit.footprint.figure import RamFigure
from snugfit.footprint.limits import LimitChange
from snugfit.footprint.methods import Certainty
from snugfit.footprint.operators import LinkedOperator
from snugfit.footprint.overlaps import Overlaps
from snugfit.footprint.scratch_room import ScratchRoom
from snugfit.footprint.xnnpack.results import DelegateParts
from snugfit.formats.blob import Span
from snugfit.formats.quantized_io import QuantizedTensor
from snugfit.planner.saving import SUFFIXES, Saver, suffix_of


@dataclass(frozen=True)
class Saving:
    """What one pass took off the peak of bytes in use, or for `share` and `pack`, off the allocator and the arenas.

    `delegates` has what they need less, minus what moved from them into the arenas. `max-shape` and `context` have
    what those limits took off the peak and off the delegates, before any pass ran.
    """

    name: str
    bytes: int = 0
    instructions: int = 0


@dataclass(frozen=True)
class Sizes:
    """Bytes, over all methods and devices; `ram` is the sum of the next three, `resident` and `delegates`."""

    ram: int
    arenas: int
    method_allocator: int
    scratch: int
    file: int
    instructions: int
    resident: int = 0  # delegates' data that must lie in RAM
    delegates: int = 0  # the heap of XNNPACK delegates, estimated
    delegate_parts: DelegateParts = field(default_factory=DelegateParts)


@dataclass(frozen=True)
class ArenaChange:
    method: str
    mem_id: int
    device: Device
    bank: str | None
    before: int
    after: int


@dataclass(frozen=True)
class BankFill:
    name: str
    required: int
    available: int | None
    traffic: int  # bytes read and written in it by one pass over the instructions
    certainty: Certainty = Certainty.EXACT  # of `required`


@dataclass(frozen=True)
class FastBank:
    """The first bank's share of the traffic. The copies that cuts add never count towards it."""

    name: str
    share: float
    share_before: float  # without cuts for this goal
    share_with_cuts: float | None = None  # only a hint, where `fill_fast_bank` was not given and would gain much
    added_instructions: int = 0  # that those cuts add, or would


@dataclass(frozen=True)
class Region:
    """Instructions that run piece by piece: `first` to `last` in the new file."""

    method: str
    first: int
    last: int
    original: tuple[int, ...]
    pieces: int
    description: str


@dataclass(frozen=True)
class MethodMap:
    """For each old instruction and value, its new numbers: none if it is gone, several if it was cut."""

    name: str
    instructions: tuple[tuple[int, ...], ...]
    values: tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class PlanResult:
    before: Sizes
    after: Sizes
    arena_bound: int  # no placement of the rewritten program's tensors has smaller arenas
    arenas: tuple[ArenaChange, ...]
    banks: tuple[BankFill, ...]
    savings: tuple[Saving, ...]
    file_cap_cost: int  # bytes that a larger `max_file_growth` would save
    keep_inputs_cost: int
    new_operators: tuple[str, ...]
    repairs: tuple[str, ...]
    left_alone: tuple[str, ...]
    regions: tuple[Region, ...]
    recomputed: float  # work done more than once because of cuts, as a share of the whole
    bit_exact: bool
    stock_runtime: bool  # does it run there, or only on snugfit's executor?
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    maps: tuple[MethodMap, ...] = field(repr=False)
    _file: Span = field(repr=False, compare=False)
    rounding: tuple[str, ...] = ()  # the cut operators whose rounding can change
    check: Check | None = None  # None unless it was asked for
    new_element_types: tuple[str, ...] = ()  # that operators of the original must now be built for
    limits: tuple[LimitChange, ...] = ()  # those that were lowered
    narrowed: tuple[str, ...] = ()  # which calls the proof covers, if not all that the original takes
    context_tokens: int | None = None  # None unless a context was asked for
    duplicated_state: tuple[DuplicatedState, ...] = ()
    fast_bank: FastBank | None = None  # None unless it was a goal, or cuts would fill it much better
    cpu: str | None = None
    overlaps: Overlaps | None = None  # None if no result lies on its operand
    quantized_io: tuple[QuantizedTensor, ...] = ()  # inputs and outputs that `int8_io` turned into integers, ever
    interface_changed: bool = False  # did this plan turn any?
    operators: tuple[LinkedOperator, ...] = ()  # all that the new file calls
    select_ops_list: str = ""  # their names, as EXECUTORCH_SELECT_OPS_LIST takes them
    scratch_room: ScratchRoom | None = None  # where the temp allocator lies, if in an arena
    ram: RamFigure = field(default_factory=RamFigure)  # `after.ram`, with its certainty and what it leaves out
    ram_before: RamFigure = field(default_factory=RamFigure)
    saved_by: tuple[Saving, ...] = ()  # `savings` netted so that each is above zero
    spent_on: tuple[Saving, ...] = ()  # what cost RAM, also above zero; the first less this is all that was saved
    _saver: Saver = field(default_factory=Saver, repr=False, compare=False)

    def to_bytes(self, suffix: str = "") -> bytes:
        """The planned program, as the kind of file that was read, or that `suffix` names: ".pte", ".bpte" or ".h"."""
        if suffix and suffix.lower() not in SUFFIXES:
            raise InputError(f"{suffix!r} names no kind of file; give one of {', '.join(sorted(SUFFIXES))}")
        return b"".join(self._saver.chunks(self._file, suffix))

    def save(self, path: PathLike) -> None:
        """Write the planned program, as the kind of file that the suffix names, or else the kind that was read.

        A failure leaves whatever was at `path`.
        """
        chunks = self._saver.chunks(self._file, suffix_of(path))
        with atomic_write(path) as file:
            file.writelines(chunks)
