"""Pairs of files that are nearly the same, and what the proof says of each."""

from dataclasses import replace

import pytest
import torch

import snugfit
from snugfit.formats import program as p
from tests.support.builder import Builder, Data, floats
from tests.support.programs import method_of, with_instructions, with_value
from tests.support.stock import bits, run_stock

X = torch.from_numpy(floats(4, 4))


def verdict(make):
    """Of `make(True)` against `make(False)`."""
    original = make(False)
    assert snugfit.verify(original, against=original).ok
    return snugfit.verify(make(True), against=original).verdict


def really_differ(make, calls):
    return bits(run_stock(make(True), calls)) != bits(run_stock(make(False), calls))


def test_a_difference_names_the_instruction_the_tensor_and_the_bytes():
    b = Builder(reuse=False)
    x = b.input([4, 4], at=0)
    first, second = b.op("sin.out", x, at=64), b.op("exp.out", x, at=128)
    original = b.build(b.op("sub.out", first, second, 1, at=256))
    proof = snugfit.verify(with_value(original, second, allocation=p.Allocation(1, 112)), against=original)
    [error] = proof.errors
    assert (proof.ok, proof.verdict, error.instruction, error.values) == (False, "differs", 2, (first,))
    for words in ("instruction 2 (aten::sub.out)", "bytes 112 to 128 of arena 1", "instruction 1 (aten::exp.out)"):
        assert words in error.message


def test_what_may_be_equal_by_algebra_is_only_unproven():
    def doubled(changed):
        b = Builder()
        x = b.input([4])
        return b.build(b.op("add.out", x, x, 1) if changed else b.op("mul.Scalar_out", x, 2))

    def commuted(changed):
        b = Builder()
        return b.build(b.op("mul.out", *[b.input([4]), b.input([4])][:: -1 if changed else 1]))

    assert verdict(doubled) == verdict(commuted) == "unproven"


def test_a_wrong_fold_differs_and_an_inexact_one_is_unproven():
    def fold(operator, arguments, folded):
        def make(changed):
            b = Builder()
            weight = b.constant(folded) if changed else b.op(operator, b.constant(X.numpy()), *arguments)
            return b.build(b.op("mul.out", b.input([4, 4]), weight))

        return verdict(make)

    assert fold("permute_copy.out", [[1, 0]], X.t().numpy()) == "equal"
    assert fold("permute_copy.out", [[1, 0]], X.numpy()) == "differs"
    assert fold("sin.out", [], X.sin().numpy()) == "unproven"


@pytest.mark.parametrize("change", ["initial", "update", "name", "overlaid"])
def test_state(change):
    def make(changed):
        b, is_ = Builder(), change if changed else None
        total = b.state([4], initial=[0, 0, 0, is_ == "initial"], name="other" if is_ == "name" else "total", at=0)
        x = b.input([4], at=0 if is_ == "overlaid" else None)
        out = b.op("mul.out", total, x)
        b.assign(total, b.op("add.out", total, x, 2 if is_ == "update" else 1))  # only the next call shows it
        return b.build(out)

    assert verdict(make) == "differs"


@pytest.mark.parametrize("change", ["shape", "unplanned", "count", "borrowed input"])
def test_the_interface(change):
    def make(changed):
        b, is_ = Builder(), change if changed else None
        x = b.input([4, 4], planned=False)
        out = b.op("sin.out", x, planned=is_ != "unplanned")
        if is_ == "borrowed input":
            b.assign(x, out)
        return b.build(b.view(out, [16]) if is_ == "shape" else out, *[out] * (is_ == "count"))

    assert verdict(make) == ("unproven" if change == "borrowed input" else "differs")


@pytest.mark.parametrize("change", ["order", "blob", "dropped"])
def test_delegates_may_have_hidden_state(change):
    def make(changed):
        b, is_ = Builder(reuse=False), change if changed else None
        x, y = b.input([4]), b.input([4])
        b.delegate("Mystery", [x], [[4]], blob=b"other" if is_ == "blob" else b"first")
        [out] = b.delegate("Mystery", [y], [[4]])
        b.instructions = b.instructions[::-1] if is_ == "order" else b.instructions[is_ == "dropped" :]
        return b.build(out)

    assert verdict(make) in ("differs", "unproven")


def test_a_move_from_the_same_bytes_in_another_shape():
    def make(changed):
        b = Builder(reuse=False)
        y = b.op("sin.out", b.input([4, 4]))
        result, other = b.like(y), b.view(y, [2, 8])
        b.instructions.append(p.Move(int(other if changed else y), int(result)))
        return b.build(result)

    assert really_differ(make, [(X,)])
    assert verdict(make) == "unproven"


