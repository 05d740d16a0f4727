"""An inspection as terminal text."""

from __future__ import annotations

from snugfit.api.inspect import Inspection, MethodInspection
from snugfit.footprint.breakdown import heap_parts, is_constant_method, not_counted, ram_parts
from snugfit.footprint.causes import ArenaInspection, DelegateBoundary, DynamicBound, InputFate
from snugfit.footprint.labels import delegate_label
from snugfit.footprint.limits import Limits
from snugfit.footprint.methods import Certainty
from snugfit.footprint.timeline import PlannedTensor
from snugfit.footprint.xnnpack.results import DelegateMemory
from snugfit.report.advice import advice_blocks
from snugfit.report.constant_methods import constant_methods_lines
from snugfit.report.figure import fits_text, ram_amount, uncounted_lines
from snugfit.report.firmware import overlap_lines, quantized_io_lines
from snugfit.report.inside import delegate_table, peak_heading, peak_rows
from snugfit.report.layout import amount, counted, table
from snugfit.report.limits import cost_rows, duplicated_state_lines, limit_facts
from snugfit.report.text import plain


def inspection_text(inspection: Inspection, top: int) -> str:
    """Lists stop after `top` entries."""
    blocks = [
        [f"RAM {ram_amount(inspection.ram_bytes, inspection.ram.certainty)}; weights {amount(inspection.weight_bytes)}"]
    ]
    if inspection.delegate_bytes:
        heap, parts = heap_parts(inspection.delegate_parts), ram_parts(inspection._ram).items()
        blocks[0] += table([(name, size, "estimated" if name in heap else "") for name, size in parts if size], "<><")
    program, constant = inspection._program, []
    for method, stored in zip(inspection.methods, program.methods, strict=True):
        if is_constant_method(stored):
            constant.append((method.name, method.method_allocator_bytes))
        else:
            blocks += _method(method, [delegate_label(program, delegate) for delegate in stored.delegates], top)
    blocks.append(constant_methods_lines(constant))
    blocks += [
        _limits(inspection.limits, inspection.ram.certainty),
        duplicated_state_lines(inspection.duplicated_state),
    ]
    blocks += [quantized_io_lines(inspection.quantized_io), overlap_lines(inspection.overlaps, inspection._target.cpu)]
    blocks.append(uncounted_lines(inspection.ram.uncounted))
    if inspection.fits is not None:
        misfit = "Does not fit; `snugfit estimate` says by how much."
        blocks.append([fits_text(inspection.ram) if inspection.fits else misfit])
    blocks += advice_blocks(inspection.advice) if inspection.advice else []
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _limits(limits: Limits, certainty: Certainty) -> list[str]:
    lines, rows = [f"  {fact}" for fact in limit_facts(limits)], cost_rows(limits, certainty)
    # Options are there to be copied, so they stay out of the table, which would clip them.
    lines += (
        f"{figures}  {row[2]}"
        for figures, row in zip(_padded(table([row[:2] for row in rows], ">>", indent=4)), rows, strict=True)
    )
    return ["Limits", *lines] if lines else []


def _padded(lines: list[str]) -> list[str]:
    return [line.ljust(max(map(len, lines))) for line in lines]


def _method(method: MethodInspection, labels: list[str], top: int) -> list[list[str]]:
    tensors = "" if method.not_understood else f", {counted(len(method.tensors), 'planned tensor')}"
    head = [
        f"Method {plain(method.name)}: {counted(method.instructions, 'instruction')}{tensors}, "
        f"method allocator {amount(method.method_allocator_bytes)}"
    ]
    if method.not_understood:
        head.append(f"  Its tensors cannot be followed: {plain(method.not_understood)}")
    state = sorted((tensor for tensor in method.tensors if tensor.kind == "state"), key=lambda tensor: -tensor.bytes)
    return [
        head,
        *(_arena(arena, top) for arena in method.arenas),
        _section("State, kept between calls", _tensors([(tensor, tensor.bytes) for tensor in state], top)),
        _section(
            "Tensors that go into or out of delegates",
            [line for entry in method.delegates for line in _boundary(entry)],
        ),
        _section("Inside XNNPACK delegates, estimated", _inside(method.delegate_memory, labels, top)),
        _section("Delegates that could not be read", _unread(method)),
        _section("Dynamic shapes, planned at their upper bounds", _first(list(map(_bound, method.dynamic)), top)),
        _section("Inputs", _first(list(map(_fate, method.inputs)), top)),
    ]


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"  {title}", *lines] if lines else []


