"""Random XNNPACK graphs: single nodes of every kind and type, and tangles of the nodes that XNNPACK rewrites."""

import math
import random

import numpy as np

from snugfit.errors import UnsupportedError
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack import kinds
from snugfit.ops.xnnpack_facts import fewest_rows
from tests.support.xnn_builder import DTYPES

KINDS = sorted(set(kinds.FIELDS) - {"ScaledDotProductAttention"})  # the runtime does not load that one
TANGLE = "tangle"
TYPES = ("fp32", "fp16", "qint8", "quint8")
IMAGES = kinds.CONVOLUTIONS | kinds.POOLS | {"ArgMaxPooling2d", "ConvTranspose2d", "GlobalAvgPooling2d"}
IMAGES |= {"StaticResizeBilinear2D"}

_SIZES = (1, 1, 2, 3, 4, 5, 8, 9, 17, 33)
_SPECIAL = (np.nan, np.inf, -np.inf, 0.0, -0.0, 0.0, -0.0, 1e-40, 6e4, -6e4, 0.5, -1.5)
_LIMITS = ((0, math.inf), (0, 6), (-1, 1), (-math.inf, 0), (0.25, 2), (-math.inf, math.inf))
_REWRITTEN = (
    *("Clamp", "Convert", "Copy", "Multiply") * 3,
    *("Minimum", "Maximum", "Add", "Conv2d", "StaticConstantPad", "StaticReshape", "BatchMatrixMultiply") * 2,
    *KINDS,
)


def random_array(rng, shape, dtype, special=0):
    """`special` is the share of floats that are zeros, NaNs and the like."""
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)
    array = np.asarray(rng.standard_normal(shape))
    if special:
        array = np.where(rng.random(shape) < special, rng.choice(_SPECIAL, shape), array)
    return array.astype(dtype)


