"""Each rule that removes a copy or folds a constant is used, and the stock runtime gives the same bits after it."""

import pytest
import torch

from snugfit.dtypes import BY_NAME
from snugfit.formats import program as p
from snugfit.ops import copies
from snugfit.ops.records import OPERATORS
from snugfit.ops.table import SIGNATURES
from tests.ops.samples import SAMPLES, dtype_of, eager, emit, numbers
from tests.support.builder import CHANNELS_LAST, Builder, floats
from tests.support.programs import operators_of
from tests.support.stock import plan_and_compare

ROWS, COLUMN, INTS = numbers(1, 4, 3), numbers(4, 1), numbers(3, 4, dtype="int64")
WHOLE_RUNS = [
    *((name, [ROWS]) for name in ("alias_copy.out", "clone.out", "detach_copy.out", "lift_fresh_copy.out")),
    ("_to_copy.out", [ROWS]),
    ("copy.out", [numbers(1, 4, 3, seed=1), ROWS]),
    ("expand_copy.out", [ROWS, [1, 1, -1, 3]]),
    ("squeeze_copy.dim_out", [ROWS, -3]),
    ("squeeze_copy.dim_out", [ROWS, 1]),
    ("squeeze_copy.dims_out", [ROWS, [0, 2]]),
    ("unsqueeze_copy.out", [ROWS, -1]),
    ("view_copy.out", [ROWS, [-1, 2]]),
    ("permute_copy.out", [ROWS, [1, -3, 2]]),
    ("transpose_copy.int_out", [ROWS, 0, 1]),
    ("t_copy.out", [COLUMN]),
    ("slice_copy.Tensor_out", [ROWS, 1, -3, 2**63 - 1, 1]),
    ("slice_copy.Tensor_out", [ROWS, -2, 1, 3, 2]),
    ("slice_copy.Tensor_out", [ROWS, 2, -9, None, 1]),
    ("narrow_copy.out", [ROWS, 1, 1, 2]),
    ("select_copy.int_out", [ROWS, 1, -1]),
    ("select_copy.int_out", [COLUMN, 1, 0]),
    ("split_copy.Tensor_out", [ROWS, 3, 1]),
    ("split_with_sizes_copy.out", [ROWS, [1, 0, 3], -2]),
    ("unbind_copy.int_out", [ROWS, 1]),
    ("cat.out", [[ROWS, numbers(1, 2, 3)], -2]),
    ("stack.out", [[ROWS, numbers(1, 4, 3, seed=1)], 1]),
]
SCATTERED = [
    ("copy.out", [ROWS, numbers(3)]),
    ("expand_copy.out", [COLUMN, [4, 2]]),
    ("permute_copy.out", [ROWS, [0, 2, 1]]),
    ("transpose_copy.int_out", [numbers(4, 1, 3), 0, 2]),
    ("t_copy.out", [numbers(3, 3)]),
    ("slice_copy.Tensor_out", [ROWS, 1, 0, 4, 2]),
    ("slice_copy.Tensor_out", [ROWS, 2, 0, 2, 1]),
    ("narrow_copy.out", [ROWS, 2, 1, 2]),
    ("select_copy.int_out", [ROWS, 2, 0]),
    ("split_copy.Tensor_out", [ROWS, 2, 2]),
    ("unbind_copy.int_out", [ROWS, 2]),
    ("cat.out", [[ROWS, numbers(1, 4, 1)], 2]),
    ("cat.out", [[ROWS, numbers(1, 4, 3, dtype="int32")], 1]),
    ("stack.out", [[ROWS, numbers(1, 4, 3, seed=1)], -1]),
]


def shielded(b, tensor):
    """A copy that no pass removes, so that the call under test touches neither an input nor an output."""
    return b.op("flip.out", tensor, [])


def survives(name, args, *, constants=False, results=None):
    b, inputs = Builder(), []

    def place(tensor):
        if constants:
            return b.constant(tensor.numpy())
        inputs.append(tensor)
        return shielded(b, b.input(tensor.shape, dtype_of(tensor)))

    outs = [b.tensor(result.shape, dtype_of(result)) for result in results or eager(name, args)]
    emit(b, name, args, place, outs)
    program = b.build(*(shielded(b, out) for out in outs))
    return set(operators_of(plan_and_compare(program, [tuple(inputs)], max_file_growth="1000%"))) != {"flip"}


@pytest.mark.parametrize(("name", "args"), WHOLE_RUNS)
def test_a_copy_of_whole_runs_is_removed(name, args):
    assert not survives(f"aten::{name}", args)


@pytest.mark.parametrize(("name", "args"), SCATTERED)
def test_any_other_copy_stays(name, args):
    assert survives(f"aten::{name}", args)


DIM_ORDER_COPIES = ("dim_order_ops::_clone_dim_order.out", "dim_order_ops::_to_dim_order_copy.out")


