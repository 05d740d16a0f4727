"""snugfit estimate"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from snugfit.cli.common import DataOption, JsonFlag, ModelArgument, Phone, TargetOption, print_json, warn
from snugfit.cli.progress import showing_progress

if TYPE_CHECKING:
    from snugfit.api.estimate import Estimate


def estimate(
    model: ModelArgument,
    target: TargetOption = None,
    budget: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The most RAM on each device, such as 256KiB.")
    ] = None,
    gpu_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="What each GPU has free, for arenas, weights and context.")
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

    with showing_progress("estimating"):
        result = estimate(
            model,
            target=target,
            budget=budget,
            gpu_memory=gpu_memory,
            pointer_bits=pointer_bits,
            share_arenas=share_arenas or None,
            data=data,
            verify=header is not None,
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
        room = _room_for_gpu_arenas(result)
        command = _plan_command(model, target, budget if room is None else str(room), data or []) + reminder
        print(estimate_text(result, command if room is None or room > 0 else None))
    if result.fits is False:
        raise typer.Exit(1)


def _room_for_gpu_arenas(result: Estimate) -> int | None:
    """The budget of `plan` limits only arenas on a GPU. None if no GPU is short of memory."""
    from snugfit.api.estimate import GPU_MEMORY
    from snugfit.footprint.cuda import PAGE_BYTES

    arenas = {device.device: device.arena_bytes for device in result.devices if device.cuda}
    over = (pool for pool in result.pools[len(result.banks) :] if pool.excess and pool.name == GPU_MEMORY)
    return min(((arenas[pool.device] - pool.excess) // PAGE_BYTES * PAGE_BYTES for pool in over), default=None)


def _plan_command(model: Path, target: Path | Phone | None, budget: str | None, data: list[Path]) -> str:
    words: list[object] = ["snugfit", "plan", model, "-o", model.with_name(f"{model.stem}.fit.pte")]
    for option, value in [("--target", target), ("--budget", budget), *(("--data", path) for path in data)]:
        words += [] if value is None else [option, value]
    return shlex.join(map(str, words))
