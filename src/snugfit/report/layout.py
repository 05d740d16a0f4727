"""Tables and figures for a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from snugfit.report.text import plain
from snugfit.sizes import format_size

_MAX_CELL = 72


def table(rows: Iterable[Sequence[object]], alignments: str, indent: int = 2) -> list[str]:
    """`alignments` has < or > for each column. Integers get separators, and text is made safe."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else _clipped(plain(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [" " * indent + "  ".join(map("{:{}{}}".format, row, alignments, widths)).rstrip() for row in cells]


def amount(count: int) -> str:
    """Exact, and rounded too where that helps."""
    return f"{count:,} B" if abs(count) < 1024 else f"{count:,} B ({format_size(count)})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _clipped(text: str) -> str:
    return text if len(text) <= _MAX_CELL else text[: _MAX_CELL - 3] + "..."
