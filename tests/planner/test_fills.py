import numpy as np
import pytest
import torch

import snugfit
from tests.support.builder import Builder, floats
from tests.support.stock import plan_and_compare

SHAPE = [4, 32, 32]
CALLS = [(torch.from_numpy(floats(*SHAPE)), torch.from_numpy(floats(4, 32, 1) > 0))]


def masked(choice, *, also_output=False, rows=32):
    b = Builder()
    x, mask = b.input(SHAPE), b.input([4, rows, 1], "bool")
    filler = choice(b, x)
    result = b.op("where.self_out", mask, filler, x, out=b.like(x))
    return b.build(result, *[filler] * also_output)


def like(value):
    return lambda b, x: b.op("full_like.out", x, value, None)


def stored(array):
    return lambda b, _: b.constant(np.asarray(array, "float32"))


@pytest.mark.parametrize("fill", [like(0), like(-np.inf), lambda b, _: b.op("full.out", SHAPE, 0.1, out=SHAPE)])
def test_a_fill_that_where_picks_from_takes_no_room(fill):
    result = plan_and_compare(masked(fill), CALLS, max_file_growth="1KiB")
    assert result.bit_exact
    assert result.after.arenas < 1.1 * CALLS[0][0].nbytes


def test_a_fill_that_is_needed_whole_stays_whole():
    plan_and_compare(masked(like(2), also_output=True), CALLS)
    b = Builder()
    x, mask = b.input(SHAPE), b.input([4, 32, 1], "bool")
    only_shape = b.op("where.self_out", mask, like(3)(b, x), b.constant(floats(1)), out=b.like(x))
    plan_and_compare(b.build(only_shape), CALLS)


def test_only_the_same_element_throughout_is_proved_equal():
    original, almost = masked(like(0)), np.zeros(SHAPE)
    almost[-1, -1, -1] = 1
    assert snugfit.verify(masked(stored(np.zeros([1, 1, 1]))), against=original).ok
    assert snugfit.verify(masked(stored(np.zeros(SHAPE))), against=original).ok
    for wrong in (almost, -np.zeros([1, 1, 1]), np.ones([1, 1, 1]), np.zeros([1, 1, 2])):
        assert not snugfit.verify(masked(stored(wrong)), against=original).ok
