"""Int8 Cortex-M programs, a layer at a time, that the real kernels run: scratch has the size that the core needs.

A sample goes through each layer as it is added, and sets its bias and scale, so that activations stay varied.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from snugfit.ops.cmsis import Cmsis
from tests.support.builder import CHANNELS_LAST, Builder, Ref
from tests.verifier.int8_calls import Layer

SPREAD = 35  # the standard deviation that each result is scaled to
_ADD_HEADROOM = 20  # bits by which the kernel of add shifts its operands left
_ANY_RANGE = {"input_offset": 0, "output_offset": 0, "activation_min": -128, "activation_max": 127}
_cmsis = cache(Cmsis)


@dataclass(frozen=True)
class Image:
    ref: Ref
    sample: np.ndarray  # rows, columns, channels; roughly what the kernels give, less the zero point
    zero_point: int

    @property
    def shape(self):
        return self.sample.shape


def scratch_bytes(layer, operand, result, cpu):
    """`operand` and `result` are rows, columns and channels."""
    if layer.kind == "avg_pool2d":
        return _cmsis(cpu).buffer_size("avgpool", dim_dst_width=result[1], ch_src=operand[2])
    geometry = {f"{name}_hw": list(getattr(layer, name)) for name in ("stride", "padding", "dilation")}
    geometry |= {"input_nhwc": [1, *operand], "output_nhwc": [1, *result], **_ANY_RANGE}
    if layer.kind == "conv2d":
        filters = [result[2], *layer.kernel, operand[2] // layer.groups]
        return _cmsis(cpu).buffer_size("convolve_wrapper", filter_nhwc=filters, **geometry)
    filters = {"filter_nhwc": [result[2], *layer.kernel, 1], "ch_mult": result[2] // operand[2]}
    return _cmsis(cpu).buffer_size("depthwise_conv_wrapper", **filters, **geometry)


def _fixed_point(scale):
    fraction, shift = np.frexp(scale)
    return np.floor(fraction * 2.0**31).astype(np.int32), shift.astype(np.int32)


def _windows(sample, layer, counts, fill):
    """For each tap of the kernel, what it reads for each pixel of the result."""
    beyond = [(layer.padding[axis], counts[axis] * layer.stride[axis] + layer.span(axis)) for axis in (0, 1)]
    padded = np.pad(sample, [*beyond, (0, 0)], constant_values=fill)
    taps = np.indices(layer.kernel).reshape(2, -1).T * layer.dilation
    return np.stack([padded[y :: layer.stride[0], x :: layer.stride[1]][: counts[0], : counts[1]] for y, x in taps])


class Network:
    def __init__(self, cpu, seed=0, **options):
        self.cpu, self.rng, self.builder = cpu, np.random.default_rng(seed), Builder(**options)

    def input(self, rows, columns, channels, dtype="int8"):
        ref = self.builder.input([1, channels, rows, columns], dtype, order=CHANNELS_LAST)
        sample, zero_point = self.rng.normal(0, SPREAD, (rows, columns, channels)), self._zero_point()
        if dtype == "float32":
            ref = self._convert("quantize", ref, zero_point, "int8")
        return Image(ref, sample, zero_point)

    def dequantized(self, x):
        return self._convert("dequantize", x.ref, x.zero_point, "float32")

    def apply(self, layer, x, *, rows=None, relu=False):
        """With `rows`, the result has that height whatever the padding gives, as a band has."""
        counts = (rows or layer.size(0, x.shape[0]), layer.size(1, x.shape[1]))
        return self._pool(layer, x, counts) if "pool" in layer.kind else self._convolve(layer, x, counts, relu)

    def pad(self, x, before=(0, 0), after=(0, 0)):
        sample = np.pad(x.sample, [*zip(before, after, strict=True), (0, 0)])
        return self._call("pad", sample, x.zero_point, x.ref, [0, *before, 0], [0, *after, 0], x.zero_point)

    def add(self, x, y):
        total, zero_point = x.sample + y.sample, self._zero_point()
        scale = self._scale(total)
        operands = [item for each in (x, y) for item in (each.ref, each.zero_point, 1 << 30, 0)]
        rest = (zero_point, *_fixed_point(2 * scale / 2**_ADD_HEADROOM), -128, 127)
        return self._call("quantized_add", total * scale, zero_point, *operands, *rest)

    def mul(self, x, y):
        product, zero_point = x.sample * y.sample, self._zero_point()
        scale = self._scale(product)
        arguments = (x.ref, x.zero_point, y.ref, y.zero_point, zero_point, *_fixed_point(scale))
        return self._call("quantized_mul", product * scale, zero_point, *arguments)

    def activation(self, x):
        table = np.rint(90 * np.tanh(np.arange(-128, 128) / 70)).astype(np.int8)
        sample = 90 * np.tanh((x.sample + x.zero_point) / 70)
        return self._call("quantized_activation", sample, 0, x.ref, self.builder.constant(table))

    def linear(self, x, features):
        """Of an image of one pixel."""
        b, zero_point, channels = self.builder, self._zero_point(), x.shape[2]
        weight = self._weights(features, channels)
        sums = x.sample @ weight.T
        scale, bias = self._scale(sums), self.rng.integers(-99, 99, features, np.int32)
        # Helium's kernel takes the bias and the input's offset already summed with the weights.
        summed = b.constant((bias - x.zero_point * weight.sum(axis=1)).astype(np.int32))
        constants = (b.constant(weight), b.constant(bias), summed)
        rest = (-x.zero_point, 0, zero_point, *([number] for number in _fixed_point(scale)), 127, -128)
        flat = b.view(x.ref, [1, channels])
        ref = b.op("cortex_m::quantized_linear.out", flat, *constants, *rest, out=[1, features])
        return Image(ref, sums * scale, zero_point)

    def _pool(self, layer, x, counts):
        window = (list(layer.kernel), list(layer.stride), list(layer.padding))
        if layer.kind == "max_pool2d":
            sample = _windows(x.sample, layer, counts, -255).max(axis=0)
            rest = ([1, 1], False, x.zero_point, x.zero_point, -128, 127)
        else:
            sample = _windows(x.sample, layer, counts, 0).mean(axis=0)
            rest = (False, x.zero_point, 1 << 30, 1, self._scratch(layer, x, sample))
        return self._call(f"quantized_{layer.kind}", sample, x.zero_point, x.ref, *window, *rest)

    def _convolve(self, layer, x, counts, relu):
        b, channels, windows = self.builder, layer.channels_out, _windows(x.sample, layer, counts, 0)
        if layer.kind == "conv2d":
            weight, multiplier = self._weights(channels, *layer.kernel, layer.channels_in // layer.groups), ()
            groups = zip(np.split(windows, layer.groups, 3), np.split(weight, layer.groups), strict=True)
            parts = [np.tensordot(read, own.reshape(len(own), len(read), -1), ((0, 3), (1, 2))) for read, own in groups]
            sums = np.concatenate(parts, axis=2)
        else:
            weight, multiplier = self._weights(1, *layer.kernel, channels), (channels // layer.channels_in,)
            sums = (windows.repeat(*multiplier, axis=3) * weight.reshape(-1, 1, 1, channels)).sum(axis=0)
        has_statistics = math.prod(counts) >= 8
        bias = (-sums.mean(axis=(0, 1)) * has_statistics + self.rng.normal(0, 50, channels)).astype(np.int32)
        scales = self._scale(sums + bias) * self.rng.uniform(0.7, 1.3, channels)
        zero_point = self._zero_point() - 60 * relu
        least = zero_point if relu else -128
        sample = np.maximum((sums + bias) * scales, least - zero_point)
        window = (list(layer.stride), list(layer.padding), list(layer.dilation), *multiplier)
        requantize = (-x.zero_point, zero_point, *map(b.constant, _fixed_point(scales)), least, 127)
        arguments = (x.ref, b.constant(weight), b.constant(bias), *window, *requantize, self._scratch(layer, x, sample))
        return self._call(f"quantized_{layer.kind}", sample, zero_point, *arguments)

    def _call(self, operator, sample, zero_point, *arguments):
        rows, columns, channels = sample.shape
        out = self.builder.tensor([1, channels, rows, columns], "int8", order=CHANNELS_LAST)
        self.builder.op(f"cortex_m::{operator}.out", *arguments, out=out)
        return Image(out, sample.clip(-128 - zero_point, 127 - zero_point), zero_point)

    def _convert(self, direction, ref, zero_point, dtype):
        scale, int8 = float(np.float32(self.rng.uniform(0.8, 1.2) / SPREAD)), 1
        name = f"cortex_m::{direction}_per_tensor.out"
        return self.builder.op(name, ref, scale, zero_point, -128, 127, int8, dtype=dtype)

    def _scratch(self, layer, x, result):
        return self.builder.tensor([scratch_bytes(layer, x.shape, result.shape, self.cpu)], "uint8")

    def _weights(self, *shape):
        """None is near zero, so that every byte that is read counts."""
        return (self.rng.integers(32, 128, shape) * self.rng.choice([-1, 1], shape)).astype(np.int8)

    def _zero_point(self):
        return int(self.rng.integers(-20, 21))

    def _scale(self, values):
        return SPREAD / max(np.sqrt(np.mean(values**2)), SPREAD / 2)


def convolution(channels_in, channels_out, kernel=(3, 3), stride=(1, 1), padding=None, dilation=(1, 1), **rest):
    """By default it is padded so as to keep its size."""
    padding = padding or tuple((size - 1) * gap // 2 for size, gap in zip(kernel, dilation, strict=True))
    return Layer(rest.pop("kind", "conv2d"), channels_in, channels_out, kernel, stride, padding, dilation, **rest)
