"""Programs with XNNPACK delegates, built without the exporter. Images are NHWC inside a delegate.

b = XnnBuilder()
g = b.graph()  # one delegate; `inline=True` keeps its weights in its own data
v = g.conv(g.to_nhwc(g.input(b.input([1, 3, 8, 8]))), 4, 3, padding=1, limits=(0, 6))
(y,) = g.call(g.to_nchw(g.node("Sigmoid", v)))
program = b.build(b.op("relu.out", y))

A result has its first operand's type. `g.quantize(v)` starts static int8, `g.convert(v, "fp16")` or a float16 input
starts fp16, and `g.linear(v, 8, weights="qcint8")` (or "qcint4", "qbint4") quantizes dynamically.
"""

import hashlib
from dataclasses import replace

import numpy as np

from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.kinds import FIELDS
from snugfit.formats.xnnpack.shapes import shapes_of
from snugfit.formats.xnnpack.writer import encode_graph
from tests.support.builder import Builder, Data, Ref

DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "qint8": "int8", "quint8": "uint8"}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}
INT8 = x.PerTensor(0.03125, -3)


class NamedData(Data):
    def __init__(self):
        super().__init__()
        self.named = {}

    def name(self, stored):
        key = hashlib.sha256(stored).hexdigest()
        self.named[key] = stored
        return key

    def encode(self, methods):
        encoded = super().encode(methods)
        if not self.named:
            return encoded
        program = read_program(Span.of(encoded))
        named = tuple((key, len(program.segments) + at) for at, key in enumerate(self.named))
        segments = (*program.segments, *map(Span.of, self.named.values()))
        return encode_program(replace(program, segments=segments, named_data=named, segment_alignment=128)).read()


class XnnBuilder(Builder):
    def __init__(self, name="forward", *, data=None, reuse=True, seed=0):
        super().__init__(name, data=data or NamedData(), reuse=reuse)
        self.rng = np.random.default_rng(seed)

    def graph(self, *, inline=False):
        return GraphBuilder(self, inline)

    def add_delegate(self, graph):
        """Its number, for `call_delegate`."""
        self.data.blobs.append(encode_graph(graph).read())
        self.delegates.append(p.Delegate(x.BACKEND, len(self.data.blobs) + 1))
        return len(self.delegates) - 1

    def call_delegate(self, delegate, *arguments):
        self.instructions.append(p.DelegateCall(delegate, tuple(map(int, arguments))))


