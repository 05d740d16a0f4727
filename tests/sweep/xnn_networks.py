"""Random programs with XNNPACK delegates, as the exporter would leave them, and inputs for several calls."""

import random

import numpy as np

from snugfit.formats.xnnpack import graph as x
from snugfit.ops.xnnpack_facts import fewest_rows
from tests.support.builder import CHANNELS_LAST
from tests.support.xnn_builder import XnnBuilder
from tests.sweep.xnn_cases import TANGLE, Grower, random_array, single_node, tangle

NETWORKS = ("convolutional", "perceptron", "attention")
PRECISIONS = ("fp32", "fp16", "qint8", "qcint8", "qcint4", "qbint4")  # the last three are quantized dynamically


def program_of(case):
    """A case is (a kind of node, TANGLE or one of NETWORKS; a type; a seed)."""
    kind, datatype, seed = case
    b, draw = XnnBuilder(seed=seed), random.Random(repr(case))
    if kind in NETWORKS:
        network = _Network(b, draw, datatype, dynamic=seed % 4 == 3)
        outputs, sizes = getattr(network, kind)(), network.sizes
    else:
        grower = Grower(b.graph(inline=seed % 2), b.input, repr(case))
        made = tangle(grower, datatype) if kind == TANGLE else single_node(grower, kind, datatype)
        outputs, sizes = grower.g.call(*made), [[ref.shape for ref in b.inputs]] * 2

    def array(ref, shape):
        stored = random_array(b.rng, [shape[dim] for dim in ref.order], ref.dtype)
        return stored.transpose(np.argsort(ref.order))

    return b.build(*outputs), [list(map(array, b.inputs, shapes)) for shapes in sizes]


