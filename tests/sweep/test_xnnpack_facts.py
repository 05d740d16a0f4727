"""Each of XNNPACK's rewrites keeps together just the values that it needs."""

import math
from dataclasses import replace

import numpy as np
import pytest

from snugfit.formats.xnnpack import graph as x
from snugfit.ops import xnnpack_facts as facts
from tests.support.xnn_builder import XnnBuilder
from tests.sweep.xnn_bench import Bench, on_host
from tests.sweep.xnn_trials import try_split

RELU, COARSE, CENTRED = (0, math.inf), x.PerTensor(0.3, 0), x.PerTensor(0.03, 0)
BORDER = (0, 1, 1, 0)


def relu(g, value, **more):
    return g.node("Clamp", value, limits=RELU, **more)


def scaled(g, value, kind="Multiply", by=0.5):
    return g.node(kind, value, g.constant_like(value, (1,), by))


def twice(g, value, then):
    return g.node("Add", then(g, value), value)


def product(g, left, right):
    return g.node("BatchMatrixMultiply", left, right)


def dequantized(g, value):
    return g.dequantize(g.quantize(value, CENTRED))


def half(g, value):
    return g.convert(value, "fp16")


def table(g, value):
    return g.quantize(g.node("Tanh", g.dequantize(value)))


# By name: what to make of a float32 [1, 4, 4, 4], and the kinds of the nodes whose results stay inside.
PATTERNS = {
    "clamp after a convolution": (lambda g, v: relu(g, g.conv(v, 4)), "Conv2d"),
    "clamp after a copy": (lambda g, v: relu(g, g.node("Copy", g.conv(v, 4))), "Conv2d Copy"),
    "clamp after a sum": (lambda g, v: relu(g, g.node("Add", v, v)), ""),
    "clamp after a limited sum": (lambda g, v: relu(g, g.node("Add", v, v, limits=(-1, 1))), "Add"),
    "clamp of what is read twice": (lambda g, v: twice(g, g.conv(v, 4), relu), ""),
    "clamp after a transpose": (lambda g, v: relu(g, g.to_nchw(g.conv(v, 4))), ""),
    "clamp to another scale": (lambda g, v: relu(g, g.conv(g.quantize(v, COARSE), 4), quantization=CENTRED), "Conv2d"),
    "maximum with a number": (lambda g, v: scaled(g, g.linear(v, 4), "Maximum"), "FullyConnected"),
    "maximum with a product by 0": (lambda g, v: g.node("Maximum", v, scaled(g, v, by=0)), "Multiply"),
    "zeros around an image": (lambda g, v: g.conv(g.pad(v, BORDER, BORDER), 4), "StaticConstantPad"),
    "ones around an image": (lambda g, v: g.conv(g.pad(v, BORDER, BORDER, 1), 4), ""),
    "zeros as channels": (lambda g, v: g.conv(g.pad(v, (0, 0, 0, 1), BORDER), 4), ""),
    "lookup table": (lambda g, v: g.dequantize(table(g, g.quantize(v))), "Convert Tanh"),
    "table of two paths": (lambda g, v: twice(g, g.quantize(v), lambda g, v: g.node("Sigmoid", v)), "Sigmoid"),
    "float chain": (lambda g, v: scaled(g, g.node("Tanh", g.node("Copy", g.to_nchw(v)))), ""),
    "transposed right operand": (lambda g, v: product(g, v, g.transpose(v, 0, 1, 3, 2)), ""),
    "dequantized left operand": (lambda g, v: product(g, dequantized(g, v), v), ""),
    "dequantized right operand": (lambda g, v: product(g, v, dequantized(g, v)), "Convert"),
    "dequantized and transposed": (
        lambda g, v: product(g, v, g.transpose(dequantized(g, v), 0, 1, 3, 2)),
        "Convert StaticTranspose",
    ),
    "dynamic quantization": (lambda g, v: g.linear(g.linear(v, 4, weights="qcint8"), 4), "Convert"),
    "constants alone": (lambda g, v: g.node("Add", v, g.node("Abs", g.constant_like(v, (4,)))), "Abs"),
    "half precision": (
        lambda g, v: g.to_nchw(g.node("Exp", g.to_nchw(g.resize(g.to_nhwc(half(g, v)), 7, 7)))),
        "StaticResizeBilinear2D StaticTranspose",
    ),
}


def built(bench, pattern):
    g = bench.b.graph()
    outs = g.call(pattern(g, g.input(bench.feed_random((1, 4, 4, 4), "float32"))))
    return g, [bench.result(out) for out in outs]


@pytest.mark.parametrize("name", PATTERNS)
def test_what_stays_inside_and_that_the_rest_can_be_split(name):
    g, wholes = built(bench := Bench(), PATTERNS[name][0])
    kept = sorted(facts.inseparable(g.graph))
    assert [g.graph.nodes[g.graph.writers[value]].kind for value in kept] == PATTERNS[name][1].split()
    try_split(bench, g.graph, g.arguments, wholes)
    assert bench.run(on_host).faults == []


@pytest.mark.parametrize("name", ["clamp to another scale", "dequantized right operand", "dequantized and transposed"])
def test_a_split_there_would_change_bits(name, monkeypatch):
    g, wholes = built(bench := Bench(), PATTERNS[name][0])
    monkeypatch.setattr(facts, "inseparable", lambda _: frozenset())
    try_split(bench, g.graph, g.arguments, wholes)
    assert len(bench.run(on_host).faults) == 1


def test_an_output_is_a_second_use_and_a_dead_reader_is_none():
    b = XnnBuilder()
    g = b.graph()
    result = relu(g, between := g.conv(g.input(b.input([1, 4, 4, 4])), 4))
    g.node("Abs", between)
    g.call(result)
    assert facts.inseparable(g.graph) == {between}
    g.call(between, result)
    assert facts.inseparable(g.graph) == set()


@pytest.mark.parametrize(
    ("pattern", "may"),
    [
        (lambda g, v: g.node("Softmax", scaled(g, v)), True),
        (lambda g, v: g.node("Add", v, g.to_nchw(g.constant_like(v, (1, 4, 4, 4)))), True),
        (lambda g, v: relu(g, g.conv(v, 4, 1)), False),
        (lambda g, v: g.quantize(v), False),
    ],
)
def test_what_may_run_in_place(pattern, may):
    graph = built(Bench(), pattern)[0].graph
    assert facts.may_run_in_place(graph, *graph.arguments.values()) == may


def test_an_average_pool_is_right_from_its_fewest_rows_on():
    bench, short = Bench(), Bench()
    for rows in range(1, 9):
        for top, bottom in ((1, 3), (3, 3), (2, 2), (0, 4)):
            image = np.arange(1, rows + 1, dtype=np.float32).reshape(1, rows, 1, 1)
            g = XnnBuilder().graph()
            g.pool(
                g.add(x.Value("fp32", image.shape, position=0)),
                "AvgPooling2d",
                (5, 1),
                stride=(2, 1),
                padding=(top, 0, bottom, 0),
            )
            graph = x.Graph(tuple(g.nodes), (g.values[0], replace(g.values[1], position=1, is_output=True)))
            means = [image[0, max(2 * row - top, 0) : 2 * row - top + 5].mean() for row in range(g.shape(1)[1])]
            own = bench if len(means) >= facts.fewest_rows(g.nodes[0]) else short
            [got] = own.call(graph, own.b.add_delegate(graph), [image])
            own.expect("mean", lambda _, means=means: means, lambda found, got=got: got(found).ravel(), rounds=True)
    assert bench.run(on_host).faults == []
    assert short.run(on_host).faults == [", mean, is wrong"]
