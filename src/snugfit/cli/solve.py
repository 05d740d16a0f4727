"""snugfit solve"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from snugfit.cli.common import JsonFlag, print_json, warn
from snugfit.cli.progress import showing_progress
from snugfit.progress import Progress
from snugfit.report.text import plain
from snugfit.sizes import format_size

if TYPE_CHECKING:
    from snugfit import solver
    from snugfit.api.solve import SolveResult

_INTERRUPTED = 130


def solve(
    problem: Annotated[
        Path, typer.Argument(metavar="PROBLEM.csv", help="Buffers, as id,lower,upper,size.", show_default=False)
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.csv", help="Write the input with an offset column.")
    ] = None,
    capacity: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Stop at the first plan that fits in this, such as 1MiB.")
    ] = None,
    minimize: Annotated[
        bool, typer.Option("--minimize", help="Look for the lowest plan even with --capacity.")
    ] = False,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="By default, a fixed amount of work: about 5 seconds.")
    ] = None,
    threads: Annotated[int, typer.Option(metavar="N", help="How many searches run side by side.")] = 1,
    json: JsonFlag = False,
) -> None:
    """Give offsets to the buffers in a CSV file, in minimalloc's format."""
    from snugfit.api.solve import solve

    with showing_progress("solving") as show:
        result = solve(
            problem,
            output=output,
            capacity=capacity,
            minimize=minimize,
            time_limit=time_limit,
            threads=threads,
            catch_interrupt=True,
            progress=lambda state: show(_progress_text(state, time_limit)),
        )
    for warning in result.warnings:
        warn(warning)
    if result.interrupted:
        warn("interrupted; this is the best so far")
    if json:
        print_json(result)
    else:
        print("\n".join(f"{label:<9}{plain(text)}" for label, text in _rows(result, output)))
    if result.interrupted or not result.found:
        raise typer.Exit(_INTERRUPTED if result.interrupted else 1)


def _progress_text(state: solver.Progress, time_limit: float | None) -> Progress:
    best = "no plan yet" if state.height is None else f"height {state.height:,}"
    return Progress(f"{best}, bound {state.bound:,}", state.seconds / time_limit if time_limit else None)


def _bytes(count: int) -> str:
    return f"{count:,} bytes" + (f" ({format_size(count)})" if count >= 1024 else "")


def _rows(result: SolveResult, output: Path | None) -> list[tuple[str, str]]:
    rows = [("status", result.status.value.replace("_", " ")), ("buffers", f"{result.buffer_count:,}")]
    if result.capacity is not None:
        rows.append(("capacity", _bytes(result.capacity)))
    if result.bound or result.found:
        rows.append(("bound", _bytes(result.bound)))
    if result.height is None:
        return [*rows, ("reason", result.reason)]
    gap = f", {result.height / result.bound - 1:.2%} above the bound" if result.height > result.bound > 0 else ""
    where = f"written to {output}" if output else "not written; use -o OUT.csv or --json"
    return [*rows, ("height", _bytes(result.height) + gap), ("offsets", where)]
