"""A program that is read and written back is the same to ExecuTorch's own deserializer."""

import struct
from pathlib import Path

import pytest
import torch
from executorch.exir import schema as et
from executorch.exir._serialize._named_data_store import NamedDataStore
from executorch.exir._serialize._program import PTEFile, deserialize_pte_binary, serialize_pte_binary
from executorch.exir.scalar_type import ScalarType

from snugfit.device import Device
from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from tests.support.export import Function, export
from tests.support.stock import bits, run_stock

FAR = 5 * 2**32 + 48
WEIGHTS, STATE, BLOB = bytes(range(24)), bytes(range(100, 124)), b"delegate data" * 3


def tensor(**changes):
    fields = {
        "scalar_type": ScalarType.FLOAT,
        "storage_offset": 0,
        "sizes": [2, 3],
        "dim_order": [0, 1],
        "requires_grad": False,
        "layout": 0,
        "data_buffer_idx": 0,
        "allocation_info": None,
        "shape_dynamism": et.TensorShapeDynamism.STATIC,
    }
    return et.Tensor(**fields | changes)


def method(name):
    """Every field of the schema has a value other than its default somewhere."""
    far, near = et.AllocationDetails(2, FAR % 2**32, FAR >> 32), et.AllocationDetails(1, 0, 0)
    values = [
        tensor(
            allocation_info=far, extra_tensor_info=et.ExtraTensorInfo(device_type=et.DeviceType.CUDA, device_index=3)
        ),
        tensor(data_buffer_idx=1, dim_order=[1, 0], requires_grad=True),
        tensor(data_buffer_idx=1, allocation_info=near, extra_tensor_info=et.ExtraTensorInfo(1, "état")),
        tensor(extra_tensor_info=et.ExtraTensorInfo(0, "outside", et.TensorDataLocation.EXTERNAL)),
        tensor(shape_dynamism=et.TensorShapeDynamism.DYNAMIC_BOUND, storage_offset=4, layout=1),
        tensor(sizes=[], dim_order=[], scalar_type=ScalarType.BYTE),
        et.Int(-(2**63)),
        et.Int(0),
        et.Bool(True),
        et.Double(0.1),
        et.Double(float("-inf")),
        et.String("tanh ✓"),
        et.String(""),
        et.Null(),
        et.IntList([6, 7]),
        et.IntList([]),
        et.DoubleList([0.5, -2.0]),
        et.BoolList([True, False]),
        et.TensorList([0, 1]),
        et.OptionalTensorList([-1, 2]),
    ]
    steps = [et.KernelCall(1, [1, 14, 0]), et.DelegateCall(1, [0, 4]), et.MoveCall(2, 4), et.JumpFalseCall(8, 5)]
    instructions = [et.Instruction(step) for step in (*steps, et.FreeCall(4))]
    trace = [et.FrameList([et.Frame("model.py", line, "forward", "y = f(x)")] * line) for line in range(5)]
    data = [et.BackendDelegateDataReference(et.DataLocation.INLINE, index) for index in range(2)]
    return et.ExecutionPlan(
        name=name,
        container_meta_type=et.ContainerMetadata("inputs", "outputs"),
        values=[et.EValue(value) for value in values],
        inputs=[0, 6],
        outputs=[4, 13],
        chains=[et.Chain([0], [4], instructions, trace), et.Chain([], [], [], None)],
        operators=[et.Operator("aten::copy_", ""), et.Operator("my::kernel", "out")],
        delegates=[
            et.BackendDelegate("First", data[0], []),
            et.BackendDelegate("Second", data[1], [et.CompileSpec("key", b"\0\xff"), et.CompileSpec("none", b"")]),
        ],
        non_const_buffer_sizes=[0, 32, FAR + 32],
        non_const_buffer_device=[et.NonConstBufferDevice(2, et.DeviceType.CUDA, 3)],
    )


def serialized(**options):
    program = et.Program(
        version=0,
        execution_plan=[method("forward"), method("second")],
        constant_buffer=[et.Buffer(b""), et.Buffer(WEIGHTS)],
        backend_delegate_data=[et.BackendDelegateInlineData(BLOB), et.BackendDelegateInlineData(BLOB[::-1])],
        segments=[],
        constant_segment=et.SubsegmentOffsets(0, []),
    )
    store = NamedDataStore()
    for key, data in {"one": b"named", "same": b"named", "other": b"more"}.items():
        store.add_named_data(key, data, 16)
    file = PTEFile(program, [et.Buffer(b""), et.Buffer(STATE)], store.get_named_data_store_output())
    return bytes(serialize_pte_binary(file, **options))