@pytest.mark.parametrize("name", DIM_ORDER_COPIES)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), CHANNELS_LAST])
@pytest.mark.parametrize("constant", [False, True])
def test_a_change_of_dim_order_is_folded_but_is_not_a_plain_copy(name, order, constant):
    b, data = Builder(), floats(2, 3, 4, 5)
    source = b.constant(data) if constant else b.op("neg.out", b.input(data.shape))
    copy = b.op(name, source, False, list(order), order=order)
    result = plan_and_compare(b.build(b.op("neg.out", copy)), [() if constant else (torch.from_numpy(data),)])
    assert (set(operators_of(result)) != {"neg"}) == (order == CHANNELS_LAST and not constant)


def test_an_assignment_to_a_temporary_is_removed():
    b = Builder()
    source = b.op("neg.out", b.input(ROWS.shape))
    b.assign(temporary := b.like(source), source)
    assert operators_of(plan_and_compare(b.build(shielded(b, temporary)), [(ROWS,)])) == ["neg", "flip"]


@pytest.mark.parametrize(
    ("before", "after", "order", "dtype", "is_copy"),
    [
        ((0, 0, 0, 0), (0, 0, 0, 0), (0, 2, 3, 1), "int8", True),
        ((0, 1, 0, 0), (0, -1, 0, 0), (0, 2, 3, 1), "int8", False),
        ((0, 0, 0, 0), (0, 0, 0, 0), (0, 1, 2, 3), "int8", False),
        ((0, 0, 0, 0), (0, 0, 0, 0), (0, 2, 3, 1), "int16", False),
        ((0, 0), (0, 0), (0, 2, 3, 1), "int8", False),
    ],
)
def test_a_cortex_m_pad_is_a_copy_only_if_its_kernel_moves_nothing(before, after, order, dtype, is_copy):
    """The wheel has no kernel for it. docs/kernels.md has the trial on emulated cores."""
    source, result = (p.Tensor(BY_NAME[dtype], (1, 2, 3, 4), each) for each in ((0, 2, 3, 1), order))
    assert bool(copies.as_copy("cortex_m::pad.out", [source, before, after, 0, result])) == is_copy


def test_every_copy_rule_is_covered():
    covered = {f"aten::{name}" for name, _ in WHOLE_RUNS} | {*DIM_ORDER_COPIES, "aten::copy_", "cortex_m::pad.out"}
    assert covered == set(filter(copies.may_copy, SIGNATURES))


ODD_FLOATS = torch.tensor([0x7FC00123, -(2**31), 1, 0x7F800000] * 3, dtype=torch.int32).view(torch.float32).view(3, 4)
FOLDED = [name for name, record in OPERATORS.items() if record.fold]
EXACT = {name: SAMPLES[name] for name in FOLDED if name not in DIM_ORDER_COPIES} | {
    "aten::arange.out": [5],
    **{name: [INTS, 2] for name in FOLDED if name.endswith("Scalar_out")},
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_work_on_constants_is_folded(name):
    args = EXACT[name]
    assert not survives(name, args, constants=True)
    if torch.is_tensor(args[0]) and (args[0].shape, args[0].dtype) == (ODD_FLOATS.shape, ODD_FLOATS.dtype):
        survives(name, [ODD_FLOATS, *args[1:]], constants=True)


def like(dtype, *shape):
    return [torch.empty(shape, dtype=getattr(torch, dtype))]


@pytest.mark.parametrize(
    ("name", "args", "results", "folded"),
    [
        ("full.out", [[4], 0.1], like("float32", 4), True),
        ("full.out", [[4], -0.0], like("float16", 4), True),
        ("full.out", [[4], 1e-42], like("float32", 4), True),
        ("full.out", [[4], True], like("int8", 4), True),
        ("full.out", [[4], 0.1], like("float16", 4), False),
        ("full.out", [[4], 2**24 + 1], like("float32", 4), False),
        ("full.out", [[4], 2.5], like("int32", 4), False),
        ("full.out", [[4], 0.5], like("bfloat16", 4), False),
        ("arange.start_out", [7, -2, -3], like("float16", 3), True),
        ("arange.start_out", [0, 1, 0.1], like("float32", 10), False),
        ("_to_copy.out", [INTS], like("float16", 3, 4), True),
        ("_to_copy.out", [ROWS], like("float64", 1, 4, 3), True),
        ("_to_copy.out", [ROWS], like("float16", 1, 4, 3), False),
        ("_to_copy.out", [ROWS], like("int32", 1, 4, 3), False),
        ("_to_copy.out", [INTS], like("uint8", 3, 4), False),
        ("_to_copy.out", [INTS + 2**53], like("float64", 3, 4), False),
        ("gt.Scalar_out", [ROWS, 0.1], None, False),
        ("sin.out", [ROWS], None, False),
    ],
)
def test_only_what_no_machine_rounds_differently_is_folded(name, args, results, folded):
    assert survives(f"aten::{name}", args, constants=True, results=results) != folded


def test_folds_that_differ_only_in_the_sign_of_zero_stay_apart():
    b = Builder()
    zeros = [b.op("full.out", [4], p.Double(zero), out=[4]) for zero in (0.0, -0.0)]
    result = plan_and_compare(b.build(*(shielded(b, zero) for zero in zeros)), [()], max_file_growth="100%")
    assert "full" not in operators_of(result)
