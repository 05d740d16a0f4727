"""An estimate as terminal text."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.api.advice import is_only_unknown, why_no_plan_helps
from snugfit.api.estimate import GPU_MEMORY, Estimate, Pool
from snugfit.footprint.banks import BankUsage
from snugfit.footprint.breakdown import PACKED_WEIGHTS, TRANSIENT, WORKSPACE, heap_parts
from snugfit.footprint.devices import DeviceEstimate
from snugfit.footprint.methods import ArenaEstimate, Certainty, MethodEstimate, least_certain
from snugfit.report.advice import advice_text
from snugfit.report.constant_methods import constant_methods_lines
from snugfit.report.figure import bounded, certainty_word, fits_text, uncounted_lines
from snugfit.report.firmware import operator_lines, overlap_lines, quantized_io_lines, scratch_room_lines
from snugfit.report.layout import amount, counted, table
from snugfit.report.limits import duplicated_state_lines
from snugfit.report.text import plain
from snugfit.report.verdict import misfit_lines
from snugfit.sizes import format_size
from snugfit.target import Xnnpack

_Row = tuple[str, str, str, str, str]
_COLUMNS = "<>><<"
_HEAP_NOTES = {
    PACKED_WEIGHTS: "a heap copy; plan cannot shrink it",
    WORKSPACE: "tensors inside delegates",
    "XNNPACK indirection": "pointer tables for convolutions",
    "XNNPACK overhead": "its graphs and operators",
    TRANSIENT: "briefly, while loading or growing",
}


def estimate_text(estimate: Estimate, plan_command: str | None = None) -> str:
    """`plan_command` writes the plan that a what-if is about."""
    sections = [(f"Method {plain(m.name)}", _method_rows(m)) for m in estimate.methods if not _is_trivial(m)]
    constant = [(m.name, m.method_allocator_bytes) for m in estimate.methods if _is_trivial(m)]
    after_methods = len(sections)
    sections += [(f"Program on {device.device}", _device_rows(estimate, device)) for device in estimate.devices]
    sections.append(("Weights, " + _weights_home(estimate), _weight_rows(estimate)))
    rendered = iter(table((row for _, rows in sections for row in rows), _COLUMNS))  # one set of column widths
    blocks = [[title, *(next(rendered) for _ in rows)] for title, rows in sections]
    blocks.insert(after_methods, constant_methods_lines(constant))
    blocks += [quantized_io_lines(estimate.quantized_io), overlap_lines(estimate.overlaps, estimate.cpu)]
    blocks += [scratch_room_lines(estimate.scratch_room), operator_lines(estimate.operators, estimate.cpu)]
    blocks += [
        uncounted_lines(estimate.uncounted),
        duplicated_state_lines(estimate.duplicated_state),
        assumption_lines(estimate),
    ]
    blocks += [pool_lines(estimate.pools, estimate.banks), _verdict(estimate)]
    if estimate.what_if:
        blocks = [_what_if(estimate), *blocks, _way_there(estimate, plan_command)]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _what_if(estimate: Estimate) -> list[str]:
    opening = "What if: these are the figures of a plan, not of this file."
    if not estimate.limits:
        return [f"{opening} It lowers no limit."]
    return [f"{opening} It lowers", *(f"  {plain(limit)}" for limit in estimate.limits)]


def _way_there(estimate: Estimate, plan_command: str | None) -> list[str]:
    if estimate.fits is False or plan_command is None:
        return ["This was a what-if, and nothing was written."]
    return ["This was a what-if, and nothing was written. To prove and write that plan:", f"  {plain(plan_command)}"]


def has_several_methods(estimate: Estimate) -> bool:
    return sum(not _is_trivial(method) for method in estimate.methods) > 1


def _is_trivial(method: MethodEstimate) -> bool:
    """Exports often carry many methods that only return a constant."""
    has_memory = any(arena.bytes for arena in method.arenas) or method.caller_tensors or method.loading_temp_bytes
    return not (has_memory or method.scratch_bytes or method.scratch_certainty is Certainty.UNKNOWN or method.delegates)


def size_row(name: str, count: int, certainty: Certainty = Certainty.EXACT, note: str = "") -> _Row:
    if certainty is Certainty.UNKNOWN and not count:
        return name, "?", "", certainty.value, note
    rounded = format_size(count) if count >= 1024 else ""
    return name, bounded(f"{count:,} B", certainty), rounded, certainty_word(certainty), note


def _arena_row(arena: ArenaEstimate) -> _Row:
    where = f" ({arena.bank})" if arena.bank else "" if arena.device.is_cpu else f" ({arena.device})"
    if arena.shared_state:
        note = "state that the methods share"
    elif arena.state_bytes is None:
        note = "its state is unknown"
    else:
        bound = "" if arena.state_certainty is Certainty.EXACT else "up to "
        note = f"{bound}{arena.state_bytes:,} B of it is state" if arena.state_bytes else ""
    return size_row(f"arena {arena.mem_id}{where}", arena.bytes, note=note)


def _method_rows(method: MethodEstimate) -> list[_Row]:
    rows = [_arena_row(arena) for arena in method.arenas]
    share = method.delegate_parts.method_allocator
    note = f"{share:,} B of it for XNNPACK" if share else ""
    note = "delegates may take more" if method.method_allocator_certainty is Certainty.UNKNOWN else note
    rows.append(size_row("method allocator", method.method_allocator_bytes, method.method_allocator_certainty, note))
    rows.append(size_row("temp allocator, running", method.scratch_bytes, method.scratch_certainty))
    if method.loading_temp_bytes:
        note = "with less, the method allocator needs more"
        rows.append(size_row("temp allocator, loading", method.loading_temp_bytes, note=note))
    rows += (
        size_row(f"caller's {tensor.name}", tensor.bytes, note=f"{tensor.type} on {tensor.device}")
        for tensor in method.caller_tensors
    )
    return rows


def _every_part(estimate: Estimate, host: DeviceEstimate) -> list[_Row]:
    """All of the host's RAM but the delegate data that lies there."""
    allocator = least_certain(method.method_allocator_certainty for method in estimate.methods)
    scratch = least_certain(method.scratch_certainty for method in estimate.methods)
    others = host.method_allocator_bytes + host.scratch_bytes + host.resident_bytes + host.delegate_bytes
    rows = [
        size_row("arenas", host.ram_bytes - others),
        size_row("method allocator", host.method_allocator_bytes, allocator),
    ]
    if host.scratch_bytes:
        rows.append(size_row("scratch", host.scratch_bytes, scratch))
    heap = heap_parts(host.delegate_parts).items()
    return rows + [size_row(name, size, Certainty.ESTIMATED, _HEAP_NOTES.get(name, "")) for name, size in heap if size]


