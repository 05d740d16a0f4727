"""Single calls of the Cortex-M kernels, chosen or random, and the program of each."""

import math
from dataclasses import dataclass, replace

from snugfit.formats import program as p
from tests.support.int8_layers import Network, convolution
from tests.support.programs import method_of
from tests.verifier.int8_calls import Layer

CPUS = ("cortex-m55", "cortex-m4")
# Bytes of an element of the operand, and of the result.
ELEMENTWISE = {
    "quantize_per_tensor": (4, 1),
    "dequantize_per_tensor": (1, 4),
    "quantized_add": (1, 1),
    "quantized_mul": (1, 1),
}


@dataclass(frozen=True)
class Window:
    """A convolution or a pool, on an image of this size."""

    rows: int
    columns: int
    layer: Layer
    height: int | None = None  # of the result, if it is a band; the layer's padding of rows is then at the top alone

    step = 1

    @property
    def counts(self):
        return self.height or self.layer.size(0, self.rows), self.layer.size(1, self.columns)

    @property
    def operand_bytes(self):
        return self.rows * self.columns * self.layer.channels_in

    @property
    def result_bytes(self):
        return math.prod(self.counts) * self.layer.channels_out

    def build(self, net):
        return net.apply(self.layer, net.input(self.rows, self.columns, self.layer.channels_in), rows=self.height).ref


@dataclass(frozen=True)
class Elementwise:
    operator: str
    elements: int

    layer = None

    @property
    def step(self):
        """Between the distances at which the result is aligned."""
        return ELEMENTWISE[self.operator][1]

    @property
    def operand_bytes(self):
        return self.elements * ELEMENTWISE[self.operator][0]

    @property
    def result_bytes(self):
        return self.elements * ELEMENTWISE[self.operator][1]

    def build(self, net):
        if self.operator == "quantize_per_tensor":
            return net.input(self.elements, 1, 1, "float32").ref
        x = net.input(self.elements, 1, 1)
        if self.operator == "dequantize_per_tensor":
            return net.dequantized(x)
        return (net.add if self.operator == "quantized_add" else net.mul)(x, net.input(*x.shape)).ref


def program_of(call, cpu):
    net = Network(cpu)
    return net.builder.build(call.build(net))


def calls_in(program):
    """The full name and the plain arguments, which end with the result, of each call."""
    method = method_of(program)

    def plain(index):
        value = method.values[index]
        if isinstance(value, p.IndexList):
            return tuple(map(plain, value.items))
        return value if isinstance(value, p.Tensor) else getattr(value, "value", None)

    instructions = method.chains[0].instructions
    return [(str(method.operators[call.operator]), list(map(plain, call.args[:-1]))) for call in instructions]


def modelled(name, args):
    """The call that these are the arguments of, or None if there is no model of its operator."""
    operator, (operand, *_, result) = name.removeprefix("cortex_m::").removesuffix(".out"), args
    if operator in ELEMENTWISE:
        return Elementwise(operator, math.prod(result.sizes))
    kind = operator.removeprefix("quantized_")
    if kind not in ("conv2d", "depthwise_conv2d", "max_pool2d", "avg_pool2d"):
        return None
    channels = (operand.sizes[1], result.sizes[1])
    if "pool" in kind:
        layer = Layer(kind, *channels, *args[1:4])
    else:
        groups = channels[0] // args[1].sizes[3] if kind == "conv2d" else 1
        layer = Layer(kind, *channels, args[1].sizes[1:3], *args[3:6], groups)
    return Window(*operand.sizes[2:], layer, result.sizes[2])


def random_call(rng):
    """Small, and more awkward than any in a real network."""
    if rng.random() < 0.08:
        return Elementwise(rng.choice(list(ELEMENTWISE)), rng.randint(1, 99))
    while True:
        rows, columns = (1, rng.randint(1, 24)) if rng.random() < 0.2 else (rng.randint(1, 9), rng.randint(1, 9))
        call = Window(rows, columns, _random_layer(rng, rows))
        layer = call.layer
        if rng.random() < 0.3 and layer.kernel[0] > 1 and layer.kind != "avg_pool2d":
            top = rng.randrange(layer.span(0))
            height = rng.randint(1, (rows + top - 1) // layer.stride[0] + 1)
            call = Window(rows, columns, replace(layer, padding=(top, layer.padding[1])), height)
        is_wrong_anyway = rows == layer.kernel[0] == 1 and (layer.stride[1] > 1 or layer.padding[0] > 0)
        if min(call.counts) > 0 and call.result_bytes <= 1600 and not is_wrong_anyway:
            return call


def _random_layer(rng, rows):
    kind = rng.choice(["conv2d"] * 4 + ["depthwise_conv2d"] * 4 + ["max_pool2d", "avg_pool2d"])
    counts = [1, 1, 2, 3, 4, 4, 5, 8, 9, 12, 17, 20] + [125, 130, 250] * (kind == "depthwise_conv2d")
    channels, groups = rng.choice(counts), 1
    made = channels if "pool" in kind else channels * rng.choice([1, 1, 1, 1, 2, 3, 4, 12])
    if kind == "conv2d":
        groups = rng.choice([1] * 8 + [2, 3])
        channels, made = channels * groups, rng.choice(counts) * groups
    kernel = rng.choice(
        [(1, 1), (3, 3), (rng.randint(1, 5), rng.randint(1, 5)), (rng.randint(1, 5), rng.randint(1, 5))]
    )
    kernel = (1, kernel[1]) if rows == 1 and rng.random() < 0.7 else kernel
    stride = rng.choice([(1, 1), (rng.randint(1, 3), rng.randint(1, 3))])
    dilation = (1, 1) if "pool" in kind or rng.random() < 0.75 else (rng.randint(1, 3), rng.randint(1, 3))
    layer = convolution(channels, made, kernel, stride, dilation=dilation, kind=kind, groups=groups)
    if rng.random() < 0.5:
        beyond = kind == "conv2d" and rng.random() < 0.3  # so that some windows hold nothing but padding
        layer = replace(layer, padding=tuple(rng.randrange(layer.span(axis) + 2 * beyond) for axis in (0, 1)))
    return layer
