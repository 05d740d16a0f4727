"""A call whose kernel would refuse it, or answer otherwise, is not proved, however little of it the outputs show."""

from dataclasses import replace

import numpy as np
import pytest

import snugfit
from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.ops.table import SIGNATURES
from snugfit.verifier.examine import examine
from snugfit.verifier.pointwise import POINTWISE
from tests.support.builder import CHANNELS_LAST, Builder, floats
from tests.support.programs import with_value


def kinds_of_errors(program, original):
    return {error.kind for error in snugfit.verify(program, against=original).errors}


def copied(operator=None, *arguments, shape=(2, 3), dtype="float32", order=None, out=None):
    b = Builder()
    x = b.input(shape, dtype, order=order)
    listed = [
        [x] if argument == "[x]" else b.optional([x]) if argument == "[x?]" else argument for argument in arguments
    ]
    first = [] if arguments[:1] in (("[x]",), ("[x?]",)) else [x]
    copy = b.op(operator, *first, *listed, out=b.like(x, shape=out or shape)) if operator else x
    return b.build(b.op("alias_copy.out", copy))


@pytest.mark.parametrize(
    ("operator", "right", "wrong"),
    [
        ("clone.out", [None], [False]),
        ("clone.out", [0], [1]),
        ("_to_copy.out", [False, None], [None, False]),
        ("_to_copy.out", [False, 0], [0, 0]),
        ("dim_order_ops::_clone_dim_order.out", [False, [0, 1]], [False, [False, True]]),
        ("dim_order_ops::_clone_dim_order.out", [False, None], [False, []]),
        ("cat.out", ["[x]", 0], ["[x?]", 0]),
        ("expand_copy.out", [[2, 3], False], [[2, 3], None]),
        ("narrow_copy.out", [0, 0, 2], [0, 0, 3]),
        ("narrow_copy.out", [0, -2, 2], [0, -3, 2]),
        ("permute_copy.out", [[0, 1]], [[0, True]]),
        ("slice_copy.Tensor_out", [0, 0, None, 1], [0, 0, None, True]),
        ("squeeze_copy.dim_out", [0], [[0]]),
        ("view_copy.out", [[2, 3]], [p.DoubleList((2.0, 3.0))]),
    ],
)
def test_a_copy_must_have_arguments_that_its_kernel_takes(operator, right, wrong):
    assert not kinds_of_errors(copied(operator, *right), copied())
    assert "arguments" in kinds_of_errors(copied(operator, *wrong), copied())


@pytest.mark.parametrize(
    ("call", "tensor"),
    [
        (("_to_copy.out", False, None), {"shape": (1, 2, 3, 4), "order": CHANNELS_LAST}),
        (("_to_copy.out", False, None), {"dtype": "uint16"}),
        (("cat.out", "[x]", 0), {"dtype": "uint16"}),
        (("et_copy::_d2h_copy.out",), {}),
        (("t_copy.out",), {"shape": (1, 3, 1)}),
    ],
)
def test_a_copy_must_have_tensors_that_its_kernel_takes(call, tensor):
    assert "arguments" in kinds_of_errors(copied(*call, **tensor), copied(**tensor))


def test_one_doubtful_copy_excuses_no_other():
    def make(*formats):
        b = Builder()
        x = b.input([4])
        for memory_format in formats:
            x = b.op("clone.out", x, memory_format)
        return b.build(x)

    assert not kinds_of_errors(make(1, None), make(1))
    assert kinds_of_errors(make(1, 2), make(1)) == {"arguments"}


def test_the_slot_that_repeats_a_result_is_no_list():
    def make(as_list):
        b = Builder()
        x, result = b.input([4]), b.tensor([4])
        b.emit("neg.out", x, result, [result] if as_list else result)
        return b.build(result)

    assert kinds_of_errors(make(True), make(False)) == {"arguments"}


def in_pieces(count, piece, unused=lambda b, x, y: None):
    b = Builder()
    x, y = b.input([8]), b.input([8])
    unused(b, x, y)
    runs = [[b.view(whole, [8 // count], offset=at) for whole in (x, y)] for at in range(0, 32, 32 // count)]
    return b.build(b.op("cat.out", [piece(b, *run) for run in runs], 0, out=[8]))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda b, x, y: b.op("clamp.Tensor_out", x, None, y), lambda b, x, y: b.op("clamp.Tensor_out", x, y, None)),
        (lambda b, x, y: b.op("add.out", x, y, 1), lambda b, x, y: b.op("add.out", x, y, True)),
        (lambda b, x, y: b.op("add.out", x, y, 1), lambda b, x, y: b.op("add.out", x, y, 1.0)),
    ],
)
def test_a_piece_has_the_arguments_of_its_whole(right, wrong):
    assert not kinds_of_errors(in_pieces(2, right), in_pieces(1, right))
    assert kinds_of_errors(in_pieces(2, wrong), in_pieces(1, right))


def test_both_sides_know_the_same_pointwise_operators():
    assert {name for name, signature in SIGNATURES.items() if signature.broadcasts} == POINTWISE


def negated(b, x, _):
    return b.op("neg.out", x)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "unused",
    [
        lambda b, x, y: b.op("neg.out", b.view(x, [2]), out=[3]),
        lambda b, x, y: b.op("neg.out", b.view(x, [2]), dtype="int32"),
        lambda b, x, y: b.op("_softmax.out", x, 5, False),
        lambda b, x, y: b.op("full.out", [2], None, out=[2]),
    ],
)
def test_an_unused_call_must_be_the_originals_or_a_piece_of_one(count, unused):
    assert kinds_of_errors(in_pieces(count, negated, unused), in_pieces(1, negated)) == {"unproven"}


