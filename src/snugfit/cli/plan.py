"""snugfit plan"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from snugfit.cli.check import CheckFlag, InputsOption, named_calls
from snugfit.cli.common import (
    ContextOption,
    CpuOption,
    DataOption,
    JsonFlag,
    MaxShapeOption,
    ModelArgument,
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
from snugfit.errors import CheckError, DoesNotFitError, InputError, ProofError
from snugfit.passes import OPTIONAL

if TYPE_CHECKING:
    from snugfit.api.source import ProgramSource


def plan(
    model: ModelArgument,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="OUT.pte", help="Without it, nothing is written.")
    ] = None,
    target: TargetOption = None,
    pointer_bits: PointerBitsOption = None,
    cpu: CpuOption = None,
    no_temp_allocator: NoTempAllocatorFlag = False,
    scratch_in_arena: ScratchInArenaFlag = False,
    share_arenas: ShareArenasFlag = False,
    budget: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The most RAM on each device; cuts operators if it must.")
    ] = None,
    smallest: Annotated[bool, typer.Option("--smallest", help="Cut operators for as long as that saves RAM.")] = False,
    overlap: Annotated[
        bool, typer.Option("--overlap", help="Let Cortex-M results slide over their operands; for one kind of core.")
    ] = False,
    int8_io: Annotated[
        bool, typer.Option("--int8-io", help="The caller quantizes the inputs and dequantizes the outputs.")
    ] = False,
    fill_fast_bank: Annotated[
        bool, typer.Option("--fill-fast-bank", help="Cut operators to move traffic into the target's first bank.")
    ] = False,
    max_shape: MaxShapeOption = None,
    context: ContextOption = None,
    device: Annotated[
        str | None, typer.Option("--device", metavar="DEVICE", help="Move kernels to this device, such as cuda:0.")
    ] = None,
    io_on_device: Annotated[
        bool, typer.Option("--io-on-device", help="Inputs and outputs stay on the device that uses them.")
    ] = False,
    keep_inputs: Annotated[bool, typer.Option("--keep-inputs", help="Never overwrite the inputs.")] = False,
    offsets_only: Annotated[
        bool, typer.Option("--offsets-only", help="Leave instructions and the value table as they are.")
    ] = False,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="PASS", help=f"Switch off one of {', '.join(OPTIONAL)}."),
    ] = None,
    no_new_operators: Annotated[
        bool, typer.Option("--no-new-operators", help="Use only operators that the original uses.")
    ] = False,
    max_file_growth: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE|PERCENT",
            help="How much larger the file may become: 10%, and with XNNPACK at least 256KiB.",
        ),
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Search for offsets by the clock; runs may then differ.")
    ] = None,
    map_file: Annotated[
        Path | None, typer.Option("--map", metavar="OUT.json", help="Write old to new instruction and value numbers.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Draw memory before and after.")] = None,
    header: HeaderOption = None,
    header_prefix: HeaderPrefixOption = "SNUGFIT",
    operators: OperatorsOption = None,
    data: DataOption = None,
    check: CheckFlag = False,
    inputs: InputsOption = None,
    ignore_bank_sizes: Annotated[
        bool, typer.Option("--ignore-bank-sizes", help="See what a plan reaches, even if the banks cannot hold it.")
    ] = False,
    no_advice: NoAdviceFlag = False,
    strict: StrictFlag = False,
    json: JsonFlag = False,
) -> None:
    """Rewrite a program to need less RAM, and prove the result."""
    from snugfit.api.board import board_of
    from snugfit.api.check import data_sources, input_files
    from snugfit.api.estimate import estimate
    from snugfit.api.plan import check_destinations, plan
    from snugfit.cli.plan_page import PlanPage
    from snugfit.report.c_text import require_prefix
    from snugfit.report.plan import plan_text

    board = overrides(pointer_bits, cpu, no_temp_allocator=no_temp_allocator, scratch_in_arena=scratch_in_arena)
    calls = named_calls(inputs)
    if header and ignore_bank_sizes:
        raise InputError("a header is for banks that hold the program, so --ignore-bank-sizes cannot go with it")
    for_firmware = [path for path in (header, *(operators or ())) if path]
    if for_firmware and output is None:
        raise InputError(f"{for_firmware[0]} would describe a program that is not written; give -o OUT.pte too")
    if header:
        require_prefix(header_prefix)
    check_destinations([html, *for_firmware], [model, output, map_file, target, *(data or ()), *input_files(calls)])
    page = html and PlanPage(html, model, data, board_of(target, share_arenas=share_arenas or None, **board), budget)
    try:
        with showing_progress("reading") as progress:
            result = plan(
                model,
                output,
                target=target,
                budget=budget,
                smallest=smallest,
                device=device,
                io_on_device=io_on_device,
                keep_inputs=keep_inputs,
                offsets_only=offsets_only,
                skip=skip or (),
                new_operators=not no_new_operators,
                max_file_growth=max_file_growth,
                time_limit=time_limit,
                map_file=map_file,
                data=data,
                progress=progress,
                check=check,
                inputs=calls,
                max_shape=max_shape,
                context=context,
                overlap=overlap,
                int8_io=int8_io,
                fill_fast_bank=fill_fast_bank,
                share_arenas=share_arenas or None,
                bank_sizes=not ignore_bank_sizes,
                strict=strict,
                advice=not no_advice,
                **board,
            )
            if for_firmware:
                pools = estimate(
                    cast("ProgramSource", result._file),  # a mapped file, which need not be copied
                    target=target,
                    data=data_sources(data, model),
                    query_gpu=False,
                    verify=True,
                    share_arenas=share_arenas or None,
                    **board,
                )
                write_firmware_files(pools, header, header_prefix, operators)
            if page:
                progress("drawing")
                page.save(result)
    except (DoesNotFitError, ProofError) as error:
        _explain(error, json=json)
        if page and isinstance(error, DoesNotFitError) and not error.strict_failures:
            page.save_refusal(error)
        raise
    for warning in result.warnings:
        warn(warning)
    if json:
        print_json(result)
    else:
        show(plan_text(result, str(output) if output else None, [*for_firmware, html] if html else for_firmware))


def _explain(error: DoesNotFitError | ProofError, *, json: bool) -> None:
    from snugfit.report.advice import refusal_text

    if json:
        failure = {"error": str(error), "smallest_ram": getattr(error, "smallest_ram", None)}
        failure |= {"check": error.check} if isinstance(error, CheckError) else {}
        more = {name: getattr(error, name, None) for name in ("advice", "ram", "strict_failures")}
        print_json(failure | {name: value for name, value in more.items() if value})
    elif isinstance(error, DoesNotFitError) and error.summary:
        show(f"{refusal_text(error)}\n")
        error.args = (f"{error.summary}, with these options" if error.advice else error.summary,)
