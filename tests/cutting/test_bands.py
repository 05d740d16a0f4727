"""Bands without copies, on ExecuTorch's reference operators. docs/kernels.md has the trial on the real kernels."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import snugfit
from snugfit.cutting.band_options import growing
from snugfit.cutting.bands import Bands, may_be_in_bands
from snugfit.cutting.loads import Loads
from snugfit.cutting.regions import Regions
from snugfit.cutting.walk import End
from snugfit.ops.cuts_cortex_m import cortex_m_rules
from snugfit.planner.options import Options
from tests.cutting.forcing import built_with
from tests.support.int8_layers import Network, convolution
from tests.support.int8_networks import int8_network
from tests.support.programs import calls_of, method_of

pytest.importorskip("tosa_serializer")

M55 = snugfit.Target(pointer_bits=32, cpu="cortex-m55")


def bottlenecks(cpu=M55.cpu):
    net = Network(cpu)
    x = net.apply(convolution(4, 16, stride=(2, 2)), net.input(64, 48, 4))
    x = net.apply(convolution(16, 8, kernel=(1, 1)), net.apply(convolution(16, 16, kind="depthwise_conv2d"), x))
    for stride in ((2, 2), (1, 1)):
        y = net.apply(convolution(8, 64, kernel=(1, 1)), x)
        y = net.apply(convolution(64, 64, stride=stride, kind="depthwise_conv2d"), y)
        y = net.apply(convolution(64, 8, kernel=(1, 1)), y)
        x = net.add(x, y) if x.shape == y.shape else y
    return net.builder.build(net.apply(convolution(8, 8, stride=(2, 2), kind="max_pool2d"), x).ref)


def outputs(program):
    method, draw = method_of(program), torch.Generator().manual_seed(0)
    inputs = []
    for tensor in (method.values[index] for index in method.inputs):
        values = torch.randn(tensor.sizes, generator=draw).contiguous(memory_format=torch.channels_last)
        inputs.append(values if tensor.dtype.name == "float32" else (values * 35).to(torch.int8))
    return snugfit.run(program, inputs=inputs, checked=True).outputs


def assert_same(new, old):
    for got, expected in zip(outputs(new), outputs(old), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("overlap", [False, True])
def test_bands_need_no_new_operator_and_give_the_same_integers(overlap):
    program = bottlenecks()
    result = snugfit.plan(program, target=M55, smallest=True, overlap=overlap, new_operators=False)
    assert not result.warnings
    assert result.after.ram < 0.65 * snugfit.plan(program, target=M55, overlap=overlap).after.ram
    assert {name for name, _ in calls_of(result.to_bytes())} == {name for name, _ in calls_of(program)}
    assert result.recomputed < 0.065
    assert len(np.unique(outputs(program)[0])) > 20
    assert_same(result.to_bytes(), program)


def test_a_budget_takes_fewer_bands_than_the_smallest_plan():
    smallest = snugfit.plan(bottlenecks(), target=M55, smallest=True, overlap=True).after
    enough = snugfit.plan(bottlenecks(), target=M55, budget=smallest.ram * 3 // 2, overlap=True).after
    assert enough.instructions < smallest.instructions


def test_a_core_whose_paths_were_not_tried_gets_no_padding_on_one_side():
    result = snugfit.plan(bottlenecks("cortex-m0"), target=replace(M55, cpu="cortex-m0"), smallest=True)
    assert result.regions
    assert not [line for line in result.assumptions if "band" in line]
    assert [line for line in snugfit.plan(bottlenecks(), target=M55, smallest=True).assumptions if "band" in line]


def _random_bands(graph, draw):
    regions, time = Regions(graph, cortex_m_rules(M55.cpu)), len(graph.nodes) - 1
    loads = Loads(regions, in_place=True)
    while (time := time - 1) > 0:
        for last in filter(may_be_in_bands, regions.members(time)):
            end = End(time, last.axis)
            length, edges = draw.choice(list(enumerate(each.edges.tolist() for each in growing(regions, loads, end))))
            inner = sorted(draw.sample(edges[1:-1], min(len(edges) - 2, draw.randint(1, 4))))
            time -= length
            if inner:
                yield Bands(time, end, (0, *inner, last.rows), backwards=draw.random() < 0.5)
            break


def in_random_bands(program, seed, target=M55):
    def choose(graph):
        return list(_random_bands(graph, random.Random(seed)))[::-1]

    return built_with(program, choose, cortex_m_rules(target.cpu), Options(target, overlap=seed % 3 > 0))


def test_any_bands_are_proved():
    regions = 0
    for seed in range(20):
        program = int8_network(seed, M55.cpu)
        cut, count = in_random_bands(program, seed)
        assert snugfit.verify(cut, against=program, target=M55).verdict == "equal", seed
        regions += count
    assert regions > 20


@pytest.mark.parametrize("seed", range(4))
def test_any_bands_give_the_same_integers(seed):
    cut, regions = in_random_bands(bottlenecks(), seed)
    assert regions
    assert_same(cut, bottlenecks())


def test_smallest_does_not_spend_the_time_that_a_budget_may():
    """Rows of 1,500 bytes are not aligned, so bands need joins, and each has only three pixels for a kernel of four."""
    net = Network(M55.cpu)
    x = net.apply(convolution(64, 250, kernel=(1, 1)), net.input(10, 6, 64))
    x = net.apply(convolution(250, 250, stride=(2, 2), kind="depthwise_conv2d"), x)
    program = net.builder.build(net.apply(convolution(250, 64, kernel=(1, 1)), x).ref)
    smallest = snugfit.plan(program, target=M55, smallest=True)
    forced = snugfit.plan(program, target=M55, budget=smallest.after.ram - 1)
    assert forced.after.instructions > smallest.after.instructions
    floor = snugfit.estimate(program, target=M55, budget=1, advice=True).advice.floor
    assert floor.ram_bytes <= forced.after.ram
