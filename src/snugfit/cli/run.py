"""snugfit run"""

from __future__ import annotations

import importlib
import runpy
from pathlib import Path
from typing import Annotated

import typer

from snugfit.cli.common import DataOption, JsonFlag, ModelArgument, print_json, warn
from snugfit.cli.progress import showing_progress
from snugfit.cli.terminal import show
from snugfit.errors import InputError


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
        from snugfit.report.run import run_text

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
        show(run_text(result))


def _load_plugin(name: str) -> None:
    try:
        if name.endswith(".py"):
            runpy.run_path(name)
        else:
            importlib.import_module(name)
    except Exception as error:  # it is the user's own code
        raise InputError(f"the plug-in {name} failed: {type(error).__name__}: {error}") from error
