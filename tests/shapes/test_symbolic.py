"""The arithmetic of sizes, against the same arithmetic on numbers."""

import itertools
import operator
import random

import pytest

from snugfit import symbolic as sym
from snugfit.symbolic import Symbol, broadcast, lower, maximum, minimum, symbol, upper

n, m, position = symbol("n", 0, 512), symbol("m", 0, 64), symbol("position")


@pytest.mark.parametrize(
    ("size", "simplest"),
    [
        (minimum(n, 512), n),
        (maximum(n, 0, n - 3), n),
        (4 * n // 2, 2 * n),
        (position + n - position, n),
        (n - n, 0),
        ((4 * n + 3) % 2, 1),
        (m // 65, 0),
        (n // 2 // 3, n // 6),
        (((n + 1) // 2 + 1) // 2, (n + 3) // 4),
        ((n + 1) * (m + 2) * 6 // (2 * n + 2), 3 * m + 6),
        (minimum(n // 2, n), n // 2),
        (maximum(n - minimum(n, 5), 0), n - minimum(5, n)),
        (n * minimum(n, 1) * minimum(m, 1) * minimum(m, 1), n * minimum(m, 1)),
        (broadcast(n, 1, n), n),
        (broadcast(n, 7), 7),
        (broadcast(broadcast(n, m), n), broadcast(m, n)),
        (symbol("one", 1, 1), 1),
    ],
)
def test_equal_sizes_have_one_form(size, simplest):
    assert (size, type(size), hash(size)) == (simplest, type(simplest), hash(simplest))


def test_sizes_read_as_arithmetic():
    assert str(2 * n * m - minimum(n, 5) + (n + 1) // 2 - 3) == "2*m*n + ((n + 1) // 2) - min(n, 5) - 3"


def test_evaluation_names_what_is_missing():
    with pytest.raises(KeyError, match="no value for m"):
        sym.evaluate(n * m, {sym.as_symbol(n): 3})


def broadcast_numbers(a, b):
    if a != b and 1 not in (a, b):
        raise ArithmeticError
    return b if a == 1 else a


SYMBOLS = (Symbol("a", 0, 6), Symbol("b", 1, 4), Symbol("c", -2, 2))
POINTS = [
    dict(zip(SYMBOLS, point, strict=True))
    for point in itertools.product(*(range(each.low, each.high + 1) for each in SYMBOLS))
]
OPERATIONS = [
    *((each, each) for each in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (minimum, min),
    (maximum, max),
    (broadcast, broadcast_numbers),
]


def random_size(rng, depth):
    """A size, and its value at each point where it is defined."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([*SYMBOLS, *SYMBOLS, -3, 1, 2, 3, 4])
        return getattr(leaf, "size", leaf), {at: point.get(leaf, leaf) for at, point in enumerate(POINTS)}
    (a, left), (b, right) = random_size(rng, depth - 1), random_size(rng, depth - 1)
    on_sizes, on_numbers = rng.choice(OPERATIONS)
    values = {}
    for at in left.keys() & right.keys():
        try:
            values[at] = on_numbers(left[at], right[at])
        except ArithmeticError:
            continue
    return (on_sizes(a, b), values) if values else (a, left)


def test_random_sizes_agree_with_numbers():
    rng = random.Random(0)
    for _ in range(300):
        size, values = random_size(rng, 3)
        assert lower(size) <= min(values.values()) and max(values.values()) <= upper(size), size
        for at in rng.sample(sorted(values), min(4, len(values))):
            first = {SYMBOLS[0]: POINTS[at][SYMBOLS[0]]}
            assert sym.evaluate(sym.substitute(size, first), POINTS[at]) == values[at], (size, POINTS[at])
