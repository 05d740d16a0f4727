"""Sound inputs for mutation to start from."""

import functools
import math
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

import snugfit
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.bundle import Bundle, Case, CaseTensor, Suite, encode_bundle
from snugfit.formats.reader import read_program
from tests.context import decoder
from tests.footprint.programs import vela_stream
from tests.formats.test_older_weights import older
from tests.support.builder import Builder, Data, floats
from tests.support.int8_layers import Network, convolution
from tests.support.xnn_builder import DTYPES, XnnBuilder
from tests.sweep import xnn_cases, xnn_networks

_TESTS = Path(__file__).parents[1] / "tests"

BACKENDS = ("XnnpackBackend", "VulkanBackend", "EthosUBackend", "CudaBackend")
TWO_BANKS = b'[[bank]]\nname = "dtcm"\nsize = "1KiB"\n[[bank]]\nname = "sram"\nsize = "2MiB"\n'
_EVERY_KEY = b"""pointer_bits = 32
kernels = "portable"
method_allocator = "sram"
temp_allocator = "sram"
weights = "sram"
share_arenas = true
[[bank]]
name = "dtcm"
size = "128KiB"
alignment = 32
address = 0x2000_0000
reserved = [[0, 1024]]
[[bank]]
name = "sram"
size = "2MiB"
mem_id = 3
[[bank]]
name = "gpu"
size = "1GiB"
device = "cuda:0"
[[pin]]
match = "input:0"
bank = "dtcm"
offset = 1024
[[pin]]
match = "op:aten::mul*"
operand = "out"
nth = [0]
method = "forward"
not_in = ["dtcm"]
[[pin]]
match = "state:total"
bank = "sram"
[[pin]]
match = "value:2"
bank = "dtcm"
"""


@functools.cache
def program_with_state():
    b = Builder()
    x, total = b.input([4, 4]), b.state([4, 4], initial=floats(4, 4), name="total")
    b.assign(total, b.op("add.out", total, b.op("mul.out", x, x), 1))
    return b.build(b.op("relu.out", total))


@functools.cache
def program_with_external_weights():
    b = Builder()
    weight = b.tensor([2, 2], planned=False, info=p.TensorInfo(name="weight", external=True))
    state = b.tensor([2, 2], info=p.TensorInfo(name="state", external=True))
    return b.build(b.op("mm.out", b.op("mul.out", b.input([2, 2]), state), weight))


def delegated(backend, blob, specs=()):
    b = Builder()
    return b.build(*b.delegate(backend, [b.op("relu.out", b.input([4]))], [[4]], blob=blob, specs=specs))


def backend_of(data):
    return BACKENDS[sum(data[:1]) % len(BACKENDS)]


@functools.cache
def _with_a_delegate():
    return read_program(delegated("EthosUBackend", b""))


def holding(blob):
    """A program that has been read, and its delegate, whose data is `blob`."""
    return replace(_with_a_delegate(), segments=(Span.of(blob),)), p.Delegate("", 0)


def calling(graph, blob):
    """A program that gives an XNNPACK graph the arguments and the named data that it asks for, if they are small."""
    b, arguments = XnnBuilder(), [graph.values[number] for number in graph.arguments.values()]
    if not arguments or any(math.prod(filter(None, value.dims)) > 2**24 for value in arguments):
        return None
    for value in graph.values:
        for data in (value.data, getattr(value.quantization, "scale_data", None)):
            if data and data.key is not None:
                b.data.named[data.key] = bytes(min(data.size, 2**16))
    dynamic = len(blob) % 64 == 0
    make = {False: b.input, True: b.tensor}
    refs = [
        make[value.is_output](value.dims, DTYPES.get(value.datatype, "int32"), dynamic=dynamic) for value in arguments
    ]
    b.data.blobs.append(blob)
    b.delegates.append(p.Delegate(BACKENDS[0], len(b.data.blobs) + 1))
    b.call_delegate(0, *refs)
    return b.build(*(ref for ref, value in zip(refs, arguments, strict=True) if value.is_output))


