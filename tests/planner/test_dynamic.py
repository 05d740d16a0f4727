"""Plans of programs with dynamic shapes, judged on the stock runtime at sizes that grow and shrink."""

import numpy as np
import pytest
import torch

import snugfit
from snugfit.formats.reader import read_program
from tests.support.builder import Builder
from tests.support.stock import plan_and_compare, run_stock
from tests.support.xnn_builder import XnnBuilder

HEADS, TOKENS, WIDTH = 8, 96, 8
SCORES = HEADS * TOKENS * TOKENS * 4


def calls(*shape, lengths=(7, TOKENS, 1, 33)):
    return [(torch.randn([length if size is None else size for size in shape]),) for length in lengths]


def operators(result):
    return {str(operator) for operator in read_program(result.to_bytes()).methods[0].operators}


def attention():
    """With the exporter's guard for rows that are fully masked, its needless expand, and its views."""
    b = Builder()

    def op(name, *args, shape, dtype="float32"):
        return b.op(name, *args, out=b.tensor(shape, dtype, dynamic=True))

    x = b.input([HEADS, TOKENS, WIDTH], dynamic=True)
    n = b.prim("aten::sym_size.int", x, 1)
    x = op("add.out", b.et_view(x, [HEADS, n, WIDTH], x.shape), b.constant(np.float32([1])), 1, shape=x.shape)
    keys = op("permute_copy.out", x, [0, 2, 1], shape=[HEADS, WIDTH, TOKENS])
    square, rows = [1, HEADS, TOKENS, TOKENS], [1, HEADS, TOKENS, 1]
    scores = b.et_view(op("bmm.out", x, keys, shape=square[1:]), [1, HEADS, n, n], square)
    weights = op("_softmax.out", scores, -1, False, shape=square)
    seen = op(
        "any.out", op("gt.Scalar_out", scores, 2.0, shape=square, dtype="bool"), -1, True, shape=rows, dtype="bool"
    )
    zeros = op("full_like.out", weights, 0, None, shape=square)
    weights = op("where.self_out", seen, weights, zeros, shape=square)
    weights = op("expand_copy.out", weights, [1, HEADS, n, n], False, shape=square)
    mixed = op("bmm.out", b.et_view(weights, [HEADS, n, n], square[1:]), x, shape=x.shape)
    mixed = op("unsqueeze_copy.out", mixed, 0, shape=[1, *x.shape])
    return b.build(b.op("neg.out", mixed))


def test_attention_needs_one_tensor_of_scores():
    result = plan_and_compare(attention(), calls(HEADS, None, WIDTH))
    assert result.before.arenas > 3 * SCORES
    assert result.after.arenas < 1.5 * SCORES
    assert not operators(result) & {"aten::expand_copy.out", "aten::unsqueeze_copy.out"}


def test_dynamic_tensors_can_be_left_alone():
    result = plan_and_compare(attention(), calls(HEADS, None, WIDTH), skip="sizes", smallest=True)
    assert result.after.arenas > 2 * SCORES
    assert "aten::expand_copy.out" in operators(result)


def test_attention_is_cut_by_heads():
    program, inputs = attention(), calls(HEADS, None, WIDTH)
    result = snugfit.plan(program, smallest=True, max_file_growth="1MiB")
    assert not result.warnings
    assert result.after.arenas < 0.6 * SCORES
    torch.testing.assert_close(run_stock(result.to_bytes(), inputs), run_stock(program, inputs), rtol=0, atol=1e-5)


def test_a_permute_of_two_dynamic_axes_stays():
    b = Builder()
    x = b.op("relu.out", b.input([16, 16], dynamic=True))
    swapped = b.op("permute_copy.out", x, [1, 0], out=b.like(x))
    result = plan_and_compare(b.build(b.op("neg.out", swapped)), [(torch.randn(3, 16),), (torch.randn(16, 1),)])
    assert "aten::permute_copy.out" in operators(result)


def test_an_operand_that_may_be_broadcast_is_not_overwritten():
    b = Builder()
    x, y = (b.op("relu.out", b.input([64, 4], dynamic=True)) for _ in range(2))
    shapes = [((64, 4), (64, 4)), ((1, 4), (9, 4)), ((9, 4), (1, 4))]
    plan_and_compare(b.build(b.op("mul.out", x, y)), [tuple(map(torch.randn, pair)) for pair in shapes])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("delegated", [False, True])
@pytest.mark.parametrize("reader", ["select", "slice"])
def test_only_the_last_row_of_logits_is_computed(reader, delegated, dynamic):
    b, vocabulary = XnnBuilder(), 512
    x = b.input([1, TOKENS, 32], dynamic=dynamic)
    if delegated:
        g = b.graph()
        (logits,) = g.call(g.linear(g.node("Gelu", g.input(x)), vocabulary))
    else:
        n = b.prim("aten::sym_size.int", x, 1) if dynamic else TOKENS
        weight = b.constant(np.random.default_rng(0).standard_normal((32, vocabulary), np.float32) / 8)
        flat = b.op(
            "mm.out",
            b.et_view(x, [n, 32], [TOKENS, 32]) if dynamic else b.view(x, [TOKENS, 32]),
            weight,
            out=b.tensor([TOKENS, vocabulary], dynamic=dynamic),
        )
        whole = [1, TOKENS, vocabulary]
        logits = b.et_view(flat, [1, n, vocabulary], whole) if dynamic else b.view(flat, whole)
    if reader == "select":
        last = b.op("select_copy.int_out", logits, 1, -1, out=b.tensor([1, vocabulary]))
    else:
        last = b.op("slice_copy.Tensor_out", logits, 1, -1, None, 1, out=b.tensor([1, 1, vocabulary]))
    program, inputs = b.build(last), calls(1, None, 32, lengths=(7, TOKENS, 1) if dynamic else (TOKENS,))
    result = snugfit.plan(program, smallest=True)
    assert not result.warnings
    assert result.after.arenas < 1.5 * x.shape[1] * 32 * 4
    assert result.after.instructions < 10
    torch.testing.assert_close(run_stock(result.to_bytes(), inputs), run_stock(program, inputs), rtol=0, atol=1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_slice_with_a_step_costs_no_plan(dynamic):
    b = XnnBuilder()
    x, g = b.input([1, TOKENS, 32], dynamic=dynamic), b.graph()
    (logits,) = g.call(g.linear(g.input(x), 512))
    rows = b.tensor([1, TOKENS // 4, 512], dynamic=dynamic)
    program = b.build(b.op("slice_copy.Tensor_out", logits, 1, 1, None, 4, out=rows))
    inputs = calls(1, None, 32, lengths=(7, TOKENS, 2) if dynamic else (TOKENS,))
    result = snugfit.plan(program, smallest=True)
    assert not result.warnings
    torch.testing.assert_close(run_stock(result.to_bytes(), inputs), run_stock(program, inputs), rtol=0, atol=1e-5)


def test_a_fixed_number_of_last_rows_is_computed_alone():
    b = XnnBuilder()
    g = b.graph()
    (logits,) = g.call(g.linear(g.input(b.input([1, TOKENS, 32], dynamic=True)), 512))
    program = b.build(b.op("slice_copy.Tensor_out", logits, 1, -3, None, 1, out=b.tensor([1, 3, 512])))
    result, inputs = snugfit.plan(program, smallest=True), calls(1, None, 32, lengths=(7, TOKENS, 3))
    assert not result.warnings
    assert result.after.arenas < result.before.arenas / 5
    torch.testing.assert_close(run_stock(result.to_bytes(), inputs), run_stock(program, inputs), rtol=0, atol=1e-5)