@pytest.mark.parametrize("count", [1, 2])
def test_an_unused_piece_may_look_up_only_what_its_whole_did(count):
    def make(count, unused_from):
        b = Builder()
        x, rows, others = b.input([8]), b.input([8], "int64"), b.input([8], "int64")
        if unused_from:
            b.op("index_select.out", x, 0, b.view({"rows": rows, "others": others}[unused_from], [3]), out=[3])
        runs = [b.view(rows, [8 // count], offset=at) for at in range(0, 64, 64 // count)]
        return b.build(b.op("cat.out", [b.op("index_select.out", x, 0, r, out=r.shape) for r in runs], 0, out=[8]))

    assert not kinds_of_errors(make(count, "rows"), make(1, None))
    assert kinds_of_errors(make(count, "others"), make(1, None)) == {"unproven"}


def test_a_piece_does_not_broadcast_where_its_kernel_does_not():
    def make(count, batch):
        b = Builder()
        x, right = b.input([4, 2, 2]), b.constant(np.ones((batch, 2, 2), "float32"))
        runs = [b.view(x, [4 // count, 2, 2], offset=at) for at in range(0, 64, 64 // count)]
        return b.build(b.op("cat.out", [b.op("bmm.out", run, right) for run in runs], 0, out=[4, 2, 2]))

    assert not kinds_of_errors(make(2, 2), make(1, 4))
    assert kinds_of_errors(make(2, 1), make(1, 4))


def products(*offsets):
    b = Builder(reuse=False)
    x = b.input([4, 4])
    made = [
        b.op(name, x, out=b.tensor([4, 4], at=at)) for name, at in zip(("sin.out", "cos.out"), offsets, strict=True)
    ]
    return b.build(*(b.op("mm.out", left, x, out=b.tensor([4, 4], at=512 + 64 * n)) for n, left in enumerate(made)))


def test_an_operand_stays_aligned_for_each_call_that_had_it_so():
    assert not kinds_of_errors(products(128, 256), products(64, 256))
    assert kinds_of_errors(products(68, 256), products(64, 256)) == {"loose-alignment"}
    assert not kinds_of_errors(products(72, 256), products(68, 256))
    assert kinds_of_errors(products(64, 260), products(68, 256)) == {"loose-alignment"}


def test_a_constant_stays_aligned():
    def make(skipped):
        b = Builder()
        weight = b.constant(np.concatenate([np.zeros(skipped, "float32"), floats(16)]))
        x, matrix = b.input([4, 4]), b.view(weight, [4, 4])
        parsed = read_program(b.build(b.op("mm.out", x, matrix)))
        table = replace(parsed.constant_segment, offsets=(*parsed.constant_segment.offsets, 4 * skipped))
        return with_value(encode_program(replace(parsed, constant_segment=table)).read(), matrix, data_index=2)

    assert not kinds_of_errors(make(4), make(0))
    assert kinds_of_errors(make(1), make(0)) == {"loose-alignment"}


def in_rows(count, operator, *arguments, **result):
    b = Builder()
    x, weight = b.input([6, 3]), b.constant(floats(3, 3))
    runs = [b.view(x, [6 // count, 3], offset=at) for at in range(0, 72, 72 // count)]
    return b.build(
        b.op("cat.out", [b.op(operator, r, *(arguments or [weight]), **result) for r in runs], 0, out=[6, 3])
    )


def test_a_loose_piece_of_a_product_is_only_a_warning():
    whole, cut = in_rows(1, "mm.out"), in_rows(2, "mm.out")
    assert not kinds_of_errors(cut, whole)
    examined = examine(read_program(cut), snugfit.Target(), examine(read_program(whole), snugfit.Target()))
    assert [warning.kind for warning in examined.warnings] == ["loose-alignment"]


def test_a_loose_piece_of_any_other_aligned_operator_is_an_error():
    call = ("quantized_decomposed::quantize_per_tensor.out", 0.1, 0, -128, 127, 1)
    assert kinds_of_errors(in_rows(2, *call, dtype="int8"), in_rows(1, *call, dtype="int8")) == {"loose-alignment"}
