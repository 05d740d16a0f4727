"""Cuts beside state, branches, other element types and other methods, and under what a target asks for."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

import snugfit
from snugfit import Bank, Pin, Target
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from tests.cutting.forcing import cut_at_random, worst_error
from tests.cutting.networks import Attentive, Convolutional, random_network
from tests.support.builder import CHANNELS_LAST, Builder, Data, floats
from tests.support.random_programs import seeds

_BANKS = (Bank("fast", 4096, alignment=64), Bank("slow", alignment=64))
SETTINGS = (
    {},
    {"keep_inputs": True},
    {"file_growth": 100_000},
    {"target": Target(banks=_BANKS)},
    {"target": Target(banks=_BANKS, pins=(Pin("op:aten::add", "slow"),))},
    {"target": Target(kernels="optimized", pointer_bits=32)},
)


class _Surrounded:
    """State starts from known values, so that the stock runtime can be the judge."""

    def known_state(self, shape):
        return self.b.state(shape, initial=self.numbers.standard_normal(shape))

    def start(self):
        x = super().start()
        return self.b.op("add.out", x, x, 1)  # for a pin to name

    def step_running_total(self, x):
        if x.order != CHANNELS_LAST:
            total = self.known_state(x.shape)
            before, after = self.b.op("mul.out", x, total), self.b.op("add.out", total, x, 1)
            self.b.assign(total, self.pick(after, x))
            return self.b.op("sub.out", self.pick(before, after), self.pick(total, x), 0.5)

    def step_cache(self, x):
        if x.order != CHANNELS_LAST:
            dim = self.random.randrange(len(x.shape))
            cache = self.known_state([size + 2 * (axis == dim) for axis, size in enumerate(x.shape)])
            filled = self.b.op("slice_scatter.out", cache, x, dim, 2, None, 1)
            result = self.b.op("slice_copy.Tensor_out", filled, dim, 0, -2, 1, out=x.shape)
            self.b.assign(cache, filled)
            return result

    def step_branch(self, x):
        if x.order != CHANNELS_LAST:
            b = self.b
            first = b.op("slice_copy.Tensor_out", b.view(x, [math.prod(x.shape)]), 0, 0, 1, 1, out=[1])
            arms = (lambda name=name: [b.op("add.out", b.op(name, x), x, 1)] for name in ("sin.out", "cos.out"))
            return b.op("neg.out", b.cond(b.op("gt.Scalar_out", first, 0.01, dtype="bool"), *arms)[0])

    def step_other_type(self, x):
        if x.order != CHANNELS_LAST:
            wide = self.b.op("_to_copy.out", x, False, None, dtype="float64")
            mask = self.b.op("gt.Scalar_out", self.weight(*x.shape), 0, dtype="bool")
            small = self.b.op("_to_copy.out", mask, False, None, dtype=self.pick("int8", "float16", "int64"))
            return self.b.op("_to_copy.out", self.b.op("mul.out", wide, small), False, None, dtype="float32")

    def step_other_order(self, x):
        if len(x.shape) == 4:
            order = (0, 1, 2, 3) if x.order == CHANNELS_LAST else CHANNELS_LAST
            return self.b.op("dim_order_ops::_to_dim_order_copy.out", x, False, order, order=order)


def surrounded_network(seed, *, scale=1):
    """Two methods, which share their weights if the seed is even, and the calls of each."""
    kind, data = type("Network", (_Surrounded, Convolutional if seed % 3 else Attentive), {}), Data()
    networks = [kind(seed + number * (seed % 2), scale, name=f"method{number}", data=data) for number in range(2)]
    program = data.encode([network.method() for network in networks])
    return program, [[(network.b.name, network.inputs()) for _ in range(2)] for network in networks]


def worst_of_methods(program, original, calls):
    """Each runs alone, because the stock bindings give all methods the same arenas."""

    def alone(file, number):
        parsed = read_program(file)
        return encode_program(replace(parsed, methods=(parsed.methods[number],))).read()

    return max(worst_error(alone(program, n), alone(original, n), own) for n, own in enumerate(calls))


@pytest.mark.parametrize("seed", seeds(18))
def test_cuts_are_right_and_proved_whatever_surrounds_them(seed):
    program, calls = surrounded_network(seed)
    setting = random.Random(seed).choice(SETTINGS)
    cut, _ = cut_at_random(program, seed, **setting)
    assert worst_of_methods(cut, program, calls) <= 1e-5
    verification = snugfit.verify(cut, against=program, target=setting.get("target"))
    assert verification.verdict == "equal", verification.errors


@pytest.mark.parametrize("seed", seeds(10))
def test_pieces_on_a_device_stay_aligned(seed):
    program, calls = random_network(seed)
    cut, _ = cut_at_random(program, seed, device=snugfit.Device.parse("cuda:0"))
    assert snugfit.verify(cut, against=program).ok
    got, want = (snugfit.run(file, inputs=calls[0], emulate=True, checked=True).outputs for file in (cut, program))
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * max(np.abs(b).max(), 1))


@pytest.mark.parametrize("share_arenas", [False, True])
@pytest.mark.parametrize("goal", [{"smallest": True}, {"budget": 1_300_000}])
def test_memory_that_methods_share_is_counted_once_when_cuts_are_chosen(share_arenas, goal):
    data, methods = Data(), []
    for name in ("a", "b", "c"):
        b = Builder(name, data=data)
        cache = b.state([1 << 18], name="cache", arena=2, at=0)
        wide = b.op("mm.out", b.input([256, 4]), b.constant(floats(4, 256)), out=[256, 256])
        narrow = b.op("mm.out", b.op("relu.out", wide), b.constant(floats(256, 4)), out=[256, 4])
        methods.append(b.method(narrow, b.op("slice_copy.Tensor_out", cache, 0, 0, 4, 1, out=[4])))
    program, target = data.encode(methods), Target(share_arenas=share_arenas)
    result = snugfit.plan(program, target=target, max_file_growth="100%", **goal)
    assert result.after.ram <= 1_300_000 < snugfit.plan(program, target=target).after.ram
    assert not result.warnings
