"""Options and output that several commands share."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from snugfit.device import Device
from snugfit.report.text import plain

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL.pte", help="The program.", show_default=False)]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TargetOption = Annotated[
    Path | None, typer.Option("--target", metavar="BOARD.toml", help="The board: its banks, pins and kernels.")
]
DataOption = Annotated[
    list[Path] | None,
    typer.Option("--data", metavar="WEIGHTS.ptd", help="External weights; by default the .ptd beside the program."),
]

_QUIET_SECONDS = 2.0  # short runs show no progress
_LOG_INTERVAL_SECONDS = 5.0


def _jsonable(item: Any) -> Any:
    if isinstance(item, Device | os.PathLike):
        return str(item)
    if isinstance(item, enum.Enum):
        return item.value
    # Fields kept out of repr hold bulk or working data.
    return {field.name: getattr(item, field.name) for field in dataclasses.fields(item) if field.repr}


def print_json(result: object) -> None:
    print(json.dumps(result, default=_jsonable, indent=2))


def warn(message: str) -> None:
    print(f"snugfit: warning: {plain(message)}", file=sys.stderr)


@contextlib.contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """A function that shows its latest message on standard error: in place on a terminal, now and then in a log."""
    interactive = sys.stderr.isatty()
    due = time.monotonic() + _QUIET_SECONDS
    shown = 0

    def show(message: str) -> None:
        nonlocal due, shown
        if time.monotonic() < due:
            return
        due = time.monotonic() + (0.1 if interactive else _LOG_INTERVAL_SECONDS)
        if interactive:
            line = plain(message)[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:<{shown}}", end="", file=sys.stderr, flush=True)
            shown = len(line)
        else:
            print(plain(message), file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print(f"\r{' ' * shown}\r", end="", file=sys.stderr, flush=True)