def rewritten(file):
    return encode_program(read_program(file)).read()


@pytest.mark.parametrize("in_segments", [True, False])
def test_every_field(in_segments):
    file = serialized(extract_delegate_segments=in_segments)
    again = rewritten(file)
    assert deserialize_pte_binary(again) == deserialize_pte_binary(file)
    assert rewritten(again) == again


def test_fields_are_read_as_they_were_meant():
    """A round trip alone would pass with two fields swapped."""
    program = read_program(serialized(extract_delegate_segments=True))
    first, gpu = program.methods[0], Device("cuda", 3)
    far, constant, state, external, dynamic, *_ = first.values
    assert (far.allocation, far.device) == (p.Allocation(2, FAR), gpu)
    assert (first.arena_device(1), first.arena_device(2), first.arena_sizes[2]) == (Device(), gpu, FAR + 32)
    assert (program.constant(constant).read(), constant.dim_order, constant.requires_grad) == (WEIGHTS, (1, 0), True)
    assert (program.initial_state(state).read(), state.name, state.info.mutable_segment) == (STATE, "état", 1)
    assert (external.is_external, external.name) == (True, "outside")
    assert (dynamic.dynamism, dynamic.storage_offset, dynamic.layout) == (p.DYNAMIC_BOUND, 4, 1)
    assert {type(value) for value in first.values} == set(p.Value.__args__)
    calls = (p.KernelCall(1, (1, 14, 0)), p.DelegateCall(1, (0, 4)))
    assert first.chains[0].instructions == (*calls, p.Move(2, 4), p.JumpFalse(8, 5), p.Free(4))
    assert first.chains[0].stacktrace[1] == (p.Frame("model.py", 1, "forward", "y = f(x)"),)
    assert (first.inputs, first.outputs, str(first.operators[1])) == ((0, 6), (4, 13), "my::kernel.out")
    assert [program.delegate_data(delegate).read() for delegate in first.delegates] == [BLOB, BLOB[::-1]]
    assert first.delegates[1].compile_specs == (("key", b"\0\xff"), ("none", b""))
    assert [program.named(key).read() for key in ("one", "same", "other")] == [b"named", b"named", b"more"]


@pytest.mark.parametrize("in_segments", [True, False])
def test_data_stays_as_well_aligned(in_segments):
    file = serialized(extract_delegate_segments=in_segments, segment_alignment=4096, delegate_alignment=1024)
    program = read_program(rewritten(file))
    assert {segment.start % 4096 for segment in program.segments if segment.size} == {0}
    assert {program.delegate_data(delegate).start % 1024 for delegate in program.methods[0].delegates} == {0}


def test_doubles_keep_their_bits():
    patterns = [struct.pack("<Q", pattern) for pattern in (1 << 63, 0x7FF8_0000_0000_0123, 1)]  # -0.0, a NaN, the least
    numbers = [struct.unpack("<d", pattern)[0] for pattern in patterns]
    values = (*map(p.Double, numbers), p.DoubleList(tuple(numbers)))
    file = encode_program(p.Program((p.Method("forward", values, (), (), (p.Chain(()),), ()),))).read()
    *singles, listed = read_program(file).methods[0].values
    assert [struct.pack("<d", number) for number in (*(one.value for one in singles), *listed.value)] == patterns * 2


def test_an_exported_program_runs_the_same():
    def function(self, x):
        self.total.add_(x * self.scale)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.total + 1,))

    calls = [(torch.full((3,), value),) for value in (1.0, -2.0)]
    methods = {"forward": Function(function, total=torch.zeros(3), scale=torch.rand(3)), "other": torch.nn.Linear(3, 2)}
    file = export(methods, calls[0], emit_mutable_buffer_names=True)
    assert deserialize_pte_binary(rewritten(file)) == deserialize_pte_binary(file)
    calls.append(("other", calls[0]))
    assert bits(run_stock(rewritten(file), calls)) == bits(run_stock(file, calls))


@pytest.mark.parametrize("name", ["footprint/data/ethos_u.pte", "versions/data/0.7.0/xnnpack.pte"])
def test_delegated_programs(name):
    file = (Path(__file__).parents[1] / name).read_bytes()
    assert deserialize_pte_binary(rewritten(file)) == deserialize_pte_binary(file)
