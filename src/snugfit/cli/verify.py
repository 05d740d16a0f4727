"""snugfit verify"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from snugfit.cli.check import CheckFlag, InputsOption, named_calls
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
    warn,
)
from snugfit.cli.progress import showing_progress
from snugfit.cli.terminal import show


def verify(
    model: ModelArgument,
    against: Annotated[
        Path | None, typer.Option(metavar="ORIGINAL.pte", help="Prove that it computes the same as this one.")
    ] = None,
    target: TargetOption = None,
    pointer_bits: PointerBitsOption = None,
    cpu: CpuOption = None,
    no_temp_allocator: NoTempAllocatorFlag = False,
    scratch_in_arena: ScratchInArenaFlag = False,
    data: DataOption = None,
    check: CheckFlag = False,
    inputs: InputsOption = None,
    json: JsonFlag = False,
) -> None:
    """Check a program, or prove it equal to its original."""
    from snugfit.api.verify import verify
    from snugfit.report.verify import verify_text

    board = overrides(pointer_bits, cpu, no_temp_allocator=no_temp_allocator, scratch_in_arena=scratch_in_arena)
    with showing_progress("verifying"):
        result = verify(
            model, against=against, target=target, data=data, check=check, inputs=named_calls(inputs), **board
        )
    for warning in result.warnings:
        warn(str(warning))
    if json:
        print_json(result)
    else:
        show(verify_text(result))
    if not result.ok:
        raise typer.Exit(1)
