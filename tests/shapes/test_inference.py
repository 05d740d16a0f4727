"""Sizes through whole methods: computed numbers, what calls force, branches and loops."""

import itertools

import pytest
import torch

from snugfit.formats.reader import read_program
from snugfit.shapes import dynamic_inputs, infer_shapes, input_symbol
from snugfit.symbolic import minimum, upper
from tests.shapes.trials import inferred, wrong_sizes
from tests.support.builder import CHANNELS_LAST, Builder, floats
from tests.support.xnn_builder import XnnBuilder


def size(position, dim, bound):
    return input_symbol(position, dim, bound).size


def prim(b, name, *args, kind=int):
    return b.prim(f"executorch_prim::{name if '.' in name else name + '.Scalar'}", *args, kind=kind)


def test_a_static_method_is_as_recorded_and_the_answer_is_kept():
    b = Builder()
    y = b.op("relu.out", b.input([2, 3]))
    program = read_program(b.build(y))
    shapes = infer_shapes(program, program.methods[0])
    assert shapes.tensors[y] == (2, 3)
    assert infer_shapes(program, program.methods[0]) is shapes


def test_a_product_forces_sizes_and_a_broadcast_does_not():
    b = Builder()
    x, y, z = (b.input(shape, dynamic=True) for shape in ([8, 4], [8, 4], [4, 6]))
    summed = b.op("add.out", x, y, 1)
    out = b.op("mm.out", x, z, out=[8, 6]), b.op("mm.out", z, b.constant(floats(6, 2)), out=[4, 2])
    program = read_program(b.build(summed, *out))
    tensors = infer_shapes(program, program.methods[0]).tensors
    assert tensors[z] == (size(0, 1, 4), 6)
    assert len({tensors[x][0], tensors[y][0], tensors[summed][0]}) == 3
    inputs = dynamic_inputs(program, program.methods[0])
    assert (inputs.dynamic_dims(2), inputs.sharing(0, 0), inputs.sharing(2, 0)) == ((0,), [(1, 0)], [(0, 1), (1, 1)])


def test_arithmetic_on_sizes_is_the_runtimes():
    b = Builder()
    x = b.input([9, 1], dynamic=True)
    n = b.prim("sym_size.int", x, 0)
    signed, real = prim(b, "sub", n, 4), prim(b, "sym_float", n, kind=float)
    names = ("add", "sub", "mul", "floordiv", "floordiv.int", "mod", "mod.int", "sym_min", "sym_max")
    numbers = [prim(b, name, signed, 3) for name in names] + [prim(b, "neg", n), b.prim("sym_numel", x)]
    for fraction in (prim(b, "mul", real, 1.5, kind=float), prim(b, "truediv", signed, 3, kind=float)):
        numbers += (prim(b, name, fraction) for name in ("ceil", "trunc", "sym_int"))
    program = b.build(*numbers)
    assert [wrong_sizes(program, [torch.ones(rows, 1)]) for rows in range(10)] == [[]] * 10


def test_slices_views_and_ranges_by_computed_numbers():
    b = Builder(reuse=False)
    x = b.input([6, 2], dynamic=True)
    n = b.prim("sym_size.int", x, 0)
    less = prim(b, "sub", n, 1)
    ends = (None, 2, -2, n, less, prim(b, "sub", n, 3), prim(b, "neg", n))
    outs = [
        b.op("slice_copy.Tensor_out", x, 0, start, end, step)
        for start, end, step in itertools.product(ends, ends, (1, 2))
    ]
    outs += b.op("arange.start_out", 0, n, 4, shape=[2], dynamic=True), b.op("view_copy.out", x, [-1], out=[12])
    outs.append(b.op("expand_copy.out", b.constant(floats(1)), [n, less], False, out=[6, 5], dynamic=True))
    program = b.build(*outs)
    for rows in range(7):
        assert [fault for fault in wrong_sizes(program, [torch.ones(rows, 2)]) if "unknown" not in fault] == []
    assert inferred(program).tensors[outs[6]] == inferred(program).tensors[x]


