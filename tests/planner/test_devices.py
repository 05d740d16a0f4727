"""Where each call runs, the transfers between, and the device fields of the written file."""

import pytest
import torch
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.schema import DeviceType

import snugfit
from snugfit.device import CPU, Device
from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from tests.planner.test_random_programs import rules, run_emulated
from tests.support.builder import Builder, floats
from tests.support.programs import calls_of, method_of, operators_of, tensors_of

FIRST, SECOND = Device("cuda", 0), Device("cuda", 1)
CALLS = [(torch.from_numpy(floats(4, 4, seed=seed)),) for seed in range(3)]


def moved(program, **options):
    result = snugfit.plan(program, **options)
    torch.testing.assert_close(run_emulated(result.to_bytes(), CALLS), run_emulated(program, CALLS))
    return result


def transfers(program):
    return [(args[0].device, args[1].device) for name, args in calls_of(program) if name in ("_h2d_copy", "_d2h_copy")]


def layer():
    b = Builder()
    x, total = b.input([4, 4]), b.state([4, 4], initial=floats(4, 4, seed=9))
    y = b.op("mm.out", b.op("sin.out", x), b.op("permute_copy.out", b.constant(floats(4, 4)), [1, 0]))
    b.assign(total, b.op("add.out", total, y, 1))
    return b.build(b.op("mul.out", b.op("tanh.out", total), x))


def test_one_transfer_for_each_input_and_output_with_weights_and_state_resident():
    result = moved(layer(), device="cuda:0")
    assert transfers(result) == [(CPU, FIRST), (FIRST, CPU)]
    [weight] = [tensor for tensor in tensors_of(result) if tensor.is_constant]
    [state] = {tensor.allocation for tensor in tensors_of(result) if tensor.is_initialised}
    assert (weight.device, weight.allocation) == (FIRST, None)
    assert method_of(result).arena_device(state.mem_id) == FIRST
    assert not result.stock_runtime
    assert not result.bit_exact
    assert "only on snugfit's executor" in result.warnings[0]


def test_inputs_and_outputs_can_stay_on_the_device():
    result = moved(layer(), device="cuda:0", io_on_device=True)
    assert not transfers(result)
    assert {tensor.device for tensor in tensors_of(result)} == {FIRST}


def test_several_devices_and_executorch_reads_them_back():
    result = moved(layer(), device="cuda:0", target=rules(tanh="cuda:1", mul="cuda:1"))
    assert sorted(transfers(result)) == [(CPU, FIRST), (CPU, SECOND), (CPU, SECOND), (FIRST, CPU), (SECOND, CPU)]
    [plan] = deserialize_pte_binary(result.to_bytes()).program.execution_plan
    arenas = {entry.buffer_idx: (entry.device_type, entry.device_index) for entry in plan.non_const_buffer_device}
    assert sorted(arenas.values()) == [(DeviceType.CUDA, 0), (DeviceType.CUDA, 1)]
    assert all(plan.non_const_buffer_sizes[mem_id] for mem_id in arenas)
    for ours, theirs in zip(method_of(result).values, plan.values, strict=True):
        if isinstance(ours, p.Tensor):
            info = theirs.val.extra_tensor_info
            tag = (info.device_type, info.device_index) if info else (DeviceType.CPU, 0)
            assert tag == (DeviceType[ours.device.type.upper()], ours.device.index)
            if theirs.val.allocation_info:
                assert tag == arenas.get(theirs.val.allocation_info.memory_id, (DeviceType.CPU, 0))


def test_a_tensor_crosses_once_however_many_read_it_and_never_comes_back():
    b = Builder()
    x = b.input([4, 4])
    y = b.op("sin.out", x)
    on_host = [b.op("mul.out", y, x), b.op("mul.out", b.view(y, [1, 4, 4]), x)]
    result = moved(b.build(b.op("sub.out", y, x, 1), *on_host), target=rules(s="cuda:0"))
    assert sorted(transfers(result)) == [(CPU, FIRST), (FIRST, CPU), (FIRST, CPU)]


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"target": rules(convolution="cuda:0")}])
def test_a_program_that_stays_on_the_host_gains_no_device_fields(options):
    result = snugfit.plan(layer(), **options)
    assert result.stock_runtime
    [plan] = deserialize_pte_binary(result.to_bytes()).program.execution_plan
    assert plan.non_const_buffer_device is None
    assert all(tensor.info is None for tensor in tensors_of(result))


def test_moving_back_to_the_host_leaves_no_device_fields():
    result = moved(snugfit.plan(layer(), device="cuda:0").to_bytes(), device="cpu")
    assert not transfers(result)
    assert method_of(result).arena_devices is None
    assert all(tensor.info is None for tensor in tensors_of(result))


def test_existing_devices_are_kept():
    program = snugfit.plan(layer(), device="cuda:0", target=rules(tanh="cuda:1"), skip="in-place").to_bytes()
    result = moved(program)
    assert method_of(result).arena_devices == method_of(program).arena_devices
    before, after = (sorted((name, args[-1].device) for name, args in calls_of(file)) for file in (program, result))
    assert before == after


def test_a_delegate_runs_where_its_compile_spec_says():
    b = Builder()
    y = b.op("sin.out", b.input([4, 4]))
    for device in (b"cuda:1", b"cuda:1", b"cuda:0"):
        [y] = b.delegate("Accelerator", [y], [[4, 4]], specs=(("target_device", device),))
    result = snugfit.plan(b.build(b.op("neg.out", y)))
    method = method_of(result)
    calls = [step for step in method.chains[0].instructions if isinstance(step, p.DelegateCall)]
    assert [{method.values[arg].device for arg in call.args} for call in calls] == [{SECOND}, {SECOND}, {FIRST}]
    assert transfers(result) == [(CPU, SECOND), (SECOND, CPU), (CPU, FIRST), (FIRST, CPU)]
    assert operators_of(result)[0] == "sin"
    assert result.stock_runtime
    assert not result.warnings


def test_a_number_among_a_delegates_outputs_does_not_make_inputs_of_those_before_it():
    b = Builder()
    x, first, last = b.input([4, 4]), b.tensor([4, 4]), b.tensor([4, 4])
    b.delegate("Accelerator", [x, first, b.literal(0)], [last], specs=(("target_device", b"cuda:0"),))
    result = snugfit.plan(b.build(b.op("mul.out", first, last)))
    assert transfers(result).count((FIRST, CPU)) == 2


def test_cadence_programs_are_not_moved():
    b = Builder()
    program = b.build(b.op("cadence::quantized_relu.out", b.op("sin.out", b.input([4]))))
    with pytest.raises(UnsupportedError, match="Cadence"):
        snugfit.plan(program, device="cuda:0")


@pytest.mark.parametrize("options", [{"device": "cuda:0"}, {"device": "cuda:0", "target": rules(mm="cuda:0")}])
def test_an_integer_product_stays_on_the_host(options):
    b = Builder()
    x = b.input([4, 4], "int32")
    result = snugfit.plan(b.build(b.op("neg.out", b.op("mm.out", x, x))), **options)
    devices = {name: args[0].device for name, args in calls_of(result)}
    assert (devices["mm"], devices["neg"]) == (CPU, FIRST)