@functools.cache
def _xnnpack_programs():
    """Each kind of node, the patterns that XNNPACK fuses, and networks that can be cut."""
    cases = [
        (kind, types[at % len(types)], 0)
        for at, kind in enumerate(xnn_cases.KINDS)
        for types in [xnn_cases.types_of(kind)]
    ]
    cases += [(xnn_cases.TANGLE, datatype, seed) for datatype in xnn_cases.TYPES for seed in (0, 2)]
    cases += [("perceptron", precision, 3) for precision in xnn_networks.PRECISIONS]
    cases += [("convolutional", "fp32", 0), ("convolutional", "qint8", 3), ("attention", "fp32", 0)]
    return [xnn_networks.program_of(case)[0] for case in cases]


@functools.cache
def _cortex_m_programs():
    """As exported, and then with overlaps, with bands that are padded on one side, and with integers at the ends."""
    net = Network("cortex-m55")
    x = net.apply(convolution(2, 16), net.input(24, 24, 2, "float32"))
    x = net.apply(convolution(16, 16, kind="depthwise_conv2d"), x)
    program = net.builder.build(net.dequantized(net.apply(convolution(16, 2, stride=(2, 2)), x)))
    plans = ({"overlap": True, "int8_io": True}, {"smallest": True})
    return [program, *(snugfit.plan(program, cpu="cortex-m55", **options).to_bytes() for options in plans)]


def _convolutions():
    """Large enough for `smallest` to cut."""
    b = Builder()
    x = b.input([1, 1, 32, 16])
    for channels in (8, 1):
        weight, bias = b.constant(floats(channels, x.shape[1], 3, 3)), b.constant(floats(channels))
        options = ([1, 1], [1, 1], [1, 1], False, [0], 1)
        x = b.op("relu.out", b.op("convolution.out", x, weight, bias, *options, out=[1, channels, 32, 16]))
    return b.build(x)


def _feed_forward():
    b = Builder()
    x, weight = b.input([64, 4]), b.constant(floats(64, 4))
    turned = b.op("permute_copy.out", weight, [1, 0], out=[4, 64])
    y = b.op("addmm.out", b.constant(floats(64)), x, turned, 1, 1, out=[64, 64])
    return b.build(b.op("mm.out", b.op("_softmax.out", y, -1, False), weight, out=[64, 4]))


def _two_methods():
    data, methods = Data(), []
    for name in ("write", "read"):
        b = Builder(name, data=data)
        x, shared = b.input([4]), b.state([4], arena=2, at=0)
        b.assign(shared, b.op("add.out", shared, b.op("mul.out", x, b.constant(np.float32(2))), 1))
        methods.append(b.method(b.op("neg.out", shared, arena=1)))
    return data.encode(methods)


def _transfers():
    b = Builder()
    near = b.op("cadence::idma_copy.out", b.input([4], arena=2), 0, 0)
    waited = b.op("cadence::idma_wait.out", near, 0, out=b.view(near, [4]))
    return b.build(b.op("relu.out", waited))


def _fixtures():
    return sorted(path for folder in ("versions", "footprint") for path in (_TESTS / folder).rglob("*.pte"))


@functools.cache
def programs():
    from tests.support.random_programs import random_program

    built = [program_with_state(), program_with_external_weights(), _convolutions(), _feed_forward(), _two_methods()]
    built += [_transfers(), delegated("CudaBackend", b"", specs=(("target_device", b"cuda:0"),))]
    built += [decoder.build(), _quantized(), snugfit.plan(_quantized(), int8_io=True).to_bytes(), *_cortex_m_programs()]
    built += [program for program in _xnnpack_programs()[::-3] if len(program) < 2**14]
    drawn = [random_program(seed, calls=0)[0] for seed in range(40)]
    return [*built, *drawn, *(path.read_bytes() for path in _fixtures())]


