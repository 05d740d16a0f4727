"""A piece that would take another path through its kernel than the whole is never made, and never proved."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import snugfit
from snugfit.ops import cuts
from snugfit.ops.cuts_cortex_m import cortex_m_rules
from tests.cutting.forcing import cut_last_call
from tests.support.builder import CHANNELS_LAST, Builder, floats
from tests.support.programs import calls_of
from tests.support.stock import bits, run_stock

M55, M4 = (snugfit.Target(pointer_bits=32, cpu=cpu) for cpu in ("cortex-m55", "cortex-m4"))


def cut_heedlessly(program, axis, step, rules=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuts, "special_path", lambda *_: None)
        patch.setattr(cuts, "lanes", lambda *_: 1)
        return cut_last_call(program, axis, step, rules)


def one_call(name, shapes, *literals, out, dtype="float32"):
    b = Builder()
    program = b.build(b.op(name, *(b.input(shape, dtype) for shape in shapes), *literals, out=out))
    arrays = (floats(*shape, seed=seed) for seed, shape in enumerate(shapes))
    converted = (a > 0 if dtype == "bool" else (a * 2**24 if dtype == "int64" else a).astype(dtype) for a in arrays)
    return program, [tuple(map(torch.from_numpy, converted))]


WRONG_PATHS = {
    "add": ("alpha", lambda: one_call("add.out", [[5, 1], [5, 7]], 0.25, out=[5, 7])),
    "div": ("reciprocal", lambda: one_call("div.out", [[5, 70], [5, 1]], out=[5, 70])),
    "le": ("swaps", lambda: one_call("le.Tensor_out", [[5, 1, 9], [1, 4, 9]], out=[5, 4, 9], dtype="bool")),
    "sum": ("order", lambda: one_call("sum.IntList_out", [[90, 5]], [0], False, None, out=[5], dtype="int64")),
}


@pytest.mark.parametrize("operator", WRONG_PATHS)
def test_pieces_of_one_row_are_avoided_and_rejected(operator):
    reason, make = WRONG_PATHS[operator]
    program, calls = make()
    wanted, careful, heedless = (
        bits(run_stock(program, calls)),
        cut_last_call(program, 0, 1),
        cut_heedlessly(program, 0, 1),
    )
    assert bits(run_stock(careful, calls)) == wanted != bits(run_stock(heedless, calls))
    assert snugfit.verify(careful, against=program).ok
    rejection = snugfit.verify(heedless, against=program)
    assert rejection.verdict == "unproven"
    assert reason in rejection.errors[0].message
    assert snugfit.verify(heedless, against=program, target=snugfit.Target(kernels="portable")).ok


def test_a_whole_that_takes_the_faulty_path_keeps_it_in_its_last_piece():
    program, calls = one_call("add.out", [[1], [7]], 0.25, out=[7])
    assert bits(run_stock(cut_last_call(program, 0, 3), calls)) == bits(run_stock(program, calls))
    assert not snugfit.verify(cut_heedlessly(program, 0, 3), against=program).ok


def test_a_float_sum_on_another_path_only_rounds():
    program, _ = one_call("sum.IntList_out", [[90, 5]], [0], False, None, out=[5])
    assert snugfit.verify(cut_last_call(program, 0, 1), against=program).bit_exact
    proof = snugfit.verify(cut_heedlessly(program, 0, 1), against=program)
    assert (proof.verdict, proof.bit_exact, proof.rounding) == ("equal", False, ("aten::sum.IntList_out",))


@pytest.mark.parametrize(
    ("name", "literals", "dtype", "rounds"),
    [
        ("mm.out", [], "float32", True),
        ("mm.out", [], "int64", False),
        ("atan2.out", [], "float32", True),
        ("add.out", [0.3], "float32", True),
        ("add.out", [1], "float32", False),
        ("logical_and.out", [], "bool", False),
    ],
)
def test_only_an_operator_whose_rounding_can_change_is_named(name, literals, dtype, rounds):
    program, _ = one_call(name, [[16, 16]] * 2, *literals, out=[16, 16], dtype=dtype)
    proof = snugfit.verify(cut_last_call(program, 0, 8), against=program)
    assert (proof.ok, proof.bit_exact, proof.rounding) == (True, not rounds, (f"aten::{name}",) if rounds else ())


def test_a_product_that_is_left_whole_beside_a_cut_is_exact():
    b = Builder()
    narrow = b.op("mm.out", b.input([256, 4]), b.constant(floats(4, 1)), out=[256, 1])
    mask = b.op("gt.Tensor_out", narrow, b.input([1, 4096]), out=[256, 4096], dtype="bool")
    program = b.build(b.op("any.out", mask, 1, False, out=[256]))
    result = snugfit.plan(program, budget="300KiB", max_file_growth="1000%")
    calls = [(torch.from_numpy(floats(256, 4)), torch.from_numpy(floats(1, 4096) + 5))]
    assert result.regions
    assert (result.bit_exact, result.rounding) == (True, ())
    assert bits(run_stock(result.to_bytes(), calls)) == bits(run_stock(program, calls))


def row_convolution(*, depthwise, stride):
    b, channels = Builder(), 1 if depthwise else 4
    x = b.input([1, channels, 6, 15], "int8", order=CHANNELS_LAST)
    weight = b.constant(np.ones((1, 1, 5, 8) if depthwise else (8, 1, 5, 4), np.int8))
    bias = b.constant(np.ones(8, np.int32))
    args = [x, weight, bias, [1, stride], [0, 2], [1, 1], *[8] * depthwise, 0, 0, bias, bias, -128, 127]
    name = f"cortex_m::quantized_{'depthwise_' * depthwise}conv2d.out"
    return b.build(b.op(name, *args, b.tensor([4096], "uint8"), out=[1, 8, 6, 14 // stride + 1]))


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_strided_row_convolution_gets_no_piece_of_one_row(depthwise, stride):
    program, rules = row_convolution(depthwise=depthwise, stride=stride), cortex_m_rules(M55.cpu)
    careful, heedless = cut_last_call(program, 2, 1, rules), cut_heedlessly(program, 2, 1, rules)
    assert {args[0].sizes[2] for name, args in calls_of(careful) if "conv" in name} == {stride}
    assert snugfit.verify(careful, against=program, target=M55).bit_exact
    for target in (M55, replace(M55, cpu=None)):
        assert snugfit.verify(heedless, against=program, target=target).ok == (stride == 1)
    for_m4 = cut_heedlessly(program, 2, 1, cortex_m_rules(M4.cpu))
    assert snugfit.verify(for_m4, against=program, target=M4).ok


def test_helium_quantizes_the_same_elements_in_vectors():
    b, rules = Builder(), cortex_m_rules(M55.cpu)
    program = b.build(b.op("cortex_m::quantize_per_tensor.out", b.input([49, 12]), 0.1, 0, -128, 127, 1, dtype="int8"))
    careful = cut_last_call(program, 0, 7, rules)
    assert sorted(args[0].sizes[0] for name, args in calls_of(careful) if "quantize" in name) == [4, 5, *[8] * 5]
    assert snugfit.verify(careful, against=program, target=M55).bit_exact
    heedless = cut_heedlessly(program, 0, 7, rules)
    assert snugfit.verify(heedless, against=program, target=M55).rounding == ("cortex_m::quantize_per_tensor.out",)
    assert snugfit.verify(heedless, against=program, target=M4).bit_exact
