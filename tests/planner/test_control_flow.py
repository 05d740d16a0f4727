"""Branches, loops and dynamic shapes from the stock exporter, and the faults that it has in them."""

import pytest
import torch
from functorch.experimental.control_flow import map as map_rows
from torch import cond
from torch._higher_order_ops.scan import scan

import snugfit
from snugfit.errors import ProofError
from tests.support.export import Function, export
from tests.support.programs import operators_of
from tests.support.stock import bits, plan_and_compare, run_stock


def draws(*shape):
    """Inputs that take every pair of branches on `x.sum() > 0` and `x[0].sum() > 0`."""
    generator = torch.Generator().manual_seed(0)
    calls = []
    for whole, first in ((1, 1), (1, -1), (-1, 1), (-1, -1), (1, 1)):
        x = torch.rand(*shape, generator=generator) + whole * 3
        x[0] = x[0].abs() * first / 8
        calls.append((x,))
    return calls


def outer(x):
    return x.sum() > 0


def inner(x):
    return x[0].sum() > 0


def pick(x, test=inner):
    return cond(test(x), lambda x: x.sin() + 1, lambda x: x.cos() * 2, (x,))


def several_results(_, x):
    a, b = cond(outer(x), lambda x: (x.sin(), x.sum(0)), lambda x: (x * 2, x.amax(0)), (x,))
    return a + b, b


def nested(_, x):
    return cond(outer(x), lambda x: pick(x).tanh(), lambda x: pick(x + 1), (x,)) - x


def constant_arm(self, x):
    return cond(outer(x), lambda x: self.weight.clone(), lambda x: x + self.weight.t(), (x,)) * x


def operand_arms(_, x):
    y = x.exp()
    return cond(outer(x), lambda x, y: x.clone(), lambda x, y: y.clone(), (x, y)), y.sin()


def state_from_branch(self, x):
    self.weight.copy_(cond(outer(x), lambda x, w: x + w, lambda x, w: w.t().contiguous(), (x, self.weight)))
    return self.weight + 1


def scanned(_, x):
    def step(carry, row):
        return ((carry[0] + row).tanh(), carry[0] * carry[1]), (carry[1] - row, row.sum())

    (a, b), (rows, sums) = scan(step, (x[0].clone(), torch.ones(4)), x)
    return a + b, rows.relu(), sums


def branch_in_scan(_, x):
    return scan(lambda carry, row: (pick(carry + row, outer), carry.clone()), torch.zeros(4), x)


SOUND = {
    "several results": several_results,
    "nested": nested,
    "constant arm": constant_arm,
    "operand arms": operand_arms,
    "state from a branch": state_from_branch,
    "map in branch": lambda _, x: cond(outer(x), lambda x: map_rows(torch.sin, x) + 1, lambda x: x * 2, (x,)),
    "map in map": lambda _, x: map_rows(lambda row, x: map_rows(lambda a, b: a * b, x, row).sum(0), x, x * 2),
    "scan": scanned,
    "branch in scan": branch_in_scan,
}


def two_results(_, x):
    return pick(x, outer) - pick(x.flip(1))


def two_results_nested(_, x):
    return cond(outer(x), lambda x: pick(x) - pick(x * 2), lambda x: x.neg(), (x,))


def result_into_branch(_, x):
    return cond(inner(x), lambda y: y.flip(0).exp() + y, lambda y: y + y.t(), (pick(x, outer),))


def result_across_map(_, x):
    y = pick(x)
    return map_rows(lambda row: row.sin() * row, x) + y


def view_in_branch(_, x):
    return cond(outer(x), lambda x: pick(x).view(-1) + 1, lambda x: (x.sin() * x.cos() + x.exp()).flatten() * 2, (x,))


FAULTY = {
    "two live results": (two_results, "cond-overwrite"),
    "two live results in a branch": (two_results_nested, "cond-overwrite"),
    "result read by a branch": (result_into_branch, "cond-overwrite"),
    "result live across a map": (result_across_map, "cond-overwrite"),
    "view in a branch": (view_in_branch, "cond-view"),
    "view in a map": (lambda _, x: map_rows(lambda row: pick(row, outer).view(2, 2) + 1, x), "cond-view"),
    "view into a map": (lambda _, x: map_rows(torch.sin, pick(x).view(2, 8)), "cond-view"),
}


