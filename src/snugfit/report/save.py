"""Writing a header or a page."""

from __future__ import annotations

from collections.abc import Iterable

from snugfit.errors import InputError
from snugfit.files import PathLike, atomic_write, is_same_file


def save_report(path: PathLike, text: str, *, inputs: Iterable[PathLike | None] = ()) -> None:
    """Write atomically, and never over one of the files that the report is about."""
    require_not_an_input(path, inputs)
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def require_not_an_input(path: PathLike, inputs: Iterable[PathLike | None]) -> None:
    if any(is_same_file(path, source) for source in filter(None, inputs)):
        raise InputError(f"cannot write {path}: it is one of the input files")
