"""A plan keeps the alignment of constants, and does not pay much for one that is only chance."""

from dataclasses import replace

import pytest

import snugfit
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from tests.support.builder import Builder, floats


def aligned(file, alignment, *, inline=False):
    program = read_program(file)
    tensors = [value for value in program.methods[0].values if isinstance(value, p.Tensor) and value.is_constant]
    blobs = [blob for _, blob in sorted({t.data_index: program.constant(t) for t in tensors}.items())]
    if inline:
        stored = p.Program(
            program.methods, inline_constants=(Span.of(b""), *blobs), inline_constant_alignment=alignment
        )
        return encode_program(replace(stored, inline_delegate_data=(Span.of(b"a"), Span.of(b"b")))).read()
    segment, offsets = b"", [0]
    for blob in blobs:
        segment += bytes(-len(segment) % alignment)
        offsets.append(len(segment))
        segment += blob.read()
    table = p.Subsegments(0, tuple(offsets))
    return encode_program(p.Program(program.methods, (Span.of(segment),), table, segment_alignment=alignment)).read()


def starts(file):
    program = read_program(file)
    return [program.constant(v).start for v in program.methods[0].values if isinstance(v, p.Tensor) and v.is_constant]


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("alignment", [128, 256, 4096])
def test_kept_folded_and_sliced_constants_stay_aligned(alignment, inline):
    b = Builder()
    x = b.input([2, 9])
    for seed, (rows, columns) in enumerate([(33, 9), (7, 33), (4, 7)]):
        weight = b.op("permute_copy.out", b.constant(floats(rows, columns, seed=seed)), [1, 0], out=[columns, rows])
        x = b.op("addmm.out", b.constant(floats(rows, seed=seed)), x, weight, 1, 1, out=[2, rows])
    rows = b.op("slice_copy.Tensor_out", b.constant(floats(5, 4, seed=7)), 0, 1, 3, 1, out=[2, 4])
    result = snugfit.plan(aligned(b.build(b.op("mul.out", x, rows)), alignment, inline=inline))
    assert result.after.instructions == 4
    assert {start % alignment for start in starts(result.to_bytes())} == {0}


@pytest.mark.parametrize(("elements", "kept"), [(64, 256), (16384, 64)])
def test_without_padding_an_alignment_is_kept_while_it_is_cheap(elements, kept):
    b = Builder()
    x, weights = b.input([1]), [b.constant(floats(elements, seed=seed)) for seed in range(2)]
    outputs = [b.op("mul.out", weight, x) for weight in weights]
    for step in (2, 3, 5):
        part = b.op("slice_copy.Tensor_out", weights[0], 0, 0, 3 * step, step, out=[3])
        outputs.append(b.op("mul.out", part, x))
    result = snugfit.plan(aligned(b.build(*outputs), 256), max_file_growth="1MiB")
    assert result.after.instructions == 5 and result.after.file < result.before.file + 2048
    assert {start % kept for start in starts(result.to_bytes())} == {0}
