"""Damage a file: by its bytes, or by its fields so that it still parses and reaches the code behind the reader."""

import contextlib
import functools
import json
import struct
from dataclasses import fields, is_dataclass, replace

from snugfit.device import CPU, Device
from snugfit.dtypes import DTYPES, DType
from snugfit.errors import SnugfitError
from snugfit.formats import program as p
from snugfit.formats.blob import Blob, Span
from snugfit.formats.bundle import encode_bundle, read_bundle
from snugfit.formats.quantized_io import PREFIX
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.kinds import FIELDS
from snugfit.formats.xnnpack.reader import read_graph
from snugfit.formats.xnnpack.writer import encode_graph
from snugfit.ops.table import SIGNATURES

from . import seeds

_EDGES = (0, 0, 1, 1, -1, 2, 3, 16, 255, 2**16, 2**24, 2**31 - 1, -(2**31), 2**32, 2**40, 2**63 - 1, -(2**63))
_OPERATORS = [p.Operator(*name.partition(".")[::2]) for name in sorted(SIGNATURES)]
_WORDS = ("", "forward", "XnnpackBackend", "VulkanBackend", "EthosUBackend", "CudaBackend", "target_device", "\udcff\n")
_ATTEMPTS = 20
_C_WORDS = (
    *("{", "}", "};", ",", ";", "=", "[", "]", "(", ")", "/*", "*/", "//", '"', "'", "\\", 'R"('),
    *("-", "0x", "0b1", "08", "1u", "256", "-129", "9" * 5000, "sizeof(m)", "m_len", "a_pte_len", "static "),
    *("\n", "\r\n", "\\\n", "\n#if 0\n", "\n#endif\n", "\n#define N ", "\n#define M_SIZE ", "\nint m_len = "),
    *("\ufeff", "alignas(16) ", '__attribute__((section("a"))) ', "char other[] = {1, 2};"),
)
# The same input is damaged many times over.
_program, _graph = (
    functools.lru_cache(1024)(read_program),
    functools.lru_cache(1024)(lambda data: read_graph(Span.of(data))),
)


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


def _by_field(data, random, read, change, encode):
    """A well-formed flatbuffer with a few fields changed, or `data` if it cannot be read."""
    try:
        sound = read(data)
    except SnugfitError:
        return data
    for _ in range(_ATTEMPTS):
        with contextlib.suppress(SnugfitError, struct.error, OverflowError, json.JSONDecodeError):
            item = sound
            for _ in range(random.choice((1, 1, 1, 2, 4))):
                item = change(item)
            return encode(item).read()
    return data


def mutate_program(data, random):
    return _by_field(data, random, _program, _Mutator(random).program, encode_program)


def mutate_bundle(data, random):
    def change(bundle):
        if random.random() < 0.2:
            return replace(bundle, program=Span.of(mutate_program(bundle.program.read(), random)))
        return replace(bundle, suites=_CaseMutator(random).change(bundle.suites))

    return _by_field(data, random, lambda data: read_bundle(Span.of(data)), change, encode_bundle)


def mutate_graph(data, random):
    return _by_field(data, random, _graph, _GraphMutator(random).graph, encode_graph)


def mutate_delegate(data, random):
    return data[:1] + (mutate_graph if seeds.backend_of(data) == x.BACKEND else mutate_bytes)(data[1:], random)


def mutate_c(data, random):
    """Mostly around the numbers, where the declarations are, or between two of them."""
    start, stop = max(data.find(b"0x"), 0), data.rfind(b",") + 1
    before, after, anywhere = random.randint(0, start), random.randint(stop, len(data)), random.randint(0, len(data))
    if random.random() < 0.2:
        at = data.find(b",", anywhere) + 1
        return data[:at] + random.choice((b"/* }, */", b"// {\n", b"\r\n", b"\t", b"\\\n", b"0")) + data[at:]
    at = random.choice((before, before, after, after, anywhere))
    word = random.choice((*_C_WORDS, *[str(data.count(b",") + 1)] * 4))
    return data[:at] + word.encode() + data[at + random.choice((0, 0, 1, 4)) :]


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
                data = item.read()
                return Span.of((mutate_graph if data[4:8] == b"XH00" else mutate_bytes)(data, random))
            case bool():
                return not item
            case int():
                return random.choice((self.index(), self.index(), item + 1, item - 1, item + 16, random.choice(_EDGES)))
            case float():
                return random.choice((0.0, -0.0, 0.5, 1e308, float("inf"), float("nan")))
            case str() if item.startswith(PREFIX):
                record = json.loads(item.removeprefix(PREFIX))
                name = random.choice(sorted(record))
                return PREFIX + json.dumps(record | {name: self.change(record[name])})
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


class _CaseMutator(_Mutator):
    def value(self):
        return self.random.choice((p.Int(self.change(1)), p.Bool(True), p.Double(self.change(0.0))))


class _GraphMutator(_Mutator):
    def graph(self, graph):
        self.count = len(graph.values) or 1
        return replace(self.field(graph, ["nodes", "values"]), unknown=())

    def change(self, item):
        match item:
            case x.Node():
                return self.node(item)
            case x.Value():
                return self.graph_value(item)
            case int():
                return self.random.choice(
                    (0, 1, 2, 3, self.index(), item + 1, max(item - 1, 0), 2**16, 2**31, 2**32 - 1)
                )
        return super().change(item)

    def graph_value(self, value):
        random, kind = self.random, self.random.randrange(8)
        if kind < 2:
            return replace(value, datatype=random.choice(list(x.BITS)))
        if kind == 2:
            kinds = (None, x.PerTensor(0.5, 0), x.PerToken(1), x.PerChannel(0, (1.0,)), x.PerGroup(0, 32, (1.0,)))
            return replace(value, quantization=random.choice(kinds))
        if kind == 3:
            return replace(value, dims=self.indices())
        if kind == 4:
            return replace(value, data=random.choice((None, x.Data(64, inline=Span.of(bytes(64))), x.Data(64, "key"))))
        return self.field(value, ["dims", "dims", "dims", "quantization", "position", "is_output"])

    def node(self, node):
        random, kind = self.random, self.random.randrange(8)
        if kind < 2:
            return self.as_kind(node, random.choice(list(FIELDS)))
        if kind == 2:
            return replace(node, flags=node.flags ^ 1 << random.randrange(8))
        if kind == 3:
            return replace(node, limits=random.choice((None, (0.0, 6.0), (self.change(0.0) / 1e300, 1.0))))
        if kind < 7 and node.options:
            name, option = random.choice(node.options)
            changed = self.change(option)
            return node.with_options(**{name: min(changed, 1e38) if isinstance(changed, float) else changed})
        return self.field(node, ["inputs"])

    def as_kind(self, node, kind):
        """It keeps the operands and options that the new kind also has."""
        fields, known = FIELDS[kind].split(), dict(node.options)
        fresh = {"": self.random.randrange(3), "f": 0.5, "[I": self.indices()}
        named = (field.partition(":") for field in fields if field[0].isalpha() and field != "flags")
        options = tuple((name, known.get(name, fresh[code])) for name, _, code in named)
        inputs = (node.inputs * 5)[: fields.count("<")]
        return replace(node, kind=kind, inputs=inputs, outputs=(*node.outputs, self.index())[:2], options=options)
