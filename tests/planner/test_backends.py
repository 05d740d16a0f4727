"""What the stock wheel cannot run: Cortex-M, Cadence, unknown operators and delegates, and several banks."""

import pytest
import torch

import snugfit
from snugfit.formats import program as p
from tests.support.builder import Builder, floats
from tests.support.programs import calls_of, method_of, operators_of, overlap, tensors_of, with_value
from tests.support.stock import plan_and_compare


def planned(program, **options):
    result = snugfit.plan(program, **options)
    assert not result.warnings
    return result


def arguments(program, operator):
    return [args for name, args in calls_of(program) if name == operator]


def test_cortex_m_scratch_lives_for_one_instruction():
    b = Builder(reuse=False)
    x = b.input([1, 4, 8, 8], "int8")
    for _ in range(3):
        scratch = b.tensor([1024], "uint8")
        x = b.op("cortex_m::quantized_avg_pool2d.out", x, [1, 1], [1, 1], [0, 0], False, 0, 1, 0, scratch)
    result = planned(b.build(x))
    assert result.after.arenas == 1024 + 2 * 256
    assert not any("are state" in line for line in result.assumptions)
    for source, *_, scratch, out, _ in arguments(result, "quantized_avg_pool2d"):
        assert scratch.nbytes == 1024
        assert not overlap(scratch, source)
        assert not overlap(scratch, out)


def cadence_program():
    b = Builder(reuse=False)
    x, joined = b.input([2, 3]), b.tensor([4, 3])
    x = b.op("neg.out", b.op("sin.out", x))
    parts = [b.op(name, x, out=b.overlay(joined, [2, 3], offset=at)) for name, at in (("sin.out", 0), ("exp.out", 24))]
    b.op("_cat_nop.out", parts, 0, out=joined)
    rows = b.op("_slice_copy_nop.Tensor_out", joined, 0, 2, 4, 1, out=b.overlay(joined, [2, 3], offset=24))
    return b.build(b.op("tanh.out", b.op("relu.out", rows))), rows


def test_cadence_nop_groups_move_as_one_and_nothing_runs_in_place():
    program, rows = cadence_program()
    result = planned(program)
    assert result.after.arenas < result.before.arenas
    assert operators_of(result) == operators_of(program)
    [[parts, _, joined, _]], [[*_, sliced, _]] = arguments(result, "_cat_nop"), arguments(result, "_slice_copy_nop")
    members = [method_of(result).values[index] for index in parts.items]
    assert [t.allocation.offset - joined.allocation.offset for t in (*members, sliced)] == [0, 24, 24]
    assert not any(overlap(args[0], args[1]) for name, args in calls_of(result) if len(args) == 3)

    moved = with_value(program, rows, allocation=p.Allocation(1, method_of(program).values[rows].allocation.offset - 8))
    assert "placement" in {error.kind for error in snugfit.verify(moved).errors}


def test_the_source_of_a_dma_transfer_lives_until_its_wait():
    b = Builder(reuse=False)
    x = b.input([64])
    source = b.op("sin.out", x)
    local = b.op("cadence::idma_copy.out", source, 0, 0)
    meanwhile = b.op("exp.out", b.op("neg.out", x))
    arrived = b.op("cadence::idma_wait.out", local, 0, out=b.overlay(local, [64]))
    program = b.build(b.op("mul.out", arrived, meanwhile))
    result = planned(program)
    assert operators_of(result) == operators_of(program)
    [[source_after, _, _, local_after, _]], [[*_, arrived_after]] = (
        arguments(result, f"idma_{n}") for n in ("copy", "wait")
    )
    assert local_after.allocation == arrived_after.allocation
    for name in ("neg", "exp"):
        assert not any(overlap(arguments(result, name)[0][-1], end) for end in (source_after, local_after))

    clobbered = with_value(program, meanwhile, allocation=method_of(program).values[source].allocation)
    assert "while a transfer reads it" in snugfit.verify(clobbered).errors[0].message


