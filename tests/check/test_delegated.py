"""`--check` on programs that are delegated to XNNPACK."""

import pytest

import snugfit
from snugfit.check.outputs import Tolerance
from snugfit.formats.reader import read_program
from tests.arm.networks import small_unet
from tests.support.xnn_builder import XnnBuilder

INSIDE = {
    "float32": (lambda g, v: g.linear(v, 8), Tolerance(1e-4)),
    "float16": (lambda g, v: g.convert(g.linear(g.convert(v, "fp16"), 8), "fp32"), Tolerance(1e-2)),
    "static int8": (lambda g, v: g.dequantize(g.linear(g.quantize(v), 8)), Tolerance(5e-2, quantizes=True)),
    "dynamic int8": (lambda g, v: g.linear(v, 8, weights="qcint8"), Tolerance(5e-2, quantizes=True)),
    "floor": (lambda g, v: g.node("Floor", v), Tolerance(1e-4, has_steps=True)),
}


@pytest.mark.parametrize("name", INSIDE)
def test_the_tolerance_follows_what_a_delegate_computes_inside(name):
    compute, tolerance = INSIDE[name]
    b = XnnBuilder()
    g = b.graph()
    program = read_program(b.build(*g.call(compute(g, g.input(b.input([4, 32]))))))
    assert Tolerance.for_rounding(program, program.methods[0]) == tolerance


@pytest.mark.usefixtures("runtime")
def test_a_planned_delegated_file_passes():
    result = snugfit.plan(small_unet("float32"), smallest=True, check=True)
    assert (result.check.status, result.check.unchecked) == ("passed", ())
    assert (result.check.tolerance == 0) == result.bit_exact
