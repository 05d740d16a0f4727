"""Calls of the Cortex-M kernels on tensors at chosen offsets."""

from dataclasses import dataclass

import numpy as np

from tests.support.builder import CHANNELS_LAST

FAR = 1 << 16  # beyond every image of these tests
SCRATCH_BYTES = 1 << 14


def image(b, rows, columns, channels, at, batch=1):
    return b.tensor([batch, channels, rows, columns], "int8", order=CHANNELS_LAST, at=at)


def given(b, tensor):
    b.inputs.append(tensor)
    return tensor


@dataclass(frozen=True)
class Layer:
    kind: str  # conv2d, depthwise_conv2d, max_pool2d or avg_pool2d
    channels_in: int = 16
    channels_out: int = 16
    kernel: tuple = (3, 3)
    stride: tuple = (1, 1)
    padding: tuple = (1, 1)
    dilation: tuple = (1, 1)
    groups: int = 1

    def span(self, axis):
        return (self.kernel[axis] - 1) * self.dilation[axis] + 1

    def size(self, axis, size):
        return (size + 2 * self.padding[axis] - self.span(axis)) // self.stride[axis] + 1

    def emit(self, b, x, out, *, top=None, scratch=None):
        """`top` replaces the padding of the rows."""
        window = list(self.stride), [self.padding[0] if top is None else top, self.padding[1]]
        name, channels = f"cortex_m::quantized_{self.kind}.out", self.channels_out
        if self.kind == "max_pool2d":
            return b.op(name, x, list(self.kernel), *window, [1, 1], False, 0, 0, -128, 127, out=out)
        scratch = b.tensor([SCRATCH_BYTES], "uint8", at=FAR) if scratch is None else scratch
        if self.kind == "avg_pool2d":
            return b.op(name, x, list(self.kernel), *window, False, 0, 1 << 30, 1, scratch, out=out)
        if self.kind == "conv2d":
            shape, multiplier = (channels, *self.kernel, self.channels_in // self.groups), ()
        else:
            shape, multiplier = (1, *self.kernel, channels), (channels // self.channels_in,)
        weight = b.constant(np.random.default_rng(0).integers(-9, 9, shape, np.int8))
        bias, scale, shift = (b.constant(np.full(channels, number, np.int32)) for number in (7, 1 << 30, -4))
        rest = (*multiplier, 5, -3, scale, shift, -128, 127, scratch)
        return b.op(name, x, weight, bias, *window, list(self.dilation), *rest, out=out)


def whole(b, layers, rows, columns):
    """The layers one after another, with no two tensors on the same bytes."""
    x = given(b, image(b, rows, columns, layers[0].channels_in, None))
    for layer in layers:
        rows, columns = layer.size(0, rows), layer.size(1, columns)
        x = layer.emit(b, x, image(b, rows, columns, layer.channels_out, None))
    return b.build(x)


def streamed(b, layers, rows, columns, height, gap, edit=lambda band: band):
    """Each layer makes `height` rows at a time, as soon as it can, `gap` bytes below its operand."""
    shapes = [(rows, columns, layers[0].channels_in)]
    for layer in layers:
        shapes.append((layer.size(0, shapes[-1][0]), layer.size(1, shapes[-1][1]), layer.channels_out))
    starts = [gap * (len(layers) - at) for at in range(len(shapes))]
    given(b, image(b, *shapes[0], starts[0]))
    made = [rows] + [0] * len(layers)

    def view(at, first, stop):
        _, width, channels = shapes[at]
        return image(b, stop - first, width, channels, starts[at] + first * width * channels)

    def make(at, needed):
        while made[at] < needed:
            layer, first, stop = layers[at - 1], made[at], min(made[at] + height, shapes[at][0])
            low = first * layer.stride[0] - layer.padding[0]
            high = min((stop - 1) * layer.stride[0] - layer.padding[0] + layer.span(0), shapes[at - 1][0])
            make(at - 1, high)
            band = edit({"first": first, "stop": stop, "low": max(low, 0), "high": high, "top": max(-low, 0)})
            layer.emit(b, view(at - 1, band["low"], band["high"]), view(at, first, band["stop"]), top=band["top"])
            made[at] = stop

    make(len(layers), shapes[-1][0])
    return b.build(view(len(layers), 0, shapes[-1][0]))