class GraphBuilder:
    """Values are numbers. After `call`, `graph` is what was written and `delegate` its number."""

    def __init__(self, builder, inline=False):
        self.builder, self.inline, self.rng = builder, inline, builder.rng
        self.values, self.nodes, self.arguments = [], [], []
        self.graph = self.delegate = None

    def shape(self, value):
        return self.values[value].dims

    def add(self, value):
        self.values.append(value)
        return len(self.values) - 1

    def input(self, ref, quantization=INT8):
        """A tensor of the method, seen in its dim order. `quantization` is for one of 8 bits."""
        datatype, dims = DATATYPES[ref.dtype], tuple(ref.shape[dim] for dim in ref.order)
        quantization = (
            replace(quantization, zero_point=quantization.zero_point % 256) if datatype == "quint8" else quantization
        )
        self.arguments.append(ref)
        position = len(self.arguments) - 1
        return self.add(x.Value(datatype, dims, quantization if datatype[0] == "q" else None, position=position))

    def stored(self, array):
        stored = np.ascontiguousarray(array).tobytes()
        if self.inline:
            return x.Data(len(stored), inline=Span.of(stored))
        return x.Data(len(stored), self.builder.data.name(stored))

    def constant(self, array, datatype=None, quantization=None, dims=None):
        array = np.asarray(array)
        datatype = datatype or DATATYPES[array.dtype.name]
        return self.add(x.Value(datatype, tuple(dims or array.shape), quantization, self.stored(array)))

    def constant_like(self, value, shape=(), fill=None):
        """Of the type and scale of `value`: random, or the number `fill` throughout."""
        like = self.values[value]
        real = self.rng.standard_normal(shape) if fill is None else np.full(shape, fill)
        if q := like.quantization:
            limits = np.iinfo(DTYPES[like.datatype])
            real = np.clip(np.round(real / q.scale) + q.zero_point, limits.min, limits.max)
        return self.constant(_typed(real, like.datatype), like.datatype, q)

    def node(self, kind, *inputs, datatype=None, quantization=None, flags=0, limits=None, **options):
        """Any kind, with the options that `kinds.py` names; those left out are 0. Returns its result, or both."""
        fields = [field.partition(":")[0] for field in FIELDS[kind].split()]
        names = [name for name in fields if name[0].isalpha() and name != "flags"]
        assert options.keys() <= set(names), options
        given = tuple((name, _plain(options.get(name, 0))) for name in names)
        outputs = tuple(range(len(self.values), len(self.values) + fields.count(">")))
        node = x.Node(kind, tuple(inputs), outputs, given, flags, limits and tuple(map(float, limits)))
        known = [replace(value, position=None) for value in self.values] + [x.Value("fp32", ())] * len(outputs)
        shape = shapes_of(x.Graph((node,), tuple(known)), {})[-1]
        first = self.values[inputs[0]]
        datatype = datatype or first.datatype
        quantization = quantization or (first.quantization if datatype == first.datatype else None)
        self.values += [x.Value(datatype, shape, quantization)] * len(outputs)
        self.nodes.append(node)
        return outputs[0] if len(outputs) == 1 else outputs

    def convert(self, value, datatype, quantization=None):
        return self.node("Convert", value, datatype=datatype, quantization=quantization)

    def quantize(self, value, quantization=INT8):
        return self.convert(value, "qint8", quantization)

    def dequantize(self, value):
        return self.convert(value, "fp32")

    def transpose(self, value, *perm):
        return self.node("StaticTranspose", value, rank=len(perm), perm=perm)

    def to_nhwc(self, value):
        return self.transpose(value, 0, 2, 3, 1)

    def to_nchw(self, value):
        return self.transpose(value, 0, 3, 1, 2)

    def reshape(self, value, *shape):
        return self.node("StaticReshape", value, rank=len(shape), shape=shape)

    def slice(self, value, offsets, sizes):
        return self.node("StaticSlice", value, rank=len(sizes), offsets=offsets, sizes=sizes)

    def pad(self, value, before, after, fill=0.0):
        return self.node("StaticConstantPad", value, before=before, after=after, value=float(fill))

    def concatenate(self, values, axis):
        return self.node(f"Concatenate{len(values)}", *values, axis=axis)

    def resize(self, value, height, width, **more):
        return self.node("StaticResizeBilinear2D", value, height=height, width=width, **more)

    def pool(self, value, kind="MaxPooling2d", kernel=2, *, stride=None, padding=0, dilation=1, **more):
        return self.node(kind, value, **_window(kernel, stride or kernel, padding, dilation), **more)

    def linear(self, value, features, *, weights=None, bias=True, group_size=32, **more):
        """`weights` is their type, where it does not follow from the operand's."""
        dims = (features, self.shape(value)[-1])
        operands = self._weighted(value, dims, 0, weights, bias, 1, group_size)
        return self.node("FullyConnected", *operands, **self._typed_as(value) | more)

    def conv(self, value, channels, kernel=3, *, kind="Conv2d", groups=1, weights=None, bias=True, **more):
        """`kind` may be DepthwiseConv2d or ConvTranspose2d. `padding` is a number or (top, right, bottom, left)."""
        window = _window(kernel, more.pop("stride", 1), more.pop("padding", 0), more.pop("dilation", 1))
        taps, inputs = (window["kernel_height"], window["kernel_width"]), self.shape(value)[-1]
        groups = inputs if kind == "DepthwiseConv2d" else groups
        dims, axis = (
            ((1, *taps, channels), 3) if kind == "DepthwiseConv2d" else ((channels, *taps, inputs // groups), 0)
        )
        if self.values[value].datatype in ("fp16", "bf16"):
            weights = weights or "fp32"  # as the exporter stores them
        operands = self._weighted(value, dims, axis, weights, bias, 3)
        sizes = {"groups": groups, "group_inputs": inputs // groups, "group_outputs": channels // groups}
        return self.node(kind, *operands, **window, **sizes, **self._typed_as(value) | more)

    def call(self, *outputs, outs=None):
        """Write the delegate and call it. `outs` has for each output a tensor, or its dim order, or None."""
        values, refs = list(self.values), []
        dynamic = any(ref.dynamic for ref in self.arguments)
        for value, out in zip(outputs, outs or [None] * len(outputs), strict=True):
            values[value] = replace(values[value], position=len(self.arguments) + len(refs), is_output=True)
            if not isinstance(out, Ref):
                dims = self.shape(value)
                sizes = [dims[list(out).index(dim)] for dim in range(len(dims))] if out else dims
                out = self.builder.tensor(sizes, DTYPES[values[value].datatype], dynamic=dynamic, order=out)
            refs.append(out)
        self.graph = x.Graph(tuple(self.nodes), tuple(values))
        self.delegate = self.builder.add_delegate(self.graph)
        self.builder.call_delegate(self.delegate, *self.arguments, *refs)
        return refs

    def _typed_as(self, value):
        return {"datatype": self.values[value].datatype, "quantization": self.values[value].quantization}

    def _weighted(self, value, dims, axis, weights, bias, nonbatch_dims, group_size=None):
        """The operand as the node reads it, its weights, and any bias."""
        source, channels = self.values[value], dims[axis]
        weights = weights or ("qcint8" if source.datatype == "qint8" else source.datatype)
        spread = (np.prod(dims) / channels) ** -0.5
        offsets = self.rng.standard_normal(channels) / 4
        if weights[0] != "q":
            weight = self.constant(_typed(self.rng.standard_normal(dims) * spread, weights), weights)
            kind = "fp32" if weights == "bf16" else weights
            return [value, weight, self.constant(_typed(offsets, kind))] if bias else [value, weight]
        weight, scales = self._quantized_weight(dims, axis, weights, spread, group_size)
        if source.quantization is None:
            value = self.convert(value, "qdint8", x.PerToken(nonbatch_dims))
            return [value, weight, self.constant(offsets.astype(np.float32))] if bias else [value, weight]
        if not bias:
            return [value, weight]
        scales = scales * np.float32(source.quantization.scale)
        steps = np.round(offsets / scales).astype(np.int32)
        if weights in ("qint8", "quint8"):
            return [value, weight, self.constant(steps, "qint32", x.PerTensor(float(scales), 0))]
        return [value, weight, self.constant(steps, "qcint32", self._per_channel(0, scales))]

    def _quantized_weight(self, dims, axis, datatype, spread, group_size):
        if datatype in ("qint8", "quint8"):
            scale, middle = np.float32(spread / 64), 128 if datatype == "quint8" else 0
            steps = (self.rng.integers(-127, 128, dims) + middle).astype(DTYPES[datatype])
            return self.constant(steps, datatype, x.PerTensor(float(scale), middle)), scale
        count = dims[axis] * (dims[1] // group_size if datatype == "qbint4" else 1)
        scales = (self.rng.uniform(0.5, 1.5, count) * spread / (64 if datatype == "qcint8" else 4)).astype(np.float32)
        if datatype == "qcint8":
            steps = self.rng.integers(-127, 128, dims).astype(np.int8)
            return self.constant(steps, datatype, self._per_channel(axis, scales)), scales
        pairs = self.rng.integers(0, 256, (dims[0], -(-dims[1] // 2))).astype(np.uint8)
        if datatype == "qcint4":
            return self.constant(pairs, datatype, self._per_channel(axis, scales), dims), scales
        groups = x.PerGroup(axis, group_size, (), self.stored(_typed(scales, "bf16")), count)
        return self.constant(pairs, datatype, groups, dims), scales

    def _per_channel(self, axis, scales):
        return x.PerChannel(axis, (), self.stored(scales), len(scales))


def _typed(array, datatype):
    if datatype == "bf16":
        return (np.asarray(array, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return np.asarray(array).astype(DTYPES[datatype])


def _plain(option):
    if isinstance(option, list | tuple):
        return tuple(map(int, option))
    return option.item() if isinstance(option, np.generic) else option


def _window(kernel, stride, padding, dilation):
    sides = [padding] * 4 if np.isscalar(padding) else padding
    window = dict(zip(("top", "right", "bottom", "left"), sides, strict=True))
    for name, given in (("kernel", kernel), ("stride", stride), ("dilation", dilation)):
        window[f"{name}_height"], window[f"{name}_width"] = (given, given) if np.isscalar(given) else given
    return window
