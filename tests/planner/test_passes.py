"""Each pass and option, on the smallest program that shows it."""

import os
import struct
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import snugfit
from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.planner.options import PASSES
from tests.support.builder import Builder, Data, floats
from tests.support.programs import calls_of, method_of, operators_of, overlap, tensors_of
from tests.support.random_programs import random_program
from tests.support.stock import plan_and_compare

CALLS = [(torch.from_numpy(floats(16, 16, seed=seed)),) for seed in range(3)]
KIB = 1024  # one such tensor


def work_for_every_pass():
    b = Builder()
    x, total = b.input([16, 16]), b.state([16, 16])
    wide = [b.op("repeat.out", x, [rows, 1], out=[16 * rows, 16]) for rows in (4, 5)]
    sums = [b.op("sum.IntList_out", b.op("sin.out", tensor), [0], False, None, out=[16]) for tensor in wide]
    b.op("cos.out", x)
    product = b.op("mm.out", b.op("clone.out", x, None), b.op("permute_copy.out", b.constant(floats(16, 16)), [1, 0]))
    b.assign(total, b.op("add.out", total, product, 1))
    return b.build(b.op("mul.out", total, b.op("mul.out", *sums)))


# The other two need a delegate or a dynamic shape: see test_xnnpack.py and test_dynamic.py.
@pytest.mark.parametrize("name", [name for name in PASSES if name not in ("delegates", "sizes")])
def test_each_pass_saves_something_and_can_be_switched_off(name):
    program = work_for_every_pass()
    full, without = plan_and_compare(program, CALLS), plan_and_compare(program, CALLS, skip=name)
    assert full.after.ram < without.after.ram
    assert name in {saving.name for saving in full.savings} - {saving.name for saving in without.savings}
    if removed := {"fold": "permute_copy", "dead": "cos", "state": "copy_", "alias": "clone"}.get(name):
        assert set(operators_of(without)) - set(operators_of(full)) == {removed}


def test_the_producers_of_a_cat_write_into_it_and_its_unwritten_part_is_free():
    b = Builder()
    x = b.input([16, 16])
    skip = b.op("flip.out", x, [0])
    deep = b.op("sum.IntList_out", b.op("repeat.out", skip, [2, 1], out=[32, 16]), [0], True, None, out=[1, 16])
    joined = b.op("cat.out", [skip, b.op("repeat.out", deep, [32, 1], out=[32, 16])], 0, out=[48, 16])
    result = plan_and_compare(b.build(b.op("sum.IntList_out", joined, [0], False, None, out=[16])), CALLS)
    assert "cat" not in operators_of(result)
    assert result.after.arenas == result.arena_bound == 3 * KIB + 64


def test_offsets_only_changes_nothing_else():
    program = work_for_every_pass()
    result = plan_and_compare(program, CALLS, offsets_only=True)
    old, new = method_of(program), method_of(result)
    assert (new.chains, new.operators, new.inputs, new.outputs) == (old.chains, old.operators, old.inputs, old.outputs)
    unplaced = [[replace(v, allocation=None) if isinstance(v, p.Tensor) else v for v in m.values] for m in (old, new)]
    assert unplaced[0] == unplaced[1]
    assert result.after.arenas < result.before.arenas


def writes_over_input(program):
    method = method_of(program)
    return any(overlap(args[-1], method.values[method.inputs[0]]) for _, args in calls_of(program))


def test_keep_inputs_says_what_it_cost():
    b = Builder()
    program = b.build(b.op("neg.out", b.op("sin.out", b.op("clone.out", b.input([16, 16]), None))))
    free, kept = plan_and_compare(program, CALLS), plan_and_compare(program, CALLS, keep_inputs=True)
    assert writes_over_input(free)
    assert not writes_over_input(kept)
    assert kept.keep_inputs_cost == kept.after.arenas - free.after.arenas == KIB
    for options in ({}, {"offsets_only": True}):
        assert not writes_over_input(plan_and_compare(program, CALLS, keep_inputs=True, **options))
    assert not writes_over_input(plan_and_compare(free.to_bytes(), CALLS, keep_inputs=True))


def test_keep_inputs_refuses_an_earlier_plan_that_it_cannot_undo():
    b = Builder()
    copy = b.op("clone.out", b.input([16, 16]), None)
    b.emit("index_put_", copy, b.optional([b.constant([3])]), b.constant(floats(1, 16)), False, copy)
    program = b.build(b.op("flip.out", copy, [0]))
    assert not writes_over_input(plan_and_compare(program, CALLS, keep_inputs=True))
    with pytest.raises(UnsupportedError, match="writes over an input"):
        snugfit.plan(plan_and_compare(program, CALLS).to_bytes(), keep_inputs=True)


