"""Rewrites of dynamic programs, made without the planner. Each that is refused is right at the bounds."""

import numpy as np
import pytest
import torch

import snugfit
from tests.support.builder import Builder, floats
from tests.support.stock import bits, run_stock


def built(body, *shapes, **options):
    b = Builder()

    def op(name, *args, shape=None, dtype="float32"):
        first = args[0][0] if isinstance(args[0], list) else args[0]
        return b.op(name, *args, out=b.tensor(shape or first.shape, dtype, dynamic=True))

    return b.build(body(b, op, *(b.input(shape, dynamic=True) for shape in shapes), **options))


def verified(body, *shapes, **change):
    return snugfit.verify(built(body, *shapes, **change), against=built(body, *shapes))


def why(result):
    assert not result.ok
    return " ".join(map(str, result.errors))


@pytest.mark.parametrize(("stop", "keeps_all"), [(8, True), (100, True), (7, False)])
def test_a_slice_goes_only_if_it_keeps_everything(stop, keeps_all):
    def body(b, op, x, copies=True):
        return op("neg.out", op("slice_copy.Tensor_out", x, 0, 0, stop, 1) if copies else x)

    assert verified(body, [8, 4], copies=False).ok == keeps_all


def test_a_transpose_of_a_square_is_no_reshape():
    def body(b, op, x, moves=True):
        rows, columns = (b.prim("sym_size.int", x, dim) for dim in (0, 1))
        return op("neg.out", op("permute_copy.out", x, [1, 0]) if moves else b.et_view(x, [columns, rows], x.shape))

    assert "neither a call of the original" in why(verified(body, [8, 8], moves=False))


@pytest.mark.parametrize(
    ("sizes", "problem"), [("n 1 m", None), ("8 1 m", "needs a size"), ("m 1 n", "neither"), ("-1 1 m", "[n, 0]")]
)
def test_a_view_must_have_the_copy_s_sizes_even_when_empty(sizes, problem):
    def body(b, op, x, views=False):
        named = {"n": b.prim("sym_size.int", x, 0), "m": b.prim("sym_size.int", x, 1)}
        listed = [named.get(size) or int(size) for size in sizes.split()]
        y = b.et_view(x, listed, [8, 1, 8]) if views else op("unsqueeze_copy.out", x, 1, shape=[8, 1, 8])
        return op("neg.out", y)

    result = verified(body, [8, 8], views=True)
    assert problem in why(result) if problem else result.ok


@pytest.mark.parametrize("same", [True, False])
def test_a_broadcast_runs_in_place_only_on_an_operand_of_the_result_s_sizes(same):
    def body(b, op, x, y, in_place=False):
        first, second = op("neg.out", x), op("abs.out", x if same else y)
        return b.op("mul.out", first, second, out=b.overlay(first, first.shape, dynamic=True) if in_place else None)

    assert verified(body, [8, 4], [8, 4], in_place=True).ok == same
    assert snugfit.verify(built(body, [8, 4], [8, 4], in_place=True)).ok == same


@pytest.mark.parametrize(("picks_from_all", "fill", "ok"), [(True, 2, True), (True, 3, False), (False, 2, False)])
def test_a_fill_shrinks_only_if_another_operand_has_its_sizes(picks_from_all, fill, ok):
    def body(b, op, x, y, shrinks=False):
        twos = b.constant(np.float32([[fill]])) if shrinks else op("full_like.out", x if picks_from_all else y, 2, None)
        return op("where.self_out", op("gt.Scalar_out", x, 0, dtype="bool"), twos, x)

    assert verified(body, [8, 4], [8, 4], shrinks=True).ok == ok


def heads(b, op, x, cuts=None, axis=-1, restores_shape=True):
    n = b.prim("sym_size.int", x, 0)
    x = b.et_view(x, [n, 4, 4], [4, 4, 4])
    if not cuts:
        return op("_softmax.out", x, axis, False)
    parts = [op("slice_copy.Tensor_out", x, 1, start, stop, 1, shape=[4, stop - start, 4]) for start, stop in cuts]
    joined = op("cat.out", [op("_softmax.out", part, axis, False) for part in parts], 1, shape=x.shape)
    return op("clone.out", b.et_view(joined, [n, 4, 4], x.shape), None) if restores_shape else joined


