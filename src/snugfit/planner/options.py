"""What the user asked for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from snugfit.device import Device
from snugfit.errors import InputError, suggest
from snugfit.footprint.limits import LONGEST, InputBound
from snugfit.passes import OPTIONAL
from snugfit.target import Target

PASSES = tuple(OPTIONAL)


@dataclass(frozen=True)
class Options:
    target: Target = field(default_factory=Target)
    budget: int | None = None
    smallest: bool = False
    device: Device | None = None
    io_on_device: bool = False
    moves_delegates: bool = False  # some delegate names a device that its tensors are not on yet
    keep_inputs: bool = False
    offsets_only: bool = False
    new_operators: bool = True
    skip: frozenset[str] = frozenset()
    file_growth: int = 0  # bytes
    time_limit: float | None = None
    progress: Callable[[str], None] = lambda _: None
    max_shapes: tuple[InputBound, ...] = ()
    context: int | str | None = None  # tokens, or LONGEST
    overlap: bool = False
    int8_io: bool = False
    fill_fast_bank: bool = False

    def __post_init__(self) -> None:
        for name in sorted(self.skip.difference(PASSES)):
            raise InputError(f"unknown pass {name!r}{suggest(name, PASSES)}")
        if self.smallest and self.budget is not None:
            raise InputError("give a budget or ask for the smallest, not both")
        if self.offsets_only and (self.smallest or self.moves_kernels):
            raise InputError("offsets alone can neither cut operators nor move them to a device")
        if self.overlap and not self.target.cpu:
            raise InputError(
                "--overlap depends on the core; give --cpu NAME, such as cortex-m55, or a --target that names its cpu"
            )
        if self.offsets_only and self.int8_io:
            raise InputError("--int8-io removes instructions, which --offsets-only forbids")
        if self.fill_fast_bank and len(self.target.banks) < 2:
            raise InputError("--fill-fast-bank needs a --target with two banks or more, the fastest first")
        if self.fill_fast_bank and (self.smallest or self.offsets_only):
            raise InputError("--fill-fast-bank chooses its own cuts, so give neither --smallest nor --offsets-only")
        if self.time_limit is not None and not 0 < self.time_limit < 1e9:
            raise InputError(f"the time limit must be a positive number of seconds, not {self.time_limit}")
        if self.context == LONGEST and self.budget is None and all(bank.size is None for bank in self.target.banks):
            raise InputError(
                "--context max finds the longest context that fits; give --budget SIZE, or a --target with bank sizes"
            )

    @property
    def moves_kernels(self) -> bool:
        return self.device is not None or bool(self.target.rules) or self.io_on_device or self.moves_delegates
