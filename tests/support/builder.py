"""Programs built without the exporter, in milliseconds, and laid out as it would lay them out.

b = Builder()
x = b.input([1, 3, 8, 8])
y = b.op("convolution.out", x, b.constant(weights), None, [1, 1], [0, 0], [1, 1], False, [0], 1, out=[1, 4, 6, 6])
program = b.build(b.op("relu.out", y))
"""

from dataclasses import dataclass, replace

import numpy as np

from snugfit.dtypes import BY_NAME
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.writer import encode_program

CHANNELS_LAST = (0, 2, 3, 1)


class Value(int):
    """An index into the value table, as opposed to a literal number."""


class Ref(Value):
    """A tensor, with its `shape`, `dtype`, `order` and whether it is `dynamic`."""


@dataclass(eq=False)
class _Block:
    size: int
    arena: int
    offset: int | None = None
    first: float = float("inf")
    last: float = -1


class Data:
    """The stored bytes of a program. Builders that are given the same one become methods of one file."""

    def __init__(self):
        self.constants, self.states, self.blobs = [], [], []

    def encode(self, methods):
        tables, segments = [], []
        for index, items in enumerate((self.constants, self.states)):
            padded = [item + bytes(-len(item) % 16) for item in items]
            starts = np.cumsum([0, *map(len, padded)])[:-1]
            tables.append(p.Subsegments(index, (0, *map(int, starts))))
            segments.append(Span.of(b"".join(padded)))
        segments += map(Span.of, self.blobs)
        mutable = (tables[1],) if self.states else None
        return encode_program(p.Program(tuple(methods), tuple(segments), tables[0], mutable)).read()


