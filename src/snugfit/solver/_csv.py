"""minimalloc's CSV: reads a problem as people save it, and writes it back with offsets."""

from __future__ import annotations

import codecs
import csv
import difflib
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from snugfit.errors import InputError
from snugfit.solver._inputs import MAX_BYTES, MAX_TIME
from snugfit.solver._model import Buffer, Placement, Use

_REQUIRED = ("id", "lower", "upper", "size")
_SYNONYMS = {"buffer": "id", "buffer_id": "id", "begin": "lower", "start": "lower", "end": "upper"}
_MEANINGS = {name: name for name in (*_REQUIRED, "alignment", "offset", "hint", "gaps")} | _SYNONYMS
_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES = 20

# Three zeros after a point may be a thousand, so they are not accepted as a fraction.
_INTEGER = re.compile(r"([+-]?\d{1,30})(?:[.,]00?)?|(0x[0-9a-f]{1,30})", re.ASCII | re.IGNORECASE)
_EXPONENT = re.compile(r"([+-]?\d)(?:[.,](\d{1,30}))?e\+?(\d{1,2})", re.ASCII | re.IGNORECASE)
_GAP = re.compile(r"(-?\d{1,30})-(-?\d{1,30})(?:@(\d{1,30}):(\d{1,30}))?", re.ASCII)
_FORMULA = re.compile(r"'*[=+\-@](?!\d+\Z)")


@dataclass(frozen=True)
class Sheet:
    buffers: list[Buffer]
    columns: list[str]
    rows: list[list[str]]
    """By buffer, one cell per column."""

    @property
    def ignored_columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.columns if name and name not in _MEANINGS)


def read_csv(data: bytes) -> Sheet:
    lines = io.StringIO(_decode(data), newline="").readlines()
    header_line, delimiter = _find_header(lines)
    records = _records(lines, header_line, delimiter)
    columns = _columns(next(records)[1], header_line + 1)
    position = {_MEANINGS[name]: index for index, name in enumerate(columns) if name in _MEANINGS}
    inclusive = "end" in columns
    needed = max(position[name] for name in _REQUIRED) + 1
    sheet = Sheet([], columns, [])
    line_of: dict[str, int] = {}
    for line, cells in records:
        try:
            # Spaces cannot mark an empty cell, so the cells after one would slide into the wrong columns.
            slid = delimiter == " " and len(_REQUIRED) < sum(map(bool, cells)) < len(columns)
            if len(cells) < needed or any(cells[len(columns) :]) or slid:
                raise InputError(f"{len(cells)} cell{'s' * (len(cells) > 1)}, but the header has {len(columns)}")
            cells = cells[: len(columns)] + [""] * (len(columns) - len(cells))
            buffer = _buffer({name: cells[index] for name, index in position.items()}, inclusive)
            if line_of.setdefault(buffer.id, line) != line:
                raise InputError(f"the id {buffer.id!r} is already on line {line_of[buffer.id]}")
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        sheet.buffers.append(buffer)
        sheet.rows.append(cells)
    if len(sheet.buffers) > 1:
        *others, last = sheet.buffers
        if re.fullmatch(r"(grand )?(totals?|sum):?", last.id.lower()) and last.size == sum(b.size for b in others):
            raise InputError(f"line {line_of[last.id]}: {last.id!r} adds up the other rows; delete it, or rename it")
    return sheet


def write_csv(sheet: Sheet, placements: Mapping[str, Placement]) -> bytes:
    """Plain commas, UTF-8 and decimal numbers, whatever the input had."""
    columns = sheet.columns if "offset" in sheet.columns else [*sheet.columns, "offset"]
    text = io.StringIO()
    # With this terminator, a cell that holds either kind of line break is quoted.
    writer = csv.writer(_UnixLines(text), lineterminator="\r\n")
    writer.writerow(map(_as_text, columns))
    for buffer, cells in zip(sheet.buffers, sheet.rows, strict=True):
        row = itertools.zip_longest(columns, cells)
        writer.writerow(placements[buffer.id].offset if name == "offset" else _cell(name, cell) for name, cell in row)
    return text.getvalue().encode()


@dataclass(frozen=True)
class _UnixLines:
    text: io.StringIO

    def write(self, record: str) -> None:
        self.text.write(record.removesuffix("\r\n") + "\n")


