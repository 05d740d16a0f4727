"""Whatever is still proved after an edit of a delegated file has the same outputs. Set SNUGFIT_SEEDS to try more."""

import os
import random

import pytest

import snugfit
from tests.cutting.forcing import cut_at_random, worst_error
from tests.support.random_programs import seeds
from tests.support.stock import bits, run_stock
from tests.verifier.edits import failures, is_proved, one_thread
from tests.verifier.xnn_edits import FAMILIES, edited_programs, graphs_of, network

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="a wrong file may abort the runtime")


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("family", FAMILIES)
def test_what_is_proved_after_an_edit_runs_and_gives_the_same_outputs(family, seed):
    draw = random.Random(f"{family} {seed}")
    original, calls = network(family, draw)
    good = cut_at_random(original, seed)[0]
    proof = snugfit.verify(good, against=original)
    assert proof.ok, proof.errors
    assert len(graphs_of(good)) > 1
    assert proof.bit_exact or family in ("float", "tokens", "dynamic")  # their float products are cut
    expected = bits(run_stock(original, calls))

    def agrees(program):
        if proof.bit_exact:
            return bits(run_stock(program, calls)) == expected
        return worst_error(program, original, calls) <= 1e-5

    edited = list(edited_programs(good, draw, rounds=1))
    proved = [(edit, program) for edit, program in edited if is_proved(program, original)]
    assert len(proved) < len(edited)
    with one_thread():
        assert not [edit for edit, _ in failures([("none", good), *proved], agrees)]
