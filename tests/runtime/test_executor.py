"""The executor, on plans written out by hand."""

import gc
import math
import mmap
import sys

import numpy as np
import pytest
import torch

import snugfit
from snugfit import runtime as rt
from snugfit.device import CPU, Device
from snugfit.errors import InputError, MissingExtraError, UnsupportedError
from snugfit.formats import program as p
from tests.runtime.programs import WEIGHT, Builder, assert_close, encode, floats, layer, tally
from tests.support.builder import Builder as ExporterLikeBuilder

X = floats(2, 4)
GPU = Device("cuda", 0)
UP, DOWN = "et_copy::_h2d_copy.out", "et_copy::_d2h_copy.out"


def test_results_survive_the_next_call_unless_views_are_asked_for():
    program = rt.load(layer())
    (result,), (view,) = program(X), program(X, views=True)
    program(-X)
    assert_close(result, np.tanh(X @ WEIGHT))
    assert_close(view, np.tanh(-X @ WEIGHT))


def test_inputs_of_any_kind_and_layout_are_taken():
    program = rt.load(layer())
    reversed_twice, swapped = X[::-1].copy()[::-1], X.astype(">f4")
    on_device = rt.from_dlpack(X).to(rt.EmulatedBackend())
    for given in (torch.tensor(X, requires_grad=True), np.asfortranarray(X), reversed_twice, swapped, on_device):
        assert_close(program(given)[0], np.tanh(X @ WEIGHT))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), r"forward takes 1 inputs \(float32\[2, 4\]\), not 0"),
        ((X.T,), r"input 0 of forward must be float32\[2, 4\], not float32\[4, 2\]"),
        ((X.astype(np.float64),), r"must be float32\[2, 4\], not float64\[2, 4\]"),
        ((X.tolist(),), r"must be float32\[2, 4\]: list is not an array"),
        ((np.array(["a"]),), r"must be float32\[2, 4\]"),
    ],
)
def test_wrong_inputs_name_what_is_expected(inputs, message):
    with pytest.raises(InputError, match=message):
        rt.load(layer())(*inputs)


def test_a_scalar_input_must_be_the_one_exported():
    b = Builder(32)
    x, factor = b.tensor([2, 4], 0), b.literal(3)
    program = rt.load(b.build([x, factor], [b.call("mul.Scalar_out", x, factor, b.tensor([2, 4], 0)), factor]))
    result, scalar = program(X, np.array(3))
    assert_close(result, 3 * X)
    assert scalar == 3
    with pytest.raises(InputError, match="must be 3, the value it was exported with, not 4"):
        program(X, 4)


def test_views_fed_back_are_read_before_any_input_is_written():
    b = Builder(32)
    x, y = b.tensor([4], 0), b.tensor([4], 16)
    program = rt.load(b.build([x, y], [y, x]))
    first, second = program(*program(X[0], X[1], views=True))
    assert_close(first, X[0])
    assert_close(second, X[1])


def test_an_unknown_method_is_named():
    with pytest.raises(InputError, match="no method 'froward'; did you mean 'forward'"):
        rt.load(layer(), methods=["froward"])
    program = rt.load(encode(tally("a"), tally("b")), methods=["b"])
    assert list(program) == ["b"] and "a" not in program
    with pytest.raises(InputError, match="no method 'a' is loaded"):
        program["a"]


def test_pieces_in_place_and_shared_table_entries():
    """Rows are made through one value, copied to offsets that are only element-aligned, and read as a whole."""
    b = Builder(64)
    x, row, whole = b.tensor([3], 0), b.tensor([3], 16), b.tensor([2, 3], 36)
    for operator, offset in (("sin.out", 36), ("cos.out", 48)):
        b.call("clone.out", b.call(operator, x, row), None, b.tensor([3], offset))
    b.call("relu.out", whole, whole)
    result = b.call("add.out", whole, x, 1, b.tensor([1, 2, 3], 36))
    b.values[whole] = b.values[result]
    program = rt.load(b.build([x], [result]), checked=True)
    for seed in range(2):
        given = floats(3, seed=seed)
        assert_close(program(given)[0], np.maximum([[np.sin(given), np.cos(given)]], 0) + given)


