"""Damaged input gives a result or a named error. These are the checks that fuzz/ runs, from fixed seeds."""

from random import Random

import pytest

from fuzz import checks, seeds
from fuzz.mutate import mutate_bytes, mutate_program
from tests.support.random_programs import seeds as numbers


@pytest.mark.parametrize(("mutate", "least_read"), [(mutate_bytes, 0.1), (mutate_program, 0.5)])
def test_programs(mutate, least_read):
    read = []
    for seed in numbers(150):
        original = Random(seed).choice(seeds.programs())
        read.append(checks.check_program(mutate(original, Random(seed)), original))
    assert least_read < sum(read) / len(read) < 1


@pytest.mark.parametrize(
    ("check", "sound"), [(checks.check_weights, seeds.weights), (checks.check_delegate, seeds.delegates)]
)
def test_weights_and_delegate_data(check, sound):
    files = sound()
    assert files
    for seed in numbers(150):
        check(mutate_bytes(files[seed % len(files)], Random(seed)))
