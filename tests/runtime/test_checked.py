"""A checked run names the first instruction that leaves its plan."""

import ctypes

import numpy as np
import pytest

from snugfit import runtime as rt
from snugfit.formats import program as p
from tests.runtime.programs import Builder, assert_close, floats

X = floats(4)


def run_with_handler(run, device="cpu"):
    """neg: 0 to 16; the delegate: 16 to 48; bytes 0 to 16 are dead by then, and state is at 32."""
    b = Builder((64, device))
    x, state = b.tensor([4], 0), b.tensor([4], 32)
    result = b.delegate("Mine", b.call("neg.out", x, b.tensor([4], 16)), b.tensor([4], 48))
    data = b.build([x], [b.call("add.out", result, state, 1, b.tensor([4], 0))])
    return rt.load(data, checked=True, emulate=True, delegates={"Mine": lambda _: run})(X)[0]


def floats_at(tensor, offset):
    address = tensor.storage.backend.kernel_address(tensor.address)[1] + offset
    return np.ctypeslib.as_array((ctypes.c_float * 4).from_address(address))


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_handler_that_keeps_to_its_operands_passes(device):
    assert_close(run_with_handler(lambda arguments: arguments[1].copy_(arguments[0]), device), -X)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize(
    ("offset", "message"),
    [
        (4, "wrote byte 64 of arena 1, which has 64"),
        (-52, "wrote byte -4 of arena 1, which has 64"),
        (-4, "wrote byte 44 of arena 1, which is none of its results"),
        (-48, "wrote byte 0 of arena 1, which is none of its results"),
    ],
    ids=["past the end", "before the start", "live bytes", "dead bytes"],
)
def test_a_stray_write_is_named(offset, message, device):
    with pytest.raises(rt.PlanViolationError, match=rf"instruction 1 \(delegate Mine\) {message}"):
        run_with_handler(lambda arguments: floats_at(arguments[1], offset).fill(1.1), device)


@pytest.mark.parametrize(
    "run",
    [lambda a: np.multiply(floats_at(a[0], -4), 2, out=a[1].numpy()), lambda a: a[1].numpy()[:3].fill(0)],
    ids=["reads dead bytes", "leaves some unwritten"],
)
def test_poison_in_a_result_is_named(run):
    with pytest.raises(rt.PlanViolationError, match=r"instruction 1 \(delegate Mine\) read dead bytes, or did not"):
        run_with_handler(run)


def test_a_nan_of_the_model_is_not_poison():
    assert np.isnan(run_with_handler(lambda arguments: arguments[1].numpy().fill(np.nan)).numpy()).all()


def test_a_read_beyond_what_a_dynamic_tensor_wrote_is_named():
    b = Builder(64)
    x = b.tensor([4], 0, dtype="int32", dynamism=1)
    b.call("neg.out", x, b.tensor([4], 16, dtype="int32", dynamism=1))
    result = b.call("neg.out", b.tensor([4], 16, dtype="int32"), b.tensor([4], 32, dtype="int32"))
    program = rt.load(b.build([x], [result]), checked=True)
    program(np.arange(4, dtype=np.int32))
    with pytest.raises(rt.PlanViolationError, match=r"instruction 1 .* read byte 28 of arena 1"):
        program(np.arange(3, dtype=np.int32))


@pytest.mark.parametrize(("operator", "arity", "offset"), [("mm.out", 2, 0), ("neg.out", 1, 4)])
def test_an_overlap_that_stock_kernels_do_not_survive_is_named(operator, arity, offset):
    b = Builder(32)
    x = b.tensor([2, 2], 0)
    data = b.build([x], [b.call(operator, *[x] * arity, b.tensor([2, 2], offset))])
    with pytest.raises(rt.PlanViolationError, match=r"instruction 0 .* wrote tensor 1 over tensor 0"):
        rt.load(data, checked=True)(X.reshape(2, 2))


def test_a_branch_result_that_is_overwritten_before_its_use_is_named():
    b = Builder(64)
    x, moved = b.tensor([4], 16), b.tensor([4], 32)
    b.instructions.append(p.Move(b.call("sin.out", x, b.tensor([4], 0)), moved))
    other = b.call("cos.out", x, b.tensor([4], 0))
    data = b.build([x], [b.call("sub.out", moved, other, 1, b.tensor([4], 48))])
    with pytest.raises(rt.PlanViolationError, match=r"instruction 3 .* after instruction 2 \(aten::cos.out\) had"):
        rt.load(data, checked=True)(X)
