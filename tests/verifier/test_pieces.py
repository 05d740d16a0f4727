"""The proof over ranges accepts a program exactly if each element comes from where it did, at any size."""

import math
import random
import tracemalloc

import numpy as np
import pytest

import snugfit
from snugfit.verifier import elements
from tests.cutting.forcing import cut_at_random
from tests.cutting.networks import random_network
from tests.support.builder import Builder, floats
from tests.support.random_programs import seeds


def sliced(b, x, axis, start, stop, step=1):
    shape = [*x.shape[:axis], len(range(start, stop, step)), *x.shape[axis + 1 :]]
    return b.op("slice_copy.Tensor_out", x, axis, start, stop, step, out=shape)


def permuted(b, x, order):
    return b.op("permute_copy.out", x, list(order), out=[x.shape[axis] for axis in order])


def joined(b, parts, axis):
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return b.op("cat.out", parts, axis, out=shape)


def reshaped(b, x, shape):
    return b.op("view_copy.out", x, list(shape), out=shape)


def shuffled(b, x, draw):
    """Random moves of a tensor, and which of its elements each of the result is."""
    index = np.arange(math.prod(x.shape)).reshape(x.shape)
    for _ in range(draw.randint(2, 6)):
        axis, kind = draw.randrange(index.ndim), draw.choice("ppvvsj")
        if kind == "p":
            order = draw.sample(range(index.ndim), index.ndim)
            x, index = permuted(b, x, order), index.transpose(order)
        elif kind == "v":
            shape = [index.size]
            for _ in range(draw.randint(1, 3)):
                size = draw.choice([n for n in range(1, shape[0] + 1) if not shape[0] % n])
                shape[:1] = shape[0] // size, size
            x, index = reshaped(b, x, shape), index.reshape(shape)
        else:
            rows = range(draw.randrange(index.shape[axis]) // 2, index.shape[axis], draw.randint(1, 2))
            part, taken = sliced(b, x, axis, rows.start, rows.stop, rows.step), index.take(rows, axis)
            x, index = (
                (joined(b, [part, x], axis), np.concatenate([taken, index], axis)) if kind == "j" else (part, taken)
            )
    return x, index


@pytest.fixture(params=[elements._SCATTERED, 1])
def widening(request, monkeypatch):
    """Small tensors never scatter a link enough for the proof to try the run of bytes around it."""
    monkeypatch.setattr(elements, "_SCATTERED", request.param)


@pytest.mark.parametrize("seed", seeds(60))
def test_moves_are_followed_to_the_very_element(seed, widening):
    old = Builder()
    result, index = shuffled(old, old.op("neg.out", old.input([4, 3, 5])), random.Random(seed))
    original = old.build(old.op("abs.out", result))

    def one_by_one(wanted):
        b = Builder()
        x = b.input([4, 3, 5])
        rows = [b.op("neg.out", sliced(b, x, 1, row, row + 1)) for row in range(3)]
        picked = [b.view(rows[at // 5 % 3], [1], offset=4 * (at // 15 * 5 + at % 5)) for at in wanted]
        return b.build(b.op("abs.out", reshaped(b, joined(b, picked, 0), index.shape)))

    wanted = index.ravel().tolist()
    assert snugfit.verify(one_by_one(wanted), against=original).ok
    assert snugfit.verify(original, against=one_by_one(wanted)).ok
    draw = random.Random(seed)
    at = draw.randrange(len(wanted))
    wanted[at] = (wanted[at] + draw.choice([1, 5, 15])) % 60
    assert not snugfit.verify(one_by_one(wanted), against=original).ok
    assert not snugfit.verify(original, against=one_by_one(wanted)).ok


def convolved(*bands, size=8):
    """Each band is (the rows that it reads, its padding, the rows of its result that are kept)."""
    b = Builder()
    x, weight, pieces = b.input([1, 2, size, size]), b.constant(floats(2, 2, 3, 3)), []
    for (start, stop), padding, kept in bands:
        shape = [1, 2, stop - start + 2 * padding - 2, size]
        rest = None, [1, 1], [padding, 1], [1, 1], False, [0, 0], 1
        pieces.append(
            sliced(b, b.op("convolution.out", sliced(b, x, 2, start, stop), weight, *rest, out=shape), 2, *kept)
        )
    return b.build(b.op("relu.out", permuted(b, joined(b, pieces, 2), (0, 2, 3, 1))))


def test_the_wrong_row_of_a_padded_band_must_be_dropped():
    whole, lower = convolved(((0, 8), 1, (0, 8))), ((3, 8), 1, (1, 5))
    assert snugfit.verify(convolved(((0, 5), 1, (0, 4)), lower), against=whole).ok
    [error] = snugfit.verify(convolved(((0, 4), 1, (0, 4)), lower), against=whole).errors
    assert error.instruction == 1
    assert "as a piece of the original's instruction 1, pads or groups" in error.message


def test_a_band_that_reads_other_rows_is_named():
    whole = convolved(((0, 8), 1, (0, 8)))
    wrong = convolved(((0, 3), 1, (0, 2)), ((2, 6), 0, (0, 2)), ((3, 8), 1, (1, 5)))
    [error] = snugfit.verify(wrong, against=whole).errors
    assert error.instruction == 4
    assert "holds input 0 from its byte 64 on; the original has input 0 from its byte 32 on" in error.message


def test_a_tensor_of_terabytes_is_proved_in_bounded_memory():
    size, half = 1 << 19, 1 << 18
    whole = convolved(((0, size), 1, (0, size)), size=size)
    lower = (half - 1, size), 1, (1, half + 1)
    right, wrong = (convolved(((0, stop), 1, (0, half)), lower, size=size) for stop in (half + 1, half))
    tracemalloc.start()
    try:
        verdicts = [snugfit.verify(cut, against=whole).verdict for cut in (right, wrong)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert verdicts == ["equal", "unproven"]
    assert peak < 20 << 20


@pytest.mark.parametrize("changed", [None, (0, 0), (700, 511), (1023, 512)])
def test_every_byte_of_a_transposed_and_sliced_weight_counts(changed):
    weight, old, new = floats(1024, 1024), Builder(), Builder()
    original = old.build(old.op("mm.out", old.input([4, 1024]), permuted(old, old.constant(weight), (1, 0))))
    x, folded = new.input([4, 1024]), weight.T.copy()
    if changed:
        folded[changed] += 1
    pieces = [new.op("mm.out", x, new.constant(half), out=[4, 512]) for half in np.hsplit(folded, 2)]
    assert snugfit.verify(new.build(joined(new, pieces, 1)), against=original).ok == (not changed)


@pytest.mark.parametrize("seed", seeds(20))
def test_a_cut_of_a_cut_is_equal_to_both(seed, widening):
    program, _ = random_network(seed)
    once = cut_at_random(program, seed)[0]
    twice = cut_at_random(once, seed + 1)[0]
    for original in (program, once):
        verification = snugfit.verify(twice, against=original)
        assert verification.verdict == "equal", verification.errors


def scattered(count, *, transposes):
    """Each reshape cuts across the rows of the one before."""
    b = Builder()
    x, width = b.input([37, 46]), 46 // count
    x = joined(b, [b.op("neg.out", sliced(b, x, 1, at, at + width)) for at in range(0, 46, width)], 1)
    for shape in ([23, 74], [46, 37], [23, 74]):
        x = reshaped(b, x, shape)
        x = b.op("t_copy.out", x, out=shape[::-1]) if transposes else permuted(b, x, (1, 0))
    return b.build(sliced(b, x, 1, 3, 11))


def reshuffled(bands, *, wrong=None):
    """Columns of a reshape that cuts across the rows of a permute, which is done in bands."""
    b = Builder()
    x, rows = b.input([37, 200, 201]), 200 // bands
    parts = [sliced(b, x, 1, at, at + rows) for at in range(0, 200, rows)]
    parts = [b.op("abs.out" if at == wrong else "neg.out", part) for at, part in enumerate(parts)]
    x = joined(b, [permuted(b, part, (1, 2, 0)) for part in parts], 0)
    return b.build(sliced(b, reshaped(b, x, [37 * 201, 200]), 1, 3, 11))


def test_a_scattered_range_is_proved_through_the_run_of_bytes_around_it(monkeypatch):
    monkeypatch.setattr(elements, "_WORK", 300)
    monkeypatch.setattr(elements, "_WORK_PER_WRITE", 0)
    assert snugfit.verify(reshuffled(2), against=reshuffled(1)).ok
    monkeypatch.setattr(elements, "_DEEPEST_TRIAL", 0)
    assert not snugfit.verify(reshuffled(2), against=reshuffled(1)).ok
    monkeypatch.undo()
    assert not snugfit.verify(reshuffled(2, wrong=1), against=reshuffled(1)).ok


def test_a_proof_that_takes_too_many_ranges_is_given_up(monkeypatch):
    whole = scattered(1, transposes=False)
    assert snugfit.verify(scattered(2, transposes=True), against=whole).ok
    monkeypatch.setattr(elements, "_WORK", 40)
    monkeypatch.setattr(elements, "_WORK_PER_WRITE", 0)
    assert snugfit.verify(scattered(2, transposes=False), against=whole).ok  # the same moves take no looking through
    [error] = snugfit.verify(scattered(2, transposes=True), against=whole).errors
    assert "too many separate ranges" in error.message
