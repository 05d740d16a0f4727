"""What the verbs accept as a program."""

from __future__ import annotations

from typing import Protocol

from snugfit.files import PathLike
from snugfit.pte.blob import Span
from snugfit.pte.reader import open_source


class Exported(Protocol):
    """What `to_executorch()` returns."""

    @property
    def buffer(self) -> bytes: ...


ProgramSource = PathLike | bytes | bytearray | memoryview | Exported


def open_program(source: ProgramSource) -> Span:
    return open_source(getattr(source, "buffer", source))  # type: ignore[arg-type]
