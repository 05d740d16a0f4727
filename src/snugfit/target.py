"""The board that a program must fit: its banks, pins and kernels. docs/targets.md describes the file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from snugfit.device import CPU, Device
from snugfit.errors import InputError, suggest
from snugfit.sizes import parse_size

# A vendor's kernels, even under aten:: names, may need alignment, scratch, or operands that lie apart.
KNOWN_LIBRARIES = ("stock", "portable", "optimized")
KERNEL_LIBRARIES = (*KNOWN_LIBRARIES, "cadence", "other")
_KINDS = ("input", "output", "value", "state", "op")
_MATCH = re.compile(r"(input|output|value):\d{1,9}|(state|op):.+", re.ASCII)
_MAX_MEM_ID = 1024
_MAX_BANKS = 64
_WORKSPACES = ("global", "method", "delegate")
_ARCHITECTURES = ("x86-64", "arm64")
_MAX_THREADS = 1024


def _settle(instance: object, **fields: object) -> None:
    """Callers write lists for tuples, and sizes and devices as text."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def _several(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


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
        if any(len(_several(span)) != 2 for span in _several(self.reserved)):
            raise InputError(f"bank {self.name!r}: reserved lists ranges, like [(0, 1024)]")
        _settle(
            self,
            size=None if self.size is None else parse_size(self.size),
            alignment=parse_size(self.alignment),
            reserved=tuple((parse_size(start), parse_size(stop)) for start, stop in self.reserved),
            device=Device.parse(self.device),
        )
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
        _settle(
            self,
            offset=None if self.offset is None else parse_size(self.offset),
            not_in=_several(self.not_in),
            nth=None if self.nth is None else _several(self.nth),
        )
        if not _MATCH.fullmatch(self.match):
            guesses = [f"op:{self.match}"] if "::" in self.match else [f"{kind}:{self.subject}" for kind in _KINDS]
            hint = suggest(self.match, guesses) if self.subject and self.kind not in _KINDS else ""
            raise InputError(
                f"pin {self.match!r}: match must be input:N, output:N, value:N, state:NAME or op:GLOB{hint}"
            )
        if not re.fullmatch(r"out|arg:\d{1,9}", self.operand, re.ASCII):
            raise InputError(f"pin {self.match!r}: operand must be out or arg:N, not {self.operand!r}")
        if self.kind != "op" and (self.nth is not None or self.operand != "out"):
            raise InputError(f"pin {self.match!r}: operand and nth apply only to op: pins")
        if self.nth is not None and (not self.nth or min(self.nth) < 0):
            raise InputError(f"pin {self.match!r}: nth lists occurrences, counted from 0")
        if self.bank is None and (self.offset is not None or not self.not_in):
            raise InputError(f"pin {self.match!r} needs a bank{'' if self.offset is not None else ', or not_in'}")
        if self.bank is not None and self.bank.lower() in map(str.lower, self.not_in):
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
        _settle(self, device=Device.parse(self.device))
        if not self.match.startswith("op:") or self.match == "op:":
            raise InputError(f"rule {self.match!r}: match must be op:GLOB")


@dataclass(frozen=True)
class Xnnpack:
    """How the runtime's XNNPACK back end was built, and is run. The defaults are those of ExecuTorch's wheel."""

    workspace: str = "global"  # who shares one: all delegates, those of a method, or none
    weights_cache: bool = False
    threads: int = 1
    arch: str = "x86-64"
    bank: str | None = None  # that holds the heap; None is the last host bank

    def __post_init__(self) -> None:
        for key, choices in (("workspace", _WORKSPACES), ("arch", _ARCHITECTURES)):
            if (value := getattr(self, key)) not in choices:
                raise InputError(f"{key} must be one of {', '.join(choices)}, not {value!r}")
        if not 1 <= self.threads <= _MAX_THREADS:
            raise InputError(f"threads must be from 1 to {_MAX_THREADS}, not {self.threads}")

    @staticmethod
    def preset(name: str) -> Xnnpack:
        """As ExecuTorch builds it for "android", "ios" or its "wheel"."""
        if name not in _PRESETS:
            raise InputError(f"preset must be one of {', '.join(_PRESETS)}, not {name!r}")
        return _PRESETS[name]


