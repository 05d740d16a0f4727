"""An estimate as a header for C and C++."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from snugfit.api.estimate import Estimate, SharedEstimate
from snugfit.api.turns import Turn
from snugfit.device import CPU
from snugfit.errors import InputError
from snugfit.footprint import banks as b
from snugfit.footprint.method_allocator import ALLOCATOR_ALIGNMENT
from snugfit.footprint.methods import Certainty, MethodEstimate, least_certain
from snugfit.footprint.overlaps import Overlaps
from snugfit.footprint.scratch import SCRATCH_ALIGNMENT
from snugfit.footprint.scratch_room import ScratchRoom
from snugfit.footprint.turns import ArenaPlace, places_alone
from snugfit.formats.quantized_io import QuantizedTensor
from snugfit.ops.facts import CPUS_OF, DSP, HELIUM
from snugfit.report.c_text import Header, flag, number, numbers, real, signed, stem, string

_BOUNDS = "Where IS_EXACT is 0, the figure is only a lower bound, or an estimate if IS_ESTIMATE is 1."
_HAS_MVE = "defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 1)"
# What CMSIS-NN chooses its loops by: the compiler's macros, and those that a build may set over them.
_BUILT_FOR = {
    HELIUM: f"{_HAS_MVE} && !defined(ARM_MATH_AUTOVECTORIZE)",
    DSP: f"defined(__ARM_FEATURE_DSP) && __ARM_FEATURE_DSP == 1 && !({_HAS_MVE}) && \\\n"
    "      !defined(ARM_MATH_MVEI) && !defined(ARM_MATH_HELIUM)",
}
_WITHOUT = {HELIUM: "ARM_MATH_AUTOVECTORIZE", DSP: "Helium"}


def c_header(estimate: Estimate | SharedEstimate, *, prefix: str = "SNUGFIT") -> str:
    header = Header(prefix)
    if isinstance(estimate, SharedEstimate):
        _several(header, estimate)
    elif estimate.what_if:
        raise InputError("a what-if describes no file; write the plan, and make the header from an estimate of that")
    else:
        header.section("The program, with all its methods loaded.", _BOUNDS)
        header.define("", {"POINTER_BITS": str(estimate.pointer_bits)} | _program_macros(estimate))
        places = places_alone(estimate.methods, estimate.banks, share_arenas=estimate.share_arenas)
        _program(header, "", estimate, places)
    for bank in estimate.banks:
        header.section(f"The bank with mem_id {bank.mem_id}. Offsets count from its start.")
        header.define(f"BANK_{stem(bank.name)}", _bank_macros(bank))
    return header.text()


def _several(header: Header, result: SharedEstimate) -> None:
    header.section(
        "Programs that all stay loaded, and take turns: each turn overwrites the others' inputs and outputs.",
        "One method allocator loads them all. RELOADING_BYTES is enough if it is reset, and one is loaded at a time.",
        _BOUNDS,
    )
    pools = {pool.kind: pool for pool in result.shared if pool.kind != b.ARENA}
    on_host = [pool for pool in result.shared if pool.device == CPU]
    methods = [method for turn in result.programs for method in turn.estimate.methods]
    ram, certainty = sum(pool.bytes for pool in on_host), result.ram.certainty
    header.define(
        "",
        {
            "POINTER_BITS": str(result.programs[0].estimate.pointer_bits),
            "PROGRAM_COUNT": str(len(result.programs)),
            **_pool_macros(
                ram, certainty, {kind: pool.bytes for kind, pool in pools.items()}, result.temp_allocator_bytes, methods
            ),
            "METHOD_ALLOCATOR_RELOADING_BYTES": number(max(pools[b.METHOD_ALLOCATOR].needs)),
        },
    )
    for pool in (pool for pool in result.shared if pool.kind == b.ARENA):
        header.section(f"The memory for all arenas with mem_id {pool.mem_id}. Each lies at its OFFSET in this.")
        sizes = {"BYTES": number(pool.bytes), "ALIGNMENT": number(pool.alignment), "DEVICE": string(str(pool.device))}
        header.define(f"ARENA_{pool.mem_id}", sizes)
    for count, turn in enumerate(result.programs):
        header.section(f"Program {count}, with the figures that it has alone.")
        used = header.define(
            f"PROGRAM_{_program_stem(turn)}", {"NAME": string(turn.name)} | _program_macros(turn.estimate)
        )
        _program(header, f"{used}_", turn.estimate, turn.arenas)


def _program_stem(turn: Turn) -> str:
    """Neither the folder nor .pte says anything of the program."""
    return stem(PurePath(turn.name).stem.removeprefix("program "))


def _program(header: Header, within: str, estimate: Estimate, places: Sequence[ArenaPlace]) -> None:
    """`within` starts the names of one of several programs."""
    if estimate.overlaps:
        _require_core(header, estimate.overlaps)
    if estimate.scratch_room:
        _scratch_room(header, within, estimate.scratch_room)
    for count, method in enumerate(estimate.methods):
        header.section(f"Method {count}. Arenas are numbered by mem_id; give them to the runtime in that order.")
        own = {place.mem_id: place for place in places if place.method == method.name}
        macros = _method_macros(estimate, method, own, is_alone=not within)
        integers = [tensor for tensor in estimate.quantized_io if tensor.method == method.name]
        if integers:
            header.section(
                "Its interface changed: what has a SCALE below was exported as floats, and is now integers.",
                "Give round(x / SCALE) + ZERO_POINT, clamped to QUANT_MIN and QUANT_MAX.",
                "An output q stands for (q - ZERO_POINT) * SCALE. DIM_ORDER lists the dims from the outermost.",
            )
        for tensor in integers:
            macros |= _quantized_macros(tensor)
        header.define(f"{within}METHOD_{stem(method.name)}", macros)


def _scratch_room(header: Header, within: str, room: ScratchRoom) -> None:
    header.section(
        "The temp allocator is part of an arena: exactly TEMP_ALLOCATOR_BYTES, at OFFSET from the start of that",
        "METHOD's arena MEM_ID. It is for loading and running every method of this program, and of no other.",
    )
    macros = {"METHOD": string(room.methods[0]), "MEM_ID": str(room.mem_id), "OFFSET": number(room.offset)}
    header.define(f"{within}TEMP_ALLOCATOR", macros | {"OVERWRITES_INPUTS": flag(room.over_inputs)})


def _require_core(header: Header, overlaps: Overlaps) -> None:
    if not overlaps.cores:
        raise InputError("the file's overlaps are not known to be safe on this core, so no header describes it")
    header.section(
        "Results overlap their operands, which rests on the order of the kernels' loops for one kind of core.",
        f"Tried with {overlaps.tried_with}. Compile the kernels with the same flags as this file.",
    )
    kinds = " or ".join(f"{kind} (as {CPUS_OF[kind][0]} has) without {_WITHOUT[kind]}" for kind in overlaps.cores)
    header.require(
        " || \\\n      ".join(f"({_BUILT_FOR[kind]})" for kind in overlaps.cores),
        f"this program was planned with --overlap, and needs {kinds}; "
        "check -mcpu and -mfloat-abi, or plan the original again with this core's --cpu",
    )


def _pool_macros(
    ram: int, certainty: Certainty, sizes: Mapping[str, int], temp: int, methods: Sequence[MethodEstimate]
) -> dict[str, str]:
    allocator = least_certain(method.method_allocator_certainty for method in methods)
    return {
        "RAM_BYTES": number(ram),
        "RAM_IS_EXACT": flag(certainty is Certainty.EXACT),
        "RAM_IS_ESTIMATE": flag(certainty is Certainty.ESTIMATED),
        "METHOD_ALLOCATOR_BYTES": number(sizes[b.METHOD_ALLOCATOR]),
        "METHOD_ALLOCATOR_ALIGNMENT": number(ALLOCATOR_ALIGNMENT),
        "METHOD_ALLOCATOR_IS_EXACT": flag(allocator is Certainty.EXACT),
        "METHOD_ALLOCATOR_IS_ESTIMATE": flag(allocator is Certainty.ESTIMATED),
        "TEMP_ALLOCATOR_BYTES": number(temp),
        "TEMP_ALLOCATOR_ALIGNMENT": number(SCRATCH_ALIGNMENT),
        "TEMP_ALLOCATOR_IS_EXACT": flag(all(method.scratch_certainty is Certainty.EXACT for method in methods)),
        "SCRATCH_BYTES": number(sizes[b.SCRATCH]),
        "RESIDENT_BYTES": number(sizes.get(b.RESIDENT, 0)),
        "DELEGATE_HEAP_BYTES": number(sizes.get(b.DELEGATES, 0)),
    }


def _program_macros(estimate: Estimate) -> dict[str, str]:
    host = estimate.devices[0]
    sizes = {
        b.METHOD_ALLOCATOR: host.method_allocator_bytes,
        b.SCRATCH: host.scratch_bytes,
        b.RESIDENT: host.resident_bytes,
        b.DELEGATES: host.delegate_bytes,
    }
    macros = {
        "METHOD_COUNT": str(len(estimate.methods)),
        "SHARES_ARENAS": flag(estimate.share_arenas),
        **_pool_macros(host.ram_bytes, host.ram_certainty, sizes, estimate.temp_allocator_bytes, estimate.methods),
        "WEIGHT_BYTES": number(estimate.weights.in_file + estimate.weights.external),
        "TEMP_ALLOCATOR_IS_IN_ARENA": flag(estimate.scratch_room),
        "HAS_OVERLAPS": flag(estimate.overlaps),
        "HAS_QUANTIZED_IO": flag(estimate.quantized_io),
    }
    return macros | ({"CONTEXT_TOKENS": number(estimate.context_tokens)} if estimate.context_tokens else {})


def _method_macros(
    estimate: Estimate, method: MethodEstimate, places: Mapping[int, ArenaPlace], *, is_alone: bool
) -> dict[str, str]:
    macros = {
        "NAME": string(method.name),
        "METHOD_ALLOCATOR_BYTES": number(method.method_allocator_bytes),
        "ARENA_COUNT": str(len(method.arenas)),
    }
    if method.arenas:
        macros["ARENA_SIZES"] = numbers(arena.bytes for arena in method.arenas)
    for arena in method.arenas:
        name = f"ARENA_{arena.mem_id}"
        macros[f"{name}_BYTES"] = number(arena.bytes)
        macros[f"{name}_ALIGNMENT"] = number(arena.alignment)
        macros[f"{name}_DEVICE"] = string(str(arena.device))
        if arena.bank:
            macros[f"{name}_BANK"] = string(arena.bank)
        if arena.bank or not is_alone:
            macros[f"{name}_OFFSET"] = number(places[arena.mem_id].offset)
        if not is_alone:
            macros[f"{name}_IS_PRIVATE"] = flag(places[arena.mem_id].private)
        if arena.shared_state:
            macros[f"{name}_IS_SHARED_STATE"] = "1"
    for bound in estimate.input_bounds:
        if bound.method == method.name and bound.shape:
            macros[f"INPUT_{bound.input}_MAX_SHAPE"] = numbers(bound.shape)
    for tensor in method.caller_tensors:
        kind, _, index = tensor.name.partition(":")
        if kind != "state":
            macros[f"{kind.upper()}_{index}_BYTES"] = number(tensor.bytes)
    return macros


def _quantized_macros(tensor: QuantizedTensor) -> dict[str, str]:
    macros = {
        "DTYPE": string(tensor.dtype),
        "SCALE": real(tensor.scale),
        "ZERO_POINT": signed(tensor.zero_point),
        "QUANT_MIN": signed(tensor.quant_min),
        "QUANT_MAX": signed(tensor.quant_max),
    }
    if tensor.shape:
        macros |= {"SHAPE": numbers(tensor.shape), "DIM_ORDER": numbers(tensor.dim_order)}
    return {f"{tensor.kind.upper()}_{tensor.index}_{name}": value for name, value in macros.items()}


def _bank_macros(bank: b.BankUsage) -> dict[str, str]:
    """Firmware declares an array of REQUIRED_BYTES, so that leaves out the reserved ranges above the last pool."""
    macros = {"NAME": string(bank.name), "MEM_ID": str(bank.mem_id), "REQUIRED_BYTES": number(bank.extent)}
    if bank.available is not None:
        macros["SIZE"] = number(bank.available)
    if bank.address is not None:
        macros["ADDRESS"] = f"{bank.address:#x}u"
    return macros | {f"{slot.kind.upper()}_OFFSET": number(slot.offset) for slot in bank.slots if slot.kind != b.ARENA}
