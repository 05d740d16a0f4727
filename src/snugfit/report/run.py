"""A run as terminal text."""

from __future__ import annotations

from snugfit.api.run import DeviceUse, RunResult
from snugfit.api.run_stock import StockRun
from snugfit.footprint.figure import RamFigure
from snugfit.report.figure import bounded, uncounted_lines
from snugfit.report.layout import table
from snugfit.report.text import plain


def run_text(result: RunResult) -> str:
    how = " on the stock runtime" if result.stock else ", and kept to its plan" if result.checked else ""
    lines = [f"{plain(result.method)} ran{how}"]
    for position, output in enumerate(result.output_summaries):
        what = repr(result.outputs[position]) if output.sizes is None else f"{output.dtype}{list(output.sizes)}"
        lines.append(f"  output {position}: {plain(what)}{f' on {output.device}' if output.device else ''}")
    for use in result.devices:
        lines += ["", *_device_lines(use, emulating=any(other.emulated for other in result.devices))]
    if result.stock:
        lines += ["", *_stock_lines(result.stock, result.ram)]
    # The executor's own table has what the caller supplies and what a GPU adds.
    if uncounted := uncounted_lines(result.ram.uncounted if result.stock else result.ram.unknown):
        lines += ["", *uncounted]
    return "\n".join(lines)


def _stock_lines(run: StockRun, ram: RamFigure) -> list[str]:
    counted = run.measured_by == "heap"
    memory = [
        ("heap, bytes" if counted else "resident size, bytes", "estimated", "measured"),
        ("  after loading", "", run.loaded_bytes),
        ("  peak", bounded(f"{ram.bytes:,}", ram.certainty), run.peak_bytes),
    ]
    times = [("  loading", run.load_seconds), ("  first call", run.first_call_seconds)]
    if run.calls > 1:
        times.append((f"  fastest of {run.calls:,} calls", run.fastest_call_seconds))
    heading = (f"time on {run.threads} thread{'s' if run.threads > 1 else ''}", "", "")
    rows = [*memory, heading, *((name, "", f"{seconds * 1000:,.2f} ms") for name, seconds in times)]
    lines = [line.rstrip() for line in table(rows, "<>>", indent=0)]
    if not counted:
        lines += ["", "Allocations cannot be counted here. Resident size is coarser, and includes the kernels' code."]
    return lines


def _device_lines(use: DeviceUse, *, emulating: bool) -> list[str]:
    peak, on_host = use.measured, use.device.is_cpu
    rows: list[tuple[str, int | str, int | str | None]] = [
        (f"{use.device}{' (emulated)' if use.emulated else ''}, peak bytes", "predicted", "measured"),
        ("  arenas", use.predicted_arena_bytes, peak.arenas),
        (f"  weights, {'mapped' if on_host else 'uploaded'}", use.predicted_weight_bytes, peak.weights),
        ("  results, unplanned tensors, padding", "", peak.other),
    ]
    if not use.emulated:
        rows.append(
            (f"  kernels' own workspace{', emulated ones too' if on_host and emulating else ''}", "", peak.workspace)
        )
        rows.append((f"  growth in {'resident size' if on_host else 'use, by the driver'}", "", peak.system))
    lines = table([(*row[:2], "not measured" if row[2] is None else row[2]) for row in rows], "<>>", indent=0)
    if moved := use.transfers:
        lines.append(
            f"  transfers: {moved.to_device:,} to the device ({moved.bytes_to_device:,} B), "
            f"{moved.to_host:,} to the host ({moved.bytes_to_host:,} B)"
        )
    return lines
