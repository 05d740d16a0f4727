"""Delegated networks that are small enough to emulate, and large enough that fixed costs do not decide the heap."""

from tests.support.xnn_builder import XnnBuilder


def small_unet(dtype, side=96):
    """`dtype` is float32 or int8. It has a pool, a depthwise convolution, a resize and a skip connection."""
    b = XnnBuilder()
    g = b.graph()
    image = g.to_nhwc(g.input(b.input([1, 3, side, side])))
    skip = g.conv(g.quantize(image) if dtype == "int8" else image, 16, padding=1, limits=(0, 6))
    low = g.conv(g.conv(g.pool(skip), 16, kind="DepthwiseConv2d", padding=1), 16, 1, limits=(0, 6))
    result = g.conv(g.node("Add", skip, g.resize(low, side, side)), 2, padding=1)
    return b.build(*g.call(g.to_nchw(g.dequantize(result) if dtype == "int8" else result)))
