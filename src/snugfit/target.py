"""The board that a program must fit: its banks, pins and kernels. docs/targets.md describes the file."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from snugfit.device import CPU, Device
from snugfit.errors import InputError, suggest

KERNEL_LIBRARIES = ("stock", "portable", "optimized", "cadence", "other")
_MATCH = re.compile(r"(input|output|value):\d{1,9}|(state|op):.+", re.ASCII)
_MAX_MEM_ID = 1024


@dataclass(frozen=True)
class Bank:
    """One memory. Without a size it is unlimited; `mem_id` 0 stands for the bank's place in the list."""

    name: str
    size: int | None = None
    alignment: int = 16
    mem_id: int = 0
    address: int | None = None
    reserved: tuple[tuple[int, int], ...] = ()
    device: Device = CPU

    def __post_init__(self) -> None:
        if not 0 < self.alignment <= 2**30 or self.alignment & (self.alignment - 1):
            raise InputError(f"bank {self.name!r}: alignment {self.alignment} is not a power of two up to 1 GiB")
        if not 0 <= self.mem_id <= _MAX_MEM_ID:
            raise InputError(f"bank {self.name!r}: mem_id must be from 1 to {_MAX_MEM_ID}")
        if self.address is not None and self.address % self.alignment:
            raise InputError(f"bank {self.name!r}: address {self.address:#x} is not a multiple of its alignment")
        for start, stop in self.reserved:
            if not 0 <= start < stop or (self.size is not None and stop > self.size):
                raise InputError(
                    f"bank {self.name!r}: reserved range [{start}, {stop}] must be [start, end] offsets within the bank"
                )


@dataclass(frozen=True)
class Pin:
    """Where the tensors that `match` names must, or must not, be."""

    match: str
    bank: str | None = None
    offset: int | None = None
    not_in: tuple[str, ...] = ()
    operand: str = "out"
    nth: tuple[int, ...] | None = None
    method: str | None = None

    def __post_init__(self) -> None:
        if not _MATCH.fullmatch(self.match):
            raise InputError(f"pin {self.match!r}: match must be input:N, output:N, value:N, state:NAME or op:GLOB")
        if not re.fullmatch(r"out|arg:\d{1,9}", self.operand, re.ASCII):
            raise InputError(f"pin {self.match!r}: operand must be out or arg:N, not {self.operand!r}")
        if self.kind != "op" and (self.nth is not None or self.operand != "out"):
            raise InputError(f"pin {self.match!r}: operand and nth apply only to op: pins")
        if self.nth is not None and (not self.nth or min(self.nth) < 0):
            raise InputError(f"pin {self.match!r}: nth lists occurrences, counted from 0")
        if self.bank is None and (self.offset is not None or not self.not_in):
            raise InputError(f"pin {self.match!r} needs a bank{'' if self.offset is not None else ', or not_in'}")
        if self.bank in self.not_in:
            raise InputError(f"pin {self.match!r} both requires and forbids bank {self.bank!r}")

    @property
    def kind(self) -> str:
        return self.match.partition(":")[0]

    @property
    def subject(self) -> str:
        return self.match.partition(":")[2]


@dataclass(frozen=True)
class DeviceRule:
    """Operators that `match` (op:GLOB) run on `device`. The first rule that matches wins."""

    match: str
    device: Device

    def __post_init__(self) -> None:
        if not self.match.startswith("op:"):
            raise InputError(f"rule {self.match!r}: match must be op:GLOB")


@dataclass(frozen=True)
class Target:
    """Banks are listed fastest first. An allocator names the bank that pays for it; None is the last host bank."""

    banks: tuple[Bank, ...] = ()
    pins: tuple[Pin, ...] = ()
    rules: tuple[DeviceRule, ...] = ()
    pointer_bits: int = 64
    kernels: str = "stock"  # portable or optimized, not known which
    method_allocator: str | None = None
    temp_allocator: str | None = None
    has_temp_allocator: bool = True
    weights: str | None = None  # the bank they are loaded into; None is flash, or a mapped file
    share_arenas: bool = False
    cpu: str | None = None

    def __post_init__(self) -> None:
        numbered = tuple(bank if bank.mem_id else replace(bank, mem_id=n) for n, bank in enumerate(self.banks, 1))
        object.__setattr__(self, "banks", numbered)
        if self.pointer_bits not in (32, 64):
            raise InputError(f"pointer_bits must be 32 or 64, not {self.pointer_bits}")
        if self.kernels not in KERNEL_LIBRARIES:
            raise InputError(f"unknown kernel library {self.kernels!r}{suggest(self.kernels, KERNEL_LIBRARIES)}")
        for place, bank in enumerate(numbered):
            for earlier in numbered[:place]:
                if earlier.name.lower() == bank.name.lower():
                    raise InputError(f"two banks are named {bank.name!r}")
                if earlier.mem_id == bank.mem_id:
                    raise InputError(f"banks {earlier.name!r} and {bank.name!r} both have mem_id {bank.mem_id}")
        for name in (self.method_allocator, self.temp_allocator, self.weights):
            if name is not None and not self.bank(name).device.is_cpu:
                raise InputError(
                    f"allocators and weights need a host bank, and {name!r} is on {self.bank(name).device}"
                )
        for pin in self.pins:
            for name in pin.not_in:
                self.bank(name)
            if pin.bank is not None and (pin.offset or 0) % self.bank(pin.bank).alignment:
                raise InputError(f"pin {pin.match!r}: offset {pin.offset} breaks the alignment of bank {pin.bank!r}")

    def bank(self, name: str) -> Bank:
        """The bank of that name, in any letter case."""
        for bank in self.banks:
            if bank.name.lower() == name.lower():
                return bank
        raise InputError(f"unknown bank {name!r}{suggest(name, (bank.name for bank in self.banks))}")

    def bank_with_id(self, mem_id: int) -> Bank | None:
        return next((bank for bank in self.banks if bank.mem_id == mem_id), None)

    def host_bank(self, name: str | None) -> Bank | None:
        """The bank `name`, or else the last one on the host."""
        return self.bank(name) if name else next((b for b in reversed(self.banks) if b.device.is_cpu), None)
