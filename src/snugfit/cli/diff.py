"""snugfit diff"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from snugfit.cli.common import (
    CpuOption,
    JsonFlag,
    NoTempAllocatorFlag,
    PointerBitsOption,
    ScratchInArenaFlag,
    StrictFlag,
    TargetOption,
    overrides,
    print_json,
    warn,
)
from snugfit.cli.progress import showing_progress
from snugfit.cli.terminal import show
from snugfit.errors import InputError


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD.pte", help="The earlier program.", show_default=False)],
    new: Annotated[Path, typer.Argument(metavar="NEW.pte", help="The later program.", show_default=False)],
    max_growth: Annotated[
        str | None,
        typer.Option(metavar="SIZE|PERCENT", help="Exit with 1 if RAM on a device, or in a bank, grew by more."),
    ] = None,
    target: TargetOption = None,
    pointer_bits: PointerBitsOption = None,
    cpu: CpuOption = None,
    no_temp_allocator: NoTempAllocatorFlag = False,
    scratch_in_arena: ScratchInArenaFlag = False,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many tensors and delegates to list.")] = 10,
    data: Annotated[
        list[Path] | None,
        typer.Option(metavar="WEIGHTS.ptd", help="External weights of both; by default the .ptd beside each."),
    ] = None,
    old_data: Annotated[
        list[Path] | None, typer.Option(metavar="WEIGHTS.ptd", help="Those of OLD.pte, if they differ.")
    ] = None,
    strict: StrictFlag = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    json: JsonFlag = False,
) -> None:
    """Name the pools, tensors and delegates that grew between two programs, and any lost quantization."""
    from snugfit.api.diff import diff
    from snugfit.report.diff import diff_text
    from snugfit.report.diff_markdown import diff_markdown

    if markdown and json:
        raise InputError("--markdown and --json both print the report; give one of them")
    board = overrides(pointer_bits, cpu, no_temp_allocator=no_temp_allocator, scratch_in_arena=scratch_in_arena)
    with showing_progress("comparing"):
        result = diff(
            old,
            new,
            max_growth=max_growth,
            target=target,
            old_data=old_data or data,
            new_data=data,
            strict=strict,
            **board,
        )
    for warning in result.warnings:
        warn(warning)
    if json:
        print_json(result)
    elif markdown:
        names = (old.name, new.name) if old.name != new.name else (str(old), str(new))
        print(diff_markdown(result, *names, top))
    else:
        show(diff_text(result, top))
    if result.within_limit is False:
        raise typer.Exit(1)