def test_new_operators_are_named_and_can_be_forbidden():
    program = work_for_every_pass()
    assert not snugfit.plan(program, new_operators=False).new_operators
    assert snugfit.plan(program, device="cuda:0").new_operators == ("et_copy::_d2h_copy.out", "et_copy::_h2d_copy.out")
    with pytest.raises(UnsupportedError, match="_h2d_copy"):
        snugfit.plan(program, device="cuda:0", new_operators=False)


def test_equal_values_are_shared_and_doubles_compared_by_their_bits():
    b, nans = Builder(), [struct.unpack("<d", struct.pack("<Q", 0x7FF8 << 48 | n << 40))[0] for n in (0, 1)]
    x = b.input([16, 16])
    factors = [0.0, -0.0, 1.0, 1, True, *nans] * 2
    result = plan_and_compare(b.build(*(b.op("mul.Scalar_out", x, factor) for factor in factors)), CALLS)
    assert sum(not isinstance(value, p.Tensor) for value in method_of(result).values) == len(factors) // 2


def test_values_with_an_identity_are_never_shared():
    """Each comes twice with the same description, and the two would behave differently as one."""
    b = Builder()
    x, y = (b.input([6, 2], dynamic=True, planned=False) for _ in range(2))
    rows = [b.prim("sym_size.int", tensor, 0) for tensor in (x, y)]
    views = [b.et_view(tensor, [count, 1, 2], [6, 1, 2]) for tensor, count in zip((x, y), rows, strict=True)]
    sums = [
        b.op("sum.IntList_out", b.op("sin.out", view), [0], False, None, out=[1, 2], dynamic=False) for view in views
    ]
    flag = b.op("gt.Scalar_out", b.op("sum.IntList_out", sums[0], [], False, None, out=[]), 0, dtype="bool")
    picks = b.cond(flag, lambda: [b.op("neg.out", t) for t in sums], lambda: [b.op("exp.out", t) for t in sums])
    named = [b.state([1, 2], name=name) for name in ("first", "second")]
    outs = [b.op("add.out", pick, state, 1, planned=False) for pick, state in zip(picks, named, strict=True)]
    calls = [(sign * torch.rand(first, 2), torch.rand(7 - first, 2)) for first, sign in ((2, 1), (6, -1))]
    result = plan_and_compare(b.build(*outs, *rows), calls)

    method = method_of(result)
    steps = method.chains[0].instructions
    by_name = {
        name: [
            step.args
            for step in steps
            if type(step) is p.KernelCall and method.operators[step.operator].name.endswith(name)
        ]
        for name in ("sym_size", "et_view", "sin")
    }
    pairs = [[args[-1] for args in calls] for calls in by_name.values()]
    pairs += [[args[1] for args in by_name["et_view"]], method.inputs, method.outputs[:2]]
    pairs.append({step.destination for step in steps if isinstance(step, p.Move)})
    assert all(len(set(pair)) == 2 for pair in pairs)
    assert {tensor.name for tensor in tensors_of(result)} == {None, "first", "second"}


def test_an_output_is_not_shared_with_an_equal_tensor():
    b = Builder()
    result = plan_and_compare(b.build(b.op("neg.out", b.op("sin.out", b.input([16, 16])))), CALLS)
    method = method_of(result)
    assert len(set(tensors_of(result))) == 1
    assert len({*method.inputs, *method.outputs, method.chains[0].instructions[0].args[-1]}) == 3


def test_the_bytes_do_not_depend_on_hashes_or_addresses(tmp_path):
    for seed in range(12):
        (tmp_path / f"{seed}.pte").write_bytes(random_program(seed)[0])
    script = """if True:
        import hashlib, pathlib, snugfit
        for path in sorted(pathlib.Path().glob("*.pte")):
            for options in ({}, {"device": "cuda:0"}):
                print(hashlib.sha256(snugfit.plan(path, **options).to_bytes()).hexdigest())
    """
    printed = [
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | extra).split()
        for extra in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2", "PYTHONMALLOC": "malloc"})
    ]
    assert len(printed[0]) == 24
    assert printed[0] == printed[1]


def test_shared_state_is_still_known_when_one_method_only_writes_it_and_another_returns_it():
    data = Data()
    setter, getter = Builder("set", data=data), Builder("get", data=data)
    x = setter.input([16, 16])
    setter.assign(setter.state([16, 16], arena=2), setter.op("sin.out", x))
    program = data.encode([setter.method(setter.op("neg.out", x)), getter.method(getter.state([16, 16], arena=2))])
    calls = [call for inputs in CALLS for call in (("set", inputs), ("get", ()))]
    result = plan_and_compare(program, calls)
    assert "copy_" not in operators_of(result, "set")
    plan_and_compare(result.to_bytes(), calls)