def test_a_view_that_is_pointed_elsewhere_after_it_was_moved():
    def make(changed):
        b = Builder(reuse=False)
        x = b.input([4, 4])
        view, result, other = b.et_view(b.op("sin.out", x), [16], [16]), b.tensor([16]), b.op("exp.out", x)
        b.instructions.append(p.Move(int(view), int(result)))
        if changed:
            b.emit("executorch_prim::et_view.default", other, [16], view)
        return b.build(b.op("neg.out", result))

    assert really_differ(make, [(X,)])
    assert verdict(make) == "unproven"


def test_a_move_that_replaces_a_list():
    def make(changed):
        b = Builder()
        dims, other = b.literal([0]), b.literal([1])
        b.instructions += [p.Move(int(other), int(dims))] * changed
        return b.build(b.op("flip.out", b.input([4, 4]), dims))

    assert really_differ(make, [(X,)])
    assert verdict(make) == "unproven"


def test_a_free_that_the_next_call_would_trip_over():
    b = Builder()
    middle = b.op("sin.out", b.input([4]))
    original = b.build(b.op("flip.out", middle, [0]))
    freed = with_instructions(original, [*method_of(original).chains[0].instructions, p.Free(int(middle))])
    assert snugfit.verify(freed, against=original).verdict == "unproven"


def test_an_assignment_fills_the_shape_that_an_earlier_call_left():
    def make(changed):
        b = Builder(reuse=False)
        x = b.input([4, 4], dynamic=True)
        out = b.like(x) if changed else b.op("sin.out", x)
        b.assign(out, b.constant(floats(4)))
        return b.build(out)

    assert really_differ(make, [(X[:2],)])
    assert verdict(make) != "equal"


@pytest.mark.parametrize(
    ("operator", "good", "bad", "shape"),
    [
        ("view_copy.out", [[2, -1]], [[4, -1]], [2, 8]),
        ("unsqueeze_copy.out", [0], [1], [1, 4, 4]),
        ("expand_copy.out", [[1, 4, 4], False], [[2, 4, 4], False], [1, 4, 4]),
        ("slice_copy.Tensor_out", [0, 0, 0, 1], [0, 0, 1, 1], [0, 4]),
        ("dim_order_ops::_clone_dim_order.out", [False, None], [True, None], [4, 4]),
        ("et_view", [[16]], [[15]], [16]),
    ],
)
def test_a_copy_whose_kernel_would_refuse_its_arguments(operator, good, bad, shape):
    def make(changed):
        b, arguments = Builder(), bad if changed else good
        x = b.input([4, 4])
        copy = b.et_view(x, *arguments, shape) if operator == "et_view" else b.op(operator, x, *arguments, out=shape)
        return b.build(b.op("neg.out", copy))

    run_stock(make(False), [(X,)])
    with pytest.raises(RuntimeError):
        run_stock(make(True), [(X,)])
    assert "arguments" in {error.kind for error in snugfit.verify(make(True), against=make(False)).errors}


def test_a_call_that_nothing_needs_may_still_fail():
    def make(changed):
        b = Builder()
        x = b.input([4, 4])
        b.op("index_select.out", x, 0, b.constant([9 if changed else 3]), out=[1, 4])
        return b.build(b.op("sin.out", x))

    with pytest.raises(RuntimeError):
        run_stock(make(True), [(X,)])
    assert verdict(make) == "unproven"


def test_a_method_without_state_may_not_borrow_the_arena_that_others_share():
    def make(changed):
        data, methods = Data(), []
        for name in ("first", "second"):
            b = Builder(name, data=data)
            total = b.state([4, 4], arena=2)
            b.assign(total, b.op("add.out", total, b.input([4, 4]), 1))
            methods.append(b.method(b.op("neg.out", total)))
        b = Builder("other", data=data)
        methods.append(b.method(b.op("neg.out", b.op("sin.out", b.input([4, 4]), arena=1 + changed))))
        return data.encode(methods)

    assert really_differ(make, [(name, (X,)) for name in ("first", "other", "second")])
    assert verdict(make) == "differs"


def test_a_training_program_must_hand_out_its_weights_and_not_a_copy():
    def make(changed):
        b = Builder()
        weights = b.state([4], initial=floats(4))
        loss = b.op("mul.out", b.input([4]), weights)
        handed = b.op("clone.out", weights, None) if changed else weights
        method = b.method(loss, handed)
        return b.data.encode([method, replace(Builder().method(1), name="__et_training_parameters_index_forward")])

    assert verdict(make) != "equal"
