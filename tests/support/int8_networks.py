"""Seeded random int8 programs for a Cortex-M core, which between them take every path through CMSIS-NN.

program = int8_network(7, "cortex-m55")

A seed gives the same layers on every core; only the sizes of scratch differ.
"""

import math
import random
from dataclasses import replace

from tests.support.int8_layers import Network, convolution

_LARGEST = 40_000  # bytes of one tensor
_MOST_WEIGHTS = 20_000  # of one layer
_CHANNELS = (1, 2, 3, 4, 5, 7, 8, 8, 12, 13, 16, 16, 17, 24, 32, 32, 48, 64)
_WIDE = (125, 128, 130, 144, 250)  # more than Helium's depthwise convolution takes in one pass


def int8_network(seed, cpu):
    """The bytes of a program with one method."""
    return _Draw(seed, cpu).program()


class _Draw:
    def __init__(self, seed, cpu):
        self.rng, self.net = random.Random(seed), Network(cpu, seed)

    def program(self):
        rng, net = self.rng, self.net
        ends = rng.choice(["float32", "float32", "int8"])
        x = net.input(*self.input_shape(), ends)
        if rng.random() < 0.1:
            x = net.add(x, net.input(*x.shape, ends))
        blocks = [self.general, self.pointwise, self.depthwise, self.bottleneck] * 2
        blocks += [self.grouped, self.wide, self.pool, self.pool, self.padded, self.residual, self.branches]
        blocks += [self.gate, self.excite, net.activation]
        outputs = []
        for block in [
            rng.choice([self.general, self.general, self.depthwise]),
            *rng.choices(blocks, k=rng.randint(1, 5)),
        ]:
            x = block(x)
            if rng.random() < 0.04:
                outputs.append(x)
        if rng.random() < 0.2:
            x = net.linear(self.squeezed(x), rng.choice([10, 33, 64]))
        outputs = [x, *(each for each in outputs if each is not x)]
        return net.builder.build(*(net.dequantized(each) if ends == "float32" else each.ref for each in outputs))

    def input_shape(self):
        rng = self.rng
        rows, columns = rng.choices(
            [
                (rng.randint(12, 56), rng.randint(8, 44)),
                (1, rng.randint(40, 300)),
                (rng.randint(40, 300), 1),
                (rng.randint(1, 6), rng.randint(1, 6)),
            ],
            weights=[16, 2, 1, 1],
        )[0]
        return rows, columns, rng.choice([1, 1, 2, 3, 3, 4] + [8, 16] * (rows * columns < 600))

    def channels(self, x, choices=_CHANNELS, taps=1):
        """As many as fit, and mostly enough for a tensor of some kilobytes."""
        pixels = x.shape[0] * x.shape[1]
        fit = [each for each in choices if each * pixels <= _LARGEST and each * taps * x.shape[2] <= _MOST_WEIGHTS]
        large = [each for each in fit if each * pixels >= 4000]
        return self.rng.choice((self.rng.random() < 0.85 and large) or fit or [1])

    def window(self, x, *, may_dilate=True, sizes=(3, 3, 3, 3, 1, 2, 4, 5, 7)):
        rng, axes = self.rng, []
        for size in x.shape[:2]:
            kernel, stride = rng.choice(sizes), rng.choice([1, 1, 1, 1, 2, 2, 3] if size > 8 else [1, 1, 1, 2])
            dilation = rng.choice([1] * 8 + [2, 3]) if may_dilate else 1
            if axes and rng.random() < 0.6 and x.shape[0] > 1:
                kernel, stride, _, dilation = axes[0]
            span = (kernel - 1) * dilation + 1
            padding = rng.choice([span // 2] * 4 + [0, rng.randrange(span)])
            axes.append((kernel, stride, padding if size + 2 * padding >= span else span // 2, dilation))
        if x.shape[0] == 1 and (axes[0][0] == 1 or rng.random() < 0.8):
            kernel, _, padding, dilation = axes[1]
            axes = [(1, 1, 0, 1), (kernel, 1, padding, dilation)]  # with a stride, Helium's 1xN path is wrong
        return dict(zip(("kernel", "stride", "padding", "dilation"), zip(*axes, strict=True), strict=True))

    def convolve(self, x, channels, **options):
        return self.net.apply(convolution(x.shape[2], channels, **options), x, relu=self.rng.random() < 0.4)

    def general(self, x):
        window = self.window(x)
        return self.convolve(x, self.channels(x, taps=math.prod(window["kernel"])), **window)

    def pointwise(self, x):
        stride = self.rng.choice([(1, 1)] * 4 + [(2, 2), (1, 2), (3, 1)])
        return self.convolve(x, self.channels(x), kernel=(1, 1), stride=stride)

    def grouped(self, x):
        groups = self.rng.choice([2, 3, 4])
        if x.shape[2] % groups:
            x = self.convolve(x, groups * self.rng.choice([1, 2, 4]), kernel=(1, 1))
        return self.convolve(x, groups * self.rng.choice([1, 2, 3, 4]), groups=groups, **self.window(x))

    def depthwise(self, x):
        multiplier = self.channels(x) if x.shape[2] == 1 else self.rng.choice([1, 1, 1, 2, 3, 4])
        multiplier = multiplier if x.sample.size * multiplier <= _LARGEST else 1
        window = self.window(x)
        # For Helium, the exporter gives this one another size of scratch than the kernel checks for.
        is_refused = x.shape[2] == 1 and window["kernel"] == (1, 1)
        return self.convolve(x, x.shape[2] * multiplier, kind="conv2d" if is_refused else "depthwise_conv2d", **window)

    def bottleneck(self, x, choices=_CHANNELS[8:]):
        y = self.convolve(x, self.channels(x, choices), kernel=(1, 1))
        y = self.convolve(y, y.shape[2], kind="depthwise_conv2d", stride=self.rng.choice([(1, 1), (1, 1), (2, 2)]))
        y = self.convolve(y, self.rng.choice([x.shape[2], x.shape[2], 8]), kernel=(1, 1))
        return self.net.add(x, y) if x.shape == y.shape else y

    def wide(self, x):
        while x.shape[0] * x.shape[1] * _WIDE[0] > _LARGEST:
            x = self.convolve(x, min(x.shape[2], 16), stride=(2, 2))
        return self.bottleneck(x, _WIDE)

    def pool(self, x):
        kind, window = self.rng.choice(["max_pool2d", "avg_pool2d"]), self.window(x, may_dilate=False, sizes=(2, 3))
        layer = convolution(x.shape[2], x.shape[2], kind=kind, **window)
        layer = replace(layer, padding=tuple(min(each, 1) for each in layer.padding))
        return self.net.apply(layer, self.net.pad(x) if kind == "avg_pool2d" and self.rng.random() < 0.5 else x)

    def padded(self, x):
        before, after = ([self.rng.randint(0, 2) for _ in range(2)] for _ in range(2))
        return self.rng.choice([self.general, self.depthwise, self.pool])(self.net.pad(x, before, after))

    def keeping_size(self, x, channels):
        kernel = self.rng.choice([(3, 3), (1, 1), (1, 3), (5, 1)] if x.shape[2] * channels < 2000 else [(1, 1)])
        return self.convolve(x, channels, kernel=kernel)

    def residual(self, x):
        y = self.keeping_size(self.keeping_size(x, self.channels(x)), x.shape[2])
        return self.net.add(*self.rng.sample([x, y], 2))

    def branches(self, x):
        channels = self.channels(x)
        return self.net.add(self.keeping_size(x, channels), self.keeping_size(x, channels))

    def gate(self, x):
        y = self.rng.choice([x, None, None]) or self.net.activation(self.keeping_size(x, x.shape[2]))
        return self.net.mul(*self.rng.sample([x, y], 2))

    def squeezed(self, x):
        layer = convolution(x.shape[2], x.shape[2], x.shape[:2], x.shape[:2], (0, 0), kind="avg_pool2d")
        return self.net.apply(layer, self.net.pad(x) if self.rng.random() < 0.5 else x)

    def excite(self, x):
        """One operand has a single pixel, and is broadcast."""
        y = self.convolve(self.squeezed(x), x.shape[2], kernel=(1, 1))
        return self.rng.choice([self.net.add, self.net.mul])(x, y)