class _Network:
    def __init__(self, b, draw, precision, dynamic):
        self.b, self.draw, self.precision, self.dynamic = b, draw, precision, dynamic
        self.dtype = "float16" if precision == "fp16" else "float32"
        self.g, self.sizes = b.graph(inline=draw.random() < 0.3), []

    def _input(self, shape, axis, least=1, **fields):
        """A dynamic one grows and shrinks along the axis."""
        sizes = (1, shape[axis], least, shape[axis] // 2) if self.dynamic else (shape[axis],) * 2
        self.sizes = [[(*shape[:axis], size, *shape[axis + 1 :])] for size in sizes]
        return self.b.input(shape, self.dtype, dynamic=self.dynamic, **fields)

    def _scale(self):
        scale = x.PerTensor(float(np.float32(self.draw.uniform(0.02, 0.06))), self.draw.choice((0, -3, -128, 20)))
        return {"quantization": scale} if self.precision == "qint8" else {}

    def _enter(self, ref):
        value = self.g.input(ref)
        return self.g.quantize(value, **self._scale()) if self.precision == "qint8" else value

    def _leave(self, *values, outs=None):
        plain = [self.g.dequantize(value) if self.g.values[value].datatype == "qint8" else value for value in values]
        refs = self.g.call(*plain, outs=outs)
        self.g = self.b.graph(inline=self.draw.random() < 0.3)
        return refs

    def _activated(self, value):
        g, draw = self.g, self.draw
        kind = draw.choice(("Clamp", "Clamp", "Hardswish", "Sigmoid", "Gelu", "swish", "scaled", None))
        if kind == "swish":
            return g.node("Multiply", value, g.node("Sigmoid", value), **self._scale())
        if kind == "scaled":
            shape = draw.choice(((1,), g.shape(value)[-1:]))
            return g.node("Multiply", value, g.constant_like(value, shape), **self._scale())
        return g.node(kind, value, limits=(0, 6) if kind == "Clamp" else None) if kind else value

    def _linear(self, value, features):
        weights = self.precision if self.precision in PRECISIONS[3:] else None
        return self.g.linear(value, features, weights=weights, bias=self.draw.random() < 0.8, **self._scale())

    def perceptron(self):
        draw = self.draw
        value = self._enter(self._input((draw.randint(1, 2), draw.choice((33, 64, 100)), 32), 1, least=0))
        for _ in range(draw.randint(1, 3)):
            hidden = self._activated(self._linear(value, width := draw.choice((32, 64, 96))))
            if draw.random() < 0.4:
                hidden = self.g.node("Multiply", hidden, self._linear(value, width), **self._scale())
            value = self.g.node("Add", value, self._linear(hidden, 32), **self._scale())
            if draw.random() < 0.4:
                [ref] = self._leave(value)
                value = self._enter(self.b.op("tanh.out", ref))
        return self._leave(self._linear(value, 5))

    def attention(self):
        draw, b, g = self.draw, self.b, self.g
        heads, tokens = draw.choice((1, 2, 4)), draw.choice((33, 64, 70))
        value = self._enter(source := self._input((1, tokens, 32), 1))

        def by_head(*perm):
            found = self._linear(value, 32)
            found = g.dequantize(found) if self.precision == "qint8" else found
            return g.transpose(g.reshape(found, 0 if self.dynamic else tokens, heads, 32 // heads), *perm)

        scores = g.node("BatchMatrixMultiply", by_head(1, 0, 2), by_head(1, 2, 0))
        scores = g.node("Multiply", scores, g.constant_like(scores, (1,), 0.25))
        if draw.random() < 0.5 and not self.dynamic:
            scores = g.node("Add", scores, g.constant_like(scores, draw.choice(((tokens, tokens), (1, 1, tokens)))))
        scores, weights, values = self._leave(scores, g.node("Softmax", scores), by_head(1, 0, 2))
        alive = b.op("logical_not.out", b.op("eq.Scalar_out", scores, -float("inf"), dtype="bool"))
        alive = b.op("any.out", alive, -1, True, out=(heads, tokens, 1))
        weights = b.op("where.self_out", alive, weights, b.op("full_like.out", weights, 0, None), out=b.like(weights))
        g = self.g
        mixed = g.transpose(g.node("BatchMatrixMultiply", g.input(weights), g.input(values)), 1, 0, 2)
        mixed = g.reshape(mixed, 1, 0 if self.dynamic else tokens, 32)
        mixed = g.quantize(mixed) if self.precision == "qint8" else mixed
        return self._leave(g.node("Add", self._linear(mixed, 32), self._enter(source), **self._scale()))

    def convolutional(self):
        draw = self.draw
        shape = (
            3 if self.dynamic else draw.choice((1, 1, 1, 3)),
            3,
            draw.choice((16, 23, 32, 40)),
            draw.choice((8, 11)),
        )
        order = CHANNELS_LAST if draw.random() < 0.2 else None
        value = self._enter(self._input(shape, 0, order=order))
        value = self._same_size(value if order else self.g.to_nhwc(value))
        for _ in range(draw.randint(2, 5)):
            layers = (self._same_size, self._strided, self._pooled, self._skipped, self._level, self._gated)
            value = draw.choice((*layers, self._interrupted))(value)
        if draw.random() < 0.25:
            return self._leave(self.g.node("GlobalAvgPooling2d", value, flags=x.KEEP_DIMS, **self._scale()))
        return self._leave(value, outs=[order]) if order else self._leave(self.g.to_nchw(value))

    def _conv(self, value, channels, kernel, **more):
        dynamic = self.precision == "qcint8" and "kind" not in more and self.draw.random() < 0.3
        limits = self.draw.choice((None, None, (0, 6)))
        weights = "qcint8" if dynamic else None
        return self.g.conv(value, channels, kernel, weights=weights, limits=limits, **self._scale(), **more)

    def _same_size(self, value, channels=None):
        draw, inputs = self.draw, self.g.shape(value)[-1]
        kernel, dilation = draw.choice((1, 2, 3, 3, 5)), draw.choice((1, 1, 1, 2, 3))
        reach = (kernel - 1) * dilation
        top, left = (draw.choice((reach // 2, reach // 2, draw.randint(0, reach))) for _ in range(2))
        more = {"padding": (top, reach - left, reach - top, left), "dilation": dilation}
        if draw.random() < 0.2:
            value, more["padding"] = self.g.pad(value, (0, top, left, 0), (0, reach - top, reach - left, 0)), 0
        if channels in (None, inputs) and draw.random() < 0.3:
            channels, more["kind"] = inputs, "DepthwiseConv2d"
        return self._activated(self._conv(value, channels or draw.choice((4, 8, 13)), kernel, **more))

    def _strided(self, value):
        kernel = self.draw.choice((1, 2, 3, 4))
        padding = [self.draw.randrange(kernel) for _ in range(4)]
        if min(self.g.shape(value)[1:3]) < kernel:
            return value
        return self._conv(value, 8, kernel, stride=(self.draw.choice((2, 2, 3)), 1), padding=padding)

    def _pooled(self, value):
        draw, kernel = self.draw, self.draw.choice((2, 3, 5, 7))
        kind = "MaxPooling2d" if self.precision == "qint8" or draw.random() < 0.4 else "AvgPooling2d"
        top, bottom = draw.choice(((0, 0), (kernel // 2,) * 2, (draw.randrange(kernel), draw.randrange(kernel))))
        if self.g.shape(value)[1] < kernel:
            return value
        pooled = self.g.pool(value, kind, (kernel, 3), stride=(draw.randint(1, 3), 1), padding=(top, 1, bottom, 1))
        if self.g.shape(pooled)[1] >= fewest_rows(self.g.nodes[-1]):
            return pooled
        del self.g.nodes[-1], self.g.values[-1]
        return value

    def _skipped(self, value):
        branch = self._same_size(self._same_size(value), self.g.shape(value)[-1])
        return self.g.node("Add", value, branch, limits=self.draw.choice((None, (0, 6))), **self._scale())

    def _level(self, value):
        """Down and up again, as in a U-Net."""
        g, draw, (_, height, width, _) = self.g, self.draw, self.g.shape(value)
        factor = draw.choice([factor for factor in (1, 2, 2, 3, 4) if height % factor == 0])
        low = self._same_size(
            g.pool(
                value,
                kernel=(factor, 1) if factor > 1 else (1, 2),
                stride=(factor, 1),
                padding=(0, int(factor == 1), 0, 0),
            )
        )
        if draw.random() < 0.5:
            high = g.resize(low, height, width, flags=draw.choice((0, 0, 0, x.ALIGN_CORNERS)))
        else:
            spare, extra = draw.choice((0, 1, 2, 2, 3)), draw.randrange(factor)
            top = draw.randint(0, spare)
            window = {"stride": (factor, 1), "padding": (top, 0, spare + extra - top, 0), "extra_height": extra}
            high = self._conv(low, 4, (factor + spare, 1), kind="ConvTranspose2d", **window)
        if self.precision == "qint8":
            high = g.convert(high, "qint8", g.values[value].quantization)
        return g.concatenate([value, high], 3)

    def _gated(self, value):
        mean = self.g.node("GlobalAvgPooling2d", value, flags=x.KEEP_DIMS, **self._scale())
        gate = self.g.node("Sigmoid", self._conv(mean, self.g.shape(value)[-1], 1))
        return self.g.node("Multiply", value, gate, **self._scale())

    def _interrupted(self, value):
        """By an operator that was not delegated."""
        [ref] = self._leave(self.g.to_nchw(value))
        ref = self.b.op("clone.out", ref, None) if self.draw.random() < 0.5 else self.b.op("neg.out", ref)
        return self.g.to_nhwc(self._enter(ref))
