"""snugfit estimate"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from snugfit.cli.common import (
    ContextOption,
    CpuOption,
    DataOption,
    JsonFlag,
    MaxShapeOption,
    NoTempAllocatorFlag,
    PointerBitsOption,
    ScratchInArenaFlag,
    TargetOption,
    overrides,
    print_json,
    warn,
)
from snugfit.cli.firmware import HeaderOption, HeaderPrefixOption, OperatorsOption, write_firmware_files
from snugfit.cli.progress import showing_progress
from snugfit.errors import InputError

if TYPE_CHECKING:
    from snugfit.api.estimate import Estimate
    from snugfit.footprint.overlaps import Overlaps


def estimate(
    models: Annotated[
        list[Path],
        typer.Argument(metavar="MODEL.pte...", help="The program, or several that take turns.", show_default=False),
    ],
    target: TargetOption = None,
    pointer_bits: PointerBitsOption = None,
    cpu: CpuOption = None,
    no_temp_allocator: NoTempAllocatorFlag = False,
    scratch_in_arena: ScratchInArenaFlag = False,
    budget: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The most RAM on each device, such as 256KiB.")
    ] = None,
    gpu_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="What each GPU has free, for arenas, weights and context.")
    ] = None,
    share_arenas: Annotated[bool, typer.Option("--share-arenas", help="All methods run in the same arenas.")] = False,
    max_shape: MaxShapeOption = None,
    context: ContextOption = None,
    header: HeaderOption = None,
    header_prefix: HeaderPrefixOption = "SNUGFIT",
    operators: OperatorsOption = None,
    data: DataOption = None,
    json: JsonFlag = False,
) -> None:
    """Say how large each pool must be, and whether the program fits. With a lower limit, it is a what-if."""
    from snugfit.api.estimate import SharedEstimate, estimate
    from snugfit.api.overlaps import CPUS_OF
    from snugfit.report.estimate import estimate_text
    from snugfit.report.save import require_not_an_input
    from snugfit.report.turns import turns_text

    model, for_firmware = models[0], [path for path in (header, *(operators or ())) if path]

    def command(budget: str | None, context: object, overlaps: Overlaps | None = None) -> str:
        core = cpu or (CPUS_OF[overlaps.cores[0]][0] if overlaps and overlaps.cores and not target else None)
        options: list[tuple[str, object]] = [("--target", target), ("--pointer-bits", pointer_bits), ("--cpu", core)]
        options += [
            ("--no-temp-allocator", no_temp_allocator or None),
            ("--scratch-in-arena", scratch_in_arena or None),
            ("--overlap", True if overlaps else None),
        ]
        options += [("--budget", budget), *(("--max-shape", shape) for shape in max_shape or ())]
        options += [("--context", context), *(("--data", path) for path in data or ())]
        return _plan_command(model, options) + _reminder(share_arenas)

    if header and len(models) == 1 and (max_shape or context is not None):
        raise InputError(
            "a header would describe a program that has not been written; write that first, and give "
            f"{_planned(model)} to estimate --header: {command(budget, context)}"
        )
    if operators and len(models) == 1 and (max_shape or context is not None):
        raise InputError(
            f"a what-if has no operators to link; give --operators to its plan: {command(budget, context)}"
        )
    for number, path in enumerate(for_firmware):
        require_not_an_input(path, [*models, target, *(data or ())])
        if path.resolve() in (other.resolve() for other in for_firmware[:number]):
            raise InputError(f"cannot write {path}: that path is also given for another file")
    with showing_progress("estimating") as progress:
        result = estimate(
            models if len(models) > 1 else model,
            target=target,
            budget=budget,
            gpu_memory=gpu_memory,
            share_arenas=share_arenas or None,
            data=data,
            verify=header is not None,
            max_shape=max_shape,
            context=context,
            progress=progress,
            **overrides(pointer_bits, cpu, no_temp_allocator=no_temp_allocator, scratch_in_arena=scratch_in_arena),
        )
    for warning in result.warnings:
        warn(warning)
    if result.fits is False:
        for path in for_firmware:
            warn(f"{path} was not written, as the {'programs do' if models[1:] else 'program does'} not fit")
    else:
        write_firmware_files(result, header, header_prefix, operators)
    if json:
        print_json(result)
    elif isinstance(result, SharedEstimate):
        print(turns_text(result))
    else:
        room = _room_for_gpu_arenas(result)
        advised = command(budget if room is None else str(room), context and result.context_tokens, result.overlaps)
        print(estimate_text(result, advised if room is None or room > 0 else None))
    if result.fits is False:
        raise typer.Exit(1)


def _room_for_gpu_arenas(result: Estimate) -> int | None:
    """The budget of `plan` limits only arenas on a GPU. None if no GPU is short of memory."""
    from snugfit.api.estimate import GPU_MEMORY
    from snugfit.footprint.cuda import PAGE_BYTES

    arenas = {device.device: device.arena_bytes for device in result.devices if device.cuda}
    over = (pool for pool in result.pools[len(result.banks) :] if pool.excess and pool.name == GPU_MEMORY)
    return min(((arenas[pool.device] - pool.excess) // PAGE_BYTES * PAGE_BYTES for pool in over), default=None)


def _planned(model: Path) -> Path:
    from snugfit.planner.saving import SUFFIXES

    return model.with_name(f"{model.stem}.fit{model.suffix if model.suffix.lower() in SUFFIXES else '.pte'}")


def _plan_command(model: Path, options: Sequence[tuple[str, object]]) -> str:
    words: list[object] = ["snugfit", "plan", model, "-o", _planned(model)]
    for option, value in options:
        words += [] if value is None else [option] if value is True else [option, value]
    return shlex.join(map(str, words))


def _reminder(share_arenas: bool) -> str:
    """`plan` has no option for this."""
    return "  # with share_arenas = true in a --target file" if share_arenas else ""