class Builder:
    """One method. Tensors whose lives do not meet share bytes, unless `reuse` is off."""

    def __init__(self, name="forward", *, data=None, reuse=True):
        self.name, self.data, self.reuse = name, data or Data(), reuse
        self.values, self.instructions, self.operators, self.delegates, self.inputs = [], [], [], [], []
        self._places = {}  # tensor -> (block, offset in it)
        self._points_at = {}  # tensor -> the tensors that a move or an et_view makes it
        self._permanent, self._loops = [], []

    def add(self, value):
        self.values.append(value)
        return Value(len(self.values) - 1)

    def tensor(self, shape, dtype="float32", *, dynamic=False, order=None, planned=True, arena=1, at=None, **fields):
        """`at` fixes its offset. Other `fields` are those of a Tensor."""
        order = tuple(order or range(len(shape)))
        tensor = p.Tensor(BY_NAME[dtype], tuple(map(int, shape)), order, dynamism=int(dynamic), **fields)
        ref = Ref(self.add(tensor))
        ref.shape, ref.dtype, ref.order, ref.dynamic = tensor.sizes, dtype, order, dynamic
        if planned:
            self._places[ref] = (_Block(tensor.nbytes + -tensor.nbytes % 16, arena, at), 0)
        return ref

    def like(self, ref, **changes):
        fields = {"shape": ref.shape, "dtype": ref.dtype, "dynamic": ref.dynamic} | changes
        return self.tensor(**{"order": ref.order if len(fields["shape"]) == len(ref.shape) else None} | fields)

    def input(self, shape, dtype="float32", **fields):
        self.inputs.append(self.tensor(shape, dtype, **fields))
        return self.inputs[-1]

    def scalar_input(self, example):
        self.inputs.append(self.literal(example))
        return self.inputs[-1]

    def constant(self, array, *, order=None):
        array = np.asarray(array)
        stored = array.transpose(order or range(array.ndim)).tobytes()
        if stored not in self.data.constants:
            self.data.constants.append(stored)
        index = self.data.constants.index(stored) + 1
        return self.tensor(array.shape, array.dtype.name, order=order, planned=False, data_index=index)

    def state(self, shape, dtype="float32", *, initial=None, name=None, **fields):
        if initial is not None:
            self.data.states.append(np.asarray(initial, dtype).tobytes())
            fields["data_index"] = len(self.data.states)
        self._permanent.append(self.tensor(shape, dtype, info=p.TensorInfo(name=name) if name else None, **fields))
        return self._permanent[-1]

    def view(self, base, shape, *, offset=0):
        """Static, with no instruction, where the exporter would make it so; an et_view otherwise."""
        original = self.values[base]
        if base.dynamic or not (base in self._places or original.is_constant) or base in self._points_at:
            return self.et_view(base, list(shape), shape)
        ref = self.tensor(shape, base.dtype, planned=False, data_index=original.data_index, info=original.info)
        if base in self._places:
            block, start = self._places[base]
            self._places[ref] = (block, start + offset)
        return ref

    def overlay(self, base, shape, dtype=None, *, offset=0, **fields):
        """Another planned tensor on the bytes of `base`, of any type."""
        ref = self.tensor(shape, dtype or base.dtype, planned=False, **fields)
        block, start = self._places[base]
        self._places[ref] = (block, start + offset)
        return ref

    def et_view(self, base, sizes, bound):
        ref = self.tensor(bound, base.dtype, dynamic=base.dynamic, planned=False)
        self.emit("executorch_prim::et_view.default", base, sizes, ref)
        self._points_at[ref] = [base]
        return ref

    def literal(self, item):
        if isinstance(item, Value):
            return item
        if isinstance(item, p.Value):
            return self.add(item)
        if isinstance(item, list | tuple):
            if any(isinstance(member, Ref) for member in item):
                kind = p.OptionalTensorList if None in item else p.TensorList
                return self.add(kind(tuple(-1 if member is None else int(member) for member in item)))
            if item and all(isinstance(member, bool) for member in item):
                return self.add(p.BoolList(tuple(item)))
            return self.add(p.IntList(tuple(int(self.literal(member)) for member in item)))
        item = item.item() if isinstance(item, np.generic) else item
        kinds = {bool: p.Bool, int: p.Int, float: p.Double, str: p.String}
        return self.add(p.Null() if item is None else kinds[type(item)](item))

    def optional(self, tensors):
        """A list of indices, as index and index_put take it."""
        return self.add(p.OptionalTensorList(tuple(-1 if tensor is None else int(tensor) for tensor in tensors)))

    def emit(self, operator, *arguments):
        """A call with exactly these arguments. Without a namespace, the operator is ATen's."""
        name, _, overload = (operator if "::" in operator else f"aten::{operator}").partition(".")
        if p.Operator(name, overload) not in self.operators:
            self.operators.append(p.Operator(name, overload))
        args = tuple(int(self.literal(argument)) for argument in arguments)
        self.instructions.append(p.KernelCall(self.operators.index(p.Operator(name, overload)), args))

    def op(self, operator, *arguments, out=None, **fields):
        """An operator with one result. `out` is a tensor or a shape; what is not given is as in the first tensor."""
        if not isinstance(out, Ref):
            flat = [m for a in arguments for m in (a if isinstance(a, list | tuple) else [a]) if isinstance(m, Ref)]
            fields |= {} if out is None else {"shape": out}
            out = self.like(flat[0], **fields) if flat else self.tensor(**fields)
        self.emit(operator, *arguments, out, out)
        return out

    def op_many(self, operator, *arguments, outs, as_list=False):
        """An operator with several results, each its own argument or (`as_list`) all in one list."""
        outs = [out if isinstance(out, Ref) else self.like(arguments[0], shape=out) for out in outs]
        self.emit(operator, *arguments, *([outs] if as_list else outs), outs)
        return outs

    def prim(self, operator, *arguments, kind=int):
        """A scalar that is worked out at run time."""
        result = self.literal(kind(0))
        self.emit(operator, *arguments, result)
        return result

    def assign(self, destination, source):
        self.emit("copy_", destination, source, False, destination)

    def delegate(self, backend, inputs, outs, *, blob=b"opaque", specs=()):
        outs = [out if isinstance(out, Ref) else self.like(inputs[0], shape=out) for out in outs]
        self.data.blobs.append(blob)
        self.delegates.append(p.Delegate(backend, len(self.data.blobs) + 1, compile_specs=specs))
        self.instructions.append(p.DelegateCall(len(self.delegates) - 1, tuple(map(int, (*inputs, *outs)))))
        return outs

    def cond(self, predicate, if_true, if_false):
        """Each branch is a function that returns a list of tensors."""
        results = []
        for condition, branch, beyond in ((predicate, if_true, 1), (self.literal(False), if_false, 0)):
            at = len(self.instructions)
            self.instructions.append(None)
            sources = branch()
            results = results or [self.like(source) for source in sources]
            for source, result in zip(sources, results, strict=True):
                self.instructions.append(p.Move(int(source), int(result)))
                self._points_at.setdefault(result, []).append(source)
            self.instructions[at] = p.JumpFalse(int(condition), len(self.instructions) + beyond)
        return results

    def scan(self, body, initial, xs):
        """`body(carries, row)` returns (carries, results); so does this, with the results stacked."""
        counter, count = self.literal(0), self.prim("sym_size.int", xs, 0)
        carries = [self.like(tensor) for tensor in initial]
        for carry, tensor in zip(carries, initial, strict=True):
            self.assign(carry, tensor)
        head = len(self.instructions)
        following, rows = body(carries, self.op("select_copy.int_out", xs, 0, counter, out=xs.shape[1:], dynamic=False))
        for carry, tensor in zip(carries, following, strict=True):
            self.assign(carry, tensor)
        stacks = [self.tensor((xs.shape[0], *row.shape), row.dtype, dynamic=True) for row in rows]
        for stack, row in zip(stacks, rows, strict=True):
            self.emit("executorch_prim::et_copy_index.tensor", stack, row, counter)
        self.emit("executorch_prim::add.Scalar", counter, 1, counter)
        done = self.prim("executorch_prim::eq.Scalar", counter, count, kind=bool)
        self.instructions.append(p.JumpFalse(int(done), head))
        self._loops.append((head, len(self.instructions) - 1, stacks))
        self.emit("executorch_prim::sub.Scalar", counter, count, counter)
        return carries, stacks

    def map(self, body, xs):
        return self.scan(lambda _, row: ([], [body(row)]), [], xs)[1][0]

    def method(self, *outputs, arenas=()):
        """`arenas` are the least sizes, from mem_id 1 on."""
        outputs = tuple(int(self.literal(output)) for output in outputs)
        self._find_lives(outputs)
        sizes = self._place(arenas)
        values = list(self.values)
        for index, (block, offset) in self._places.items():
            values[index] = replace(values[index], allocation=p.Allocation(block.arena, block.offset + offset))
        inputs, chains = tuple(map(int, self.inputs)), (p.Chain(tuple(self.instructions)),)
        return p.Method(
            self.name, tuple(values), inputs, outputs, chains, tuple(self.operators), tuple(self.delegates), sizes
        )

    def build(self, *outputs, arenas=()):
        """The bytes of a program with this one method."""
        return self.data.encode([self.method(*outputs, arenas=arenas)])

    def _touch(self, index, time):
        value = self.values[index]
        for member in value.items if isinstance(value, p.IndexList) else self._points_at.get(index, ()):
            if member >= 0:
                self._touch(member, time)
        if index in self._places:
            block = self._places[index][0]
            block.first, block.last = min(block.first, time), max(block.last, time)

    def _find_lives(self, outputs):
        for index in (*self.inputs, *self._permanent):
            self._touch(index, -1)
        for time, step in enumerate(self.instructions):
            named = [getattr(step, field, None) for field in ("source", "destination", "condition")]
            for index in getattr(step, "args", None) or (named[2:] if isinstance(step, p.JumpFalse) else named[:2]):
                self._touch(index, time)
        for index in (*outputs, *self._permanent):
            self._touch(index, len(self.instructions))
        for head, end, stacks in self._loops:
            for stack in stacks:
                self._touch(stack, head - 1)
            for block, _ in self._places.values():
                if block.first < head <= block.last:
                    block.last = max(block.last, end)

    def _place(self, arenas):
        blocks = list(dict.fromkeys(block for block, _ in self._places.values()))
        placed = [block for block in blocks if block.offset is not None]
        for block in sorted((block for block in blocks if block.offset is None), key=lambda block: -block.size):
            block.offset = 0
            for other in sorted(placed, key=lambda other: other.offset):
                apart = self.reuse and (other.last < block.first or block.last < other.first)
                if other.arena == block.arena and not apart and other.offset < block.offset + block.size:
                    block.offset = max(block.offset, other.offset + other.size)
            placed.append(block)
        sizes = dict(enumerate(arenas, 1))
        for block in blocks:
            sizes[block.arena] = max(sizes.get(block.arena, 0), block.offset + block.size)
        return (0, *(sizes.get(arena, 0) for arena in range(1, max(sizes, default=0) + 1)))


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
