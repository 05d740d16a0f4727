"""snugfit estimate"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from snugfit.cli.common import DataOption, JsonFlag, ModelArgument, TargetOption, print_json, warn


def estimate(
    model: ModelArgument,
    target: TargetOption = None,
    budget: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The most RAM on each device, such as 256KiB.")
    ] = None,
    pointer_bits: Annotated[
        int | None, typer.Option(metavar="32|64", help="Of the runtime. By default the target's, or 64.")
    ] = None,
    share_arenas: Annotated[bool, typer.Option("--share-arenas", help="All methods run in the same arenas.")] = False,
    header: Annotated[Path | None, typer.Option(metavar="OUT.h", help="Write the sizes as a C header.")] = None,
    header_prefix: Annotated[
        str, typer.Option(metavar="NAME", help="What the header's macros start with.")
    ] = "SNUGFIT",
    data: DataOption = None,
    json: JsonFlag = False,
) -> None:
    """Say how large each pool must be, and whether the program fits."""
    from snugfit.api.estimate import estimate
    from snugfit.report.estimate import estimate_text
    from snugfit.report.header import c_header
    from snugfit.report.save import save_report

    result = estimate(
        model, target=target, budget=budget, pointer_bits=pointer_bits, share_arenas=share_arenas or None, data=data
    )
    for warning in result.warnings:
        warn(warning)
    if header and result.fits is False:
        warn(f"{header} was not written, as the program does not fit")
    elif header:
        save_report(header, c_header(result, prefix=header_prefix), inputs=[model, target, *(data or ())])
    if json:
        print_json(result)
    else:
        settings = [f"pointer_bits = {pointer_bits}"] * bool(pointer_bits) + ["share_arenas = true"] * share_arenas
        reminder = f"  # with {' and '.join(settings)} in a --target file" if settings else ""
        print(estimate_text(result, _plan_command(model, target, budget, data or []) + reminder))
    if result.fits is False:
        raise typer.Exit(1)


def _plan_command(model: Path, target: Path | None, budget: str | None, data: list[Path]) -> str:
    words: list[object] = ["snugfit", "plan", model, "-o", model.with_name(f"{model.stem}.fit.pte")]
    for option, value in [("--target", target), ("--budget", budget), *(("--data", path) for path in data)]:
        words += [] if value is None else [option, value]
    return shlex.join(map(str, words))