def bundled(program):
    """With one test case for each method, of zeros."""

    def example(value):
        if not isinstance(value, p.Tensor):
            return value if isinstance(value, p.Int | p.Bool | p.Double) else p.Int(0)
        if value.dynamism:  # so that it still fits a lower limit
            value = replace(value, sizes=(1, *value.sizes[1:]))
        return CaseTensor(value.dtype, value.sizes, Span.of(bytes(value.nbytes)), value.dim_order)

    def suite(method):
        values = (tuple(example(method.values[index]) for index in each) for each in (method.inputs, method.outputs))
        return Suite(method.name, (Case(*values),))

    return encode_bundle(Bundle(2, tuple(map(suite, read_program(program).methods)), Span.of(program))).read()


def _quantized():
    b = Builder()
    numbers = (0.5, 0, -128, 127, 1)
    q = b.op("cortex_m::quantize_per_tensor.out", b.input([2, 4], dynamic=True), *numbers, dtype="int8")
    return b.build(b.op("cortex_m::dequantize_per_tensor.out", b.op("neg.out", q), *numbers, dtype="float32"))


def bundles():
    return [bundled(program) for program in (_quantized(), program_with_state(), _two_methods())]


def c_arrays():
    templates = (
        "unsigned char a_pte[] = {{\n  {numbers}\n}};\nunsigned int a_pte_len = {size};\n",
        '/* {size} bytes */\r\n#define N ({size}U)\r\nchar *s[] = {{"}}"}};\r\nchar m[N] = {{ // x\r\n{numbers},}};',
        "std::array<uint8_t, {size}> m = {{{{{numbers}}}}};",
        "{numbers},\n",
    )
    return [
        template.format(
            size=len(data), numbers=",".join(f"{byte:#x}" + "\n" * (at % 16 == 15) for at, byte in enumerate(data))
        ).encode()
        for data in (_quantized(), bundles()[0])
        for template in templates
    ]


def weights():
    """The last is of the older layout, and has what `program_with_external_weights` asks for."""
    tensors = [("weight", 6, (2, 2), (0, 1), 0, 0), ("state", 6, (2, 2), (0, 1), 0, 16)]
    released = [path.read_bytes() for path in sorted((_TESTS / "versions").rglob("*.ptd"))]
    return [*released, older(tensors, [("blob", 1)])]


def delegates():
    """Each is the number of its back end in a byte, and then its data."""
    key, entry = struct.pack("<I", 3) + b"key", struct.pack("<QiiqIqq", 64, 6, 1, 0, 1, 16, 1)
    listed = b"ETCUDAFQN3" + key + struct.pack("<I", 1) + key + key + entry
    found = [("CudaBackend", listed), ("CudaBackend", b"a_so_blob\na_weights_blob")]
    blocks = ({"cmd_data": b"COP1", "scratch_size": struct.pack("<I", 96)}, {"scratch_data": bytes(32)})
    found += [("EthosUBackend", vela_stream(**each)) for each in blocks]
    for program in map(read_program, _fixtures()):
        found += [(d.backend, program.delegate_data(d).read()) for m in program.methods for d in m.delegates]
    # Vulkan's data is a header and a flatbuffer, as XNNPACK's is.
    found += [("VulkanBackend", data.replace(b"XH00", b"VH00")) for backend, data in found if backend == BACKENDS[0]]
    for program in map(read_program, _xnnpack_programs()):
        found += [(d.backend, program.delegate_data(d).read()) for d in program.methods[0].delegates]
    return [bytes([BACKENDS.index(backend)]) + data for backend, data in found]


def targets():
    return [TWO_BANKS, _EVERY_KEY]


def problems():
    return [
        b"id,lower,upper,size\na,0,3,4\nb,2,9,4\nc,3,9,12\n",
        b"id,lower,upper,size,alignment,offset,gaps\na,0,9,8,4,,2-4 5-7@0:4\nb,2,4,8,1,16,\nc,5,7,4,2,,\n",
        b'\xef\xbb\xbfID;start;end;size;hint\r\n"a;b";0;3;1KiB;0\r\n',
    ]
