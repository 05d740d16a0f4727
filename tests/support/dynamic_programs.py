"""Seeded random programs with dynamic shapes, as the exporter writes them, and calls at any sizes within the bounds.

A dim is a number, or a `Dim`: a number times some of the symbols n and m.
"""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
import torch

from tests.support.builder import Ref
from tests.support.xnn_builder import XnnBuilder

_STATIC = (1, 2, 3, 4, 4, 6, 8, 8, 12, 16)
_BOUNDS = (2, 3, 4, 4, 6, 8, 8, 12, 16, 19)  # mostly among the static sizes, which must not be taken for them
_MAX_ELEMENTS = 20_000
_PATIENCE = 100
_TO_THE_END = 2**63 - 1
_WORDS = 10
_XNNPACK_PADDING = 64


class _Unsuitable(Exception):
    """No tensor at hand suits the step that was drawn."""


@dataclass(frozen=True)
class Dim:
    factor: int
    symbols: tuple[str, ...]

    def __mul__(self, other):
        other = other if isinstance(other, Dim) else Dim(other, ())
        return Dim(self.factor * other.factor, tuple(sorted(self.symbols + other.symbols)))

    __rmul__ = __mul__


def at(dims, sizes):
    return [d.factor * math.prod(sizes[s] for s in d.symbols) if isinstance(d, Dim) else d for d in dims]


def _dynamic(dims):
    return [axis for axis, dim in enumerate(dims) if isinstance(dim, Dim)]


def _without(dims, axis):
    return (*dims[:axis], *dims[axis + 1 :])


def _with(dims, axis, dim):
    return (*dims[:axis], dim, *dims[axis + 1 :])


