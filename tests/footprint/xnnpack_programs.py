"""Delegated programs whose heap is large enough for each part of the model to show."""

import math
import random

from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from tests.support.xnn_builder import XnnBuilder

IMAGE = (1, 32, 32, 64)
DTYPES = ("float32", "float16", "int8")
TRANSIENT = {"flags": x.TRANSIENT_INDIRECTION}
DEPTHWISE, TRANSPOSED = {"kind": "DepthwiseConv2d"}, {"kind": "ConvTranspose2d"}
_OPTIONS = {"Clamp": {"limits": (0, 6)}, "ELU": {"alpha": 1.0}, "LeakyReLU": {"slope": 0.25}}


def unary(g, kind, v):
    return g.node(kind, v, **_OPTIONS.get(kind, {}))


def chain(g, v, names):
    for kind in names:
        v = g.node(kind, v, g.constant_like(v, [1], 2)) if kind in kinds.BINARY else unary(g, kind, v)
    return v


def attention(g, v):
    weights = g.node("Softmax", g.node("BatchMatrixMultiply", v, g.transpose(g.node("Abs", v), 0, 1, 3, 2)))
    return g.node("BatchMatrixMultiply", weights, v)


def padded(g, v, fill=0.0):
    return g.pad(v, [0, 1, 1, 0], [0, 1, 1, 0], fill)


ANY_TYPE = {
    "convolution": lambda g, v: g.conv(v, 64, padding=1),
    "transient convolution": lambda g, v: g.conv(g.conv(v, 64, 5, **TRANSIENT), 64, 5, **TRANSIENT),
    "groups": lambda g, v: g.conv(v, 128, groups=2, stride=2, dilation=2),
    "pointwise": lambda g, v: g.conv(g.conv(v, 512, 1), 64, 1),
    "depthwise": lambda g, v: g.conv(g.conv(v, 64, 5, **DEPTHWISE), 64, 3, dilation=2, **DEPTHWISE),
    "wide depthwise": lambda g, v: g.conv(g.conv(v, 64, 7, **DEPTHWISE), 128, **DEPTHWISE),
    "transposed": lambda g, v: g.conv(g.conv(v, 64, 3, **TRANSPOSED), 64, 4, stride=2, padding=1, **TRANSPOSED),
    "fused pad": lambda g, v: g.conv(padded(g, v), 64),
    "max pool": lambda g, v: g.pool(g.pool(v, kernel=5, stride=1), kernel=3, stride=1, dilation=2),
    "resize": lambda g, v: g.resize(g.resize(v, 64, 64), 48, 48, **TRANSIENT),
    "mean": lambda g, v: g.node("GlobalAvgPooling2d", g.to_nchw(v), flags=x.KEEP_DIMS),
    "limited sum": lambda g, v: g.node("Add", v, g.to_nhwc(g.to_nchw(v)), limits=(0, 6)),
    "fused clamp": lambda g, v: unary(g, "Clamp", g.linear(v, 128)),
    "moves": lambda g, v: g.slice(g.concatenate([v, g.reshape(g.to_nchw(v), *IMAGE), v], 1), [0, 1, 0, 0], IMAGE),
    "copies": lambda g, v: g.node("Copy", g.to_nchw(g.node("Copy", v))),
    "reshapes": lambda g, v: g.reshape(g.reshape(v, 64, 1024), 1024, 64),
}
FLOATS = {
    "unary": lambda g, v: chain(g, v, sorted(kinds.UNARY - {"Convert"})),
    "binary": lambda g, v: chain(g, v, sorted(kinds.BINARY)),
    "attention": attention,
    "constant product": lambda g, v: g.node("BatchMatrixMultiply", v, g.constant_like(v, [1, 32, 64, 64])),
    "variable weights": lambda g, v: g.node("FullyConnected", g.pool(v, kernel=16), g.reshape(v, 1024, 64)),
    "average pool": lambda g, v: g.pool(g.pool(v, "AvgPooling2d", 7, stride=1, padding=3), "AvgPooling2d"),
    "pad that stays": lambda g, v: g.conv(padded(g, v, 1.0), 64),
    **{
        f"dynamic {weights}": lambda g, v, w=weights: g.linear(g.linear(v, 1024, weights=w), 64, weights=w)
        for weights in ("qcint8", "qcint4", "qbint4")
    },
}
CASES = {
    **{f"{name}, {dtype}": (dtype, make) for name, make in ANY_TYPE.items() for dtype in DTYPES},
    **{f"{name}, {dtype}": (dtype, make) for name, make in FLOATS.items() for dtype in DTYPES[:2]},
    "argmax pool": ("float32", lambda g, v: g.node("ArgMaxPooling2d", v, kernel_height=2, kernel_width=2)),
    "dynamic convolution": ("float32", lambda g, v: g.conv(v, 64, weights="qcint8")),
    "per tensor": ("int8", lambda g, v: g.linear(g.conv(v, 256, weights="qint8"), 512, weights="qint8")),
    "unsigned": ("uint8", lambda g, v: g.linear(g.conv(v, 256, weights="quint8"), 512, weights="quint8")),
    "static qcint4": ("int8", lambda g, v: g.linear(g.linear(v, 512), 512, weights="qcint4")),
    "look-up table": ("int8", lambda g, v: g.quantize(chain(g, g.dequantize(v), ["Sigmoid", "Multiply"]))),
    "bfloat16": ("float32", lambda g, v: g.dequantize(g.linear(g.node("Abs", g.convert(v, "bf16")), 512))),
}


def one_delegate(dtype, make, shape=IMAGE):
    b = XnnBuilder()
    g = b.graph()
    made = make(g, g.input(b.input(shape, dtype)))
    return b.build(*g.call(*made if isinstance(made, tuple) else [made]))


def random_program(seed):
    """A few delegates with branches, so that placement and the growth of the workspace matter."""
    rng, b = random.Random(seed), XnnBuilder(seed=seed)
    dtype = rng.choice(["float32", "float32", "float16", "int8"])
    tensor = b.input([1, rng.randint(24, 40), rng.randint(24, 40), 64], dtype)
    for _ in range(rng.randint(1, 3)):
        g = b.graph()
        values = [g.input(tensor)]
        for _ in range(rng.randint(2, 14)):
            values.append(_random_node(rng, g, values))
        (tensor,) = g.call(values[-1])
    return b.build(tensor)


def _random_node(rng, g, values):
    v = rng.choice(values[-2:])
    _, height, width, channels = shape = g.shape(v)
    alike = rng.choice([value for value in values if g.shape(value) == shape])
    flags = rng.choice([{}, TRANSIENT])
    choices = [
        lambda: g.conv(v, 64, rng.choice([1, 3]), padding=rng.choice([0, 1]), **flags),
        lambda: g.conv(g.pad(v, [0, 1, 1, 0], [0, 1, 1, 0]), channels, **DEPTHWISE, **flags),
        lambda: g.linear(v, rng.choice([64, 128]), weights=rng.choice([None, None, "qcint8"])),
        lambda: g.node("Add", v, alike, limits=rng.choice([None, (0, 6)])),
        lambda: g.node("Multiply", alike, v),
        lambda: unary(g, rng.choice(["Clamp", "Sigmoid", "Copy"]), v),
        lambda: g.transpose(v, 0, 2, 1, 3),
        lambda: g.reshape(v, 1, width, height, channels),
        lambda: g.pool(v, kernel=3, stride=1, padding=1),
    ]
    if math.prod(shape) < 200_000:
        choices += [lambda: g.concatenate([v, alike], 3), lambda: g.resize(v, height + 8, width + 8, **flags)]
    return rng.choice(choices)()
