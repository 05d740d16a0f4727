"""A view in a loop that the exporter left on bytes that nothing fills."""

import pytest
import torch

import snugfit
from tests.support.builder import Builder, floats
from tests.support.random_programs import random_program, seeds
from tests.support.stock import bits, run_stock

CALLS = [(torch.from_numpy(floats(4, 4, seed=seed)),) for seed in range(2)]


def mapped(operand):
    b = Builder(reuse=False)
    x = b.input([4, 4])
    other = operand(b, x)
    return b, b.map(lambda row: b.op("mul.out", row, other), x), other


def test_it_is_warned_of_and_planning_keeps_its_bits():
    b, rows, view = mapped(lambda b, _: b.tensor([4], at=0))
    program = b.build(rows)
    verification = snugfit.verify(program)
    assert [(found.kind, found.values) for found in verification.warnings] == [("loop-view", (view,))]
    assert verification.ok
    planned = snugfit.plan(program)
    assert "remove_view_copy=False" in planned.warnings[0]
    assert bits(run_stock(planned.to_bytes(), CALLS)) == bits(run_stock(program, CALLS))


@pytest.mark.parametrize(
    "operand",
    [
        lambda b, x: b.view(x, [4], offset=16),
        lambda b, x: b.view(b.op("sin.out", x), [4]),
        lambda b, _: b.view(b.state([2, 2], name="named", at=0), [4]),
        lambda b, _: b.view(b.state([2, 2], initial=floats(2, 2), at=0), [4]),
        lambda b, _: b.state([4], at=1024),
    ],
)
def test_a_view_of_something_is_not(operand):
    b, rows, _ = mapped(operand)
    assert not snugfit.verify(b.build(rows)).warnings


def test_nor_is_state_that_is_written_after_the_loop():
    b, rows, state = mapped(lambda b, _: b.state([4], at=0))
    b.assign(state, b.op("add.out", state, b.constant(floats(4)), 1))
    program = b.build(rows)
    assert not snugfit.verify(program).warnings
    assert not snugfit.verify(snugfit.plan(program).to_bytes()).warnings


@pytest.mark.parametrize("seed", seeds(10))
def test_nor_is_anything_in_a_planned_program(seed):
    assert not snugfit.verify(snugfit.plan(random_program(seed)[0]).to_bytes()).warnings
