"""What `plan` did, for the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.footprint.breakdown import heap_parts
from snugfit.footprint.limits import CONTEXT
from snugfit.footprint.methods import Certainty, least_certain
from snugfit.passes import DESCRIPTIONS
from snugfit.planner.ledger import CONSTRAINTS, JOINED, PACK, REPAIR
from snugfit.planner.result import FastBank, PlanResult, Saving
from snugfit.report.check import check_lines, rounding_cause
from snugfit.report.figure import bounded, certainty_word, uncounted_lines
from snugfit.report.firmware import operator_lines, overlap_lines, quantized_io_lines, scratch_room_lines
from snugfit.report.layout import counted, table
from snugfit.report.limits import duplicated_state_lines, narrowed_lines
from snugfit.report.text import plain
from snugfit.sizes import format_size

_REGIONS_SHOWN = 8
_SAVED_BY = {
    "max-shape": "inputs' bounds lowered",
    "context": "context shortened",
    "scratch": "the temp allocator laid in an arena",
    "int8-io": "integers taken and given in place of floats",
    **DESCRIPTIONS,
}
_SPENT_ON = {
    **_SAVED_BY,
    "delegates": "XNNPACK delegates split up, so that their tensors can be planned",
    PACK: "gaps and padding between tensors",
    REPAIR: "the faults repaired, and gaps between tensors",
    CONSTRAINTS: "the target's banks, pins and alignment",
}
_RATIO_FROM = 1.1  # a smaller change is given in bytes


def plan_text(result: PlanResult, written_to: str | None, also_written: Sequence[object] = ()) -> str:
    sections = [
        _totals(result),
        _floor(result),
        _section("Limits lowered", _listed(tuple(map(str, result.limits)))),
        _whole_context(result),
        *_ledger(result),
        _section("Arenas", _arenas(result)),
        _section("Banks", [*_banks(result), *_fast_bank(result.fast_bank)]),
        _section("Cut", _cuts(result)),
        quantized_io_lines(result.quantized_io),
        overlap_lines(result.overlaps, result.cpu),
        scratch_room_lines(result.scratch_room),
        _section("Repaired", _listed(result.repairs)),
        _section(
            "New operators, which your build must link", _listed((*result.new_operators, *result.new_element_types))
        ),
        operator_lines(result.operators, result.cpu),
        _section("Left alone", _listed((*result.left_alone, *_costs(result)))),
        duplicated_state_lines(result.duplicated_state),
        uncounted_lines(result.ram.uncounted),
        _section("Assumed", _listed(result.assumptions)),
        [
            _verdict(result),
            *narrowed_lines(result.narrowed),
            *check_lines(result.check),
            f"Wrote {plain(written_to)}." if written_to else "No program was written; give -o OUT.pte.",
            *(f"Wrote {plain(path)}." for path in also_written),
        ],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _section(title: str, lines: list[str]) -> list[str]:
    return [title, *lines] if lines else []


def _listed(items: tuple[str, ...]) -> list[str]:
    return [f"  {plain(item)}" for item in items]


def _totals(result: PlanResult) -> list[str]:
    before, after = result.before, result.after
    certainty = least_certain((result.ram_before.certainty, result.ram.certainty))
    mark = "" if certainty is Certainty.EXACT else f"; {certainty_word(certainty)}"
    was, now = heap_parts(before.delegate_parts), heap_parts(after.delegate_parts)
    rows = [
        ("  arenas", before.arenas, after.arenas, f"lower bound {result.arena_bound:,}"),
        ("  method allocator", before.method_allocator, after.method_allocator, ""),
        *([("  scratch", before.scratch, after.scratch, "")] if before.scratch else []),
        *([("  delegate data in RAM", before.resident, after.resident, "")] if before.resident else []),
        *((f"  {name}", was[name], now[name], "estimated") for name in was if was[name] or now[name]),
        ("file", before.file, after.file, ""),
        ("instructions", before.instructions, after.instructions, ""),
    ]
    ram = (bounded(f"{each.bytes:,}", each.certainty) for each in (result.ram_before, result.ram))
    total = ("RAM", *ram, f"{format_size(after.ram)}, {_change(before.ram, after.ram)}{mark}")
    return table([("Bytes", "before", "after", ""), total, *rows], "<>><", indent=0)


def _change(before: int, after: int) -> str:
    if before == after:
        return "unchanged"
    (low, high), direction = sorted((before, after)), "less" if after < before else "more"
    by = f"{high / low:,.2f} times" if low and high / low >= _RATIO_FROM else f"{high - low:,} B"
    return f"{by} {direction}"


def _floor(result: PlanResult) -> list[str]:
    ram, floor = result.after.ram, result.after.delegate_parts.packed_weights
    if not floor:
        return []
    ratio = f": {ram / floor:,.2f} times the floor" if ram / floor >= _RATIO_FROM else ""
    return [
        f"Packed weights are the floor, {format_size(floor)}. The plan needs {format_size(ram - floor)} more{ratio}."
    ]


def _whole_context(result: PlanResult) -> list[str]:
    if result.context_tokens is None or any(limit.name == CONTEXT for limit in result.limits):
        return []
    return [f"The context stays at {result.context_tokens:,} tokens, which is all that the original has."]


def _ledger(result: PlanResult) -> list[list[str]]:
    rows = [*(_row(each, _SAVED_BY) for each in result.saved_by), *(_row(each, _SPENT_ON) for each in result.spent_on)]
    figures = table([row[:2] for row in rows], "<>")  # one set of column widths, and no words clipped
    lines = [f"{line}  {row[2]}" for line, row in zip(figures, rows, strict=True)]
    saved, spent = lines[: len(result.saved_by)], lines[len(result.saved_by) :]
    return [_section("Saved by", saved), _section("Less what was spent on" if saved else "Spent on", spent)]


def _row(saving: Saving, descriptions: dict[str, str]) -> tuple[str, int, str]:
    words = [descriptions[name] for name in saving.name.split(JOINED)]
    if count := saving.instructions:
        words.append(f"{counted(abs(count), 'instruction')} {'fewer' if count > 0 else 'more'}")
    return saving.name, saving.bytes, ", ".join(words)


def _arenas(result: PlanResult) -> list[str]:
    used = {arena.method for arena in result.arenas if arena.before or arena.after}
    if len(arenas := [arena for arena in result.arenas if arena.method in used]) < 2:
        return []
    rows = [(a.method, a.mem_id, a.bank or a.device, f"{a.before:,}", f"{a.after:,}") for a in arenas]
    return table([("method", "mem_id", "on", "before", "after"), *rows], "<><>>")


def _banks(result: PlanResult) -> list[str]:
    traffic = sum(bank.traffic for bank in result.banks) or 1
    rows = [
        (
            b.name,
            bounded(f"{b.required:,}", b.certainty),
            "unlimited" if b.available is None else f"{b.available:,}",
            f"{b.traffic / traffic:.0%}",
        )
        for b in result.banks
    ]
    return table([("bank", "used", "size", "traffic"), *rows], "<>>>") if rows else []


def _fast_bank(fast: FastBank | None) -> list[str]:
    if fast is None:
        return []
    now, added = (
        f"{plain(fast.name)} gets {fast.share:.0%} of the traffic",
        counted(fast.added_instructions, "instruction"),
    )
    if fast.share_with_cuts is not None:
        return [f"  {now}. With cuts that add {added}, it would get {fast.share_with_cuts:.0%}: give --fill-fast-bank"]
    if fast.share <= fast.share_before:
        return [f"  {now}, and no cut was found that moves more into it"]
    return [f"  {now}, net of copies, against {fast.share_before:.0%} without the cuts for that, which add {added}"]


def _stretch(instructions: tuple[int, ...]) -> str:
    first, last = instructions[0], instructions[-1]
    return f"instruction {first}" if first == last else f"instructions {first} to {last}"


def _cuts(result: PlanResult) -> list[str]:
    if not result.regions:
        return []
    rows = [
        (r.method, _stretch(r.original), f"{r.pieces} pieces", r.description) for r in result.regions[:_REGIONS_SHOWN]
    ]
    more = len(result.regions) - _REGIONS_SHOWN
    added = -sum(saving.instructions for saving in result.savings if saving.name == "cut")
    again = (
        "none" if not result.recomputed else f"{result.recomputed:.1%}" if result.recomputed >= 0.001 else "under 0.1%"
    )
    return [
        *table(rows, "<<><"),
        *[f"  and {counted(more, 'more region')}; --map lists them all"] * (more > 0),
        f"  {counted(added, 'instruction')} added, and {again} of the work done again",
    ]


def _costs(result: PlanResult) -> list[str]:
    costs = {
        "folds or cuts that would grow the file beyond --max-file-growth": result.file_cap_cost,
        "the inputs, for --keep-inputs": result.keep_inputs_cost,
    }
    return [f"{what}: {format_size(cost)} of RAM" for what, cost in costs.items() if cost]


def _verdict(result: PlanResult) -> str:
    original = "the original with its faults corrected" if result.repairs else "the original"
    if result.bit_exact:
        return f"Proved: every output bit is that of {original}."
    causes = [rounding_cause(result.rounding)] if result.rounding else []
    if not result.stock_runtime:
        causes.append("a device may round differently")
    since = f", since {', and '.join(causes)}" if causes else ""
    return f"Proved: it computes the same as {original}. Bits may differ{since}."
