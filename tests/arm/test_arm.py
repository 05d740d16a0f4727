"""Planned programs on the stock runtime's 64-bit Arm libraries, under qemu."""

import functools

import numpy as np
import pytest

import snugfit
from snugfit.target import Target, Xnnpack
from tests.arm.networks import small_unet
from tests.support.heap import arm_probe, difference, probe_or_skip

ARM = Target(xnnpack=Xnnpack(arch="arm64"))
DTYPES = ["float32", "int8"]


@functools.cache
def on_arm(dtype, mode):
    """The program, and what one call of it took."""
    probe, program = probe_or_skip(arm_probe), small_unet(dtype)
    if mode != "original":
        result = snugfit.plan(program, target=ARM, smallest=mode == "smallest")
        assert not result.warnings
        program = result.to_bytes()
    return program, probe.measure(program, calls=1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_arm_computes_what_the_host_does(dtype):
    program, emulated = on_arm(dtype, "original")
    assert len(np.unique(emulated.outputs[0])) > 20
    assert difference(probe_or_skip().measure(program, calls=1), emulated) <= (1e-5 if dtype == "float32" else 0.05)


@pytest.mark.parametrize("mode", ["plan", "smallest"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_planning_keeps_the_outputs_and_takes_less_heap(dtype, mode):
    (_, before), (_, after) = on_arm(dtype, "original"), on_arm(dtype, mode)
    assert difference(before, after) <= (1e-5 if (dtype, mode) == ("float32", "smallest") else 0)
    assert after.peak < before.peak / (2 if mode == "smallest" else 1)


@pytest.mark.parametrize("mode", ["original", "plan", "smallest"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_estimate_is_near_the_real_heap(dtype, mode):
    program, measured = on_arm(dtype, mode)
    assert 0.97 <= snugfit.estimate(program, target=ARM).ram_bytes / measured.peak <= 1.10
