"""Damage a file: by its bytes, or by its fields so that it still parses and reaches the code behind the reader."""

import struct
from dataclasses import fields, is_dataclass, replace

from snugfit.device import CPU, Device
from snugfit.dtypes import DTYPES, DType
from snugfit.errors import SnugfitError
from snugfit.formats import program as p
from snugfit.formats.blob import Blob, Span
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.ops.table import SIGNATURES

_EDGES = (0, 0, 1, 1, -1, 2, 3, 16, 255, 2**16, 2**24, 2**31 - 1, -(2**31), 2**32, 2**40, 2**63 - 1, -(2**63))
_OPERATORS = [p.Operator(*name.partition(".")[::2]) for name in sorted(SIGNATURES)]
_WORDS = ("", "forward", "XnnpackBackend", "VulkanBackend", "EthosUBackend", "CudaBackend", "target_device", "\udcff\n")
_ATTEMPTS = 20


def mutate_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 8))):
        at, kind = random.randrange(len(data) + 1), random.randrange(8)
        if kind < 3:
            data[at : at + 1] = bytes([random.choice((0, 1, 255, random.randrange(256)))])
        elif kind < 6:
            at -= at % 4
            data[at : at + 4] = struct.pack("<I", random.choice((*_EDGES, len(data), at)) % 2**32)
        elif kind == 6:
            start = random.randrange(len(data) + 1)
            data[at : at + 8] = data[start : start + 8]
        else:
            del data[at:]
    return bytes(data)


def mutate_program(data, random):
    """A well-formed flatbuffer with a few fields changed, or `data` if that is not a program."""
    for _ in range(_ATTEMPTS):
        try:
            program = read_program(data)
            for _ in range(random.choice((1, 1, 1, 2, 4))):
                program = _Mutator(random).program(program)
            return encode_program(program).read()
        except (SnugfitError, struct.error):  # the new number does not fit its field
            continue
    return data


class _Mutator:
    def __init__(self, random):
        self.random, self.count = random, 1

    def program(self, program):
        random = self.random
        if not program.methods or random.random() < 0.1:
            return self.field(program, ["segments", "constant_segment", "mutable_segments", "named_data", "methods"])
        at = random.randrange(len(program.methods))
        method = program.methods[at]
        self.count = len(method.values) or 1
        names = ["values"] * 12 + ["chains"] * 8 + ["operators"] * 3 + [field.name for field in fields(method)]
        return replace(program, methods=(*program.methods[:at], self.field(method, names), *program.methods[at + 1 :]))

    def field(self, item, names):
        name = self.random.choice(names)
        return replace(item, **{name: self.change(getattr(item, name))})

    def change(self, item):
        random = self.random
        if isinstance(item, p.Value) and random.random() < 0.2:
            return self.value()
        if isinstance(item, p.Instruction) and random.random() < 0.2:
            return self.instruction()
        match item:
            case p.Tensor():
                return self.tensor(item)
            case p.Chain():
                return self.field(item, ["instructions"] * 12 + ["inputs", "outputs", "stacktrace"])
            case p.Operator():
                return random.choice(_OPERATORS)
            case DType():
                return random.choice(DTYPES)
            case Device():
                return random.choice((CPU, Device("cpu", 1), Device("cuda"), Device("cuda", -1)))
            case Blob():
                return Span.of(mutate_bytes(item.read(), random))
            case bool():
                return not item
            case int():
                return random.choice((self.index(), self.index(), item + 1, item - 1, item + 16, random.choice(_EDGES)))
            case float():
                return random.choice((0.0, -0.0, 0.5, 1e308, float("inf"), float("nan")))
            case str():
                return random.choice(_WORDS)
            case bytes():
                return mutate_bytes(item, random)
            case tuple() if item:
                return self.sequence(item)
        return self.field(item, [f.name for f in fields(item)]) if is_dataclass(item) and fields(item) else item

    def index(self):
        return self.random.randrange(self.count)

    def indices(self):
        return tuple(self.index() for _ in range(self.random.randrange(5)))

    def sequence(self, items):
        items, random = list(items), self.random
        at, other, kind = random.randrange(len(items)), random.randrange(len(items)), random.random()
        is_record = isinstance(items[0], str) or isinstance(items[-1], Device)  # a pair, not a list
        if kind < 0.7 or is_record:
            items[at] = self.change(items[at])
        elif kind < 0.8:
            items[at], items[other] = items[other], items[at]
        elif kind < 0.9:
            items.insert(other, items[at])
        else:
            del items[at : at + 1 if kind < 0.97 else None]
        return tuple(items)

    def tensor(self, tensor):
        random, kind = self.random, self.random.randrange(8)
        if kind == 0:
            sizes = tuple(random.choice((0, 1, 1, 2, 3, 4, 2**30)) for _ in range(random.randrange(6)))
            return replace(tensor, sizes=sizes, dim_order=tuple(range(len(sizes))))
        if kind == 1:
            return replace(tensor, allocation=random.choice((None, p.Allocation(1, 0), p.Allocation(2, 16))))
        if kind == 2:
            return replace(tensor, info=self.change(tensor.info or p.TensorInfo(name="state")))
        return self.field(tensor, ["sizes", "allocation", "dtype"] * 2 + [field.name for field in fields(tensor)])

    def value(self):
        lists = (kind(self.indices()) for kind in (p.IntList, p.TensorList, p.OptionalTensorList))
        scalars = (p.Null(), p.Int(self.change(1)), p.Bool(False), p.Bool(True), p.Double(self.change(0.0)))
        return self.random.choice((*lists, *scalars, p.String("none"), p.DoubleList((2.0,)), p.BoolList((True,))))

    def instruction(self):
        calls = (p.KernelCall(0, self.indices()), p.DelegateCall(0, self.indices()))
        jump = p.JumpFalse(self.index(), self.random.randrange(12))
        return self.random.choice((*calls, jump, p.Move(self.index(), self.index()), p.Free(self.index())))
