"""Bytes to a Program."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import os
import struct
from collections.abc import Iterable, Iterator, Sequence

from snugfit.errors import InputError, UnsupportedError
from snugfit.files import PathLike, map_file
from snugfit.formats import identify, tables
from snugfit.formats.blob import Span
from snugfit.formats.flat import Decoder
from snugfit.formats.program import Program
from snugfit.formats.validate import validate
from snugfit.formats.wrapping import Wrapping, unwrap

Source = PathLike | bytes | bytearray | memoryview | Span

IDENTIFIER = b"ET12"
HEADER = struct.Struct("<4sIQQQ")  # magic, its own size, program size, segment base, segment bytes
_MAX_ALIGNMENT = 1 << 16  # the largest page size in use


def open_source(source: Source) -> Span:
    if isinstance(source, Span):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return Span.of(bytes(source))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path or bytes, not {type(source).__name__}")
    return Span.of(map_file(source))


@contextlib.contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the file's name before errors about it."""
    try:
        yield
    except (InputError, UnsupportedError) as error:
        if isinstance(source, str | os.PathLike):
            raise type(error)(f"{source}: {error}") from None
        raise


def read_program(source: Source) -> Program:
    """Parse and validate a .pte, which may be in a bundle or a C array. Weights stay in the file, which is mapped."""
    return read_wrapped(source)[1]


def read_wrapped(source: Source) -> tuple[Span, Program, Wrapping]:
    """The .pte, what it holds, and what it came in."""
    file = open_source(source)
    with naming(source):
        file, wrapping = unwrap(file)
        program = _parse(file)
        validate(program)
    return file, program, wrapping


def common_alignment(positions: Iterable[int], default: int) -> int:
    """The largest power of two that divides every position."""
    bits = functools.reduce(operator.or_, positions, 0)
    return min(bits & -bits, _MAX_ALIGNMENT) if bits else default


def segment_spans(file: Span, base: int, extents: Sequence[tuple[int, int]]) -> tuple[Span, ...]:
    end = max((base + offset + size for offset, size in extents if size), default=0)
    if end > file.size:
        raise InputError(f"the file is truncated: it has {file.size:,} bytes of {end:,}")
    if end and not base:
        raise InputError("it has segments but no header to say where; the file is damaged")
    return tuple(file.part(base + offset if size else 0, size) for offset, size in extents)


def require_known_version(flatbuffer: Span) -> None:
    """Before anything else is read, since another version may give every field another meaning."""
    if version := Decoder(flatbuffer, strict=False).root(tables.VERSION):
        raise UnsupportedError(f"its schema version is {version}; this snugfit knows version 0")


def _require_apart(spans: Iterable[Span]) -> None:
    """Each is written out by itself, so shared bytes would let a small file grow without bound."""
    extents = sorted((span.start, span.start + span.size) for span in spans if span.size)
    if any(start < stop for (_, stop), (start, _) in itertools.pairwise(extents)):
        raise InputError("two blocks of its data overlap; the file is damaged")


def _parse(file: Span) -> Program:
    identify.expect(file, IDENTIFIER, ".pte")
    magic, header_size, size, base, _ = HEADER.unpack(bytes(file.view()[8 : 8 + HEADER.size]).ljust(HEADER.size, b"\0"))
    unknown = []
    if magic == b"eh00":
        if file.size < 8 + HEADER.size:
            raise InputError(f"the file is truncated: it has only {file.size} bytes")
        if size > file.size:
            raise InputError(
                f"the file is truncated: it has {file.size:,} bytes, and its header says at least {size:,}"
            )
        if header_size < 24:
            raise InputError("its header is too short; the file is damaged")
        if header_size > HEADER.size:
            unknown.append(f"a header of {header_size} bytes")
    elif magic[:2] == b"eh" and magic[2:].isdigit():
        raise UnsupportedError(f"its header is {magic.decode()}; this snugfit knows eh00")
    else:
        size, base = file.size, 0

    require_known_version(file.part(0, size))
    decoder = Decoder(file.part(0, size))
    version, methods, constants, delegate_data, extents, *rest = decoder.root(tables.PROGRAM)
    constant_segment, mutable_segments, named_data = rest
    segments = segment_spans(file, base, extents or ())
    _require_apart((*segments, *(constants or ()), *(delegate_data or ())))
    return Program(
        tables.required(methods, "the list of methods"),
        segments,
        constant_segment,
        mutable_segments,
        named_data,
        constants or (),
        delegate_data or (),
        version,
        segment_alignment=common_alignment((s.start - file.start for s in segments if s.size), 128),
        inline_alignment=max(16, common_alignment(decoder.blob_positions, 16)),
        unknown=(*unknown, *decoder.unknown),
        inline_constant_alignment=_inline_alignment(file, constants or ()),
        inline_delegate_alignment=_inline_alignment(file, delegate_data or ()),
    )


def _inline_alignment(file: Span, blobs: Sequence[Span]) -> int:
    return max(16, common_alignment((blob.start - file.start for blob in blobs if blob.size), 16))
