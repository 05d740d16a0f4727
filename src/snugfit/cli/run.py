"""snugfit run"""

from __future__ import annotations

import importlib
import runpy
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from snugfit.cli.common import DataOption, JsonFlag, ModelArgument, print_json, warn
from snugfit.cli.progress import showing_progress
from snugfit.errors import InputError
from snugfit.report.layout import table
from snugfit.report.text import plain

if TYPE_CHECKING:
    from snugfit.api.run import DeviceUse, RunResult
    from snugfit.api.run_stock import StockRun


def run(
    model: ModelArgument,
    inputs: Annotated[
        Path | None, typer.Option(metavar="IN.npz", help="arr_0, arr_1, ... By default, seeded random inputs.")
    ] = None,
    outputs: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Write the outputs here.")] = None,
    method: Annotated[str | None, typer.Option(metavar="NAME", help="By default forward, or the only one.")] = None,
    emulate: Annotated[bool, typer.Option("--emulate", help="Emulate every device in host memory.")] = False,
    checked: Annotated[bool, typer.Option("--checked", help="Name the first access outside the plan.")] = False,
    plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py|MODULE", help="Python to run first, which registers delegates or operators."),
    ] = None,
    data: DataOption = None,
    json: JsonFlag = False,
    stock: Annotated[
        bool, typer.Option("--stock", help="Run on the ExecuTorch runtime, as a delegated program does anyway.")
    ] = False,
    threads: Annotated[int | None, typer.Option(metavar="N", help="On the stock runtime; by default 1.")] = None,
    repeat: Annotated[int | None, typer.Option(metavar="N", help="Calls on the stock runtime; by default 3.")] = None,
) -> None:
    """Run a method, and print its memory as predicted and as measured."""
    with showing_progress("running"):
        from snugfit.api.run import run

        for name in plugin or ():
            _load_plugin(name)
        result = run(
            model,
            inputs=inputs,
            outputs=outputs,
            method=method,
            data=data,
            emulate=emulate,
            checked=checked,
            stock=stock or None,
            threads=threads,
            repeat=repeat,
        )
    if result.sample_inputs:
        warn("no --inputs were given, so floats were random and integers 0")
    if json:
        print_json(result)
    else:
        print("\n".join(_lines(result)))


def _load_plugin(name: str) -> None:
    try:
        if name.endswith(".py"):
            runpy.run_path(name)
        else:
            importlib.import_module(name)
    except Exception as error:  # it is the user's own code
        raise InputError(f"the plug-in {name} failed: {type(error).__name__}: {error}") from error


def _lines(result: RunResult) -> list[str]:
    how = " on the stock runtime" if result.stock else ", and kept to its plan" if result.checked else ""
    lines = [f"{plain(result.method)} ran{how}"]
    for position, output in enumerate(result.output_summaries):
        what = repr(result.outputs[position]) if output.sizes is None else f"{output.dtype}{list(output.sizes)}"
        lines.append(f"  output {position}: {plain(what)}{f' on {output.device}' if output.device else ''}")
    for use in result.devices:
        lines += ["", *_device_lines(use, emulating=any(other.emulated for other in result.devices))]
    if result.stock:
        lines += ["", *_stock_lines(result.stock)]
    return lines


def _stock_lines(run: StockRun) -> list[str]:
    counted = run.measured_by == "heap"
    memory = [
        ("heap, bytes" if counted else "resident size, bytes", "estimated", "measured"),
        ("  after loading", "", run.loaded_bytes),
        ("  peak", run.estimated_bytes, run.peak_bytes),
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
