"""Find the one array in C source that holds a program, and read its bytes."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats.blob import CHUNK, Span
from snugfit.formats.c_array.lengths import Lengths, array_name, find_lengths
from snugfit.formats.c_array.syntax import COMMENT, QUOTED, integer, line_of
from snugfit.formats.limits import MAX_C_BYTES, MAX_C_MARKS, check_limit

_MARK = re.compile(COMMENT + rb"|" + QUOTED + rb"|\{")
_COMMENT, _BODY_MARK = re.compile(COMMENT), re.compile(COMMENT + rb"|\}")
_GAP = re.compile(rb"\s+|" + codecs.BOM_UTF8 + rb"|" + COMMENT)
_FIRST_NUMBERS = re.compile(rb"(?:\s*-?\d\w*\s*,){7}\s*-?\d\w*")
_STARTS_A_LIST = re.compile(rb"-?\d")
_IDENTIFIER = re.compile(rb"(?:ET|BP)\d\d")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19\x1b-\x1f]")
_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}  # as PowerShell's `>` writes
_HEAD, _SAMPLE = 1024, 1 << 16


@dataclass(frozen=True)
class CArray:
    """The source without the array's numbers."""

    name: str | None  # None for a bare list, which is included between braces
    before: bytes
    after: bytes
    sample: bytes  # the first numbers as they were written, without comments
    is_signed: bool
    lengths: Lengths  # in `before + after`
    encoding: str | None = None  # None if ASCII is written as itself


class _Bytes(dict[bytes, int]):
    """A file has few spellings, so each is parsed once."""

    def __missing__(self, item: bytes) -> int:
        number = integer(item.strip())
        if number is None or not -128 <= number <= 255:
            raise KeyError(item)
        self[item] = number % 256
        return number % 256


def read_c_array(file: Span) -> tuple[CArray, bytes] | None:
    """None unless the file is text with a list of numbers in it."""
    head = bytes(file.view()[:_HEAD])
    encoding = _WIDE.get(head[:2])
    if not head or _CONTROL.search(head.decode(encoding, "replace").encode() if encoding else head):
        return None
    check_limit(file.size, MAX_C_BYTES, "bytes of text")
    try:
        text = file.read().decode(encoding).encode() if encoding else file.read()
    except UnicodeError:
        raise InputError("it starts as UTF-16 text, and is cut short or damaged") from None
    lists = list(_lists(text))
    found = [start for start in lists if _holds_a_program(text, start)]
    if len(found) > 1:
        lines = ", ".join(str(line_of(text, start)) for start in found[:4])
        raise UnsupportedError(f"it has {len(found)} arrays that hold programs (lines {lines}); give each its own file")
    if not found:
        if lists or re.search(rb"\]\s*=\s*[{\"]", text[:_SAMPLE]):
            raise InputError(
                "no array in it holds a .pte or a .bpte as one number for each byte, as in { 0x1c, 0x00, ... }"
            )
        return None
    [start] = found
    is_bare = start == _skip_gap(text, 0)
    body, stop = _body(text, start, is_bare=is_bare)
    data = _numbers(text, start, body)
    before, after = text[:start], text[stop:]
    name = None if is_bare else array_name(before)
    lengths = find_lengths(before, after, name, len(data))
    return CArray(name, before, after, body[:_SAMPLE].rstrip(), b"-" in body, lengths, encoding), data


def _skip_gap(text: bytes, position: int) -> int:
    while gap := _GAP.match(text, position):
        position = gap.end()
    return position


def _lists(text: bytes) -> Iterator[int]:
    """Where each list of numbers starts: after a brace, or at the top of the file."""
    if _STARTS_A_LIST.match(text, top := _skip_gap(text, 0)) and _holds_a_program(text, top):
        yield top
    for count, mark in enumerate(_MARK.finditer(text)):
        if count == MAX_C_MARKS:
            raise UnsupportedError(f"it is text with over {MAX_C_MARKS:,} comments, strings and braces, the limit")
        if mark[0] == b"{" and _STARTS_A_LIST.match(text, start := _skip_gap(text, mark.end())):
            yield start


def _holds_a_program(text: bytes, start: int) -> bool:
    window = text[start : start + _HEAD]
    first = _FIRST_NUMBERS.match(_COMMENT.sub(b" ", window) if b"/" in window else window)
    numbers = [integer(item.strip()) for item in first[0].split(b",")] if first else []
    return bool(_IDENTIFIER.fullmatch(bytes(number for number in numbers[4:] if number and 0 < number < 128)))


def _body(text: bytes, start: int, *, is_bare: bool) -> tuple[bytes, int]:
    """The list without its comments, and where its last number ends."""
    pieces, position, stop = [], start, start
    for mark in (*_marks_to_brace(text, start), None):
        if mark is None and not is_bare:
            raise InputError(f"the array on line {line_of(text, start)} is never closed; the file is truncated")
        piece = text[position : mark.start() if mark else len(text)]
        pieces.append(piece)
        if kept := len(piece.rstrip(b", \t\r\n\f\v")):
            stop = position + kept
        if mark is None or mark[0] == b"}":
            break
        position = mark.end()
        pieces.append(b" " + b"\n" * mark[0].count(b"\n"))  # so that lines can still be counted
    return b"".join(pieces), stop


def _marks_to_brace(text: bytes, start: int) -> Iterator[re.Match[bytes]]:
    for mark in _BODY_MARK.finditer(text, start):
        yield mark
        if mark[0] == b"}":
            return


def _numbers(text: bytes, start: int, body: bytes) -> bytes:
    body, known, data, position = body.rstrip().removesuffix(b","), _Bytes(), bytearray(), 0
    while position <= len(body):
        end = body.find(b",", position + CHUNK) % (len(body) + 1)
        items = body[position:end].split(b",")
        try:
            data += bytes(map(known.__getitem__, items))
        except KeyError as error:
            [item] = error.args
            position += sum(len(each) + 1 for each in items[: items.index(item)]) + len(item) - len(item.lstrip())
            line = line_of(text, start) + line_of(body, position) - 1
            shown = " ".join(item[:200].decode(errors="replace").split())[:40]
            raise InputError(f"on line {line}, the array has {shown!r} where a byte such as 0x1c belongs") from None
        position = end + 1
    return bytes(data)
