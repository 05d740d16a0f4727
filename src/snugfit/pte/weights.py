"""The index of a .ptd file, which holds weights that a program refers to by name."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from snugfit.errors import InputError, UnsupportedError
from snugfit.pte import identify, tables
from snugfit.pte.blob import Span
from snugfit.pte.flat import Decoder, Table
from snugfit.pte.program import Tensor
from snugfit.pte.reader import Source, naming, open_source, segment_spans

_HEADER = struct.Struct("<4sIQQQQ")  # magic, its own size, index offset and size, segment base and bytes
_LAYOUT = Table(
    "a layout", ["b", "[i", "[B"], lambda code, sizes, order: Tensor(tables.dtype_of(code), sizes or (), order or ())
)
_INDEX = Table("the index", ["I", [tables.SEGMENT], [Table("an entry", ["text", "I", _LAYOUT])]])


@dataclass(frozen=True)
class Weight:
    """Keys whose data is equal may share one Span."""

    data: Span
    layout: Tensor | None


def read_weights(source: Source) -> dict[str, Weight]:
    file = open_source(source)
    with naming(source):
        identify.expect(file, b"FT01", ".ptd")
        if file.size < 8 + _HEADER.size:
            raise InputError("the file is truncated")
        magic, _, index_offset, index_size, base, _ = _HEADER.unpack_from(file.view(), 8)
        if magic != b"FH01":
            raise UnsupportedError(f"its header is {magic!r}; this snugfit knows FH01")
        # Never rewritten, so fields from a later release do no harm.
        decoder = Decoder(file.part(0, min(file.size, index_offset + index_size)), strict=False)
        version, extents, entries = decoder.root(_INDEX)
        if version != 0:
            raise UnsupportedError(f"its schema version is {version}; this snugfit knows version 0")
        segments = segment_spans(file, base, extents or ())
        if any(key is None or segment >= len(segments) for key, segment, _ in entries or ()):
            raise InputError("an entry has no name or no data; the file is damaged")
        return {key: Weight(segments[segment], layout) for key, segment, layout in entries or ()}


def find_weights(program: object, data: Source | Sequence[Source] | None = None) -> dict[str, Weight]:
    """The entries of the named .ptd files or, if none is named, of the one beside `program` with the same stem."""
    sources: Sequence[Source] = (
        [data] if isinstance(data, str | os.PathLike | bytes | bytearray | memoryview | Span) else list(data or ())
    )
    if not sources and isinstance(program, str | os.PathLike):
        beside = Path(os.path.splitext(program)[0] + ".ptd")
        sources: Sequence[Source] = [beside] if beside.is_file() else []
    weights: dict[str, Weight] = {}
    for source in sources:
        entries = read_weights(source)
        if repeated := entries.keys() & weights.keys():
            raise InputError(f"two .ptd files both hold {min(repeated)!r}")
        weights |= entries
    return weights