@pytest.mark.parametrize("offset", [0, 4, 16])
@pytest.mark.parametrize(
    ("operator", "arguments", "expected"),
    [
        ("permute_copy.out", lambda x: [x, [1, 0]], lambda x: x.T),
        ("mm.out", lambda x: [x, x], lambda x: x @ x),
        ("exp.out", lambda x: [x], np.exp),
        ("flip.out", lambda x: [x, [0]], lambda x: x[::-1]),
    ],
)
def test_an_out_that_overlaps_an_argument_gets_the_right_answer(operator, arguments, expected, offset):
    b = Builder(128)
    x = b.tensor([4, 4], 0)
    program = rt.load(b.build([x], [b.call(operator, *arguments(x), b.tensor([4, 4], offset))]))
    for _ in range(2):
        assert_close(program(WEIGHT)[0], expected(WEIGHT))


@pytest.mark.parametrize("operator", ["index_put_", "index_put.out"])
def test_a_cache_is_updated_where_it_lies(operator):
    b = Builder(96)
    rows, at, cache = b.tensor([2, 1], 0), b.tensor([1], 16, dtype="int64"), b.tensor([2, 4], 32, name="cache")
    out = b.tensor([2, 4], 32)
    b.emit(operator, cache, [None, at], rows, False, *([cache] if operator.endswith("_") else [out, out]))
    method = rt.load(b.build([rows, at], [out]), checked=True)["forward"]
    for column in range(3):
        (result,) = method(X[:, column : column + 1], np.array([column]))
    assert_close(result, X * [1, 1, 1, 0])
    assert_close(method.state["cache"], X * [1, 1, 1, 0])


def test_an_in_place_operator_returns_the_tensor_it_wrote():
    b = Builder(64)
    x, alias = b.tensor([6], 0), b.tensor([4], 32)
    b.emit("copy_", b.tensor([4], 8), b.tensor([4], 0), False, alias)
    assert_close(rt.load(b.build([x], [alias]))(X.ravel()[:6])[0], X[0])


def test_weights_are_mapped_on_the_host(tmp_path):
    b = Builder()
    (tmp_path / "model.pte").write_bytes(b.build([], [b.constant(WEIGHT)]))
    (weight,) = rt.load(tmp_path / "model.pte")(views=True)
    assert weight.storage.is_read_only and not weight.storage.is_owning
    with open(tmp_path / "model.pte", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        start = mapped.find(WEIGHT.tobytes())
        mapped[start : start + 4] = np.float32(7).tobytes()
        assert weight.numpy()[0, 0] == 7


def test_weights_are_uploaded_once_with_their_slices():
    b = Builder((16, "cuda:0"))
    whole, again = b.constant(WEIGHT, device=GPU), b.tensor([4, 4], device=GPU, data_index=1)
    row = b.constant(WEIGHT[1], device=GPU, within=(whole, 16))
    program = rt.load(b.build([], [b.call("neg.out", row, b.tensor([4], 0)), again]), emulate=True)
    for _ in range(2):
        negated, weight = program()
    assert program.backends[GPU].transfers == rt.Transfers(to_device=1, bytes_to_device=64)
    assert negated.is_cuda
    assert_close(negated, -WEIGHT[1])
    assert_close(weight, WEIGHT)


def test_two_devices_with_resident_inputs_outputs_and_state():
    b = Builder(16, (16, "cuda:0"), (32, "cuda:1"))
    x, total = b.tensor([4], device="cuda:0"), b.tensor([4], 16, arena=3)
    on_host = b.call(DOWN, b.call("neg.out", x, b.tensor([4], 0, arena=2)), b.tensor([4], 0))
    b.call("add.out", total, b.call(UP, on_host, b.tensor([4], 0, arena=3)), 1, total)
    first, second = rt.EmulatedBackend("cuda:0"), rt.EmulatedBackend("cuda:1")
    program = rt.load(b.build([x], [total]), backends=[first, second], checked=True)
    given = rt.from_dlpack(X[0]).to(first)
    results = [program(given)[0] for _ in range(3)]
    assert (first.transfers, second.transfers) == (rt.Transfers(1, 3, 16, 48), rt.Transfers(3, 0, 48, 0))
    assert results[2].device == second.device
    assert_close(results[2], -3 * X[0])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda b, x: b.call("neg.out", x, b.tensor([4], 0, arena=2)),
            r"instruction 0 \(aten::neg.out\).* cpu and cuda",
        ),
        (lambda b, x: b.call("neg.out", x, b.tensor([4], 16, device=GPU)), "tagged cuda:0, but its arena is on cpu"),
        (lambda b, x: b.call("neg.out", x, b.tensor([4], 20)), r"instruction 0 .* byte 36 of arena 1, which has 32"),
        (lambda b, x: b.call("neg.out", x, b.constant(X[0])), "writes to a constant"),
        (lambda b, x: b.call("neg.out", x, x, x), "has 4 arguments"),
        (lambda b, x: b.call(DOWN, x, b.tensor([4], 0, arena=2)), "from cpu to cuda:0"),
    ],
)
def test_faulty_programs_are_refused_at_load(write, message):
    b = Builder(32, (16, "cuda:0"))
    x = b.tensor([4], 0)
    with pytest.raises(InputError, match=message):
        rt.load(b.build([x], [write(b, x)]), emulate=True)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("sizes", [[2], [2, 2], [5]])
