"""What the verifier concludes about sizes, and the plans that need it."""

import itertools
import random

import pytest

import snugfit
from snugfit.verifier.dynamic.knowledge import Knowledge
from snugfit.verifier.dynamic.polynomials import Unknown
from tests.cutting.forcing import cut_at_random
from tests.support.dynamic_programs import DynamicProgram


def test_a_bound_through_minimums_holds_at_every_size():
    draw = random.Random(0)
    points = list(itertools.product(range(1, 6), repeat=2))
    for _ in range(100):
        known = Knowledge({}, {})
        sizes = [(Unknown(1, 5).size, [point[axis] for point in points]) for axis in (0, 1)]
        sizes += [(number, [number] * len(points)) for number in (2, 3)]
        for _ in range(8):
            (a, xs), (b, ys) = draw.sample(sizes, 2)
            symbolic, plain = draw.choice([(known.least, min), (known.greatest, max), (lambda x, y: x - y,) * 2])
            sizes.append((symbolic(a, b), list(map(plain, xs, ys))))
        assert all(known.most(size) >= max(values) for size, values in sizes)


def test_two_equations_force_a_size_that_neither_does_alone():
    n, m = Unknown(1, 4), Unknown(1, 12)
    known = Knowledge({}, {"n": n, "m": m})
    rows = known.floor(n.size * m.size, 8)
    known.require_equal(8 * rows, n.size * m.size)
    assert not known.lessons
    known.require_equal(rows, n.size)
    assert known.lessons == {"m": 8}


@pytest.mark.parametrize(
    ("seed", "steps"), [(3, 4), (38, 3), (61, 1), (9, 5)], ids=["slice", "slice of rows", "nine sizes", "attention"]
)
def test_lowered_bounds_are_proved(seed, steps):
    program = DynamicProgram(seed, steps)
    result = snugfit.plan(program.file, max_shape=program.max_shapes(program.lowered()))
    assert result.narrowed and not result.warnings


def test_sizes_are_followed_through_a_reshape_with_an_inferred_size():
    assert not snugfit.plan(DynamicProgram(1, 3).file).warnings


@pytest.mark.parametrize(("seed", "steps"), [(24, 1), (16, 2)], ids=["inferred size", "parts of heads"])
def test_attention_is_cut_through_views(seed, steps):
    file = DynamicProgram(seed, steps).file
    assert snugfit.verify(cut_at_random(file, seed)[0], against=file).verdict == "equal"
