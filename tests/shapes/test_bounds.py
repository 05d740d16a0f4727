"""Lowering an input's bound, judged by the stock runtime."""

import numpy as np
import pytest
import torch

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.narrowing.bounds import lower_bounds
from tests.shapes.trials import run_or_none
from tests.support.builder import Builder, floats
from tests.support.stock import bits, run_stock
from tests.support.xnn_builder import XnnBuilder


def lowered(program, *shapes):
    limits = {("forward", position): shape for position, shape in enumerate(shapes) if shape}
    return encode_program(lower_bounds(read_program(program), limits)).read()


def bounds(program, *refs):
    return [read_program(program).methods[0].values[ref].sizes for ref in refs]


def sample(*shape):
    return torch.from_numpy(floats(*shape))


def attention(*, planned=True, delegated=False):
    """Of [batch, tokens, 4], with a result that grows as the square of the tokens."""
    b = XnnBuilder(reuse=False)
    x = b.input([4, 16, 4], dynamic=True, planned=planned)
    if delegated:
        g = b.graph()
        keys = g.linear(g.input(x), 4)
        (scores,) = g.call(g.node("BatchMatrixMultiply", keys, g.transpose(keys, 0, 2, 1)))
    else:
        keys = b.op("mul.out", x, b.constant(floats(4)))
        scores = b.op("bmm.out", keys, b.op("permute_copy.out", keys, [0, 2, 1], out=[4, 4, 16]), out=[4, 16, 16])
    return b.build(b.op("_softmax.out", scores, -1, False)), scores


@pytest.mark.parametrize("delegated", [False, True])
@pytest.mark.parametrize("planned", [False, True])
def test_smaller_inputs_give_the_same_bits_and_larger_ones_overrun_nothing(planned, delegated):
    program, scores = attention(planned=planned, delegated=delegated)
    new = lowered(program, (3, 6, 4))
    assert bounds(new, scores) == [(3, 6, 6)]
    calls = [(sample(*shape, 4),) for shape in ((2, 3), (3, 6), (1, 1), (3, 5))]
    assert bits(run_stock(new, calls)) == bits(run_stock(program, calls))
    # Of the last two, the input's element count fits and that of the scores does not.
    for shape in ((3, 7), (4, 6), (4, 16), (1, 16), (2, 9)):
        assert run_or_none(new, sample(*shape, 4)) is None
    # The runtime only counts elements, so it takes an input that is larger in one dim if every tensor has room.
    for call in ([(sample(4, 2, 4),)], [(sample(1, 10, 4),)]):
        assert bits(run_stock(new, call)) == bits(run_stock(program, call))


def test_the_dims_that_a_delegate_declares_follow():
    program = read_program(lowered(attention(delegated=True)[0], (4, 5, 4)))
    graph = graph_of(program, program.methods[0].delegates[0])
    assert {value.dims for value in graph.values if not value.data} == {(4, 5, 4), (4, 4, 5), (4, 5, 5)}


def test_the_recorded_bound_changes_nothing():
    program = read_program(attention()[0])
    assert lower_bounds(program, {("forward", 0): (4, 16, 4)}) is program


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({("forward", 0): (4, 17, 4)}, "cannot be raised"),
        ({("forward", 0): (4, 8, 2)}, "dim 2 of input:0 of forward is not dynamic.* dims are: 0, 1"),
        ({("forward", 0): (4, 8)}, "a size for each of its dims"),
        ({("forward", 0): (4, 0, 4)}, "at least 1"),
        ({("forward", 1): (4,)}, "has no input:1"),
        ({("forwards", 0): (4,)}, "did you mean 'forward'"),
    ],
)
def test_what_is_no_lower_bound_is_refused(limits, reason):
    with pytest.raises(InputError, match=reason):
        lower_bounds(read_program(attention()[0]), limits)


def test_inputs_that_share_a_size_follow_or_are_named():
    b = Builder()
    x, mask, doubled, apart = (b.input([1, size], dynamic=True) for size in (16, 16, 32, 16))
    out = b.op("mul.out", b.op("cat.out", [x, b.op("mul.out", x, mask)], 1, out=[1, 32]), doubled)
    program = b.build(out, b.op("relu.out", apart))
    for shapes in ([(1, 5)], [None, None, (1, 10)], [(1, 5), (1, 5), (1, 10)]):
        assert bounds(lowered(program, *shapes), x, mask, doubled, out, apart) == [(1, n) for n in (5, 5, 10, 10, 16)]
    with pytest.raises(InputError, match=r"dim 1 of input:1 of forward goes with dim 1 of input:0 .* 5, not 6"):
        lowered(program, (1, 5), (1, 6))
    with pytest.raises(InputError, match="makes it 10, not 9"):
        lowered(program, None, None, (1, 9))