@pytest.mark.parametrize("call", [("neg.out",), ("clone.out", None)])
def test_a_result_of_another_shape_than_planned_fails_every_time(call, sizes):
    b = Builder(64)
    x = b.tensor([4], 0)
    b.tensor([1], 16 + 4 * math.prod(sizes), name="neighbour")
    program = rt.load(b.build([x], [b.call(call[0], x, *call[1:], b.tensor(sizes, 16))]))
    for _ in range(2):
        with pytest.raises(rt.ExecutionError, match=r"method 'forward', instruction 0 \(aten::"):
            program(X[0])
    assert_close(program["forward"].state["neighbour"], [0])


def test_all_that_is_missing_is_named_at_load(monkeypatch):
    b = Builder(32)
    x, y = b.tensor([4], 0), b.tensor([4], 16)
    for operator in ("mine::first.out", "aten::second.out", "neg.out"):
        b.call(operator, x, y)
    b.delegate("Left", x, y)
    b.delegate("Right", x, y)
    with pytest.raises(UnsupportedError, match=r"no kernel for aten::second.out, mine::first.out; .* Left, Right"):
        rt.load(b.build([x], [y]))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match="'torch' extra"):
        rt.load(layer())


def test_a_custom_operator_runs_through_its_functional_form():
    library = torch.library.Library("snugfit_test", "DEF")
    library.define("shift(Tensor x, float by) -> Tensor")
    library.impl("shift", lambda x, by: x + by, "CompositeExplicitAutograd")
    b = Builder(32)
    x = b.tensor([4], 0)
    program = rt.load(b.build([x], [b.call("snugfit_test::shift.out", x, 0.5, b.tensor([4], 16))]))
    assert_close(program(X[0])[0], X[0] + 0.5)


def test_a_handler_gets_its_data_its_operands_and_the_allocators():
    b = Builder(16, (64, "cuda:0"))
    x, count = b.tensor([4], 0, arena=2), b.literal(0)
    out = b.delegate("Head", x, 2, count, b.tensor([4], 16, arena=2, dynamism=1), specs=(("mode", b"fast"),))
    scaled = b.call("mul.Scalar_out", out, count, b.tensor([4], 32, arena=2, dynamism=1))
    seen = []

    def handler(info):
        seen.append((bytes(info.data), bytes(info.named_data("blob")), info.compile_specs))

        def run(arguments):
            seen.append(arguments.temp_allocator.allocate(8))
            arguments.resize(3, [arguments[1]]).copy_(arguments[0].narrow(0, 0, arguments[1]))
            arguments[2] = len(seen)

        return run

    rt.register_delegate("Head", handler)
    program = rt.load(b.build([x], [scaled]), emulate=True)
    assert seen == [(b"delegate data", b"delegate data", {"mode": b"fast"})]
    for factor in (2, 3):
        assert_close(program(X[0])[0], factor * X[0, :2])
    assert seen[-1].is_released and program["forward"].memory.temp_allocator.peak == 8


