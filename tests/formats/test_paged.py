"""Large weights are folded and proved a block at a time. Here the blocks are a few bytes."""

import math
from random import Random

import numpy as np
import pytest
import torch

import snugfit
from snugfit.formats import paged
from snugfit.formats.blob import Span
from tests.support.builder import Builder, floats
from tests.support.programs import operators_of
from tests.support.stock import plan_and_compare


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(paged, "CHUNK", 12)
    monkeypatch.setattr(paged, "BLOCK", 44)


def test_any_part_of_any_view():
    for seed in range(300):
        random = Random(seed)
        shape, unit = [random.randint(1, 6) for _ in range(random.randrange(5))], random.choice((1, 2, 4, 8))
        size = math.prod(shape) * unit
        span = Span(random.randbytes(size + 5), 3, size)
        array = paged.mapped(span).view(f"u{unit}").reshape(shape)
        array = array[(*(slice(random.randrange(count), None, random.randint(1, 2)) for count in shape), ...)]
        array = np.broadcast_to(array, (2, *array.shape)) if seed % 3 == 0 else array
        array = array.transpose(random.sample(range(array.ndim), array.ndim))
        blob, expected = paged.Paged(span, array), array.tobytes()
        assert blob.read() == expected
        for start, stop in (sorted(random.choices(range(blob.size + 1), k=2)) for _ in range(5)):
            assert blob.part(start, stop - start).tobytes() == expected[start:stop]


def test_folds_are_exact_and_a_wrong_byte_is_caught(monkeypatch):
    sizes = []
    monkeypatch.setattr(
        paged, "Paged", lambda span, array, real=paged.Paged: sizes.append(array.shape) or real(span, array)
    )
    b, weight = Builder(), floats(7, 5)
    turned = b.op("permute_copy.out", b.constant(weight, order=(0, 1)), [1, 0], out=[5, 7])
    columns = b.op("slice_copy.Tensor_out", b.constant(floats(7, 9, seed=1)), 1, 1, 9, 2, out=[7, 4])
    program = b.build(b.op("mm.out", b.op("mm.out", b.input([2, 5]), turned, out=[2, 7]), columns, out=[2, 4]))
    result = plan_and_compare(program, [(torch.from_numpy(floats(2, 5)),)])
    assert operators_of(result) == ["mm", "mm"]
    assert min(sizes.count((5, 7)), sizes.count((7, 4))) >= 2  # once to write, and once to prove
    damaged = bytearray(result.to_bytes())
    damaged[damaged.index(weight.T.tobytes()) + weight.nbytes - 1] ^= 1
    assert not snugfit.verify(damaged, against=program).ok