def _device_rows(estimate: Estimate, device: DeviceEstimate) -> list[_Row]:
    note = "arenas, method allocator and scratch" if device.device.is_cpu else "arenas"
    rows = _every_part(estimate, device) if device.delegate_bytes else []
    if device.resident_bytes:
        note = "arenas, method allocator, scratch and that data"
        why = "the NPU writes to it, or reads it only from SRAM"
        rows.append(size_row("delegate data in RAM", device.resident_bytes, note=why))
    rows.append(size_row("RAM", device.ram_bytes, device.ram_certainty, "the sum" if device.delegate_bytes else note))
    if device.ram_bytes_shared != device.ram_bytes_separate and estimate.share_arenas:
        rows.append(size_row("RAM if arenas were separate", device.ram_bytes_separate, device.ram_certainty))
    elif device.ram_bytes_shared != device.ram_bytes_separate:
        notes = {True: "", False: "unsafe as planned: state would be overwritten", None: "may be unsafe for state"}
        note = notes[estimate.can_share_arenas]
        rows.append(size_row("RAM if arenas were shared", device.ram_bytes_shared, device.ram_certainty, note))
    if cuda := device.cuda:
        is_whole = device.ram_certainty is device.weight_certainty is Certainty.EXACT
        rows += [
            size_row("weights", device.weight_bytes, device.weight_certainty),
            size_row("allocation granularity", cuda.granularity_bytes, Certainty.ESTIMATED, "2 MiB pages"),
            size_row("context", cuda.context_bytes, Certainty.ESTIMATED, "an allowance"),
            size_row("library workspaces", cuda.workspace_bytes, Certainty.ESTIMATED, "an allowance"),
            size_row("total", cuda.total_bytes, Certainty.ESTIMATED, "" if is_whole else "without what is unknown"),
        ]
        if cuda.free_bytes is not None:
            note = "enough for what is counted" if cuda.fits_free_memory else "NOT ENOUGH"
            rows.append(
                size_row("free on this GPU now", cuda.free_bytes, note=f"{note}; a context is already paid for")
            )
    return rows


def _weights_home(estimate: Estimate) -> str:
    if estimate.weights_bank:
        return f"loaded into {plain(estimate.weights_bank)}"
    return "in flash or a mapped file (add them to RAM if they are loaded)"


