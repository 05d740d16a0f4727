"""An estimate as a header for C and C++. Names from the files appear only in identifiers and string literals."""

from __future__ import annotations

import re
from collections.abc import Mapping

from snugfit.api.estimate import Estimate
from snugfit.errors import InputError
from snugfit.footprint.banks import ARENA, BankUsage
from snugfit.footprint.method_allocator import ALLOCATOR_ALIGNMENT
from snugfit.footprint.methods import Certainty, MethodEstimate, least_certain
from snugfit.footprint.scratch import SCRATCH_ALIGNMENT

_MAX_STEM = 40
_MAX_STRING_BYTES = 4095  # what a C99 compiler must accept


def c_header(estimate: Estimate, *, prefix: str = "SNUGFIT") -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*_?", prefix, re.ASCII):
        raise InputError(
            f"the prefix {prefix!r} must be letters, digits and single underscores, starting with a letter"
        )
    if estimate.what_if:
        raise InputError("a what-if describes no file; write the plan, and make the header from an estimate of that")
    header = _Header(prefix.rstrip("_"))
    header.section(
        "The program, with all its methods loaded.\n"
        "   Where IS_EXACT is 0, the figure is only a lower bound, or an estimate if IS_ESTIMATE is 1."
    )
    header.define("", _program_macros(estimate))
    for number, method in enumerate(estimate.methods):
        header.section(f"Method {number}. Arenas are numbered by mem_id; give them to the runtime in that order.")
        header.define(f"METHOD_{_stem(method.name)}", _method_macros(estimate, method))
    for bank in estimate.banks:
        header.section(f"The bank with mem_id {bank.mem_id}. Offsets count from its start.")
        header.define(f"BANK_{_stem(bank.name)}", _bank_macros(bank))
    return header.text()


class _Header:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._guard = f"{prefix}_MEMORY_H"
        self._defined = {self._guard}
        self._lines: list[str] = []

    def section(self, comment: str) -> None:
        self._lines += ["", f"/* {comment} */"]

    def define(self, stem: str, macros: Mapping[str, str]) -> None:
        """Names that differ only in what an identifier cannot hold are told apart by a number."""
        number = 1
        while True:
            start = "_".join(filter(None, (self._prefix, stem, str(number) if number > 1 else "")))
            named = {f"{start}_{suffix}": value for suffix, value in macros.items()}
            if self._defined.isdisjoint(named):
                break
            number += 1
        self._defined.update(named)
        width = max(map(len, named))
        self._lines += (f"#define {name:<{width}} {value}" for name, value in named.items())

    def text(self) -> str:
        opening = [
            "/* Pool sizes of an ExecuTorch program, in bytes. Written by snugfit estimate; do not edit. */",
            f"#ifndef {self._guard}",
            f"#define {self._guard}",
            "",
            "#include <stddef.h>",
        ]
        return "\n".join([*opening, *self._lines, "", f"#endif /* {self._guard} */", ""])


def _program_macros(estimate: Estimate) -> dict[str, str]:
    host, methods = estimate.devices[0], estimate.methods
    temp = max([host.scratch_bytes, *(method.loading_temp_bytes for method in methods)])
    allocator = least_certain(method.method_allocator_certainty for method in methods)
    macros = {
        "POINTER_BITS": str(estimate.pointer_bits),
        "METHOD_COUNT": str(len(methods)),
        "SHARES_ARENAS": str(int(estimate.share_arenas)),
        "RAM_BYTES": _number(host.ram_bytes),
        "RAM_IS_EXACT": _is_exact(host.ram_certainty),
        "RAM_IS_ESTIMATE": str(int(host.ram_certainty is Certainty.ESTIMATED)),
        "METHOD_ALLOCATOR_BYTES": _number(host.method_allocator_bytes),
        "METHOD_ALLOCATOR_ALIGNMENT": _number(ALLOCATOR_ALIGNMENT),
        "METHOD_ALLOCATOR_IS_EXACT": _is_exact(allocator),
        "METHOD_ALLOCATOR_IS_ESTIMATE": str(int(allocator is Certainty.ESTIMATED)),
        "TEMP_ALLOCATOR_BYTES": _number(temp),
        "TEMP_ALLOCATOR_ALIGNMENT": _number(SCRATCH_ALIGNMENT),
        "TEMP_ALLOCATOR_IS_EXACT": _is_exact(*(method.scratch_certainty for method in methods)),
        "SCRATCH_BYTES": _number(host.scratch_bytes),
        "RESIDENT_BYTES": _number(host.resident_bytes),
        "DELEGATE_HEAP_BYTES": _number(host.delegate_bytes),
        "WEIGHT_BYTES": _number(estimate.weights.in_file + estimate.weights.external),
    }
    return macros | ({"CONTEXT_TOKENS": _number(estimate.context_tokens)} if estimate.context_tokens else {})


def _method_macros(estimate: Estimate, method: MethodEstimate) -> dict[str, str]:
    offsets = {
        (bank.mem_id, bank.device): slot.offset
        for bank in estimate.banks
        for slot in bank.slots
        if slot.kind == ARENA and method.name in slot.methods
    }
    macros = {
        "NAME": _string(method.name),
        "METHOD_ALLOCATOR_BYTES": _number(method.method_allocator_bytes),
        "ARENA_COUNT": str(len(method.arenas)),
    }
    if method.arenas:
        macros["ARENA_SIZES"] = "{" + ", ".join(_number(arena.bytes) for arena in method.arenas) + "}"
    for arena in method.arenas:
        name = f"ARENA_{arena.mem_id}"
        macros[f"{name}_BYTES"] = _number(arena.bytes)
        macros[f"{name}_ALIGNMENT"] = _number(arena.alignment)
        macros[f"{name}_DEVICE"] = _string(str(arena.device))
        if arena.bank:
            macros[f"{name}_BANK"] = _string(arena.bank)
            macros[f"{name}_OFFSET"] = _number(offsets.get((arena.mem_id, arena.device), 0))
        if arena.shared_state:
            macros[f"{name}_IS_SHARED_STATE"] = "1"
    for bound in estimate.input_bounds:
        if bound.method == method.name and bound.shape:
            macros[f"INPUT_{bound.input}_MAX_SHAPE"] = "{" + ", ".join(map(_number, bound.shape)) + "}"
    for tensor in method.caller_tensors:
        kind, _, number = tensor.name.partition(":")
        if kind != "state":
            macros[f"{kind.upper()}_{number}_BYTES"] = _number(tensor.bytes)
    return macros


def _bank_macros(bank: BankUsage) -> dict[str, str]:
    """Firmware declares an array of REQUIRED_BYTES, so that leaves out the reserved ranges above the last pool."""
    macros = {"NAME": _string(bank.name), "MEM_ID": str(bank.mem_id), "REQUIRED_BYTES": _number(bank.extent)}
    if bank.available is not None:
        macros["SIZE"] = _number(bank.available)
    if bank.address is not None:
        macros["ADDRESS"] = f"{bank.address:#x}u"
    return macros | {f"{slot.kind.upper()}_OFFSET": _number(slot.offset) for slot in bank.slots if slot.kind != ARENA}


def _is_exact(*certainties: Certainty) -> str:
    return str(int(all(certainty is Certainty.EXACT for certainty in certainties)))


def _number(count: int) -> str:
    return f"{count}u"


def _stem(name: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", name)).upper()[:_MAX_STEM].rstrip("_") or "UNNAMED"


def _string(text: str) -> str:
    """Octal escapes have a fixed length, so no later character extends one; `?` could start a trigraph."""
    data = text.encode(errors="surrogateescape")[:_MAX_STRING_BYTES]
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'