_PHONE = Xnnpack(weights_cache=True, threads=4, arch="arm64")
_PRESETS = {"wheel": Xnnpack(), "android": _PHONE, "ios": _PHONE}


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
    xnnpack: Xnnpack = _PRESETS["wheel"]
    scratch_in_arena: bool = False  # the temp allocator is a range of an arena, in its bank

    def __post_init__(self) -> None:
        numbered = tuple(bank if bank.mem_id else replace(bank, mem_id=n) for n, bank in enumerate(self.banks, 1))
        _settle(self, banks=numbered, pins=tuple(self.pins), rules=tuple(self.rules))
        if not isinstance(self.xnnpack, Xnnpack):
            _settle(self, xnnpack=Xnnpack.preset(str(self.xnnpack)))
        if len(numbered) > _MAX_BANKS:
            raise InputError(f"a target has at most {_MAX_BANKS} banks, not {len(numbered)}")
        if self.pointer_bits not in (32, 64):
            raise InputError(f"pointer_bits must be 32 or 64, not {self.pointer_bits}")
        if self.scratch_in_arena and not self.has_temp_allocator:
            raise InputError("scratch_in_arena puts the temp allocator in an arena, but there is no temp allocator")
        if self.kernels not in KERNEL_LIBRARIES:
            raise InputError(f"unknown kernel library {self.kernels!r}{suggest(self.kernels, KERNEL_LIBRARIES)}")
        for place, bank in enumerate(numbered):
            for earlier in numbered[:place]:
                if earlier.name.lower() == bank.name.lower():
                    raise InputError(f"two banks are named {bank.name!r}")
                if earlier.mem_id == bank.mem_id:
                    raise InputError(f"banks {earlier.name!r} and {bank.name!r} both have mem_id {bank.mem_id}")
        for name in (self.method_allocator, self.temp_allocator, self.weights, self.xnnpack.bank):
            if name is not None and not self.bank(name).device.is_cpu:
                raise InputError(
                    f"allocators and weights need a host bank, and {name!r} is on {self.bank(name).device}"
                )
        for pin in self.pins:
            try:
                self._check(pin)
            except InputError as error:
                raise InputError(f"pin {pin.match!r}: {error}") from None

    def _check(self, pin: Pin) -> None:
        for name in pin.not_in:
            self.bank(name)
        if pin.bank is None:
            return
        bank, offset = self.bank(pin.bank), pin.offset or 0
        if offset % bank.alignment:
            raise InputError(f"offset {offset} breaks the alignment of bank {bank.name!r}, which is {bank.alignment}")
        if bank.address and bank.size is not None and bank.size <= offset and 0 <= offset - bank.address < bank.size:
            raise InputError(f"an offset counts from the start of the bank; did you mean {offset - bank.address:#x}?")

    def bank(self, name: str) -> Bank:
        """The bank of that name, in any letter case."""
        for bank in self.banks:
            if bank.name.lower() == name.lower():
                return bank
        hint = suggest(name, (bank.name for bank in self.banks)) or "; the target has no banks"
        raise InputError(f"unknown bank {name!r}{hint}")

    def _without_bank_sizes(self) -> Target:
        return replace(self, banks=tuple(replace(bank, size=None) for bank in self.banks))

    def bank_with_id(self, mem_id: int) -> Bank | None:
        return next((bank for bank in self.banks if bank.mem_id == mem_id), None)

    def host_bank(self, name: str | None) -> Bank | None:
        """The bank `name`, or else the last one on the host."""
        return self.bank(name) if name else next((b for b in reversed(self.banks) if b.device.is_cpu), None)
