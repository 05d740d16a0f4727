"""Whatever is still proved after an edit runs, with the same outputs. Set SNUGFIT_SEEDS to try more."""

import os
import random

import pytest

import snugfit
from tests.cutting.forcing import cut_at_random, worst_error
from tests.cutting.networks import random_network
from tests.support.random_programs import random_program, seeds
from tests.support.stock import bits, run_stock
from tests.verifier.edits import edited_programs, failures, is_proved, one_thread

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="a wrong file may abort the runtime")


def plain(seed):
    original, calls = random_program(seed)
    good = snugfit.plan(original, max_file_growth="1000%").to_bytes() if seed % 2 else original
    expected = bits(run_stock(original, calls))
    return original, good, lambda program: bits(run_stock(program, calls)) == expected


def cut(seed):
    original, calls = random_network(seed)
    return original, cut_at_random(original, seed)[0], lambda program: worst_error(program, original, calls) <= 1e-5


@pytest.mark.parametrize("seed", seeds(8))
@pytest.mark.parametrize("make", [plain, cut])
def test_what_is_proved_after_an_edit_runs_and_gives_the_same_outputs(make, seed):
    original, good, agrees = make(seed)
    edited = list(edited_programs(good, random.Random(seed), rounds=3))
    proved = [(edit, program) for edit, program in edited if is_proved(program, original)]
    assert len(proved) < len(edited)
    with one_thread():
        assert not failures(proved, agrees)