def test_a_loop_that_failed_starts_afresh():
    b = Builder(64)
    table, indices = b.constant(np.arange(4, dtype=np.float32)), b.tensor([2, 1], 0, dtype="int64")
    rows, counter, done = b.tensor([2, 1], 48, dynamism=1), b.literal(0), b.literal(False)
    index = b.call("select_copy.int_out", indices, 0, counter, b.tensor([1], 16, dtype="int64"))
    row = b.call("index_select.out", table, 0, index, b.tensor([1], 32))
    b.emit("executorch_prim::et_copy_index.tensor", rows, row, counter)
    b.emit("executorch_prim::add.Scalar", counter, 1, counter)
    b.emit("executorch_prim::eq.Scalar", counter, 2, done)
    b.instructions.append(p.JumpFalse(done, 0))
    b.emit("executorch_prim::sub.Scalar", counter, 2, counter)
    program = rt.load(b.build([indices], [rows]))
    with pytest.raises(rt.ExecutionError, match=r"instruction 1 \(aten::index_select.out\): index out of range"):
        program(np.array([[1], [9]]))
    assert_close(program(np.array([[3], [2]]))[0], [[3], [2]])


def test_a_shape_that_depends_on_data_follows_it():
    b = Builder(64)
    x = b.tensor([4], 0)
    program = rt.load(b.build([x], [b.call("nonzero.out", x, b.tensor([4, 1], 16, dtype="int64", dynamism=1))]))
    for given in ([1, 0, 0, 1], [1, 1, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]):
        assert_close(program(np.float32(given))[0], np.argwhere(given))


@pytest.mark.parametrize(
    ("operator", "arguments", "expected"),
    [
        ("floordiv.Scalar", (-7, 2), -4),
        ("floordiv.int", (-7, 2), -3),
        ("mod.int", (-7, 2), -1),
        ("truediv.Scalar", (1, 0), float("inf")),
        ("round.Scalar", (2.5,), 2),
        ("sym_ite.Scalar", (False, 1, 2), 2),
    ],
)
def test_scalar_arithmetic_is_that_of_the_stock_runtime(operator, arguments, expected):
    b = Builder()
    result = b.literal(0)
    b.emit(f"executorch_prim::{operator}", *arguments, result)
    assert rt.load(b.build([], [result]))() == (expected,)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_memory_is_flat_over_a_thousand_calls(device):
    program = rt.load(layer(device), emulate=True)
    for _ in range(20):
        program(X)
    gc.collect()
    blocks = sys.getallocatedblocks()
    with rt.Tracker() as tracker:
        for _ in range(1000):
            program(X)
        end = tracker.sample("end")
    gc.collect()
    assert (end.usage[CPU].total, tracker.peak[CPU].total) == (0, X.nbytes)
    assert sys.getallocatedblocks() - blocks < 300  # one object leaked by each call would be 1,000


def test_a_tensor_that_only_lends_its_shape_may_be_on_another_device():
    b = ExporterLikeBuilder()
    x = b.input([2, 4])
    program = b.build(b.op("full_like.out", b.op("sin.out", x), 2.5, None))
    target = snugfit.Target(rules=[snugfit.DeviceRule("op:aten::full_like", GPU)])
    moved = snugfit.plan(program, target=target, skip=["fold"]).to_bytes()
    with rt.load(moved, emulate=True) as loaded:
        assert_close(loaded(X)[0], np.full((2, 4), 2.5))
        assert loaded.backends[GPU].transfers.to_device == 0