def test_a_slice_at_a_position_is_as_long_as_a_view_of_it_says():
    b = Builder()
    x, position = b.input([1, 7], dynamic=True), b.input([1], "int64")
    n, start, table = b.prim("sym_size.int", x, 1), b.prim("_local_scalar_dense", position), b.constant(floats(8, 2))
    end = prim(b, "add", start, n)
    viewed, free = (b.op("slice_copy.Tensor_out", table, 0, start, end, 1, out=[7, 2], dynamic=True) for _ in "ab")
    shapes, tokens = inferred(b.build(b.et_view(viewed, [1, n, 2], [1, 7, 2]), free)), size(0, 1, 7)
    assert shapes.scalars[end] - shapes.scalars[start] == tokens
    assert shapes.tensors[viewed] == (tokens, 2)
    assert shapes.tensors[free][0] != tokens  # it is shorter at the table's end


def test_cat_counts_no_part_that_is_empty():
    b = Builder()
    x = b.op("mm.out", b.input([5, 3], dynamic=True), b.constant(floats(3, 3)))
    joined = b.op("cat.out", [x, x], 1, out=[5, 6])
    program, rows = b.build(joined), size(0, 0, 5)
    assert inferred(program).tensors[joined] == (rows, 6 * minimum(rows, 1))
    assert wrong_sizes(program, [torch.ones(0, 3)]) == []


@pytest.mark.parametrize("recorded", [[7, 1], [8, 2], [8]])
def test_a_result_that_disagrees_with_the_file_is_unknown(recorded):
    b = Builder()
    x = b.input([8, 1], dynamic=True)
    y = b.op("relu.out", x, out=recorded)
    z = b.op("relu.out", y)
    tensors = inferred(b.build(z)).tensors
    assert y not in tensors
    assert list(map(upper, tensors[z])) == recorded and tensors[z][0] != tensors[x][0]


def test_an_unknown_operator_gives_new_sizes_and_leaves_its_operands_alone():
    b = Builder()
    x = b.input([8], dynamic=True)
    y = b.op("vendor::op.out", x, out=[5])
    shapes = inferred(b.build(y))
    assert (shapes.tensors[x], upper(shapes.tensors[y][0]), shapes.unruled) == ((size(0, 0, 8),), 5, {y})


def test_a_branch_forces_nothing_and_its_result_is_known_only_if_both_agree():
    b = Builder()
    x, flag = b.input([8, 4], dynamic=True), b.input([1], "bool")
    alike, unlike = b.cond(
        flag,
        lambda: [b.op("relu.out", x), b.op("mm.out", x, b.constant(floats(4, 4)))],
        lambda: [b.op("neg.out", x), b.op("abs.out", x)],
    )
    tensors = inferred(b.build(alike, unlike)).tensors
    assert tensors[alike] == tensors[x] == (size(0, 0, 8), size(0, 1, 4))
    assert unlike not in tensors


def test_a_loop_leaves_a_row_for_each_time_round():
    b = Builder()
    x = b.input([8, 4], dynamic=True)
    found = []

    def body(row):
        found.append(b.op("nonzero.out", row, out=[4, 1], dtype="int64", dynamic=True))
        return b.op("relu.out", row)

    stack = b.map(body, x)
    after = b.op("neg.out", stack)
    program = b.build(after)
    tensors = inferred(program).tensors
    assert tensors[after] == tensors[x] == (size(0, 0, 8), 4)
    assert not tensors.keys() & {stack, *found}
    assert wrong_sizes(program, [torch.ones(3, 4)]) == []


def test_a_size_that_doubles_in_length_at_each_call_stays_small():
    b = Builder()
    x = b.input([1, 9, 9], dynamic=True)
    n = b.prim("sym_size.int", x, 1)
    for _ in range(40):
        n = prim(b, "mul", n, n)
        x = b.op("avg_pool2d.out", x, [2, 2], [2, 2], [1, 1], True, False, None)
    shapes = inferred(b.build(x, n))
    assert n not in shapes.scalars or len(str(shapes.scalars[n])) < 2000
    assert len(str(shapes.tensors[x][1])) < 2000


def test_a_delegate_sees_its_arguments_in_memory_order():
    b = XnnBuilder()
    g = b.graph()
    image = g.input(b.input([2, 3, 8, 6], dynamic=True, order=CHANNELS_LAST))
    inner = g.conv(image, 5, 1)
    (y,) = g.call(g.node("Sigmoid", inner), outs=[CHANNELS_LAST])
    shapes = inferred(b.build(y))
    batch, height, width, channels = shapes.delegates[0][inner]
    assert shapes.tensors[y] == (batch, channels, height, width)
    assert (batch, upper(height), upper(width), channels) == (size(0, 0, 2), 8, 6, 5)