def _cell(column: str, cell: str) -> str | int:
    if _MEANINGS.get(column, "id") in ("id", "gaps") or not cell:
        return _as_text(cell)
    return _integer(cell, column, -MAX_TIME, MAX_TIME)


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running the cell as a formula. The reader takes the mark off again."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _decode(data: bytes) -> str:
    for marks, encoding in (
        ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
        ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ):
        if data.startswith(marks):
            try:
                data = data.decode(encoding).encode()
            except UnicodeError:
                raise InputError(f"the file begins as {encoding.upper()} text, but is damaged or cut short") from None
    if b"\0" in data:
        raise InputError("this is not a text file; save it as CSV in UTF-8")
    try:
        return data.decode("utf-8-sig").removesuffix("\x1a")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _name(cell: str) -> str:
    name = re.sub(r"[\s_-]+", "_", cell.strip().lstrip("#").strip().lower())
    return name if name in _MEANINGS else cell


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The first line that names all required columns, and its delimiter."""
    nearest: tuple[int, set[str]] = (0, set())
    filled = ((index, line) for index, line in enumerate(lines) if line.strip(_DELIMITERS + '"\r\n'))
    for index, line in itertools.islice(filled, _MOST_TITLE_LINES):
        for delimiter in _DELIMITERS:
            cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
            found = {_MEANINGS.get(_name(cell), "") for cell in cells}.intersection(_REQUIRED)
            if len(found) == len(_REQUIRED):
                return index, delimiter
            if len(found) > max(1, len(nearest[1])):
                nearest = (index, found)
            if not nearest[1] and delimiter != " " and sum(bool(_INTEGER.fullmatch(cell)) for cell in cells) >= 3:
                raise InputError(f"line {index + 1}: numbers come before any header; add one like id,lower,upper,size")
    if nearest[1]:
        missing = " or ".join(repr(name) for name in _REQUIRED if name not in nearest[1])
        raise InputError(f"line {nearest[0] + 1}: the header has no column {missing}; it needs id,lower,upper,size")
    raise InputError("there is no header like id,lower,upper,size" if any(map(str.strip, lines)) else "it is empty")


def _records(lines: list[str], first: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of the line on which it begins."""
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True)
    line = first + 1
    try:
        for record in reader:
            # A stray quote swallows the lines after it, and the buffers on them would be lost unnoticed.
            later_lines = (part for cell in record for part in cell.splitlines()[1:])
            if first + reader.line_num > line and any(part.count(delimiter) >= 3 for part in later_lines):
                raise InputError(f"line {line}: a quote is not closed")
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield line, [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: {error}; is a quote not closed?") from None


def _columns(cells: list[str], line: int) -> list[str]:
    while not cells[-1]:
        cells.pop()
    columns = [_name(cell) for cell in cells]
    seen: dict[str, str] = {}
    for name in columns:
        if name in _MEANINGS:
            if _MEANINGS[name] in seen:
                raise InputError(f"line {line}: the columns {seen[_MEANINGS[name]]!r} and {name!r} mean the same")
            seen[_MEANINGS[name]] = name
    if missing := [name for name in _REQUIRED if name not in seen]:
        raise InputError(f"line {line}: the header has no column {missing[0]!r}; check its quotes")
    absent = [name for name in ("alignment", "offset", "hint", "gaps") if name not in seen]
    for name in columns:
        # To ignore a misspelt constraint would give a wrong answer.
        if name not in _MEANINGS and (close := difflib.get_close_matches(name.lower(), absent, n=1, cutoff=0.7)):
            raise InputError(f"line {line}: unknown column {name!r}; did you mean {close[0]!r}? If not, rename it")
    return columns


def _buffer(cells: dict[str, str], inclusive: bool) -> Buffer:
    if not cells["id"]:
        raise InputError("the id is empty")
    lower = _integer(cells["lower"], "lower", -MAX_TIME, MAX_TIME)
    upper = _integer(cells["upper"], "end" if inclusive else "upper", -MAX_TIME, MAX_TIME - 1) + inclusive
    size = _integer(cells["size"], "size")
    if upper < lower:
        raise InputError(f"the buffer ends at {cells['upper']}, before it begins at {lower}")
    if len(cells) == len(_REQUIRED):
        return Buffer(cells["id"], size, lower, upper)
    hint = _integer(cells["hint"], "hint", -MAX_BYTES) if cells.get("hint") else -1
    return Buffer(
        cells["id"],
        size,
        lower,
        upper,
        alignment=_integer(cells["alignment"], "alignment", 1) if cells.get("alignment") else 1,
        offset=_integer(cells["offset"], "offset") if cells.get("offset") else None,
        hint=hint if hint >= 0 else None,
        uses=_uses(cells["gaps"], Use(lower, upper, 0, size), inclusive) if cells.get("gaps") else (),
    )


def _integer(cell: str, column: str, lowest: int = 0, highest: int = MAX_BYTES) -> int:
    if len(cell) <= 30 and cell.isascii() and cell.isdigit():
        value = int(cell)
    elif match := _INTEGER.fullmatch(cell):
        value = int(match[1]) if match[1] else int(match[2], 16)
    elif match := _EXPONENT.fullmatch(cell):
        # Only with every digit written out, and few enough for a float, can it not have been rounded.
        decimals, exponent = match[2] or "", int(match[3])
        if not len(decimals.rstrip("0")) <= exponent <= min(len(decimals), 14):
            raise InputError(f"{column} is {cell!r}, which may be rounded; write a whole number in plain digits")
        value = int(match[1] + decimals[:exponent])
    else:
        raise InputError(
            f"{column} is {cell!r}; write a whole number in plain digits" if cell else f"{column} is empty"
        )
    if not lowest <= value <= highest:
        raise InputError(
            f"{column} is {cell}, but must be at {f'least {lowest}' if value < lowest else f'most {highest}'}"
        )
    return value


def _uses(cell: str, whole: Use, inclusive: bool) -> tuple[Use, ...]:
    gaps = []
    for word in cell.split():
        if not (match := _GAP.fullmatch(word)):
            raise InputError(f"the gap {word!r} is not like 3-7 or 3-7@0:64")
        gap = Use(int(match[1]), int(match[2]) + inclusive, int(match[3] or 0), int(match[4] or 0))
        if not whole.lower <= gap.lower <= gap.upper <= whole.upper:
            raise InputError(f"the gap {word!r} is not within the buffer's lifetime")
        if not gap.start <= gap.stop <= whole.stop:
            raise InputError(f"the bytes of the gap {word!r} are not within the buffer's {whole.stop}")
        gaps.append(gap)
    uses, time = [], whole.lower
    for gap in sorted(gaps, key=lambda gap: (gap.lower, gap.upper)):
        if gap.lower < time:
            raise InputError(f"two gaps overlap at time {gap.lower}")
        uses += [Use(time, gap.lower, 0, whole.stop), gap]
        time = gap.upper
    return (*uses, Use(time, whole.upper, 0, whole.stop))