def _weight_rows(estimate: Estimate) -> list[_Row]:
    weights = estimate.weights
    parts = [
        ("constants", weights.constants),
        ("initial state", weights.initial_state),
        ("delegate data", weights.delegate_data),
    ]
    notes = {"delegate data": f"{amount(size)} must lie in RAM"} if (size := estimate.devices[0].resident_bytes) else {}
    rows = [size_row(name, size, note=notes.get(name, "")) for name, size in parts if size]
    if weights.external or weights.missing:
        note = f"{counted(len(weights.missing), 'key')} not found" if weights.missing else ""
        may_be_more = weights.missing and any(method.delegates for method in estimate.methods)
        rows.append(
            size_row("in .ptd files", weights.external, Certainty.UNKNOWN if may_be_more else Certainty.EXACT, note)
        )
    return [*rows, size_row("the whole .pte", estimate.file_bytes)]


def assumption_lines(estimate: Estimate) -> list[str]:
    return board_assumptions(
        estimate.pointer_bits,
        has_temp_allocator=estimate.has_temp_allocator,
        share_arenas=estimate.share_arenas if has_several_methods(estimate) else None,
        xnnpack=estimate.xnnpack,
    )


def board_assumptions(
    pointer_bits: int, *, has_temp_allocator: bool, share_arenas: bool | None, xnnpack: Xnnpack | None
) -> list[str]:
    """The last two are None where they make no difference."""
    temp = "a temp allocator" if has_temp_allocator else "no temp allocator"
    arenas = "" if share_arenas is None else f", and {'shared' if share_arenas else 'separate'} arenas for the methods"
    lines = [
        f"Assumes {pointer_bits}-bit pointers, {temp}{arenas}.",
        "The stack, and the runtime's own code and data, are never counted.",
    ]
    if xnnpack:
        shared = {"global": "one workspace", "method": "a workspace for each method"}
        lines.append(
            f"Assumes XNNPACK on {xnnpack.arch} with {counted(xnnpack.threads, 'thread')}, "
            f"{shared.get(xnnpack.workspace, 'a workspace for each delegate')} and "
            f"{'a' if xnnpack.weights_cache else 'no'} weights cache."
        )
        lines += ["For a phone, give --target android or --target ios."] if xnnpack == Xnnpack() else []
    return lines


def _contents(bank: BankUsage) -> str:
    return " + ".join(f"{name} {size:,}" for name, size in bank_contents(bank))


def bank_contents(bank: BankUsage) -> list[tuple[str, int]]:
    """They add up to what it requires."""
    parts = [
        ("arenas", bank.arenas),
        ("method allocator", bank.method_allocator),
        ("scratch", bank.scratch),
        ("delegate data", bank.resident),
        ("XNNPACK", bank.delegates),
        ("weights", bank.weights),
        ("reserved", bank.reserved),
        ("padding", bank.padding),
    ]
    return [(name, size) for name, size in parts if size]


def pool_lines(pools: Sequence[Pool], banks: Sequence[BankUsage]) -> list[str]:
    if not pools:
        return []
    rows = [
        (
            pool.name,
            pool.device,
            bounded(f"{pool.required:,}", pool.certainty),
            "unlimited" if pool.available is None else pool.available,
            pool.excess,
        )
        for pool in pools
    ]
    head, *lines = table([("Pool", "device", "required", "available", "excess"), *rows], "<<>>>", indent=0)
    for place, bank in enumerate(banks):  # they are the first pools
        lines[place] = f"{lines[place]}  {_contents(bank)}".rstrip()
    return [head, *lines]


def _unchecked_gpus(estimate: Estimate) -> list[str]:
    if any(pool.name == GPU_MEMORY for pool in estimate.pools[len(estimate.banks) :]):
        return [] if estimate.ram.unknown else ["The GPU's allowances are estimates, which --strict accepts."]
    return [
        f"On {gpu.device} that is only the arenas. It needs about {format_size(gpu.cuda.total_bytes)} in all, "
        "which --gpu-memory checks."
        for gpu in estimate.devices
        if gpu.cuda
    ]


def _verdict(estimate: Estimate) -> list[str]:
    if estimate.fits is None:
        return []
    if estimate.fits:
        return [fits_text(estimate.ram), *_unchecked_gpus(estimate)]
    lines = misfit_lines(estimate.pools, estimate.problems, estimate.strict_failures)
    if estimate.advice:
        return [*lines, "", advice_text(estimate.advice)]
    if is_only_unknown(estimate):
        return lines
    return [*lines, why_no_plan_helps(estimate) or "Without --no-advice, this shows the ways forward."]
