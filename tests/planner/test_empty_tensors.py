"""A kernel that leaves its result unwritten is not taken to write it, and no size of 0 stops the search."""

import pytest
import torch

import snugfit
from tests.support.builder import Builder, floats
from tests.support.export import Function, export
from tests.support.stock import bits, plan_and_compare, run_stock

UNWRITTEN = {
    "mm": lambda b: b.op("mm.out", b.input([4, 0]), b.input([0, 4]), out=[4, 4]),
    "bmm": lambda b: b.op("bmm.out", b.input([1, 4, 0]), b.input([1, 0, 4]), out=[1, 4, 4]),
    "linear": lambda b: b.op("linear.out", b.input([4, 0]), b.input([4, 0]), None, out=[4, 4]),
    "empty": lambda b: b.op("empty.out", [4, 4], None, out=[4, 4]),
}


def beside_other_work(make):
    """In the original, the result has bytes of its own, which stay zero."""
    b = Builder(reuse=False)
    x = b.op("flip.out", b.op("flip.out", b.input([4, 4]), [0]), [1])
    unwritten = make(b)
    return b, b.build(b.op("add.out", unwritten, x, 1))


@pytest.mark.parametrize("smallest", [False, True])
@pytest.mark.parametrize("operator", UNWRITTEN)
def test_an_unwritten_result_keeps_what_it_held(operator, smallest):
    b, program = beside_other_work(UNWRITTEN[operator])
    calls = [tuple(torch.from_numpy(floats(*x.shape, seed=seed)) for x in b.inputs) for seed in range(3)]
    plan_and_compare(program, calls, smallest=smallest)


def test_several_results_that_may_stay_unwritten():
    b = Builder()
    outs = b.op_many("var_mean.correction_out", b.input([3, 0]), [1], None, False, outs=[[3], [3]])
    plan_and_compare(b.build(*outs), [(torch.ones(3, 0),)])


def test_a_dynamic_inner_size_may_be_zero():
    def product(b):
        return b.op("mm.out", b.input([4, 3], dynamic=True), b.input([3, 4], dynamic=True), out=[4, 4], dynamic=False)

    _, program = beside_other_work(product)
    x = torch.from_numpy(floats(4, 4))
    plan_and_compare(program, [(x, x[:, :inner].contiguous(), x[:inner]) for inner in (0, 0, 3, 0)])


def test_a_plan_that_takes_the_result_for_written_is_rejected():
    def program(reuse):
        b = Builder(reuse=reuse)
        x = b.op("flip.out", b.op("flip.out", b.input([4, 4]), [0]), [1])
        return b.build(b.op("add.out", UNWRITTEN["mm"](b), x, 1))

    calls = [(torch.ones(4, 4), torch.ones(4, 0), torch.ones(0, 4))] * 2
    assert bits(run_stock(program(True), calls)) != bits(run_stock(program(False), calls))
    assert not snugfit.verify(program(True), against=program(False)).ok


@pytest.mark.parametrize("by_plug_in", [False, True])
def test_exported_slices_of_nothing(by_plug_in):
    def model(_, x):
        nothing = x[:, :, :0]
        joined = torch.cat([nothing.exp(), x.sin().cos(), nothing], 2) + nothing.sum(2, keepdim=True)
        return joined + torch.bmm(nothing, x[:, :0, :]), nothing * 2

    calls = [(torch.from_numpy(floats(2, 64, 64, seed=seed)),) for seed in range(3)]
    config = {"memory_planning_pass": snugfit.export.Planner()} if by_plug_in else {}
    program = export(Function(model), calls[0], **config)
    smallest = snugfit.plan(program, smallest=True, max_file_growth="1000%")
    assert not smallest.warnings
    torch.testing.assert_close(run_stock(smallest.to_bytes(), calls), run_stock(program, calls))
    if by_plug_in:
        torch.testing.assert_close(run_stock(program, calls), [list(model(None, *call)) for call in calls])