def _first(lines: list[str], top: int) -> list[str]:
    return lines[:top] + [f"    and {len(lines) - top:,} more"] * (len(lines) > top)


def _arena(arena: ArenaInspection, top: int) -> list[str]:
    lines = [f"  Arena {arena.mem_id} ({plain(arena.bank or arena.device)}): {amount(arena.bytes)}"]
    if not arena.bound:
        return lines
    unused = arena.bytes - arena.bound
    padding = f" ({arena.padding_bytes} B is a delegate's padding)" if 0 < arena.padding_bytes <= unused else ""
    share = f" or {unused / arena.bound:.1%}" if 1000 * unused >= arena.bound else ""
    gap = f"{unused:,} B{share} more{padding}" if unused else "exactly that"
    return [
        *lines,
        f"    At most {arena.bound:,} B are live at once; the arena is {gap}",
        f"    Peak: instruction {arena.peak_instruction}, {plain(arena.peak_label)}, where these are live:",
        *_tensors([(entry.tensor, entry.live_bytes) for entry in arena.live_at_peak], top),
    ]


def _tensors(entries: list[tuple[PlannedTensor, int]], top: int) -> list[str]:
    if not entries:
        return []
    rows = [
        (
            size,
            t.name,
            t.type,
            t.offset,
            f"{'start' if t.first < 0 else t.first} to {t.last}",
            t.producer_label or "",
            (t.source or "")[-60:],
        )
        for t, size in entries[:top]
    ]
    lines = table([("bytes", "tensor", "type", "offset", "live", "written by", ""), *rows], "><<><<<", indent=6)
    if rest := entries[top:]:
        lines.append(f"      and {len(rest):,} more, of {amount(sum(size for _, size in rest))}")
    return lines


def _boundary(entry: DelegateBoundary) -> list[str]:
    return [
        f"    {plain(entry.backend)}: {counted(entry.calls, 'call')} with {counted(entry.tensors, 'tensor')}, "
        f"of which {amount(entry.bytes_at_peak)} are live at the peak",
        f"    The largest call, instruction {entry.largest_call_instruction}, needs {amount(entry.largest_call_bytes)}",
    ]


def _inside(delegates: tuple[DelegateMemory, ...], labels: list[str], top: int) -> list[str]:
    if not delegates:
        return []
    lines, largest = table(delegate_table(delegates, labels, top), "<<>>>>>", indent=4), delegates[0]
    if largest.peak:
        lines.append(f"    {peak_heading(largest, largest.peak)}")
        lines += table(peak_rows(largest.peak, top), "><<<", indent=6)
    return lines


def _unread(method: MethodInspection) -> list[str]:
    return [f"    {plain(each)}" for each in not_counted((), method.unread_delegates)]


def _bound(entry: DynamicBound) -> str:
    dims = f"dim {' and '.join(map(str, entry.dims))} of " if entry.dims else ""
    cause = f"{dims}{entry.name}" if entry.type else "data, not an input's shape,"
    held = f"{amount(entry.bytes_at_peak)} at the peak"
    return f"    {cause} sets the size of {counted(entry.tensors, 'tensor')}: {held}"


def _fate(fate: InputFate) -> str:
    if fate.overwritten_at is None:
        outcome = "survives the call"
    else:
        outcome = f"is overwritten at instruction {fate.overwritten_at} by {plain(fate.overwriter_label)}"
    return f"    {fate.name} {fate.type}{'' if fate.planned else ', in the memory of the caller,'} {outcome}"