@pytest.mark.parametrize(
    ("cuts", "ok"),
    [([(0, 1), (1, 4)], True), ([(0, 2), (2, 3), (3, 4)], True), ([(2, 4), (0, 2)], False), ([(0, 2), (1, 3)], False)],
)
def test_pieces_must_join_to_the_whole(cuts, ok):
    result = verified(heads, [4, 16], cuts=cuts)
    assert result.ok == ok
    assert not ok or "forward: the caller gives input 0 as [n, 16], n from 0 to 4" in result.assumptions


def test_a_softmax_is_not_cut_along_its_axis():
    cut = built(heads, [4, 16], cuts=[(0, 2), (2, 4)], axis=1)
    assert "nor a piece" in why(snugfit.verify(cut, against=built(heads, [4, 16], axis=1)))


def test_a_join_of_empty_pieces_loses_its_length():
    original, cut = built(heads, [4, 16]), built(heads, [4, 16], cuts=[(0, 2), (2, 4)], restores_shape=False)
    empty = [(torch.zeros(0, 16),)]
    assert bits(run_stock(cut, empty)) != bits(run_stock(original, empty))
    assert "output 0 is [0, 0, 4]" in why(snugfit.verify(cut, against=original))


def test_a_piece_may_not_take_another_path_at_a_size_of_1():
    def body(b, op, x, cuts=False):
        x = b.et_view(x, [-1, 2], x.shape)
        y, wide = op("abs.out", x), b.constant(floats(3, 1, 1))
        if not cuts:
            return op("slice_copy.Tensor_out", op("div.out", wide, y, shape=[3, 8, 2]), 2, 0, 1, 1, shape=[3, 8, 1])
        return op("div.out", wide, op("slice_copy.Tensor_out", y, 1, 0, 1, 1, shape=[8, 1]), shape=[3, 8, 1])

    assert "another path" in why(verified(body, [8, 2], cuts=True))


@pytest.mark.parametrize(("start", "ok"), [(-1, True), (7, False), (0, False)])
def test_the_last_row_is_not_the_row_at_the_bound(start, ok):
    def body(b, op, x, early=False):
        weight = b.constant(floats(4, 6))
        if early:
            return op("mm.out", op("slice_copy.Tensor_out", x, 0, start, 8, 1, shape=[1, 4]), weight, shape=[1, 6])
        return op("slice_copy.Tensor_out", op("mm.out", x, weight, shape=[8, 6]), 0, -1, None, 1, shape=[1, 6])

    result = verified(body, [8, 4], early=True)
    assert result.ok == ok
    assert not ok or result.rounding == ("aten::mm.out",)


def bounded(rows, room):
    def body(b, op, x):
        doubled = op("cat.out", [x, op("neg.out", x)], 0, shape=[room, 4])
        return op("relu.out", doubled, shape=[2 * rows, 4])

    return built(body, [rows, 4])


def test_a_lowered_bound_is_equal_on_the_inputs_that_are_left():
    result = snugfit.verify(bounded(5, 10), against=bounded(8, 16))
    assert result.verdict == "equal"
    assert result.narrowed == ("forward: input 0 is at most float32[5, 4], where the original takes [8, 4]",)


def test_a_bound_that_is_raised_or_too_small_is_refused():
    assert snugfit.verify(bounded(8, 16), against=bounded(5, 10)).verdict == "differs"
    assert "may not fit in float32[9, 4]" in why(snugfit.verify(bounded(5, 9), against=bounded(8, 16)))
    assert "may not fit" in why(snugfit.verify(bounded(8, 15), against=bounded(8, 16)))


@pytest.mark.parametrize("swapped", [False, True])
def test_state_is_followed_beside_dynamic_tensors(swapped):
    def body(b, op, x, copies=True):
        states = [b.state([4], initial=np.full(4, start)) for start in (1, 2)][:: 1 if copies else -1]
        first, second = states if copies or swapped else states[::-1]
        y = op("add.out", op("clone.out", x, None) if copies else x, first, 1)
        b.assign(first, b.op("mul.out", first, second))
        return y

    assert verified(body, [8, 4], copies=False).ok != swapped
