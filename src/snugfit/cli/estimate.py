"""snugfit estimate"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from snugfit.cli.common import (
    ContextOption,
    CpuOption,
    DataOption,
    JsonFlag,
    MaxShapeOption,
    NoAdviceFlag,
    NoTempAllocatorFlag,
    PointerBitsOption,
    ScratchInArenaFlag,
    ShareArenasFlag,
    StrictFlag,
    TargetOption,
    overrides,
    print_json,
    warn,
)
from snugfit.cli.firmware import HeaderOption, HeaderPrefixOption, OperatorsOption, write_firmware_files
from snugfit.cli.progress import showing_progress
from snugfit.cli.terminal import show
from snugfit.errors import InputError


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
    share_arenas: ShareArenasFlag = False,
    max_shape: MaxShapeOption = None,
    context: ContextOption = None,
    header: HeaderOption = None,
    header_prefix: HeaderPrefixOption = "SNUGFIT",
    operators: OperatorsOption = None,
    data: DataOption = None,
    no_advice: NoAdviceFlag = False,
    strict: StrictFlag = False,
    json: JsonFlag = False,
) -> None:
    """Say how large each pool must be, and whether the program fits. With a lower limit, it is a what-if."""
    from snugfit.api.advice import Adviser, planned_path
    from snugfit.api.estimate import SharedEstimate, estimate
    from snugfit.report.estimate import estimate_text
    from snugfit.report.save import require_not_an_input
    from snugfit.report.turns import turns_text

    model, for_firmware = models[0], [path for path in (header, *(operators or ())) if path]

    board = overrides(pointer_bits, cpu, no_temp_allocator=no_temp_allocator, scratch_in_arena=scratch_in_arena)
    is_what_if = len(models) == 1 and bool(max_shape or context is not None)

    def command(tokens: object) -> str:
        """That writes the plan of a what-if."""
        words = [*Adviser(model, target, data, **board).command().start(), *["--share-arenas"] * share_arenas]
        limits = [("--budget", budget), *(("--max-shape", shape) for shape in max_shape or ()), ("--context", tokens)]
        return shlex.join([*words, *(str(word) for limit in limits if limit[1] is not None for word in limit)])

    if header and is_what_if:
        raise InputError(
            "a header would describe a program that has not been written; write that first, and give "
            f"{planned_path(model)} to estimate --header: {command(context)}"
        )
    if operators and is_what_if:
        raise InputError(f"a what-if has no operators to link; give --operators to its plan: {command(context)}")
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
            strict=strict,
            advice=not no_advice,
            **board,
        )
    for warning in result.warnings:
        warn(warning)
    if result.fits is False:
        for path in for_firmware:
            misfit = f"the {'programs do' if models[1:] else 'program does'} not fit"
            warn(f"{path} was not written, as {'part of the RAM is unknown' if result.strict_failures else misfit}")
    else:
        write_firmware_files(result, header, header_prefix, operators)
    if json:
        print_json(result)
    elif isinstance(result, SharedEstimate):
        show(turns_text(result))
    else:
        show(estimate_text(result, command(context and result.context_tokens) if is_what_if else None))
    if result.fits is False:
        raise typer.Exit(1)
