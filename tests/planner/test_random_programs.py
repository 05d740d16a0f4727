"""Random programs keep their bits. Set SNUGFIT_SEEDS to try more of them."""

import pytest
import torch

import snugfit
from snugfit import runtime
from snugfit.device import Device
from snugfit.planner.options import PASSES
from snugfit.target import DeviceRule, Target
from tests.support.random_programs import random_program, seeds
from tests.support.stock import plan_and_compare

OPTIONS = [*({"skip": name} for name in PASSES), {"offsets_only": True}, {"keep_inputs": True}]
OPTIONS += [{"max_file_growth": "1000%"}, {"target": Target(pointer_bits=32, has_temp_allocator=False)}]


def rules(**devices):
    return Target(rules=tuple(DeviceRule(f"op:aten::{name}*", Device.parse(on)) for name, on in devices.items()))


DEVICES = [
    {"device": "cuda:0"},
    {"device": "cuda:0", "target": rules(sub="cpu", clone="cpu", sel="cpu", copy="cpu")},
    {"target": rules(s="cuda:0", c="cuda:1", a="cuda:1")},
    {"device": "cuda:1", "target": rules(su="cuda:0", index="cpu"), "keep_inputs": True},
    {"device": "cuda:0", "io_on_device": True},
]


def planned_whole(result):
    assert not result.repairs
    assert not any("the whole method" in line for line in result.left_alone)
    return result


@pytest.mark.parametrize("seed", seeds(80))
def test_planning_keeps_every_bit(seed):
    program, calls = random_program(seed)
    first = planned_whole(plan_and_compare(program, calls))
    assert snugfit.plan(program).to_bytes() == first.to_bytes()
    again = planned_whole(plan_and_compare(first.to_bytes(), calls))
    assert again.after.ram <= first.after.ram <= first.before.ram
    assert snugfit.verify(again.to_bytes(), against=program).verdict == "equal"

    options = OPTIONS[seed % len(OPTIONS)]
    other = planned_whole(plan_and_compare(program, calls, **options))
    assert other.after.ram <= other.before.ram or "keep_inputs" in options


def run_emulated(program, calls):
    with runtime.load(program, emulate=True) as loaded:
        return [[torch.from_dlpack(output.to("cpu")) for output in loaded(*inputs)] for inputs in calls]


@pytest.mark.parametrize("seed", seeds(60))
def test_moving_kernels_to_devices_keeps_the_answers(seed):
    program, calls = random_program(seed)
    options = DEVICES[seed % len(DEVICES)]
    expected = run_emulated(program, calls)
    for again in (options, {}, {"device": "cpu"}):
        result = planned_whole(snugfit.plan(program, **again))
        expected_warnings = ["only on snugfit's executor", *(["set_input fails"] if "io_on_device" in options else [])]
        assert all(any(words in warning for words in expected_warnings) for warning in result.warnings)
        program = result.to_bytes()
        torch.testing.assert_close(run_emulated(program, calls), expected, equal_nan=True)
