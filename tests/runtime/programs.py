"""Small programs written instruction by instruction, for plans that no exporter makes."""

import numpy as np

from snugfit.device import Device
from snugfit.dtypes import BY_NAME
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.writer import encode_program


class Value(int):
    """An index into the value table, as opposed to a literal number."""


class Builder:
    """One method. Each arena is a size, or a size and a device."""

    def __init__(self, *arenas, name="forward"):
        self.name = name
        self.arenas = [arena if isinstance(arena, tuple) else (arena, "cpu") for arena in arenas]
        self.values, self.instructions, self.operators, self.delegates = [], [], [], []
        self.data, self.offsets = b"", [0]

    def add(self, value):
        self.values.append(value)
        return Value(len(self.values) - 1)

    def tensor(self, sizes, at=None, *, arena=1, dtype="float32", device=None, name=None, order=None, **fields):
        device = Device.parse(device or ("cpu" if at is None else self.arenas[arena - 1][1]))
        info = p.TensorInfo(name=name, device=device) if name or not device.is_cpu else None
        place = None if at is None else p.Allocation(arena, at)
        order = tuple(order or range(len(sizes)))
        return self.add(p.Tensor(BY_NAME[dtype], tuple(sizes), order, place, info=info, **fields))

    def constant(self, array, *, device=None, within=None):
        """`within` is (another constant, byte offset), for one that is a slice of it."""
        if within:
            self.offsets.append(self.offsets[self.values[within[0]].data_index] + within[1])
        else:
            self.offsets.append(len(self.data))
            self.data += array.tobytes() + bytes(-array.nbytes % 16)
        return self.tensor(array.shape, dtype=array.dtype.name, device=device, data_index=len(self.offsets) - 1)

    def literal(self, item):
        if isinstance(item, Value):
            return item
        if isinstance(item, list):
            if any(isinstance(member, Value) and isinstance(self.values[member], p.Tensor) for member in item):
                kind = p.OptionalTensorList if None in item else p.TensorList
                return self.add(kind(tuple(-1 if member is None else member for member in item)))
            return self.add(p.IntList(tuple(map(self.literal, item))))
        kinds = {bool: p.Bool, int: p.Int, float: p.Double, str: p.String}
        return self.add(p.Null() if item is None else kinds[type(item)](item))

    def emit(self, operator, *arguments):
        name, _, overload = (operator if "::" in operator else f"aten::{operator}").partition(".")
        self.operators.append(p.Operator(name, overload))
        self.instructions.append(p.KernelCall(len(self.operators) - 1, tuple(map(self.literal, arguments))))

    def call(self, operator, *arguments):
        """An operator with one out, which comes last and is returned."""
        self.emit(operator, *arguments, arguments[-1])
        return arguments[-1]

    def delegate(self, backend, *arguments, specs=()):
        self.delegates.append(p.Delegate(backend, 1, compile_specs=specs))
        self.instructions.append(p.DelegateCall(len(self.delegates) - 1, tuple(map(self.literal, arguments))))
        return arguments[-1]

    def method(self, inputs, outputs):
        devices = tuple((i, Device.parse(device)) for i, (_, device) in enumerate(self.arenas, 1) if device != "cpu")
        return p.Method(
            self.name,
            tuple(self.values),
            tuple(inputs),
            tuple(outputs),
            (p.Chain(tuple(self.instructions)),),
            tuple(self.operators),
            tuple(self.delegates),
            (0, *(size for size, _ in self.arenas)),
            devices or None,
        )

    def build(self, inputs, outputs):
        return encode(self.method(inputs, outputs), data=self.data, offsets=self.offsets)


def encode(*methods, data=b"", offsets=(0,)):
    segments = (Span.of(data), Span.of(b"delegate data"))
    program = p.Program(methods, segments, p.Subsegments(0, tuple(offsets)), named_data=(("blob", 1),))
    return encode_program(program).read()


def floats(*sizes, seed=0):
    return np.random.default_rng(seed).standard_normal(sizes).astype(np.float32)


WEIGHT = floats(4, 4, seed=1)


def layer(device="cpu"):
    """tanh(x @ WEIGHT) for x of [2, 4], with its kernels on `device`."""
    if device == "cpu":
        b = Builder(64)
        x = b.tensor([2, 4], 0)
        product = b.call("mm.out", x, b.constant(WEIGHT), b.tensor([2, 4], 32))
        return b.build([x], [b.call("tanh.out", product, b.tensor([2, 4], 0))])
    b = Builder(32, (64, device))
    x = b.tensor([2, 4], 0)
    there = b.call("et_copy::_h2d_copy.out", x, b.tensor([2, 4], 0, arena=2))
    product = b.call("mm.out", there, b.constant(WEIGHT, device=device), b.tensor([2, 4], 32, arena=2))
    result = b.call("tanh.out", product, b.tensor([2, 4], 0, arena=2))
    return b.build([x], [b.call("et_copy::_d2h_copy.out", result, b.tensor([2, 4], 0))])


def tally(name="forward", *, state_at=32, arenas=(48,), state_arena=1):
    """A method that adds its input of [4] to its state, and returns the sum."""
    b = Builder(*arenas, name=name)
    x, total = b.tensor([4], 0), b.tensor([4], state_at, arena=state_arena)
    result = b.call("add.out", x, total, 1, b.tensor([4], 16))
    b.emit("copy_", total, result, False, total)
    return b.method([x], [result])


def assert_close(got, expected, tolerance=1e-5):
    np.testing.assert_allclose(got.to("cpu").numpy(), expected, rtol=tolerance, atol=tolerance)
