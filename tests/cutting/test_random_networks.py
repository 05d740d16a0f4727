"""Random networks give the same answers in pieces. Set SNUGFIT_SEEDS to try more of them."""

import pytest

import snugfit
from tests.cutting.forcing import cut_at_random, worst_error
from tests.cutting.networks import random_network
from tests.support.random_programs import seeds


@pytest.mark.parametrize("seed", seeds(120))
def test_any_cut_that_the_search_could_choose_is_right_and_is_proved(seed):
    program, calls = random_network(seed)
    cut, _ = cut_at_random(program, seed)
    assert worst_error(cut, program, calls) <= 1e-5
    verification = snugfit.verify(cut, against=program)
    assert verification.verdict == "equal", verification.errors


def test_most_networks_get_cut():
    assert sum(cut_at_random(random_network(seed)[0], seed)[1] > 0 for seed in range(20)) >= 17


@pytest.mark.parametrize("seed", seeds(15))
def test_smallest_is_never_larger_than_a_plain_plan(seed):
    program, calls = random_network(seed, scale=3)
    plain, smallest = snugfit.plan(program), snugfit.plan(program, smallest=True)
    assert not plain.regions
    assert not smallest.warnings
    assert smallest.after.ram <= plain.after.ram
    assert worst_error(smallest.to_bytes(), program, calls) <= 1e-5
    again = snugfit.plan(smallest.to_bytes(), smallest=seed % 2)
    assert again.after.ram <= smallest.after.ram
    assert snugfit.verify(again.to_bytes(), against=program).ok
