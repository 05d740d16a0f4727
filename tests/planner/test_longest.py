"""The search for the longest context, on made-up curves of RAM."""

import random

import pytest

from snugfit.planner.longest import Trial, longest_that_fits

WHOLE = 131_072
CURVES = {
    "linear": lambda tokens: 6144 * tokens,
    "quadratic": lambda tokens: 512 * tokens + tokens**2 // 8,
    "bent": lambda tokens: 6144 * tokens + 30_000 * min(tokens, 2048),
    "steps": lambda tokens: tokens // 1000 * 10**6,
    "noisy": lambda tokens: 64 * tokens + random.Random(tokens).randrange(256),
}


def search(curve, budget, *, cuts=False):
    """With `cuts`, a plan that fits has hardly any room."""
    tried = []

    def excess_at(tokens):
        tried.append(tokens)
        return max(curve(tokens) - budget, -100) if cuts else curve(tokens) - budget

    return longest_that_fits(excess_at, 2, Trial(WHOLE, curve(WHOLE) - budget), -budget - 5000), tried


@pytest.mark.parametrize("cuts", [False, True])
@pytest.mark.parametrize("name", CURVES)
def test_it_fits_and_one_token_more_does_not(name, cuts):
    curve, counts = CURVES[name], []
    for seed in range(50):
        budget = curve(random.Random(seed).randrange(8, WHOLE - 1000))
        found, tried = search(curve, budget, cuts=cuts)
        assert curve(found) <= budget < curve(found + 1) and len(tried) == len(set(tried))
        counts.append(len(tried))
    assert max(counts) <= {"linear": 2, "bent": 8, "noisy": 6, "quadratic": 15 if cuts else 7, "steps": 50}[name]


def test_nothing_fits_once_the_shortest_has_been_tried():
    found, tried = search(lambda tokens: 10**6 + 6144 * tokens, 10**6)
    assert found is None and tried[-1] == 2 and len(tried) <= 3
