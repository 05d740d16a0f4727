"""Write other bytes into an array's source, in the style of those that it had."""

from __future__ import annotations

import re
from collections.abc import Iterator

from snugfit.errors import UnsupportedError
from snugfit.formats.blob import Blob
from snugfit.formats.c_array.lengths import Lengths, find_lengths
from snugfit.formats.c_array.reader import CArray
from snugfit.formats.c_array.syntax import respelled

_NUMBER = re.compile(rb"-?\w+")
_NEW_BEFORE = b"#pragma once\n\n__attribute__((aligned(16))) static const unsigned char model_pte[] = {\n    "
_NEW_SAMPLE = b", ".join([b"0x00"] * 16) + b",\n    0x00"


def new_array(*, is_header: bool) -> CArray:
    """For a program that was not in an array. A source file's names are for other files to link to."""
    if is_header:
        return CArray("model_pte", _NEW_BEFORE, b",\n};\n", _NEW_SAMPLE, False, Lengths())
    before = (
        b"extern const unsigned char model_pte[];\nextern const unsigned int model_pte_len;\n\n"
        b"__attribute__((aligned(16))) const unsigned char model_pte[] = {\n    "
    )
    after = b",\n};\nconst unsigned int model_pte_len = 0;\n"
    return CArray("model_pte", before, after, _NEW_SAMPLE, False, find_lengths(before, after, "model_pte", 0))


def require_writable(array: CArray) -> None:
    if array.lengths.doubt:
        raise UnsupportedError(f"the C array cannot be given another length: {array.lengths.doubt}")


def array_source(array: CArray, data: Blob) -> Iterator[bytes]:
    require_writable(array)
    before = _restated(array.before, 0, array.lengths, data.size)
    after = _restated(array.after, len(array.before), array.lengths, data.size)
    for pieces in (before, _numbers(array, data), after):
        yield from (piece.decode().encode(array.encoding) if array.encoding else piece for piece in pieces)


def _restated(text: bytes, offset: int, lengths: Lengths, length: int) -> Iterator[bytes]:
    done = 0
    for start, stop in ((start - offset, stop - offset) for start, stop in lengths.places):
        if 0 <= start < len(text):
            yield text[done:start] + respelled(text[start:stop], length)
            done = stop
    yield text[done:]


def _numbers(array: CArray, data: Blob) -> Iterator[bytes]:
    spellings = _spellings(array)
    gaps = _NUMBER.split(array.sample)[1:-1]
    breaks = [at for at, gap in enumerate(gaps) if b"\n" in gap or b"\r" in gap]
    spaced = next((gap for at, gap in enumerate(gaps) if at not in breaks[:64]), b",") != b","
    comma = b", " if spaced else b","
    # The first line may start beside the brace, and be shorter.
    per_line = (breaks[1] - breaks[0] if len(breaks) > 1 else breaks[0] + 1) if breaks else data.size
    line_end = _line_end(gaps[breaks[0]]) if breaks else comma
    done = 0
    for chunk in data.chunks():
        pieces, at = [], 0
        while at < len(chunk):
            line = chunk[at : at + per_line - done % per_line]
            pieces += [comma if done % per_line else line_end] if done else []
            pieces.append(comma.join(map(spellings.__getitem__, line)))
            at, done = at + len(line), done + len(line)
        yield b"".join(pieces)


def _line_end(gap: bytes) -> bytes:
    """The comma, one line break and the indentation."""
    first, newline, *_, indentation = re.split(rb"(\r\n|\r|\n)", gap)
    return (first if first == b", " else b",") + newline + indentation.replace(b",", b"")


def _spellings(array: CArray) -> list[bytes]:
    if array.is_signed:
        return [b"%d" % ((number + 128) % 256 - 128) for number in range(256)]
    if b"0x" not in array.sample.lower():
        return [b"%d" % number for number in range(256)]
    prefix = b"0X" if b"0X" in array.sample else b"0x"
    return [prefix + (b"%02X" if re.search(rb"[A-F]", array.sample) else b"%02x") % number for number in range(256)]
