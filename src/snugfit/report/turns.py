"""The estimate of several programs as terminal text."""

from __future__ import annotations

from snugfit.api.advice import is_only_unknown
from snugfit.api.turns import SharedEstimate, SharedPool
from snugfit.footprint import banks as b
from snugfit.report.estimate import board_assumptions, has_several_methods, pool_lines, size_row
from snugfit.report.figure import bounded, fits_text, uncounted_lines
from snugfit.report.firmware import operator_lines, overlap_lines, quantized_io_lines, scratch_room_lines
from snugfit.report.layout import counted, table
from snugfit.report.text import plain
from snugfit.report.verdict import misfit_lines

_OTHER_POOLS = {
    b.METHOD_ALLOCATOR: ("method allocator", "not shared: the sum"),
    b.SCRATCH: ("scratch", "shared: the largest"),
    b.RESIDENT: ("delegate data in RAM", "not shared: the sum"),
    b.DELEGATES: ("XNNPACK's heap", "not shared: the sum"),
}


def turns_text(result: SharedEstimate) -> str:
    first = result.programs[0].estimate
    blocks = [_each(result), _together(result), _private(result)]
    for turn in result.programs:
        blocks.append(quantized_io_lines(turn.estimate.quantized_io, f"The interface of {turn.name}"))
        blocks.append(overlap_lines(turn.estimate.overlaps, first.cpu, f" of {turn.name}"))
        blocks.append(scratch_room_lines(turn.estimate.scratch_room, f" of {turn.name}"))
    estimates = [turn.estimate for turn in result.programs]
    assumed = board_assumptions(
        first.pointer_bits,
        has_temp_allocator=first.has_temp_allocator,
        share_arenas=first.share_arenas if any(map(has_several_methods, estimates)) else None,
        xnnpack=next((each.xnnpack for each in estimates if each.xnnpack), None),
    )
    blocks += [operator_lines(result.operators, first.cpu), uncounted_lines(result.uncounted), assumed]
    blocks += [pool_lines(result.pools, result.banks), _verdict(result)]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _name(pool: SharedPool) -> str:
    if pool.kind != b.ARENA:
        return _OTHER_POOLS[pool.kind][0]
    return f"arena {pool.mem_id}{'' if pool.device.is_cpu else f' ({pool.device})'}"


def _each(result: SharedEstimate) -> list[str]:
    rows = [
        (
            turn.name,
            *(pool.needs[number] for pool in result.shared),
            bounded(f"{turn.estimate.ram_bytes:,}", turn.estimate.ram.certainty),
            turn.estimate.file_bytes,
        )
        for number, turn in enumerate(result.programs)
    ]
    head = ("Alone", *map(_name, result.shared), "RAM", "file")
    return table([head, *rows], "<" + ">" * (len(head) - 1), indent=0)


def _sharing(result: SharedEstimate, pool: SharedPool) -> str:
    if pool.kind != b.ARENA:
        return _OTHER_POOLS[pool.kind][1]
    places = (place for turn in result.programs for place in turn.arenas)
    has_state = any(place.private and (place.mem_id, place.device) == (pool.mem_id, pool.device) for place in places)
    return "shared only by programs without state" if has_state else "shared: the largest"


def _together(result: SharedEstimate) -> list[str]:
    certainty = result.ram.certainty
    rows = [size_row(_name(pool), pool.bytes, pool.certainty, _sharing(result, pool)) for pool in result.shared]
    rows.append(size_row("RAM", result.ram_bytes, certainty, "with all of them loaded"))
    note = "with one loaded at a time"
    rows.append(size_row("RAM if reloaded for each turn", result.ram_bytes_reloading, certainty, note))
    return [
        f"{counted(len(result.programs), 'program')}, taking turns",
        *table(rows, "<>><<"),
        "  Set a program's inputs just before its turn, and copy its outputs before the next turn.",
    ]


def _private(result: SharedEstimate) -> list[str]:
    rows = [
        (turn.name, place.method, place.mem_id, place.offset, place.bytes)
        for turn in result.programs
        for place in turn.arenas
        if place.private and place.bytes
    ]
    if not rows:
        return []
    head = ("program", "method", "arena", "offset", "bytes")
    return ["Not shared, as these programs keep state there, or may", *table([head, *rows], "<<>>>")]


def _verdict(result: SharedEstimate) -> list[str]:
    if result.fits is None:
        return []
    if result.fits:
        return [fits_text(result.ram)]
    lines = misfit_lines(result.pools, result.problems, result.strict_failures)
    failing = [turn for turn in result.programs if turn.estimate.fits is False and not is_only_unknown(turn.estimate)]
    if failing:
        advice = f"Estimate {plain(failing[0].name)} alone, which does not fit either, to see what to try."
    elif any(pool.excess for pool in result.pools):
        largest = max(result.programs, key=lambda turn: turn.estimate.ram_bytes)
        advice = f"Each fits alone. Try snugfit plan with --smallest, first on {plain(largest.name)}, the largest."
    elif len(result.problems) == len(result.strict_failures):
        return lines
    else:
        advice = "Each fits alone. Plan them all for one target, or give them memory of their own."
    return [*lines, advice]
