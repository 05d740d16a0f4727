"""snugfit inspect"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from snugfit.cli.common import (
    CpuOption,
    DataOption,
    JsonFlag,
    ModelArgument,
    NoTempAllocatorFlag,
    PointerBitsOption,
    ScratchInArenaFlag,
    TargetOption,
    overrides,
    print_json,
)
from snugfit.cli.progress import showing_progress
from snugfit.cli.terminal import show


def inspect(
    model: ModelArgument,
    html: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Write a page that draws the memory.")] = None,
    target: TargetOption = None,
    pointer_bits: PointerBitsOption = None,
    cpu: CpuOption = None,
    no_temp_allocator: NoTempAllocatorFlag = False,
    scratch_in_arena: ScratchInArenaFlag = False,
    budget: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The most RAM on each device, to find the ways that fit it.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many entries each list shows.")] = 10,
    no_plans: Annotated[
        bool, typer.Option("--no-plans", help="Make no plans to see what they save; it is quicker.")
    ] = False,
    data: DataOption = None,
    json: JsonFlag = False,
) -> None:
    """Show where the memory goes: the peak, and what is live there."""
    from snugfit.api.inspect import inspect
    from snugfit.report.html import inspection_page
    from snugfit.report.inspect import inspection_text
    from snugfit.report.save import save_report
    from snugfit.report.text import plain

    board = overrides(pointer_bits, cpu, no_temp_allocator=no_temp_allocator, scratch_in_arena=scratch_in_arena)
    with showing_progress("inspecting") as progress:
        plans = not no_plans
        result = inspect(
            model, target=target, data=data, plans=plans, budget=budget, advice=plans, progress=progress, **board
        )
        if html:
            save_report(html, inspection_page(result, title=model.name), inputs=[model, target, *(data or ())])
    if json:
        print_json(result)
    else:
        show(inspection_text(result, top))
        if html:
            show(f"\nWrote {plain(html)}.")
