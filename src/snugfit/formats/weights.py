"""The index of a .ptd file, which holds weights that a program refers to by name."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats import identify, tables
from snugfit.formats.blob import Span
from snugfit.formats.flat import Decoder, Table
from snugfit.formats.limits import MAX_RANK, check_limit
from snugfit.formats.program import Tensor
from snugfit.formats.reader import Source, naming, open_source, require_known_version, segment_spans

_HEADER = struct.Struct("<4sIQQQQ")  # magic, its own size, index offset and size, segment base and bytes


def _layout(code: int, sizes: tuple[int, ...] | None, order: tuple[int, ...] | None) -> Tensor:
    check_limit(len(sizes or ()), MAX_RANK, "dimensions in one tensor")
    return Tensor(tables.dtype_of(code), sizes or (), order or ())


_LAYOUT = Table("a layout", ["b", "[i", "[B"], _layout)
_INDEX = Table("the index", ["I", [tables.SEGMENT], [Table("an entry", ["text", "I", _LAYOUT])]])
# Until mid-2025, tensors had a list of their own and shared a segment, at multiples of an alignment in field 1.
_OLDER_TENSOR = Table("a tensor", ["text", "b", "[i", "[B", "I", "Q"])
_OLDER_INDEX = Table("the index", ["I", "I", [_OLDER_TENSOR], [tables.SEGMENT], [Table("an entry", ["text", "I"])]])
_INDEX_AS_NUMBERS = Table("the index", ["I"] * 4)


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
        index = file.part(0, min(file.size, index_offset + index_size))
        require_known_version(index)
        _, alignment, _, fourth_field = Decoder(index, strict=False).root(_INDEX_AS_NUMBERS)
        if fourth_field and alignment.bit_count() == 1:  # both layouts have the same identifier and version
            with contextlib.suppress(InputError):
                return _older_entries(file, index, base)
            with contextlib.suppress(InputError):
                return _entries(file, index, base)
            raise InputError("it has the older layout, of early 2025, and is truncated or damaged")
        return _entries(file, index, base)


def _entries(file: Span, index: Span, base: int) -> dict[str, Weight]:
    # Never rewritten, so fields from a later release do no harm.
    _, extents, entries = Decoder(index, strict=False).root(_INDEX)
    segments = segment_spans(file, base, extents or ())
    return {key: Weight(_segment(segments, key, segment), layout) for key, segment, layout in entries or ()}


def _older_entries(file: Span, index: Span, base: int) -> dict[str, Weight]:
    _, _, tensors, extents, entries = Decoder(index, strict=False).root(_OLDER_INDEX)
    segments = segment_spans(file, base, extents or ())
    weights = {key: Weight(_segment(segments, key, segment), None) for key, segment in entries or ()}
    for key, code, sizes, order, segment, offset in tensors or ():
        layout, data = _layout(code, sizes, order), _segment(segments, key, segment)
        if min(layout.sizes, default=0) < 0 or offset + layout.nbytes > data.size:
            raise InputError(f"{key!r} runs past the end of its segment")
        weights[key] = Weight(data.part(offset, layout.nbytes), layout)
    return weights


def _segment(segments: Sequence[Span], key: str | None, number: int) -> Span:
    if key is None or number >= len(segments):
        raise InputError("an entry has no name or no data; the file is damaged")
    return segments[number]


def find_weights(program: object, data: Source | Sequence[Source] | None = None) -> dict[str, Weight]:
    """The entries of the named .ptd files or, if none is named, of the one beside `program` with the same stem."""
    sources: Sequence[Source] = (
        [data] if isinstance(data, str | os.PathLike | bytes | bytearray | memoryview | Span) else list(data or ())
    )
    if not sources and isinstance(program, str | os.PathLike):
        beside = os.path.splitext(program)[0] + ".ptd"
        sources = [beside] if os.path.isfile(beside) else []
    weights: dict[str, Weight] = {}
    for source in sources:
        entries = read_weights(source)
        if repeated := entries.keys() & weights.keys():
            raise InputError(f"two .ptd files both hold {min(repeated)!r}")
        weights |= entries
    return weights
