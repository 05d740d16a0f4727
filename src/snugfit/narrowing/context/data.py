"""Cut the data of shortened constants and initial state down to the entries that are kept."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Iterator
from dataclasses import replace

from snugfit.formats import program as p
from snugfit.formats.blob import Blob, Span, join
from snugfit.formats.constants import ConstantPool
from snugfit.sizes import align_up
from snugfit.verifier.context.proof import prefix
from snugfit.verifier.context.steps import Refused

_IN_MEMORY_BYTES = 64 << 20
_STATE_ALIGNMENT = 16


def with_shorter_data(original: p.Program, resized: p.Program) -> p.Program:
    program = _with_constants(original, _with_initial_state(original, resized))
    return replace(
        program,
        segments=tuple(map(_held, program.segments)),
        inline_constants=tuple(map(_held, program.inline_constants)),
    )


def _stored(original: p.Program, resized: p.Program) -> Iterator[tuple[int, int, p.Tensor, p.Tensor]]:
    for at, (before, after) in enumerate(zip(original.methods, resized.methods, strict=True)):
        for value, (old, new) in enumerate(zip(before.values, after.values, strict=False)):
            if isinstance(old, p.Tensor) and isinstance(new, p.Tensor) and old.data_index and not old.is_external:
                yield at, value, old, new


def _with_constants(original: p.Program, resized: p.Program) -> p.Program:
    pool, values = ConstantPool(replace(resized, methods=original.methods)), [list(m.values) for m in resized.methods]
    numbers: dict[object, int] = {}
    for at, value, old, new in _stored(original, resized):
        if old.is_constant and old.sizes != new.sizes:
            key = (old.data_index, old.sizes, new.sizes, old.dtype)
            if key not in numbers:
                numbers[key] = pool.number(pool.add(prefix(original.constant(old), old, new.sizes)), 0)
            values[at][value] = new.placed(None, numbers[key])
    return pool.store([replace(m, values=tuple(each)) for m, each in zip(resized.methods, values, strict=True)])


def _with_initial_state(original: p.Program, resized: p.Program) -> p.Program:
    """Entries keep their numbers. Tensors that share one get the longest, which the proof then checks for each."""
    states = [(old, new) for _, _, old, new in _stored(original, resized) if old.allocation]
    if all(old.sizes == new.sizes for old, new in states):
        return resized
    if not original.mutable_segments:
        raise Refused("the initial data of a cache is not in the file")
    table, *others = original.mutable_segments
    states.sort(key=lambda pair: pair[1].nbytes)
    entries = {old.data_index: prefix(original.initial_state(old), old, new.sizes) for old, new in states}
    parts: list[tuple[int, Blob]] = []
    end = 0
    for number in range(len(table.offsets)):
        parts.append((end, entries.get(number, Span.of(b""))))
        end = align_up(end + parts[-1][1].size, _STATE_ALIGNMENT)
    segments = (*resized.segments[: table.segment], join(parts), *resized.segments[table.segment + 1 :])
    offsets = tuple(start for start, _ in parts)
    return replace(resized, segments=segments, mutable_segments=(p.Subsegments(table.segment, offsets), *others))


def _held(blob: Blob) -> Span:
    """Later stages take parts of a segment, which they cannot do with one that is worked out each time."""
    if isinstance(blob, Span):
        return blob
    if blob.size <= _IN_MEMORY_BYTES:
        return Span.of(blob.read())
    with tempfile.TemporaryFile() as scratch:
        scratch.writelines(blob.chunks())
        scratch.flush()
        return Span.of(mmap.mmap(scratch.fileno(), 0, access=mmap.ACCESS_READ))
