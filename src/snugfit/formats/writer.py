"""A Program to bytes."""

from __future__ import annotations

from snugfit.errors import UnsupportedError
from snugfit.formats import tables
from snugfit.formats.blob import Blob, join
from snugfit.formats.flat import Encoder
from snugfit.formats.program import Program
from snugfit.formats.reader import HEADER, IDENTIFIER
from snugfit.sizes import align_up


def require_understood(program: Program) -> None:
    if program.unknown:
        raise UnsupportedError(
            f"the file has {', '.join(program.unknown[:4])}, which this snugfit does not know and would have to drop"
        )


def encode_program(program: Program) -> Blob:
    """The program's file. Weights are not read until its chunks are."""
    require_understood(program)
    extents, end = [], 0
    for segment in program.segments:
        offset = align_up(end, program.segment_alignment) if segment.size else end
        extents.append((offset, segment.size))
        end = offset + segment.size

    alignments = dict.fromkeys(program.inline_constants, program.inline_constant_alignment)
    alignments |= dict.fromkeys(program.inline_delegate_data, program.inline_delegate_alignment)
    encoder = Encoder(8 + (HEADER.size if end else 0), program.inline_alignment, alignments)
    inline = (program.inline_constants, program.inline_delegate_data)
    indices = (program.constant_segment, program.mutable_segments, program.named_data)
    flat = encoder.root((program.version, program.methods, *inline, extents, *indices), tables.PROGRAM)
    encoder.head[4:8] = IDENTIFIER
    if not end:
        return flat
    base = align_up(flat.size, program.segment_alignment)
    HEADER.pack_into(encoder.head, 8, b"eh00", HEADER.size, flat.size, base, end)
    return join([(0, flat), *((base + at, blob) for (at, _), blob in zip(extents, program.segments, strict=True))])