class DynamicProgram:
    """`file` is the program, `bounds` has each symbol's, and `log` the steps that were taken.

    `most_steps` cuts a seed's program short, which helps to find the step that shows a fault.
    """

    def __init__(self, seed, most_steps=12):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.b = XnnBuilder(reuse=self.chance(0.8), seed=seed)
        self.bounds = {symbol: self.random.choice(_BOUNDS) for symbol in ("nm" if self.chance(0.4) else "n")}
        self.pool, self.log = [], []
        self.broadcast = set()  # inputs whose dynamic dims may each be 1 instead
        self._scalars = {}
        steps = [name for name in dir(self) if name.startswith("step_") and (seed % 2 or "xnn" not in name)]
        favoured = self.random.sample(steps, 4) + [name for name in steps if "xnn" in name]
        self._first_inputs()
        wanted = min(self.random.randint(3, 12), most_steps)
        for _ in range(_PATIENCE):
            name = self.random.choice(steps + favoured * 3)
            try:
                self.pool.append(getattr(self, name)())
            except _Unsuitable:
                continue
            self.log.append(f"{name[5:]} {self.pool[-1].dims}")
            if len(self.log) == wanted:
                break
        method = self.b.method(*self._outputs())
        padded = (0, method.arena_sizes[1] + (_XNNPACK_PADDING if method.delegates else 0))
        self.file = self.b.data.encode([replace(method, arena_sizes=padded)])

    def chance(self, probability):
        return self.random.random() < probability

    def lowered(self):
        """Bounds of which at least one is lower."""
        bounds = {symbol: self.random.randint(1, bound) for symbol, bound in self.bounds.items()}
        symbol = self.random.choice(list(bounds))
        return bounds | {symbol: self.random.randint(1, self.bounds[symbol] - 1)}

    def max_shapes(self, bounds):
        return [
            f"input:{number}={'x'.join(map(str, at(ref.dims, bounds)))}"
            for number, ref in enumerate(self.b.inputs)
            if ref.dynamic
        ]

    def calls(self, bounds):
        """Sizes grow and shrink; 1 and the bound are among them."""
        ones = dict.fromkeys(bounds, 1)
        mixed = [{s: self.random.choice((1, b, self.random.randint(1, b))) for s, b in bounds.items()} for _ in "ab"]
        between = [{s: self.random.randint(1, b) for s, b in bounds.items()} for _ in "ab"]
        sizes = [ones, bounds, *mixed, *between]
        self.random.shuffle(sizes)
        return [self.call(each) for each in sizes]

    def call(self, sizes, *, may_broadcast=True):
        def one(ref):
            ones = {symbol: 1 for symbol in sizes if may_broadcast and ref in self.broadcast and self.chance(0.5)}
            shape = at(ref.dims, sizes | ones)
            if ref.dtype == "float32":
                return torch.from_numpy(self._floats(shape))
            return torch.from_numpy(
                self.numbers.integers(0, 2 if ref.dtype == "bool" else _WORDS, shape).astype(ref.dtype)
            )

        return tuple(map(one, self.b.inputs))

    def _floats(self, shape, scale=1.0):
        return np.asarray(self.numbers.standard_normal(shape) * scale, np.float32)

    def _first_inputs(self):
        n, m = (Dim(1, (symbol,)) for symbol in (*self.bounds, "n")[:2])
        width = self.random.choice(_STATIC[3:])
        shapes = [(n, width), (1, n, width), (1, n, width), (2, n, width), (1, width, n)]
        self.pool.append(self._input(self.random.choice(shapes + [(m, n, width)] * (2 if m != n else 0))))
        if m != n and m not in self.pool[0].dims:
            self.pool.append(self._input(self.random.choice([(m, width), (1, m, width)])))
        elif self.chance(0.4):
            self.pool.append(self._input(self.pool[0].dims))

    def _outputs(self):
        made = [ref for ref in self.pool if ref not in self.b.inputs]
        chosen = dict.fromkeys([*made[-1:], *self.random.sample(made, min(len(made), self.random.randint(0, 2)))])
        planned = self.b._places
        return [ref if ref in planned else self._op("clone.out", ref, None) for ref in chosen or self.pool[:1]]

    def _tensor(self, dims, dtype="float32", **fields):
        ref = self.b.tensor(at(dims, self.bounds), dtype, dynamic=bool(_dynamic(dims)), **fields)
        ref.dims = tuple(dims)
        return ref

    def _input(self, dims, dtype="float32"):
        self.b.inputs.append(self._tensor(dims, dtype))
        return self.b.inputs[-1]

    def _constant(self, shape, scale=1.0):
        ref = self.b.constant(self._floats(shape, scale))
        ref.dims = tuple(shape)
        return ref

    def _op(self, name, *arguments, dims=None, dtype="float32"):
        dims = next(a for a in arguments if isinstance(a, Ref)).dims if dims is None else dims
        return self.b.op(name, *arguments, out=self._tensor(dims, dtype))

    def _size(self, dim):
        """The scalar that holds it at run time."""
        if isinstance(dim, Dim) and dim not in self._scalars:
            if dim.factor == 1 and len(dim.symbols) == 1:
                ref = next(ref for ref in self.b.inputs if dim in ref.dims)
                self._scalars[dim] = self.b.prim("sym_size.int", ref, ref.dims.index(dim))
            else:
                first, rest = (
                    Dim(1, dim.symbols[:1]),
                    Dim(dim.factor, dim.symbols[1:]) if dim.symbols[1:] else dim.factor,
                )
                self._scalars[dim] = self.b.prim("executorch_prim::mul.Scalar", self._size(first), self._size(rest))
        return self._scalars.get(dim, dim)

    def _sizes(self, dims):
        return [self._size(dim) for dim in dims]

    def _pick(self, suits=lambda dims: True):
        """Mostly the latest, so that chains form."""
        found = [ref for ref in self.pool if suits(ref.dims)]
        if not found:
            raise _Unsuitable
        return found[-1] if self.chance(0.7) else self.random.choice(found)

    def _pick_rows(self):
        return self._pick(lambda dims: len(dims) > 1 and isinstance(dims[-1], int))

    def _axis(self, ref, *, dynamic):
        axes = [axis for axis, dim in enumerate(ref.dims) if isinstance(dim, Dim) == dynamic]
        if not axes:
            raise _Unsuitable
        return self.random.choice(axes)

    def _require_small(self, dims):
        if math.prod(at(dims, self.bounds)) > _MAX_ELEMENTS or len(dims) > 5:
            raise _Unsuitable

    def _view(self, x, dims):
        sizes = self._sizes(dims)
        if _dynamic(dims) and self.chance(0.3):
            sizes[self.random.choice(_dynamic(dims))] = -1
        if self.chance(0.25):
            return self._op("view_copy.out", x, sizes, dims=dims)
        shape = at(dims, self.bounds)
        ref = self.b.et_view(x, sizes, shape) if x.dynamic else self.b.view(x, shape)
        ref.dims = tuple(dims)
        return ref

    def _permute(self, x, *order):
        return self._op("permute_copy.out", x, list(order), dims=[x.dims[axis] for axis in order])

    def _expand(self, x, dims):
        return self._op("expand_copy.out", x, self._sizes(dims), False, dims=dims)

    def _binary(self, x, y, dims):
        name = self.random.choice(("add.out", "sub.out", "mul.out", "maximum.out"))
        operands = (x, y) if self.chance(0.5) else (y, x)
        return self._op(name, *operands, *([1] if name in ("add.out", "sub.out") else []), dims=dims)

    def _linear(self, x, width):
        *rows, depth = x.dims
        flat = x if len(rows) == 1 else self._view(x, (math.prod(rows), depth))
        weight, dims = self._constant((depth, width), depth**-0.5), (flat.dims[0], width)
        if self.chance(0.5):
            result = self._op("mm.out", flat, weight, dims=dims)
        else:
            result = self._op("addmm.out", self._constant((width,)), flat, weight, 1, 1, dims=dims)
        return result if len(rows) == 1 else self._view(result, (*rows, width))

    def _masked(self, x, mask):
        """As masked_fill is lowered."""
        if self.chance(0.5):
            fill = self._op("full_like.out", x, -2.5, None)
        else:
            fill = self._op("full.out", self._sizes(x.dims), -2.5, dims=x.dims)
        result = self._op("where.self_out", mask, *((fill, x) if self.chance(0.5) else (x, fill)), dims=x.dims)
        return result if self.chance(0.85) else self._binary(result, fill, x.dims)

    def _last_row(self, x):
        axis = self._axis(x, dynamic=True)
        is_counted = self.chance(0.3)
        index = self.b.prim("executorch_prim::sub.Scalar", self._size(x.dims[axis]), 1) if is_counted else -1
        if self.chance(0.4):
            return self._op("slice_copy.Tensor_out", x, axis, index, _TO_THE_END, 1, dims=_with(x.dims, axis, 1))
        index = index if self.chance(0.8) else 0
        return self._op("select_copy.int_out", x, axis, index, dims=_without(x.dims, axis))

    def _call(self, g, value, dims):
        return g.call(value, outs=[self._tensor(dims)])[0]

    def step_unary(self):
        return self._op(self.random.choice(("relu.out", "tanh.out", "sigmoid.out", "neg.out", "abs.out")), self._pick())

    def step_binary(self):
        x = self._pick()
        return self._binary(x, self.random.choice([ref for ref in self.pool if ref.dims == x.dims]), x.dims)

    def step_constant_operand(self):
        x = self._pick()
        shape = [dim if isinstance(dim, int) and self.chance(0.7) else 1 for dim in x.dims]
        return self._binary(x, self._constant(shape), x.dims)

    def step_input_that_may_broadcast(self):
        """Its bound equals the other operand's, and its size need not."""
        x = self._pick(lambda dims: all(dims[a].factor == len(dims[a].symbols) == 1 for a in _dynamic(dims)))
        other = self._input(x.dims)
        self.broadcast.add(other)
        return self._binary(x, self._op("tanh.out", other) if self.chance(0.6) else other, x.dims)

    def step_outer_product(self):
        x, y = self._pick(lambda dims: dims[-1:] == (1,)), self._pick(lambda dims: len(dims) > 0)
        dims = (*x.dims[:-1], math.prod(y.dims))
        self._require_small(dims)
        return self._binary(x, self._view(y, dims[-1:]), dims)

    def step_reduce(self):
        x = self._pick(lambda dims: len(dims) > 0)
        axis = self.random.randrange(len(x.dims))
        mean = self._op("mean.out", x, [axis], True, None, dims=_with(x.dims, axis, 1))
        if self.chance(0.3):
            return mean
        return self._binary(x, self._expand(mean, x.dims) if self.chance(0.4) else mean, x.dims)

    def step_softmax(self):
        x = self._pick(lambda dims: len(dims) > 0)
        return self._op("_softmax.out", x, self.random.randrange(len(x.dims)), False)

    def step_layer_norm(self):
        x = self._pick_rows()
        width, statistics = x.dims[-1:], (*x.dims[:-1], 1)
        outs = [self._tensor(dims) for dims in (x.dims, statistics, statistics)]
        weights = self._constant(width), self._constant(width)
        return self.b.op_many("native_layer_norm.out", x, list(width), *weights, 0.1, outs=outs)[0]

    def step_copy(self):
        x, kind = self._pick(lambda dims: len(dims) > 0), self.random.randrange(4)
        if kind == 0:
            return self._op("clone.out", x, None)
        if kind == 1:
            return self._expand(x, x.dims)
        axis = self.random.randrange(len(x.dims))
        end = _TO_THE_END if kind == 2 else self._size(x.dims[axis])
        return self._op("slice_copy.Tensor_out", x, axis, 0, end, 1)

    def step_squeeze(self):
        x = self._pick(lambda dims: 1 in dims)
        axis = x.dims.index(1)
        return self._op("squeeze_copy.dims_out", x, [axis], dims=_without(x.dims, axis))

    def step_unsqueeze(self):
        x = self._pick(lambda dims: len(dims) < 4)
        axis = self.random.randint(0, len(x.dims))
        return self._op("unsqueeze_copy.out", x, axis, dims=(*x.dims[:axis], 1, *x.dims[axis:]))

    def step_permute(self):
        x = self._pick(lambda dims: len(dims) > 1)
        return self._permute(x, *self.random.sample(range(len(x.dims)), len(x.dims)))

    def step_merge_axes(self):
        x = self._pick(lambda dims: len(dims) > 1)
        axis = self.random.randrange(len(x.dims) - 1)
        return self._view(x, (*x.dims[:axis], x.dims[axis] * x.dims[axis + 1], *x.dims[axis + 2 :]))

    def step_slice(self):
        x = self._pick()
        axis = self._axis(x, dynamic=False)
        start = self.random.randrange(x.dims[axis])
        if self.chance(0.3):
            return self._op("select_copy.int_out", x, axis, start, dims=_without(x.dims, axis))
        stop = self.random.randint(start + 1, x.dims[axis])
        return self._op("slice_copy.Tensor_out", x, axis, start, stop, 1, dims=_with(x.dims, axis, stop - start))

    def step_cat(self):
        x = self._pick(lambda dims: len(dims) > 0)
        axis, y = self.random.randrange(len(x.dims)), self.random.choice([r for r in self.pool if r.dims == x.dims])
        dims = _with(x.dims, axis, 2 * x.dims[axis])
        self._require_small(dims)
        return self._op("cat.out", [x, y], axis, dims=dims)

    def step_fill(self):
        x = self._pick()
        return self._masked(x, self._op("gt.Scalar_out", x, 0.1, dtype="bool"))

    def step_positions(self):
        """A table that is as long as the bound, or longer, and cut to the length at hand."""
        x = self._pick(lambda dims: len(dims) > 1 and isinstance(dims[-2], Dim) and isinstance(dims[-1], int))
        rows, width = x.dims[-2:]
        table = self._constant((at([rows], self.bounds)[0] + self.random.choice((0, 0, 5)), width))
        if self.chance(0.5):
            return self._binary(
                x, self._op("slice_copy.Tensor_out", table, 0, 0, self._size(rows), 1, dims=(rows, width)), x.dims
            )
        places = self._op("arange.start_out", 0, self._size(rows), 1, dims=(rows,), dtype="int64")
        return self._binary(x, self._op("embedding.out", table, places, -1, False, False, dims=(rows, width)), x.dims)

    def step_embedding(self):
        n, width = Dim(1, (self.random.choice(list(self.bounds)),)), self.random.choice(_STATIC)
        table, words = self._constant((_WORDS, width)), self._input((1, n), "int64")
        return self._op("embedding.out", table, words, -1, False, False, dims=(1, n, width))

    def step_linear(self):
        x, width = self._pick_rows(), self.random.choice(_STATIC)
        self._require_small((*x.dims[:-1], width))
        return self._linear(x, width)

    def step_feed_forward(self):
        x, width = self._pick_rows(), self.random.choice((16, 48, 64))
        self._require_small((*x.dims[:-1], width))
        return self._binary(x, self._linear(self._op("tanh.out", self._linear(x, width)), x.dims[-1]), x.dims)

    def step_convolution(self):
        x = self._pick(lambda dims: len(dims) == 3 and isinstance(dims[1], int))
        for channels in (self.random.choice((8, 16)), self.random.choice(_STATIC)):
            taps = self.random.choice((1, 3))
            weight = self._constant((channels, x.dims[1], taps), (taps * x.dims[1]) ** -0.5)
            window = ([1], [taps // 2], [1], False, [0], 1)
            x = self._op(
                "relu.out", self._op("convolution.out", x, weight, None, *window, dims=_with(x.dims, 1, channels))
            )
        return x

    def step_last_row(self):
        return self._last_row(self._pick(_dynamic))

    def step_logits(self):
        x = self._pick(lambda dims: _dynamic(dims) and isinstance(dims[-1], int))
        self._require_small((*x.dims[:-1], 40))
        return self._last_row(self._linear(self._op("tanh.out", x), 40))

    def _sequences(self):
        """Queries, and the keys that they attend to, which may have another length."""
        x = self._pick(lambda dims: len(dims) == 3 and isinstance(dims[2], int))
        suits = (r for r in self.pool if len(r.dims) == 3 and r.dims[0] == x.dims[0] and isinstance(r.dims[2], int))
        y = self.random.choice([x, *suits])
        heads, depth = self.random.choice((1, 2, 3, 4, 6)), self.random.choice((2, 4, 8))
        self._require_small((x.dims[0], heads, x.dims[1], y.dims[1]))
        self._require_small((x.dims[0], heads, depth, max(x.shape[1], y.shape[1])))
        return x, y, heads, depth

    def step_attention(self):
        x, y, heads, depth = self._sequences()
        batch, rows, columns = x.dims[0], x.dims[1], y.dims[1]

        def split(source, *order):
            by_head = self._view(self._linear(source, heads * depth), (*source.dims[:2], heads, depth))
            return self._permute(by_head, *order)

        def product(left, right):
            whole = (self._expand(each, each.dims) if self.chance(0.6) else each for each in (left, right))
            a, b = (self._view(each, (batch * heads, *each.dims[2:])) for each in whole)
            result = self._op("bmm.out", a, b, dims=(*a.dims[:2], b.dims[2]))
            return self._view(result, (batch, heads, *result.dims[1:]))

        scores = self._op("mul.Scalar_out", product(split(x, 0, 2, 1, 3), split(y, 0, 2, 3, 1)), 0.3)
        if self.chance(0.6):
            places = (
                self._op("arange.start_out", 0, self._size(d), 1, dims=(d,), dtype="int64") for d in (rows, columns)
            )
            down = self._op("unsqueeze_copy.out", next(places), 1, dims=(rows, 1), dtype="int64")
            scores = self._masked(
                scores, self._op("lt.Tensor_out", down, next(places), dims=(rows, columns), dtype="bool")
            )
        mixed = product(self._op("_softmax.out", scores, -1, False), split(y, 0, 2, 1, 3))
        joined = self._op("clone.out", self._permute(mixed, 0, 2, 1, 3), None)
        return self._view(joined, (batch, rows, heads * depth))

    def step_xnn_feed_forward(self):
        x, width = self._pick_rows(), self.random.choice((16, 48, 64))
        self._require_small((*x.dims[:-1], width))
        g = self.b.graph()
        source = g.input(x)
        hidden = g.node(self.random.choice(("Sigmoid", "Abs", "Gelu")), g.linear(source, width))
        if self.chance(0.4):
            hidden = g.node("Multiply", hidden, g.linear(source, width))
        result = g.linear(hidden, x.dims[-1])
        return self._call(g, g.node("Add", result, source) if self.chance(0.6) else result, x.dims)

    def step_xnn_logits(self):
        x = self._pick(lambda dims: _dynamic(dims) and isinstance(dims[-1], int))
        self._require_small((*x.dims[:-1], 40))
        g = self.b.graph()
        logits = g.linear(g.node("Sigmoid", g.input(x)), 40, weights=self.random.choice((None, "qcint8")))
        return self._last_row(self._call(g, logits, (*x.dims[:-1], 40)))

    def step_xnn_binary(self):
        x = self._pick(lambda dims: len(dims) > 0)
        g, y = self.b.graph(), self.random.choice([ref for ref in self.pool if ref.dims == x.dims])
        if self.chance(0.5) and all(x.dims[a].factor == len(x.dims[a].symbols) == 1 for a in _dynamic(x.dims)):
            self.broadcast.add(y := self._input(x.dims))
        first = g.input(x)
        operands = [first, g.node("Sigmoid", first if y is x else g.input(y))]
        self.random.shuffle(operands)
        return self._call(g, g.node("Abs", g.node(self.random.choice(("Add", "Multiply")), *operands)), x.dims)

    def step_xnn_reshape(self):
        x = self._pick(lambda dims: len(dims) > 1 and isinstance(dims[-1], int))
        g, dims = self.b.graph(), (math.prod(x.dims[:-1]), x.dims[-1])
        flat = g.reshape(g.node("Negate", g.input(x)), 0 if x.dynamic else dims[0], dims[1])
        return self._call(g, g.node("Softmax", flat) if self.chance(0.5) else flat, dims)

    def step_xnn_attention(self):
        x, y, heads, depth = self._sequences()
        if not isinstance(batch := x.dims[0], int):
            raise _Unsuitable
        g = self.b.graph()
        queries = g.input(x)
        keys = queries if y is x else g.input(y)

        def split(value, *order):
            return g.transpose(g.reshape(g.linear(value, heads * depth), batch, 0, heads, depth), *order)

        scores = g.node("BatchMatrixMultiply", split(queries, 0, 2, 1, 3), split(keys, 0, 2, 3, 1))
        values = split(keys, 0, 2, 1, 3)
        if self.chance(0.5):  # the mask is applied between two delegates
            outs = [self._tensor((batch, heads, *last)) for last in ((x.dims[1], y.dims[1]), (y.dims[1], depth))]
            scores, values = g.call(scores, values, outs=outs)
            scores, g = self._masked(scores, self._op("gt.Scalar_out", scores, 0.1, dtype="bool")), self.b.graph()
            scores, values = g.input(scores), g.input(values)
        mixed = g.transpose(g.node("BatchMatrixMultiply", g.node("Softmax", scores), values), 0, 2, 1, 3)
        return self._call(g, g.reshape(mixed, batch, 0, heads * depth), (batch, x.dims[1], heads * depth))