def test_an_unknown_operator_keeps_its_operands_live_distinct_and_in_order():
    b = Builder(reuse=False)
    x = b.op("sin.out", b.input([16]))
    copy, table = b.op("clone.out", x, None), b.op("permute_copy.out", b.constant(floats(4, 4)), [1, 0])
    b.op("vendor::unused.out", copy, table)  # it may write its operands
    y = b.op("vendor::second.out", copy, x)
    result = planned(b.build(b.op("add.out", y, x, 1)))
    assert sorted(operators_of(result)[:3]) == ["clone", "permute_copy", "sin"]
    assert operators_of(result)[3:] == ["unused", "second", "add"]
    [[first, second, out, _]] = arguments(result, "second")
    assert not (overlap(first, second) or overlap(first, out) or overlap(second, out))
    assert any("vendor::unused" in line for line in result.left_alone)
    assert any("vendor::second.out may read and write" in line for line in result.assumptions)


def test_an_unknown_in_place_operator_reads_the_view_that_it_is_given():
    b = Builder(reuse=False)
    base = b.op("sin.out", b.input([4, 4]))
    view = b.view(base, [16])
    b.emit("relu_", view, view)
    result = planned(b.build(b.op("flip.out", view, [0])))
    assert operators_of(result) == ["sin", "relu_", "flip"]
    assert arguments(result, "sin")[0][-1].allocation == arguments(result, "relu_")[0][0].allocation


def test_an_unknown_in_place_operator_may_keep_state():
    b = Builder(reuse=False)
    y = b.op("flip.out", b.op("sin.out", b.input([16])), [0])
    count = b.state([16])
    b.emit("vendor::bump_", count, count)
    result = planned(b.build(b.op("add.out", y, count, 1)))
    [[state, _]] = arguments(result, "bump_")
    assert not any(overlap(state, tensor) for tensor in tensors_of(result) if tensor != state)


@pytest.mark.parametrize("specs", [(), (("target_device", b"cpu"),), (("target_device", b"\xff the moon"),)])
def test_an_unknown_delegate_may_write_its_inputs_and_keeps_its_turn(specs):
    b = Builder(reuse=False)
    x = b.op("sin.out", b.input([5]))
    b.delegate("Mystery", [b.op("clone.out", x, None)], [[5]], specs=specs)
    [y] = b.delegate(
        "Mystery", [b.op("slice_copy.Tensor_out", b.op("neg.out", x), 0, 1, 5, 1, out=[4])], [[5]], specs=specs
    )
    method = method_of(planned(b.build(b.op("add.out", y, x, 1))))
    steps = method.chains[0].instructions
    calls = [step for step in steps if isinstance(step, p.DelegateCall)]
    assert [call.delegate for call in calls] == [0, 1]
    assert not overlap(method.values[calls[0].args[0]], method.values[steps[-1].args[1]])
    for call in calls:
        source, out = (method.values[arg] for arg in call.args)
        assert not overlap(source, out)
        assert source.allocation.offset % 16 == out.allocation.offset % 16 == 0


def test_existing_banks_are_kept():
    b = Builder(reuse=False)
    x = b.input([64])
    fast = b.op("neg.out", b.op("sin.out", x, arena=3), arena=3)
    slow = b.op("clone.out", fast, None)
    result = plan_and_compare(b.build(b.op("exp.out", slow), arenas=(0, 128)), [(torch.randn(64),)])
    banks = [(name, args[0].allocation.mem_id, args[-1].allocation.mem_id) for name, args in calls_of(result)]
    assert banks == [("sin", 1, 3), ("neg", 3, 3), ("clone", 3, 1), ("exp", 1, 1)]
    assert method_of(result).arena_sizes == (0, 256, 0, 256)


def test_a_kernel_that_adds_to_stale_bytes_is_given_the_same_ones():
    b, window = Builder(), ([2, 2], [2, 2], [0, 0], [1, 1], False)
    x = b.input([1, 1, 4, 4])
    pooled, where = b.op_many(
        "max_pool2d_with_indices.out", x, *window, outs=[[1, 1, 2, 2], b.tensor([1, 1, 2, 2], "int64")]
    )
    gradient = b.op(
        "max_pool2d_with_indices_backward.grad_input", pooled, b.op("sin.out", x), *window, where, out=b.state(x.shape)
    )
    plan_and_compare(b.build(b.op("neg.out", gradient)), [(torch.randn(1, 1, 4, 4),) for _ in range(3)])
