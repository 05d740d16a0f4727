"""Reports on a terminal: wrapped to its width, and with a little colour.

Both are applied to finished text, so tables stay aligned and a pipe gets the plain report.
"""

from __future__ import annotations

import os
import re
import sys
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import TextIO

from snugfit.report.text import plain

BOLD, RED, GREEN, YELLOW, CYAN = "1", "31", "32", "33", "36"
_NARROWEST, _WIDEST = 40, 120
_COMMAND = re.compile(r" +snugfit [a-z]+ ")
_VERDICTS = {  # by how a line starts
    GREEN: re.compile(r"Fits\.|Proved: |Sound, |Growth is within|Checked on the stock runtime: "),
    YELLOW: re.compile(
        r"Fits, by|What is counted fits|Counted growth is|Unproven: "
        r"|Not counted in |Quantization was lost|It accepts less"
    ),
    RED: re.compile(
        r"Does not fit|No plan fits|Refused by --strict|They differ\.|Rejected\.|The check on the stock runtime failed"
        r"|Grew by more than"
    ),
}
_PHRASES = {
    RED: re.compile(r"(?<= is )over by [\d,]+ B|[\d,]+ B too much|NOT ENOUGH"),
    GREEN: re.compile(r"(?<=, )fits$"),
}


def show(report: str) -> None:
    columns, coloured = _columns(sys.stdout), has_colour(sys.stdout)
    lines = [plain(line) for line in report.split("\n")]
    print("\n".join(piece for pair in pairwise([*lines, ""]) for piece in _shown(*pair, columns, coloured)), flush=True)


def complain(label: str, message: object, colour: str) -> None:
    """One line on standard error, left whole since it may hold a command."""
    print(
        f"{_painted(label, f'{BOLD};{colour}') if has_colour(sys.stderr) else label} {plain(message)}", file=sys.stderr
    )


def has_colour(stream: TextIO) -> bool:
    """NO_COLOR overrides FORCE_COLOR, which overrides the rest."""
    if os.environ.get("NO_COLOR"):
        return False
    if forced := os.environ.get("FORCE_COLOR"):
        return forced.lower() not in ("0", "false")
    is_old_console = os.name == "nt" and not {"WT_SESSION", "TERM", "TERM_PROGRAM"} & os.environ.keys()
    return stream.isatty() and os.environ.get("TERM") != "dumb" and not is_old_console


def _columns(stream: TextIO) -> int | None:
    try:
        columns = os.get_terminal_size(stream.fileno()).columns
    except (OSError, ValueError):  # it is no terminal
        return None
    return min(max(columns, _NARROWEST), _WIDEST) if columns else None


def _shown(line: str, following: str, columns: int | None, coloured: bool) -> Iterator[str]:
    style = _style(line, following)
    for piece in _wrapped(line, columns):
        yield piece if not coloured else _painted(piece, style) if style else _with_phrases(piece)


def _style(line: str, following: str) -> str | None:
    if _COMMAND.match(line):
        return CYAN
    for colour, start in _VERDICTS.items():
        if start.match(line):
            return f"{BOLD};{colour}"
    is_heading = line[:1].isupper() and following.startswith("  ") and not _is_row(line)
    return BOLD if is_heading else None


def _is_row(line: str) -> bool:
    return "  " in line.lstrip()


def _wrapped(line: str, columns: int | None) -> list[str]:
    """Prose only: a table's row keeps its columns, and a command must stay whole to be copied."""
    if columns is None or len(line) <= columns or _is_row(line) or _COMMAND.match(line):
        return [line]
    indent = " " * (len(line) - len(line.lstrip()))
    hanging = f"{indent}  " if indent else ""
    return textwrap.wrap(line, columns, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False)


def _with_phrases(line: str) -> str:
    for colour, phrase in _PHRASES.items():
        line = phrase.sub(_painted(r"\g<0>", colour), line)
    return line


def _painted(text: str, style: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m"
