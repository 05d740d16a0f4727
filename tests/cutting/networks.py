"""Seeded random networks of the operators that can be cut, with every awkward argument that they take."""

import math
import random

import numpy as np
import torch
from torch.nn import functional

from tests.support.builder import CHANNELS_LAST, Builder

_MAX_ELEMENTS = 200_000


def random_network(seed, *, scale=1):
    """The file, and inputs for two calls. `scale` makes the tensors large enough for cuts to pay."""
    network = (Convolutional if seed % 3 else Attentive)(seed, scale)
    return network.b.data.encode([network.method()]), [network.inputs() for _ in range(2)]


class _Network:
    def __init__(self, seed, scale, **builder):
        self.random, self.numbers, self.scale = random.Random(seed), np.random.default_rng(seed), scale
        self.b, self.made = Builder(**builder), []

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def weight(self, *shape, fan_in=1, order=None):
        array = self.numbers.standard_normal(shape) / math.sqrt(fan_in)
        return self.b.constant(array.astype("float32"), order=order)

    def inputs(self):
        def one(ref):
            tensor = torch.from_numpy(self.numbers.standard_normal(ref.shape).astype("float32"))
            return tensor.contiguous(memory_format=torch.channels_last) if ref.order == CHANNELS_LAST else tensor

        return tuple(map(one, self.b.inputs))

    def method(self):
        self.made.append(self.start())
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")] + self.favourites()
        length = self.random.randint(3, 12)
        while len(self.made) <= length:
            source = self.made[-1] if self.chance(0.85) else self.random.choice(self.made)
            if result := self.random.choice(steps)(source):
                self.made.append(result)
        outputs = [self.made[-1], *self.random.sample(self.made[1:-1], self.chance(0.25))]
        return self.b.method(*(self.b.op("neg.out", out, planned=self.chance(0.85)) for out in outputs))

    def step_activation(self, x):
        return self.b.op(self.pick("relu.out", "tanh.out", "sigmoid.out"), x)

    def step_skip_connection(self, x):
        alike = [other for other in self.made if (other.shape, other.order) == (x.shape, x.order)]
        return self.b.op("add.out", x, self.random.choice(alike), 1)

    def step_broadcast(self, x):
        shape = [size if self.chance(0.5) else 1 for size in x.shape]
        if x.order == CHANNELS_LAST:
            other = self.weight(*shape, order=x.order)
        else:
            other = self.weight(*shape[self.random.randint(0, len(x.shape)) :])
        return self.b.op(self.pick("mul.out", "maximum.out"), *self.random.sample([x, other], 2), out=self.b.like(x))

    def step_pick(self, x):
        if x.order != CHANNELS_LAST:
            dim = self.random.randrange(len(x.shape))
            indices = self.numbers.integers(x.shape[dim], size=x.shape[dim] + self.pick(0, 0, 1))
            return self.b.op(
                "index_select.out", x, dim, self.b.constant(indices), out=_with(x.shape, dim, len(indices))
            )

    def step_argmax(self, x):
        """Of the input, where no rounding can tip it."""
        source, dim = self.made[0], self.random.randrange(len(x.shape))
        if (x.shape, x.order) == (source.shape, source.order) and x.order != CHANNELS_LAST:
            name, kept = self.pick("argmax.out", "argmin.out"), _with(x.shape, dim, 1)
            return self.b.op("add.out", x, self.b.op(name, source, dim, True, out=kept, dtype="int64"), 1)

    def step_split(self, x):
        dim = self.random.randrange(len(x.shape))
        if x.order != CHANNELS_LAST and x.shape[dim] > 2:
            half, rest = divmod(x.shape[dim], 2)
            sizes = [half, half, *[1] * rest]
            outs = [_with(x.shape, dim, size) for size in sizes]
            name, told = self.pick(("split_with_sizes_copy.out", sizes), ("split_copy.Tensor_out", half))
            parts = self.b.op_many(name, x, told, dim - self.pick(0, len(x.shape)), outs=outs, as_list=True)
            return self.b.op("sub.out", *parts[:2], 1)

    def step_normalise(self, x):
        if x.order != CHANNELS_LAST:
            dims = self.random.sample(range(len(x.shape)), self.random.randint(1, min(2, len(x.shape))))
            kept = [1 if dim in dims else size for dim, size in enumerate(x.shape)]
            return self.b.op("sub.out", x, self.b.op("mean.out", x, dims, True, None, out=kept), 0.5)

    def step_join(self, x):
        dim = self.random.randrange(len(x.shape))
        fitting = [y for y in self.made if y.order == x.order and _without(y.shape, dim) == _without(x.shape, dim)]
        y = self.random.choice(fitting)
        if x.order != CHANNELS_LAST and math.prod(x.shape) < _MAX_ELEMENTS // 4:
            return self.b.op("cat.out", [x, y], dim, out=_with(x.shape, dim, x.shape[dim] + y.shape[dim]))

    def step_slice(self, x):
        dim, step = self.random.randrange(len(x.shape)), self.pick(1, 1, 2)
        if x.order != CHANNELS_LAST and x.shape[dim] > 3:
            shape = _with(x.shape, dim, len(range(1, x.shape[dim], step)))
            return self.b.op("slice_copy.Tensor_out", x, dim, 1, None, step, out=shape)


