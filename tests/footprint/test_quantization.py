"""`diff` notices lost quantization, and does not take a plan for it."""

from pathlib import Path

import numpy as np
import pytest

import snugfit
from snugfit.report.diff import LOST, diff_text
from tests.firmware.quantized import simple
from tests.support.builder import Builder, floats
from tests.support.int8_networks import int8_network
from tests.support.programs import operators_of
from tests.support.xnn_builder import XnnBuilder

LLAMAS = Path(__file__).parents[1] / "context/programs"


def lost(old, new):
    found = snugfit.diff(old, new).lost_quantization
    return {each.what: (each.count, each.old_count, each.old_type, each.new_type) for each in found}


def linears(*weights, width=64):
    b = XnnBuilder()
    g = b.graph()
    value = g.input(b.input([64, width]))
    for number, kind in enumerate(weights):
        value = g.linear(value, width + 32 * number, weights=kind)
    return b.build(*g.call(value))


def convolutions(quantized):
    """The first so many of three are int8."""
    b = XnnBuilder()
    g = b.graph()
    value = g.to_nhwc(g.input(b.input([1, 3, 64, 64])))
    value = g.quantize(value) if quantized else value
    for number in range(3):
        value = g.conv(value, 32 - 8 * number, padding=1)
        value = g.dequantize(value) if number + 1 == quantized else value
    return b.build(*g.call(g.to_nchw(value)))


def with_weight(kind, size=32):
    b = Builder()
    x, steps = b.input([size, size]), np.arange(size * size).reshape(size, size).astype(np.int8)
    if kind == "float":
        weight = b.constant(floats(size, size))
    elif kind == "cast":
        weight = b.op("_to_copy.out", b.constant(steps), False, None, out=b.like(x))
    else:
        name = "quantized_decomposed::dequantize_per_tensor.out"
        weight = b.op(name, b.constant(steps), 0.5, 0, -128, 127, 1, None, out=b.like(x))
    return b.build(b.op("mm.out", x, weight))


@pytest.mark.parametrize(("kind", "bits"), [("qcint8", "8-bit"), ("qbint4", "4-bit")])
def test_all_or_part_is_lost_inside_a_delegate(kind, bits):
    old = linears(kind, kind, kind)
    for new, count in ((linears(None, None, None), 3), (linears(None, kind, kind), 1)):
        assert lost(old, new) == dict.fromkeys(("weight tensor", "linear layer"), (count, 3, bits, "float32"))
        assert not lost(new, old)


def test_the_layer_that_became_float_is_named():
    result = snugfit.diff(convolutions(3), convolutions(2))
    assert [(each.what, each.count) for each in result.lost_quantization] == [("weight tensor", 1), ("convolution", 1)]
    assert "1 of 3 convolutions went from 8-bit to float32, first at forward, instruction 0, node 5" in diff_text(
        result, 3
    )


def test_it_is_noticed_in_a_model_that_was_also_edited():
    assert lost(linears("qcint8", "qcint8"), linears(None, None, width=40))["linear layer"][0] == 2


def test_a_layer_that_comes_or_goes_is_no_loss():
    assert not lost(linears("qcint8", "qcint8"), linears("qcint8", "qcint8", None))
    assert not lost(linears("qcint8", None, "qcint8"), linears("qcint8", None))
    assert LOST not in diff_text(snugfit.diff(convolutions(3), convolutions(3)), 3)


def test_cortex_m_operators_that_became_float():
    old = next(
        each for seed in range(20) if "quantized_conv2d" in operators_of(each := int8_network(seed, "cortex-m55"))
    )
    assert {"weight tensor", "convolution"} <= lost(old, convolutions(0)).keys()


def test_a_weight_that_is_no_longer_dequantized():
    assert lost(with_weight("dequantized"), with_weight("float")) == {"weight tensor": (1, 1, "8-bit", "float32")}
    assert lost(with_weight("cast"), with_weight("float")) == {"weight tensor": (1, 1, "8-bit", "float32")}


def test_a_cache_that_became_float():
    assert list(lost(LLAMAS / "llama_int8.pte", LLAMAS / "llama.pte")) == ["state tensor"]


def test_a_cast_that_plan_folds_is_no_loss():
    old = with_weight("cast", size=4)
    planned = snugfit.plan(old).to_bytes()
    assert "_to_copy" not in operators_of(planned) and not lost(old, planned)


@pytest.mark.parametrize(
    ("program", "options"),
    [
        (lambda: convolutions(2), {"smallest": True}),
        (lambda: linears("qbint4", None, "qcint8"), {"smallest": True}),
        (lambda: int8_network(1, "cortex-m55"), {"cpu": "cortex-m55", "overlap": True, "smallest": True}),
        (simple, {"int8_io": True}),
        (lambda: LLAMAS / "llama_custom_int8.pte", {"context": 12}),
    ],
)
def test_a_plan_is_no_loss_either_way(program, options):
    old = program()
    planned = snugfit.plan(old, **options).to_bytes()
    assert not lost(old, planned) and not lost(planned, old)
