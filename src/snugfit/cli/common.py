"""Options and output that several commands share."""

from __future__ import annotations

import dataclasses
import enum
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from snugfit.cli.terminal import YELLOW, complain
from snugfit.device import Device

if TYPE_CHECKING:
    from snugfit.api.board import Overrides

_PHONES = ("android", "ios")


def _target(word: str) -> Path | bytes:
    """A file of that name comes first; a folder, as an app's project has, does not."""
    from snugfit.target_file import NamedTarget

    is_phone = word.lower() in _PHONES and not os.path.isfile(word)
    return NamedTarget(f'xnnpack = "{word}"'.encode()) if is_phone else Path(word)


ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL.pte", help="The program.", show_default=False)]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TargetOption = Annotated[
    Any,  # a Path, a NamedTarget or None; typer takes no unions
    typer.Option(
        "--target",
        metavar="BOARD.toml",
        parser=_target,
        help="The board: its banks, pins and kernels. Or, with no file, android or ios.",
    ),
]
PointerBitsOption = Annotated[
    int | None,
    typer.Option(
        "--pointer-bits", metavar="32|64", help="Of the runtime. By default the target's, or 32 with --cpu, or 64."
    ),
]
CpuOption = Annotated[str | None, typer.Option("--cpu", metavar="NAME", help="The Cortex-M core, such as cortex-m55.")]
NoTempAllocatorFlag = Annotated[
    bool, typer.Option("--no-temp-allocator", help="The firmware gives the runtime no temp allocator.")
]
ScratchInArenaFlag = Annotated[
    bool, typer.Option("--scratch-in-arena", help="The temp allocator, for Ethos-U's scratch, is a range of an arena.")
]
ShareArenasFlag = Annotated[bool, typer.Option("--share-arenas", help="All methods run in the same arenas.")]
NoAdviceFlag = Annotated[
    bool, typer.Option("--no-advice", help="If it does not fit, do not make plans to find the ways forward.")
]
StrictFlag = Annotated[
    bool, typer.Option("--strict", help="Exit with 1 if part of the RAM is unknown. An estimate still passes.")
]
DataOption = Annotated[
    list[Path] | None,
    typer.Option("--data", metavar="WEIGHTS.ptd", help="External weights; by default the .ptd beside the program."),
]
MaxShapeOption = Annotated[
    list[str] | None,
    typer.Option(
        "--max-shape",
        metavar="[METHOD:]input:N=AxB",
        help="Lower a dynamic input's bound, as in input:0=1x128. Larger inputs are then refused.",
    ),
]
ContextOption = Annotated[
    str | None,
    typer.Option(
        "--context", metavar="TOKENS|max", help="Shorten the KV cache to this, or to the longest that fits the budget."
    ),
]


def overrides(
    pointer_bits: int | None, cpu: str | None, *, no_temp_allocator: bool, scratch_in_arena: bool
) -> Overrides:
    """The options that override the target, as the verbs' keywords."""
    return {
        "pointer_bits": pointer_bits,
        "cpu": cpu,
        "temp_allocator": False if no_temp_allocator else None,
        "scratch_in_arena": scratch_in_arena or None,
    }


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
    complain("snugfit: warning:", message, YELLOW)