def _with(shape, dim, size):
    return (*shape[:dim], size, *shape[dim + 1 :])


def _without(shape, dim):
    return _with(shape, dim, 0)


def _shape_of(function, x, *args, **options):
    """None if torch refuses these arguments, or the result is too large."""
    try:
        shape = function(torch.zeros(x.shape), *args, **options).shape
    except RuntimeError:
        return None
    return tuple(shape) if 0 < math.prod(shape) <= _MAX_ELEMENTS else None


class Convolutional(_Network):
    def start(self):
        sides = [self.random.randint(7, 23) * self.scale for _ in range(self.pick(1, 2, 2, 2, 2))]
        order = CHANNELS_LAST if len(sides) == 2 and self.chance(0.2) else None
        shape = [self.pick(1, 1, 1, 2, 3), self.pick(1, 2, 3, 4, 6), *sides]
        return self.b.input(shape, order=order, planned=self.chance(0.8))

    def favourites(self):
        return [self.step_convolution] * 7 + [self.step_pool]

    def each(self, x, *choices):
        return [self.pick(*choices) for _ in x.shape[2:]]

    def step_convolution(self, x):
        channels = x.shape[1]
        groups = self.pick(1, 1, channels, self.pick(*(g for g in (1, 2, 3) if channels % g == 0)))
        filters = groups * self.pick(*((1, 1, 2) if groups > 3 else (1, 2, 3, 5, 8)))
        kernel, stride, dilation = self.each(x, 1, 1, 2, 3, 3, 5), self.each(x, 1, 1, 1, 2, 3), self.each(x, 1, 1, 2)
        same = self.chance(0.5)
        padding = [d * (k - 1) // 2 if same else self.pick(0, 1, 2, 3) for k, d in zip(kernel, dilation, strict=True)]
        transposed = self.chance(0.15) and x.order != CHANNELS_LAST
        if transposed and self.chance(0.5):
            stride, padding, dilation = kernel, self.each(x, 0), self.each(x, 1)
        shape = (channels, filters // groups, *kernel) if transposed else (filters, channels // groups, *kernel)
        steps = (stride, padding, dilation, transposed, [0] * len(kernel), groups)
        if out := _shape_of(torch.convolution, x, torch.zeros(shape), None, *steps):
            weight = self.weight(*shape, fan_in=math.prod(shape[1:]), order=x.order)
            return self.b.op("convolution.out", x, weight, self.pick(None, self.weight(filters)), *steps, out=out)

    def step_pool(self, x):
        if len(x.shape) != 4 or x.order == CHANNELS_LAST:
            return None
        kernel, stride, rounds_up = self.each(x, 1, 2, 3, 3, 4), self.each(x, 1, 2, 2, 3), self.chance(0.5)
        window = (kernel, stride, [self.random.randint(0, size // 2) for size in kernel])
        if self.chance(0.5):
            args = (*window, rounds_up, self.chance(0.5), self.pick(None, None, 3))
            out = _shape_of(functional.avg_pool2d, x, *args)
            return out and self.b.op("avg_pool2d.out", x, *args, out=out)
        # A dilated window can miss every element, and kernels disagree on what that gives.
        args = (*window, self.each(x, 1, 2) if min(x.shape[2:]) > 8 else [1, 1], rounds_up)
        if out := _shape_of(functional.max_pool2d, x, *args):
            return self.b.op_many("max_pool2d_with_indices.out", x, *args, outs=[out, self.b.tensor(out, "int64")])[0]

    def step_batch_norm(self, x):
        if x.order == CHANNELS_LAST:
            return None
        scale, shift, mean = (self.weight(x.shape[1]) for _ in range(3))
        variance = self.b.constant(self.numbers.uniform(0.5, 2, x.shape[1]).astype("float32"))
        args = (*self.pick((scale, shift), (None, None)), mean, variance, 0.1, 1e-5)
        return self.b.op_many("_native_batch_norm_legit_no_training.out", x, *args, outs=[x.shape, [0], [0]])[0]

    def step_group_norm(self, x):
        (samples, channels), area = x.shape[:2], math.prod(x.shape[2:])
        if x.order != CHANNELS_LAST:
            groups = self.pick(*(count for count in range(1, channels + 1) if channels % count == 0))
            scale, shift = (self.pick(None, self.weight(channels)) for _ in range(2))
            args, kept = (scale, shift, samples, channels, area, groups, 1e-2), [samples, groups]
            return self.b.op_many("native_group_norm.out", x, *args, outs=[x.shape, kept, kept])[0]

    def step_mirror(self, x):
        pads = [self.pick(0, 1, 2) for _ in range(4)]
        if x.order != CHANNELS_LAST and (out := _shape_of(functional.pad, x, pads, "reflect")):
            return self.b.op(self.pick("reflection_pad2d.out", "replication_pad2d.out"), x, pads, out=out)

    def step_upsample(self, x):
        if len(x.shape) == 4 and x.order != CHANNELS_LAST and math.prod(x.shape) < _MAX_ELEMENTS // 9:
            factors = self.each(x, 1, 2, 2, 2, 3)
            sizes = [size * factor for size, factor in zip(x.shape[2:], factors, strict=True)]
            name, flags = self.pick(*[("nearest2d", ())] * 2, ("bilinear2d", (self.chance(0.5),)))
            return self.b.op(f"upsample_{name}.vec_out", x, sizes, *flags, None, out=(*x.shape[:2], *sizes))

    def step_pad(self, x):
        if x.order != CHANNELS_LAST:
            pads = [self.pick(0, 0, 1, 2) for _ in range(2 * self.pick(1, 2))]
            out = _shape_of(functional.pad, x, pads)
            return out and self.b.op("constant_pad_nd.out", x, pads, self.pick(0.0, 1.5), out=out)


class Attentive(_Network):
    """Every tensor that a step returns is [batch, tokens, width]."""

    def start(self):
        shape = [self.pick(1, 1, 2), self.random.randint(17, 41) * self.scale, self.pick(4, 6, 12) * self.scale]
        return self.b.input(shape, planned=self.chance(0.8))

    def favourites(self):
        return [self.step_linear, self.step_attention] * 2

    def step_linear(self, x, width=None):
        (batch, tokens, inner), width = x.shape, width or self.pick(3, 4, 6, 12, 24) * self.scale
        rows, weight = self.b.view(x, [batch * tokens, inner]), self.weight(width, inner, fan_in=inner)
        weight, out = self.b.op("permute_copy.out", weight, [1, 0], out=[inner, width]), [batch * tokens, width]
        if self.chance(0.3):
            return self.b.view(self.b.op("mm.out", rows, weight, out=out), [batch, tokens, width])
        bias = self.weight(*self.pick([width], out, [batch * tokens, 1]))
        return self.b.view(self.b.op("addmm.out", bias, rows, weight, 1, 1, out=out), [batch, tokens, width])

    def permuted(self, x, dims):
        return self.b.op("permute_copy.out", x, dims, out=[x.shape[dim] for dim in dims])

    def step_attention(self, x):
        b, (batch, tokens, _), heads, size = self.b, x.shape, self.pick(1, 2, 3), self.pick(2, 5)
        if batch * heads * tokens**2 > _MAX_ELEMENTS:
            return None

        def projected(dims):
            split = self.permuted(b.view(self.step_linear(x, heads * size), [batch, tokens, heads, size]), dims)
            return b.view(split, [batch * heads, *split.shape[2:]])

        query, key, value = projected([0, 2, 1, 3]), projected([0, 2, 3, 1]), projected([0, 2, 1, 3])
        scores = b.view(
            b.op("bmm.out", query, key, out=[batch * heads, tokens, tokens]), [batch, heads, tokens, tokens]
        )
        if self.chance(0.5):
            scores = b.op("add.out", scores, self.weight(*self.pick([tokens, tokens], [batch, 1, 1, tokens])), 1)
        shares = b.op("_softmax.out", scores, self.pick(-1, -1, 3, 2), False)
        if self.chance(0.5):
            hidden = b.op("gt.Scalar_out", scores, 1.0, dtype="bool")
            shares = b.op("where.self_out", hidden, b.op("full_like.out", shares, 0, None), shares, dtype="float32")
        mixed = b.op("bmm.out", b.view(shares, [batch * heads, tokens, tokens]), value, out=query.shape)
        return b.view(
            self.permuted(b.view(mixed, [batch, heads, tokens, size]), [0, 2, 1, 3]), [batch, tokens, heads * size]
        )

    def step_layer_norm(self, x):
        count = self.pick(1, 1, 2)
        shape, kept = list(x.shape[-count:]), [*x.shape[:-count], *[1] * count]
        args = (shape, *self.pick((self.weight(*shape), self.weight(*shape)), (None, None)), 1e-2)
        return self.b.op_many("native_layer_norm.out", x, *args, outs=[x.shape, kept, kept])[0]

    def step_transpose(self, x):
        if self.chance(0.5):
            return self.permuted(x, self.pick([0, 2, 1], [1, 0, 2], [0, -1, 1]))
        return self.b.op("transpose_copy.int_out", x, -1, 1, out=[x.shape[0], x.shape[2], x.shape[1]])

    def step_select_and_expand(self, x):
        dim = self.random.randrange(3)
        row = self.b.op("select_copy.int_out", x, dim, -1, out=(*x.shape[:dim], *x.shape[dim + 1 :]))
        spread = self.b.op("expand_copy.out", self.b.view(row, _with(x.shape, dim, 1)), x.shape, False, out=x.shape)
        return self.b.op("add.out", x, spread, -0.5)
