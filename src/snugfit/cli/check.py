"""The options of `plan` and `verify` that run both files."""

from __future__ import annotations

import os
from typing import Annotated

import typer

CheckFlag = Annotated[bool, typer.Option("--check", help="Also run both files on the stock runtime, and compare.")]
InputsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--inputs",
        metavar="[METHOD=]IN.npz",
        help="One call for --check; repeat it for more. By default, seeded inputs.",
    ),
]


def named_calls(options: list[str] | None) -> list[str | tuple[str, str]] | None:
    """A file whose own name has an equals sign is taken whole."""
    calls: list[str | tuple[str, str]] = []
    for option in options or ():
        method, equals, path = option.partition("=")
        calls.append((method, path) if equals and not os.path.exists(option) else option)
    return calls or None