class Grower:
    """Adds random nodes to one graph. `feed(shape, dtype)` makes a tensor of the method."""

    def __init__(self, g, feed, seed):
        self.g, self.feed, self.draw = g, feed, random.Random(seed)

    def scale(self, datatype):
        if datatype[0] != "q":
            return None
        zero_point = self.draw.choice((0, 0, -128, -3, 40)) + (128 if datatype == "quint8" else 0)
        return x.PerTensor(float(np.float32(self.draw.uniform(0.02, 0.06))), zero_point)

    def source(self, shape, datatype, quantization=None):
        ref = self.feed(tuple(shape), DTYPES[datatype])
        return self.g.input(ref, quantization or self.scale(datatype))

    def shape_for(self, kind):
        draw = self.draw
        if kind in IMAGES:
            return draw.choice((1, 1, 2, 5)), draw.randint(1, 14), draw.randint(1, 7), draw.choice(_SIZES)
        rank = draw.randint(2 if kind == "BatchMatrixMultiply" else 1, 4)
        last = draw.choice((*_SIZES, 64, 64, 96) if kind == "FullyConnected" else _SIZES)
        return (*(draw.choice(_SIZES[:8]) for _ in range(rank - 1)), last)

    def add(self, kind, value):
        """The result of a node of that kind on the value."""
        family = next((name for name, members in _FAMILIES.items() if kind in members), kind)
        return getattr(self, f"_{family.lower()}")(kind, value)

    def _result(self, value, limited=False):
        more = {"quantization": self.scale(self.g.values[value].datatype)}
        return more | ({"limits": self.draw.choice(_LIMITS)} if limited and self.draw.random() < 0.3 else {})

    def _like(self, value, shape, same_scale=False):
        like = self.g.values[value]
        if self.draw.random() < 0.3:
            return self.g.constant_like(value, shape)
        return self.source(shape, like.datatype, like.quantization if same_scale else None)

    def _unary(self, kind, value):
        if kind in ("Copy", "Softmax"):
            return self.g.node(kind, value)
        options = {"Clamp": {"limits": self.draw.choice(_LIMITS)}, "LeakyReLU": {"slope": 0.25}, "ELU": {"alpha": 0.5}}
        result = {} if kind == "Clamp" and self.draw.random() < 0.7 else self._result(value)
        return self.g.node(kind, value, **options.get(kind, {}), **result)

    def _convert(self, _, value):
        source = self.g.values[value].datatype
        datatype = self.draw.choice(
            ("qint8", "qint8", "quint8", "fp16") if source == "fp32" else ("fp32", "fp32", source)
        )
        return self.g.convert(value, datatype, self.scale(datatype))

    def _binary(self, kind, value):
        draw, g, shape = self.draw, self.g, self.g.shape(value)
        alike = [n for n, v in enumerate(g.values) if (v.dims, v.datatype) == (shape, g.values[value].datatype)]
        if (chance := draw.random()) < 0.3:
            other = g.constant_like(value, draw.choice(((), (1,))), draw.choice((0, 0, 1, 0.5, -2)))
        elif chance < (0.75 if g.nodes else 0.35):
            other = draw.choice(alike[-4:])
        else:
            wider = [draw.choice((size, size, 1)) if size > 1 else draw.choice((1, 1, 3)) for size in shape]
            other = self._like(value, wider[draw.choice((0, 0, draw.randint(0, len(shape)))) :])
        return g.node(kind, *draw.sample((value, other), 2), **self._result(value, limited=True))

    def _window(self, value, largest=5, dilates=True):
        draw = self.draw
        kernel = [draw.choice((1, 2, 3, 3, largest)) for _ in range(2)]
        dilation = [draw.choice((1, 1, 1, 2, 3)) if dilates else 1 for _ in range(2)]
        padding = [draw.choice((0, kernel[side] // 2, draw.randrange(kernel[side]))) for side in (0, 1, 0, 1)]
        for side, ends in enumerate(((0, 2), (1, 3))):
            room = self.g.shape(value)[1 + side] + sum(padding[end] for end in ends)
            if (kernel[side] - 1) * dilation[side] >= room:
                kernel[side], dilation[side] = min(kernel[side], room), 1
        window = {"kernel": kernel, "stride": [draw.choice((1, 1, 2, 3)) for _ in range(2)], "dilation": dilation}
        return window | ({"flags": x.SAME_PADDING} if draw.random() < 0.1 else {"padding": padding})

    def _weights(self, value, dynamic):
        datatype = self.g.values[value].datatype
        choices = {"qint8": ("qcint8", "qint8"), "quint8": ("quint8",)}.get(datatype, (None, None, *dynamic))
        return {"weights": self.draw.choice(choices), "bias": self.draw.random() < 0.8}

    def _convolution(self, kind, value):
        draw, inputs, window = self.draw, self.g.shape(value)[-1], self._window(value, self.draw.choice((5, 7)))
        groups = inputs if kind == "DepthwiseConv2d" else draw.choice([n for n in (1, 1, 1, 2, 3) if inputs % n == 0])
        channels = groups * draw.choice((1, 1, 1, 2) if kind == "DepthwiseConv2d" else _SIZES[:9])
        if kind == "ConvTranspose2d":
            window.pop("flags", None)
            if draw.random() < 0.7:  # the height is multiplied by the stride
                stride, spare = window["stride"][0], draw.randint(0, 3)
                top, extra = draw.randint(0, spare), draw.randrange(stride)
                window |= {"kernel": [stride + spare, 2], "dilation": 1, "extra_height": extra}
                window["padding"] = [top, 0, spare + extra - top, 0]
        dynamic = kind == "Conv2d" or (kind == "ConvTranspose2d" and self.g.values[value].datatype == "fp32")
        weights = self._weights(value, ("qcint8",) if dynamic else ())
        return self.g.conv(value, channels, kind=kind, groups=groups, **window, **weights, **self._result(value, True))

    def _pool(self, kind, value):
        result = self.g.pool(value, kind, **self._window(value, 7, dilates=kind == "MaxPooling2d"))
        if self.g.shape(result)[1] >= fewest_rows(self.g.nodes[-1]):
            return result
        del self.g.nodes[-1], self.g.values[-1]
        return self._pool(kind, value)

    def _argmaxpooling2d(self, kind, value):
        height, width = (min(size, 2) for size in self.g.shape(value)[1:3])
        return self.g.node(kind, value, kernel_height=height, kernel_width=width)

    def _globalavgpooling2d(self, kind, value):
        return self.g.node(kind, value, flags=self.draw.choice((0, x.KEEP_DIMS)), **self._result(value))

    def _staticresizebilinear2d(self, _, value):
        height = self.g.shape(value)[1] * self.draw.choice((1, 2, 2, 3, 4))
        flags = self.draw.choice((0, 0, 0, x.ALIGN_CORNERS, x.LEGACY_RESIZE))
        return self.g.resize(value, height, self.draw.randint(1, 9), flags=flags)

    def _fullyconnected(self, kind, value):
        g, features, inputs = self.g, self.draw.choice(_SIZES), self.g.shape(value)[-1]
        if g.values[value].datatype[0] != "q" and self.draw.random() < 0.2:
            return g.node(kind, value, self._right_operand(value, (features, inputs)))
        dynamic = ("qcint8", *(("qcint4",) if inputs % 2 == 0 else ()), *(("qbint4",) * 3 if inputs % 32 == 0 else ()))
        return g.linear(value, features, **self._weights(value, dynamic), **self._result(value, limited=True))

    def _batchmatrixmultiply(self, kind, value):
        *batch, _, inner = self.g.shape(value)
        flags, columns = self.draw.choice((0, 0, x.TRANSPOSED_WEIGHTS)), self.draw.choice(_SIZES)
        shape = (*(self.draw.choice((size, size, 1)) for size in batch), *(inner, columns)[:: -1 if flags else 1])
        return self.g.node(kind, value, self._right_operand(value, shape), flags=flags)

    def _right_operand(self, value, shape):
        """In a tangle, it may be transposed or dequantized first."""
        if not self.g.nodes:
            return self._like(value, shape)
        draw, perm = self.draw, list(range(len(shape)))
        perm = draw.choice((None, perm, [*perm[:-2], *perm[:-3:-1]], draw.sample(perm, len(perm))))
        stored = [shape[perm.index(axis)] for axis in range(len(shape))] if perm else shape
        if self.g.values[value].datatype == "fp32" and draw.random() < 0.5:
            operand = self.g.dequantize(self.source(stored, "qint8"))
        else:
            operand = self._like(value, stored)
        return self.g.transpose(operand, *perm) if perm else operand

    def _statictranspose(self, _, value):
        rank = len(self.g.shape(value))
        return self.g.transpose(value, *self.draw.sample(range(rank), rank))

    def _staticreshape(self, _, value):
        shape = list(self.g.shape(value))
        if self.draw.random() < 0.5:
            self.draw.shuffle(shape)
        if self.draw.random() < 0.3:
            shape[self.draw.randrange(len(shape))] = 0
        return self.g.reshape(value, *shape)

    def _staticslice(self, _, value):
        offsets = [self.draw.choice((0, self.draw.randrange(size))) for size in self.g.shape(value)]
        sizes = [
            self.draw.randint(bool(start), size - start)
            for size, start in zip(self.g.shape(value), offsets, strict=True)
        ]
        return self.g.slice(value, offsets, sizes)

    def _staticconstantpad(self, _, value):
        rank, draw = len(self.g.shape(value)), self.draw
        axes = (1, 2) if rank == 4 and draw.random() < 0.8 else range(rank)
        before, after = ([draw.randint(0, 2) if axis in axes else 0 for axis in range(rank)] for _ in range(2))
        return self.g.pad(value, before, after, draw.choice((0.0, 0.0, 0.0, -0.0, 0.01, -1.5)))

    def _concatenation(self, kind, value):
        shape = self.g.shape(value)
        axis = self.draw.randrange(len(shape))
        shapes = ((*shape[:axis], self.draw.randint(1, 3), *shape[axis + 1 :]) for _ in range(int(kind[-1]) - 1))
        return self.g.concatenate([value, *(self._like(value, other, same_scale=True) for other in shapes)], axis)


_FAMILIES = {
    "unary": kinds.UNARY - {"Convert"} | {"Softmax"},
    "binary": kinds.BINARY,
    "convolution": kinds.CONVOLUTIONS | {"ConvTranspose2d"},
    "pool": kinds.POOLS,
    "concatenation": kinds.CONCATENATIONS,
}
_ONLY = {  # the kinds that the runtime refuses for some types
    "ArgMaxPooling2d": ("fp32",),
    **dict.fromkeys(("AvgPooling2d", "BatchMatrixMultiply", "Softmax"), ("fp32", "fp16")),
}


def types_of(kind):
    return _ONLY.get(kind, TYPES)


def single_node(grower, kind, datatype):
    """Its outputs."""
    made = grower.add(kind, grower.source(grower.shape_for(kind), datatype))
    return list(made) if isinstance(made, tuple) else [made]


def tangle(grower, datatype):
    """Its outputs. Some values have several readers, some are outputs too, and some nodes are dead."""
    g, draw = grower.g, grower.draw
    made = [
        grower.source((draw.randint(1, 2), draw.randint(2, 6), draw.randint(2, 5), draw.choice(_SIZES[:8])), datatype)
    ]
    for _ in range(draw.randint(3, 14)):
        value, kind = made[-1] if draw.random() < 0.9 else draw.choice(made), draw.choice(_REWRITTEN)
        if g.nodes and g.nodes[-1].kind == "StaticConstantPad" and draw.random() < 0.7:
            kind = draw.choice(sorted(kinds.CONVOLUTIONS))
        fits = len(g.shape(value)) == 4 or kind not in IMAGES
        if fits and g.values[value].datatype in types_of(kind) and kind != "ArgMaxPooling2d":
            try:
                made.append(grower.add(kind, value))
            except UnsupportedError:
                continue
            if not 0 < math.prod(g.shape(made[-1])) < 5000:
                made.pop()
    if len(made) == 1:
        made.append(g.node("Abs", made[0]))
    return [*(value for value in made[1:-1] if draw.random() < 0.1), made[-1]]