def module_of(function):
    return Function(function, weight=torch.arange(16.0).view(4, 4))


def assert_matches_eager(program, module, calls):
    for (x,), outputs in zip(calls, run_stock(program, calls), strict=True):
        torch.testing.assert_close(outputs, torch.utils._pytree.tree_leaves(module(x)))


@pytest.mark.parametrize("name", SOUND)
def test_sound_programs_raise_no_alarm_and_keep_their_bits(name):
    calls = draws(4, 4)
    program = export(module_of(SOUND[name]), calls[0])
    assert snugfit.verify(program).verdict == "sound"
    result = plan_and_compare(program, calls)
    assert not result.repairs
    assert result.after.ram < result.before.ram
    assert not plan_and_compare(result.to_bytes(), calls).repairs
    assert not plan_and_compare(plan_and_compare(program, calls, offsets_only=True).to_bytes(), calls).repairs


@pytest.mark.parametrize("name", FAULTY)
def test_exporter_faults_are_found_and_repaired(name):
    (function, kind), calls = FAULTY[name], draws(4, 4)
    program = export(module_of(function), calls[0])
    with pytest.raises(AssertionError):
        assert_matches_eager(program, module_of(function), calls)
    assert kind in {error.kind for error in snugfit.verify(program).errors}

    result = snugfit.plan(program)
    assert result.repairs
    assert not result.warnings
    assert_matches_eager(result.to_bytes(), module_of(function), calls)
    proof = snugfit.verify(result.to_bytes(), against=program)
    assert proof.ok
    assert kind in {finding.kind for finding in proof.corrected}
    assert not snugfit.verify(program, against=program).ok
    assert not plan_and_compare(result.to_bytes(), calls).repairs

    if kind == "cond-view":
        with pytest.raises(ProofError, match="offsets alone"):
            snugfit.plan(program, offsets_only=True)
    else:
        assert bits(run_stock(snugfit.plan(program, offsets_only=True).to_bytes(), calls)) == bits(
            run_stock(result.to_bytes(), calls)
        )


def test_dynamic_shapes_with_scalars_in_lists():
    def function(_, x, y):
        rows = x.shape[0]
        flat = (x + y).relu().view(rows * 2, 2).tanh()
        joined = torch.cat([flat, torch.full((rows + 1, 2), 0.5)])[1 : rows + 2]
        return joined.unsqueeze(0).softmax(-1), y.expand(rows, 4) * x, rows * 3

    calls = [(torch.randn(rows, 4), torch.randn(1, 4)) for rows in (5, 2, 9, 3)]
    shapes = {"inputs": ({0: torch.export.Dim("rows", min=2, max=9)}, None)}
    program = export(Function(function), calls[0], dynamic_shapes=shapes)
    assert {"et_view", "sym_size"} <= set(operators_of(program))
    result = plan_and_compare(program, calls)
    assert result.after.arenas < result.before.arenas


def test_a_dynamic_branch_result_and_its_view():
    def function(_, x):
        y = pick(x, outer)
        return y.view(-1).exp(), y

    calls = [(x[:rows].clone(),) for (x,), rows in zip(draws(6, 7), (5, 2, 6, 3, 4), strict=True)]
    shapes = {"inputs": ({0: torch.export.Dim("rows", min=2, max=6)},)}
    assert not plan_and_compare(export(Function(function), calls[0], dynamic_shapes=shapes), calls).repairs


def test_sizes_that_depend_on_data():
    def function(_, x, count):
        n = count.item()
        torch._check(n >= 1)
        torch._check(n <= 4)
        return x.exp().narrow(0, 0, n).sum(0), x.sin()[n - 1] + 1

    calls = [(torch.randn(4, 4), torch.tensor(count)) for count in (2, 4, 1)]
    plan_and_compare(export(Function(function), calls[0]), calls)