def test_a_size_at_which_the_program_fails_is_refused():
    b = Builder()
    x = b.input([16], dynamic=True)
    program = b.build(b.et_view(x, [-1, 4], [4, 4]), b.op("select_copy.int_out", x, 0, 7, out=[], dynamic=False))
    assert run_or_none(lowered(program, (8,)), sample(8))
    for size, reason in ((10, r"instruction 0 \(executorch_prim::et_view.default\) do not match"), (4, "too small")):
        with pytest.raises(InputError, match=reason):
            lowered(program, (size,))


def test_sizes_that_depend_on_data_and_the_results_of_loops_follow():
    b = Builder()
    x, position = b.input([16, 2], dynamic=True), b.input([1], "int64")
    start = b.prim("_local_scalar_dense", position)
    end = b.prim("executorch_prim::add.Scalar", start, b.prim("sym_size.int", x, 0))
    rows = b.op("slice_copy.Tensor_out", b.constant(floats(20, 2)), 0, start, end, 1, out=[16, 2], dynamic=True)
    found, stack = b.op("nonzero.out", x, out=[32, 2], dtype="int64"), b.map(lambda row: b.op("neg.out", row), x)
    program = b.build(rows, found, stack)
    new = lowered(program, (3, 2))
    assert bounds(new, rows, found, stack) == [(3, 2), (6, 2), (3, 2)]
    calls = [(sample(count, 2), torch.tensor([at])) for count, at in ((3, 0), (1, 4), (3, 18), (3, -5))]
    assert bits(run_stock(new, calls)) == bits(run_stock(program, calls))


@pytest.mark.parametrize("is_delegate", [False, True])
def test_what_is_not_understood_keeps_room_for_its_results(is_delegate):
    b = Builder()
    x = b.input([16], dynamic=True)
    (y,) = b.delegate("Vendor", [x], [[16]]) if is_delegate else [b.op("vendor::op.out", x)]
    viewed = b.et_view(y, [b.prim("sym_size.int", x, 0)], [16])
    assert bounds(lowered(b.build(viewed), (4,)), x, y, viewed) == [(4,), (16,), (4,)]


def test_a_kernel_that_does_not_resize_its_result_is_refused():
    b = Builder()
    x, quantization = b.input([16], "uint8", dynamic=True), (0.5, 0, 0, 255)
    program = b.build(b.op("quantized_decomposed::add.out", x, *quantization, x, *quantization, *quantization))
    with pytest.raises(UnsupportedError, match=r"quantized_decomposed::add\.out, at instruction 0, does not resize"):
        lowered(program, (4,))


def test_a_mask_follows_the_tokens_when_a_view_takes_its_length_from_the_mask():
    b = Builder()
    x, mask = b.input([1, 16, 8], dynamic=True), b.input([1, 16], dynamic=True)
    heads = b.et_view(x, [1, b.prim("aten::sym_size.int", mask, 1), 2, 4], [1, 16, 2, 4])
    program = b.build(b.op("relu.out", heads, out=b.tensor(heads.shape, dynamic=True)))
    assert bounds(lowered(program, (1, 5, 8)), x, mask) == [(1, 5, 8), (1, 5)]


def test_a_slice_of_a_table_as_short_as_the_new_bound_follows():
    """As the position table is, once a context has been shortened."""
    b = Builder()
    x, position = b.input([16, 4], dynamic=True), b.input([1], "int64")
    start = b.prim("aten::_local_scalar_dense", position)
    end = b.prim("executorch_prim::add.Scalar", start, b.prim("aten::sym_size.int", x, 0))
    rows = b.op("slice_copy.Tensor_out", b.constant(np.ones((8, 4), np.float32)), 0, start, end, 1, out=b.like(x))
    assert bounds(lowered(b.build(b.op("mul.out", x, rows)), (8, 4)), x, rows) == [(8, 4), (8, 4)]
