"""Sound inputs for mutation to start from."""

import functools
import struct
from pathlib import Path

import numpy as np

from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.bundle import Bundle, Case, CaseTensor, Suite, encode_bundle
from snugfit.formats.reader import read_program
from tests.support.builder import Builder, Data, floats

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
    drawn = [random_program(seed, calls=0)[0] for seed in range(40)]
    return [*built, *drawn, *(path.read_bytes() for path in _fixtures())]


def bundled(program):
    """With one test case for each method, of zeros."""

    def example(value):
        if not isinstance(value, p.Tensor):
            return value if isinstance(value, p.Int | p.Bool | p.Double) else p.Int(0)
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
    return [path.read_bytes() for path in sorted((_TESTS / "versions").rglob("*.ptd"))]


def delegates():
    """Each is the number of its back end in a byte, and then its data."""
    key, entry = struct.pack("<I", 3) + b"key", struct.pack("<QiiqIqq", 64, 6, 1, 0, 1, 16, 1)
    listed = b"ETCUDAFQN3" + key + struct.pack("<I", 1) + key + key + entry
    found = [("CudaBackend", listed), ("CudaBackend", b"a_so_blob\na_weights_blob")]
    for program in map(read_program, _fixtures()):
        found += [(d.backend, program.delegate_data(d).read()) for m in program.methods for d in m.delegates]
    # Vulkan's data is a header and a flatbuffer, as XNNPACK's is.
    found += [("VulkanBackend", data.replace(b"XH00", b"VH00")) for backend, data in found if backend == BACKENDS[0]]
    return [bytes([BACKENDS.index(backend)]) + data for backend, data in found]


def targets():
    return [TWO_BANKS, _EVERY_KEY]


def problems():
    return [
        b"id,lower,upper,size\na,0,3,4\nb,2,9,4\nc,3,9,12\n",
        b"id,lower,upper,size,alignment,offset,gaps\na,0,9,8,4,,2-4 5-7@0:4\nb,2,4,8,1,16,\nc,5,7,4,2,,\n",
        b'\xef\xbb\xbfID;start;end;size;hint\r\n"a;b";0;3;1KiB;0\r\n',
    ]
