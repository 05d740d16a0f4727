"""What the verbs accept as a program."""

from __future__ import annotations

from typing import Protocol

from snugfit.files import PathLike
from snugfit.formats.blob import Span
from snugfit.formats.program import Program
from snugfit.formats.reader import naming, open_source, read_wrapped
from snugfit.formats.wrapping import Wrapping


class Exported(Protocol):
    """What `to_executorch()` returns."""

    @property
    def buffer(self) -> bytes: ...


ProgramSource = PathLike | bytes | bytearray | memoryview | Exported


def open_program(source: ProgramSource) -> Span:
    return open_source(getattr(source, "buffer", source))  # type: ignore[arg-type]


def open_and_read(source: ProgramSource) -> tuple[Span, Program]:
    """The .pte and what it holds. An error names the path, if there is one."""
    return open_wrapped(source)[:2]


def open_wrapped(source: ProgramSource) -> tuple[Span, Program, Wrapping]:
    """Also the bundle or the C array that it came in."""
    file = open_program(source)
    with naming(source):
        return read_wrapped(file)
