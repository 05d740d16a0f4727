"""Options and output that several commands share."""

from __future__ import annotations

import dataclasses
import enum
import json
import os
import sys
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
