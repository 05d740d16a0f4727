"""Seeded random programs that the stock runtime runs, dense in what the passes rewrite."""

import math
import os
import random

import numpy as np
import torch

from tests.support.builder import Builder

FLOATS = ("float32", "float32", "float32", "float32", "float16", "float64")
NUMBERS = (*FLOATS, "int32", "int64", "int8")
_SIZES = (1, 1, 2, 2, 3, 4, 4, 5, 8)
_MAX_ELEMENTS = 600
_PATIENCE = 200


class _Unsuitable(Exception):
    """No tensor at hand suits the step that was drawn."""


def seeds(count):
    """SNUGFIT_SEEDS=100:5000 replaces the quick default."""
    return range(*map(int, os.environ.get("SNUGFIT_SEEDS", str(count)).split(":")))


def random_program(seed, *, calls=3, **builder):
    """The file, and inputs for several calls. `builder` is what Builder takes: a name, and data to share."""
    generator = _Generator(seed, **builder)
    return generator.program(), [generator.inputs() for _ in range(calls)]


class _Generator:
    def __init__(self, seed, **builder):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.b = Builder(reuse=self.chance(0.8), **builder)
        self.pool, self.states, self.depth = [], [], 0
        self.changing = set()  # state, loop carries and their views
        self.borrowed = set()  # not the program's own planned bytes, so the exporter never returns them as they are
        self.pointers = set()
        steps = [name for name in dir(self) if name.startswith("step_")]
        # Each program favours a few kinds of step, so that chains of one kind come up too.
        self.steps = steps + self.random.sample(steps, 5) * 4

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self):
        return [self.random.choice(_SIZES) for _ in range(self.random.randint(1, 3))]

    def array(self, shape, dtype):
        return np.asarray(self.numbers.standard_normal(shape) * 3).astype(dtype)

    def inputs(self):
        def one(ref):
            shape = (self.random.randint(1, ref.shape[0]), *ref.shape[1:]) if ref.dynamic else ref.shape
            return torch.from_numpy(self.array(shape, ref.dtype))

        return tuple(map(one, self.b.inputs))

    def program(self):
        b, choice = self.b, self.random.choice
        for number in range(self.random.randint(1, 3)):
            dynamic, planned = number == 1 and self.chance(0.3), self.chance(0.9)
            self.pool.append(
                b.input(self.shape(), choice(NUMBERS if number else FLOATS), dynamic=dynamic, planned=planned)
            )
            self.borrowed.update(() if planned else self.pool[-1:])
        for number in range(choice((0, 0, 1, 2))):
            like = self.pick()
            initial = self.array(like.shape, like.dtype) if self.chance(0.5) else None
            self.states.append(b.state(like.shape, like.dtype, initial=initial, name=choice((None, f"s{number}"))))
        self.pool += self.states
        self.changing.update(self.states)
        self.grow(self.random.randint(3, 22))
        outputs = [self.output(ref) for ref in self.pool[-1:] + self.random.choices(self.pool, k=choice((0, 1, 2, 4)))]
        for state in self.states:
            if self.chance(0.8):
                b.assign(state, self.made_like(state))
        return b.build(*outputs)

    def output(self, ref):
        if ref in self.borrowed or ref in self.changing or self.chance(0.1):
            return self.b.op("clone.out", ref, None, planned=self.chance(0.7))
        return ref

    def grow(self, count):
        for _ in range(_PATIENCE):
            if not count:
                return
            try:
                made = getattr(self, self.random.choice(self.steps))()
            except _Unsuitable:
                continue
            self.pool += made if isinstance(made, list) else [made]
            count -= 1

    def pick(self, dtypes=None, *, rank=0, dynamic=False, where=lambda ref: True):
        """Mostly a recent tensor."""
        found = [
            ref
            for ref in self.pool
            if (not dtypes or ref.dtype in dtypes)
            and len(ref.shape) >= rank
            and (dynamic or not ref.dynamic)
            and 0 < math.prod(ref.shape) <= _MAX_ELEMENTS
            and where(ref)
        ]
        if not found:
            raise _Unsuitable
        return self.random.choice(found[-2:] if self.chance(0.6) else found)

    def axis(self, ref):
        """Mostly the outermost, along which parts are whole runs of bytes. Returned as an index, then as written."""
        dim = 0 if self.chance(0.5) else self.random.randrange(len(ref.shape))
        return dim, dim - len(ref.shape) * self.chance(0.3)

    def constant(self, shape, dtype):
        ref = self.b.constant(self.array(shape, dtype))
        self.borrowed.add(ref)
        return ref

    def partner(self, shape, dtype):
        try:
            return self.pick([dtype], where=lambda ref: ref.shape == tuple(shape))
        except _Unsuitable:
            return self.constant(shape, dtype)

    def made_like(self, like):
        """A new tensor of that shape and type, from what is at hand."""
        other = self.partner(like.shape, like.dtype)
        if self.chance(0.3):
            return self.b.op("clone.out", other, None)
        operands = self.random.sample([other, self.partner(like.shape, like.dtype)], 2)
        return self.b.op("logical_xor.out", *operands) if like.dtype == "bool" else self.b.op("sub.out", *operands, 2)

    def step_unary(self):
        name = self.random.choice(("sin.out", "tanh.out", "neg.out", "sigmoid.out", "abs.out"))
        return self.b.op(name, self.pick(FLOATS, dynamic=True))

    def step_scalar(self):
        return self.b.op("add.Scalar_out", self.pick(NUMBERS, dynamic=True), self.random.choice((0, 1, 2)), 1)

    def step_binary(self):
        a = self.pick(NUMBERS, dynamic=True)
        shape = [1 if self.chance(0.2) or (a.dynamic and not dim) else size for dim, size in enumerate(a.shape)]
        other = self.partner(shape[self.chance(0.2) :], a.dtype) if self.chance(0.9) else a
        name, *rest = self.random.choice((("add.out", 1), ("sub.out", 1), ("mul.out",), ("maximum.out",)))
        return self.b.op(name, *self.random.sample([a, other], 2), *rest, out=self.b.like(a))

    def step_where(self):
        a = self.pick(NUMBERS)
        mask = self.b.op("gt.Scalar_out", self.partner(a.shape, a.dtype), 0, dtype="bool")
        return [mask, self.b.op("where.self_out", mask, a, self.partner(a.shape, a.dtype), dtype=a.dtype)]

    def step_cast(self):
        source = self.pick(dynamic=True)
        dtype = self.random.choice((*FLOATS, source.dtype, "bool"))
        return self.b.op("dim_order_ops::_to_dim_order_copy.out", source, False, None, dtype=dtype)

    def step_constant(self):
        shape, dtype, kind = self.shape(), self.random.choice(NUMBERS), self.random.randrange(4)
        if kind == 0:
            value = self.random.choice((0.0, -0.0, 0.1, 3) if dtype in FLOATS else (0, 3))
            return self.b.op("full.out", shape, value, out=shape, dtype=dtype)
        if kind == 1:
            return self.b.op("arange.start_out", 1, shape[0] + 1, 1, out=shape[:1], dtype=dtype)
        return self.constant(shape, dtype)

    def reshaped(self, ref):
        count = math.prod(ref.shape)
        first = self.random.choice([size for size in range(1, count + 1) if count % size == 0])
        return self.random.choice(([count], [first, count // first], [1, first, count // first]))

    def step_view(self):
        base = self.pick()
        view = self.b.view(base, self.reshaped(base))
        for group in (self.changing, self.pointers):
            group.update([view] * (base in group))
        self.borrowed.add(view)
        return view

    def step_dynamic_view(self):
        base = self.pick(dynamic=True, rank=1, where=lambda ref: ref.dynamic)
        rows, rest = self.b.prim("sym_size.int", base, 0), math.prod(base.shape[1:])
        view = self.b.et_view(base, [rows, 1, rest], [base.shape[0], 1, rest])
        self.borrowed.add(view)
        return view

    def step_reshape(self):
        a, kind = self.pick(), self.random.randrange(4)
        if kind == 0:
            shape = self.reshaped(a)
            return self.b.op("view_copy.out", a, shape, out=shape)
        if kind == 1 and len(a.shape) < 4:
            dim = self.random.randint(0, len(a.shape))
            return self.b.op("unsqueeze_copy.out", a, dim, out=(*a.shape[:dim], 1, *a.shape[dim:]))
        if kind == 2 and 1 in a.shape:
            dim = a.shape.index(1)
            return self.b.op("squeeze_copy.dims_out", a, [dim], out=a.shape[:dim] + a.shape[dim + 1 :])
        return self.b.op("clone.out", self.pick(dynamic=True), None)

    def step_permute(self):
        a = self.pick(rank=2)
        dims = self.random.sample(range(len(a.shape)), len(a.shape))
        return self.b.op("permute_copy.out", a, dims, out=[a.shape[dim] for dim in dims])

    def step_expand(self):
        a = self.pick(rank=1)
        shape = [self.random.choice((1, 3)) if size == 1 else size for size in a.shape]
        return self.b.op("expand_copy.out", a, shape, False, out=shape)

    def step_slice(self):
        a = self.pick(rank=1)
        dim, written = self.axis(a)
        size = a.shape[dim]
        start, step = self.random.randrange(-size, size), self.random.choice((1, 1, 1, 2))
        stop = self.random.choice((2**63 - 1, start % size + 1, self.random.randint(0, size)))
        count = len(range(size)[start:stop:step])
        out = (*a.shape[:dim], count, *a.shape[dim + 1 :])
        return self.b.op("slice_copy.Tensor_out", a, written, start, stop, step, out=out)

    def step_select(self):
        a = self.pick(rank=1)
        dim, written = self.axis(a)
        index = self.random.randrange(-a.shape[dim], a.shape[dim])
        if a.shape[dim] > 1 and self.chance(0.25):
            bit = self.b.op("dim_order_ops::_to_dim_order_copy.out", self.predicate(), False, None, dtype="int64")
            index = self.b.prim("_local_scalar_dense", bit)
        return self.b.op("select_copy.int_out", a, written, index, out=a.shape[:dim] + a.shape[dim + 1 :])

    def step_split(self):
        a = self.pick(rank=1)
        dim, written = self.axis(a)
        first = self.random.randint(0, a.shape[dim])
        sizes = [first, a.shape[dim] - first]
        outs = [(*a.shape[:dim], size, *a.shape[dim + 1 :]) for size in sizes]
        return self.b.op_many("split_with_sizes_copy.out", a, sizes, written, outs=outs, as_list=True)

    def step_cat(self):
        a = self.pick(rank=1)
        dim, written = self.axis(a)

        def fits(ref):
            return len(ref.shape) == len(a.shape) and all(
                x == y or at == dim for at, (x, y) in enumerate(zip(ref.shape, a.shape, strict=True))
            )

        others = [self.pick([a.dtype], where=fits) if self.chance(0.5) else self.made_like(a) for _ in range(2)]
        parts = self.random.sample([a, *others], self.random.randint(1, 3))
        out = (*a.shape[:dim], sum(part.shape[dim] for part in parts), *a.shape[dim + 1 :])
        return self.b.op("cat.out", parts, written, out=out)

    def step_reduce(self):
        a = self.pick(FLOATS, rank=1, dynamic=True)
        return self.b.op("sum.IntList_out", a, [0], False, None, out=a.shape[1:], dynamic=False)

    def step_mixing(self):
        """Operators that read other elements than the one they write."""
        a, kind = self.pick(["float32"], rank=1), self.random.randrange(4)
        if kind == 0:
            return self.b.op("_softmax.out", a, self.axis(a)[1], False)
        if kind == 1:
            moments = (*a.shape[:-1], 1)
            outs = [a.shape, moments, moments]
            return self.b.op_many("native_layer_norm.out", a, a.shape[-1:], None, None, 1e-5, outs=outs)
        if kind == 2 and len(a.shape) == 2:
            weight = self.partner((4, a.shape[1]), a.dtype)
            turned = self.b.op("permute_copy.out", weight, [1, 0], out=weight.shape[::-1])
            return self.b.op("mm.out", a, turned, out=(a.shape[0], 4))
        return self.b.op("flip.out", a, [0])

    def step_scatter(self):
        a = self.pick(NUMBERS, rank=1)
        row, at = self.partner((1, *a.shape[1:]), a.dtype), self.random.randrange(a.shape[0])
        if self.chance(0.5):
            return self.b.op("slice_scatter.out", a, row, 0, at, at + 1, 1)
        return self.b.op("index_put.out", a, self.b.optional([self.b.constant([at])]), row, self.chance(0.5))

    def step_mutate(self):
        state = self.pick(rank=1, where=lambda ref: ref in self.states)
        if self.chance(0.5):
            self.b.assign(state, self.made_like(state))
        else:
            row = self.b.op("clone.out", self.partner((1, *state.shape[1:]), state.dtype), None)
            index = self.b.constant([self.random.randrange(state.shape[0])])
            self.b.emit("index_put_", state, self.b.optional([index]), row, False, state)
        return state

    def predicate(self):
        total = self.b.op("sum.IntList_out", self.pick(FLOATS), [], False, None, out=[])
        return self.b.op("gt.Scalar_out", total, 0, dtype="bool")

    def nested(self, given, wanted):
        """A branch or a loop body, which gives tensors like those `wanted`."""
        outer, self.pool = self.pool, [*self.pool, *given]
        self.depth += 1
        self.grow(self.random.randint(0, 4))
        results = []
        for like in wanted:
            found = self.partner(like.shape, like.dtype)
            as_it_is = found not in self.changing and self.chance(0.3) and not self.b.values[found].is_constant
            results.append(found if as_it_is and found not in self.borrowed else self.made_like(like))
        self.pool, self.depth = outer, self.depth - 1
        return results

    def step_cond(self):
        if self.depth > 1:
            raise _Unsuitable
        wanted = [self.pick() for _ in range(self.random.randint(1, 2))]
        return self.b.cond(self.predicate(), lambda: self.nested([], wanted), lambda: self.nested([], wanted))

    def step_loop(self):
        if self.depth > 1:
            raise _Unsuitable
        xs, initial = self.pick(rank=2), [self.pick() for _ in range(self.random.randint(0, 2))]

        def body(carries, row):
            self.changing.update(carries)
            results = self.nested([*carries, row], [*carries, row])
            return results[:-1], results[-1:]

        carries, stacks = self.b.scan(body, initial, xs)
        self.changing.difference_update(carries)
        return carries + stacks
