"""Cuts that move traffic into the first bank. Set SNUGFIT_SEEDS to try more random networks."""

import random
from dataclasses import replace

import pytest
import torch

import snugfit
from snugfit import Bank, Pin, Target
from snugfit.planner.planner import Planner
from snugfit.report.plan import plan_text
from tests.cutting.forcing import worst_error
from tests.cutting.networks import random_network
from tests.support.builder import Builder, Data, floats
from tests.support.random_programs import seeds
from tests.support.stock import bits, plan_and_compare, run_stock
from tests.targets.boards import assert_pins_hold, assert_within_banks

BOARD = Target([Bank("tcm", "16KiB"), Bank("sram")], pointer_bits=32)
CALLS = [(torch.from_numpy(floats(256, 16)),)]
ROOMY = {"max_file_growth": "1MiB"}


def widening(b):
    """Each tensor between the input and the output is four times the fast bank."""
    x = b.input([256, 16])
    for seed, width in enumerate((64, 64, 64, 16)):
        x = b.op("relu.out", b.op("mm.out", x, b.constant(floats(x.shape[1], width, seed=seed)), out=[256, width]))
    return b.method(x)


def program(*names):
    data = Data()
    return data.encode([widening(Builder(name, data=data)) for name in names or ["forward"]])


def slow_traffic(result):
    return result.banks[1].traffic


def test_a_plain_plan_hints_at_what_the_goal_then_reaches():
    plain = snugfit.plan(program(), target=BOARD)
    filled = plan_and_compare(program(), CALLS, target=BOARD, fill_fast_bank=True)
    hint, reached = plain.fast_bank, filled.fast_bank
    assert not plain.regions and "--fill-fast-bank" in plan_text(plain, None)
    assert hint.share == reached.share_before < 0.2
    assert 0.8 < hint.share_with_cuts <= reached.share and reached.share_with_cuts is None
    assert reached.added_instructions == filled.after.instructions - plain.after.instructions > 0
    assert slow_traffic(filled) < slow_traffic(plain) / 5
    assert_within_banks(filled.to_bytes(), BOARD)


@pytest.mark.parametrize("size", [None, "1MiB", 16])
def test_a_bank_that_holds_everything_or_nothing_gets_no_hint_and_no_cuts(size):
    target = Target([Bank("tcm", size), Bank("sram")])
    plain, filled = (snugfit.plan(program(), target=target, fill_fast_bank=fill) for fill in (False, True))
    assert plain.fast_bank is None
    assert filled.to_bytes() == plain.to_bytes()
    assert filled.fast_bank.share == filled.fast_bank.share_before == (size != 16)


def test_the_cap_on_the_file_holds_and_its_cost_is_named():
    result = snugfit.plan(program(), target=BOARD, fill_fast_bank=True, max_file_growth=0)
    assert result.after.file <= result.before.file
    [warning] = result.warnings
    allowed = snugfit.plan(program(), target=BOARD, fill_fast_bank=True, max_file_growth=warning.split()[-1])
    assert allowed.fast_bank.share > result.fast_bank.share + 0.5


def test_a_budget_that_needs_cuts_of_its_own_and_pins_hold():
    target = replace(BOARD, pins=[Pin("output:0", "sram")])
    result = plan_and_compare(program(), CALLS, target=target, fill_fast_bank=True, budget=60_000)
    assert result.after.ram <= 60_000 and result.fast_bank.share >= result.fast_bank.share_before
    assert_pins_hold(result.to_bytes(), target)


@pytest.mark.parametrize("share_arenas", [False, True])
def test_several_methods_are_all_cut(share_arenas):
    target, calls = replace(BOARD, share_arenas=share_arenas), [(name, *CALLS) for name in "ab"]
    result = plan_and_compare(program("a", "b"), calls, target=target, fill_fast_bank=True, **ROOMY)
    assert {region.method for region in result.regions} == {"a", "b"} and result.fast_bank.share > 0.7


def test_cuts_that_cannot_be_proved_are_dropped(monkeypatch):
    proofs, prove = iter([None]), Planner._proof
    monkeypatch.setattr(Planner, "_proof", lambda self, file: next(proofs, True) and prove(self, file))
    result = snugfit.plan(program(), target=BOARD, fill_fast_bank=True)
    assert not result.regions and result.fast_bank.share == result.fast_bank.share_before
    assert "could not be proved" in result.warnings[0]
    assert bits(run_stock(result.to_bytes(), CALLS)) == bits(run_stock(program(), CALLS))


@pytest.mark.parametrize("seed", seeds(3))
def test_random_networks_stay_right_and_never_lose_traffic(seed):
    rng, (file, calls) = random.Random(seed), random_network(seed, scale=4)
    size = max(snugfit.plan(file).after.arenas // rng.choice((3, 5, 8)), 256)
    fast = Bank("tcm", size, reserved=[(0, 40)] * rng.randint(0, 1))
    target = Target([fast, Bank("sram")])
    plain, filled = (snugfit.plan(file, target=target, fill_fast_bank=fill, **ROOMY) for fill in (False, True))
    assert not filled.warnings and slow_traffic(filled) <= slow_traffic(plain)
    assert not plain.fast_bank or plain.fast_bank.share_with_cuts <= filled.fast_bank.share
    assert worst_error(filled.to_bytes(), file, calls) <= 1e-5
    assert_within_banks(filled.to_bytes(), target)
