"""What a bank's size, reserved ranges, alignment and device ask of plan and verify."""

from functools import partial

import pytest
import torch

import snugfit
from snugfit import Bank, DeviceRule, DoesNotFitError, InputError, Pin, Target, runtime
from tests.support.builder import Builder, Data, floats
from tests.support.programs import method_of, operators_of, tensors_of
from tests.support.stock import bits, plan_and_compare, run_stock
from tests.targets.boards import assert_pins_hold, assert_within_banks, calls_in, plans_of

INPUTS = [(torch.from_numpy(floats(16, 16, seed=seed)),) for seed in range(4)]
TURNS = [(name, inputs) for inputs in INPUTS for name in "ab"]


def flips(b):
    """Two tensors of 1 KiB are live at every step, and no pass can change that."""
    return b.method(b.op("flip.out", b.op("flip.out", b.input([16, 16]), [0]), [1]))


def counts(b, name="total", **where):
    total = b.state([16, 16], name=name, **where)
    b.assign(total, b.op("add.out", b.op("flip.out", total, [0]), b.input([16, 16]), 1))
    return b.method(b.op("flip.out", total, [1]))


def shares(b):
    return counts(b, arena=2, at=0)


def program(*makers):
    data = Data()
    return data.encode([make(Builder(name, data=data)) for name, make in zip("ab", makers, strict=False)])


def kinds(verification):
    return {error.kind for error in verification.errors}


def test_a_bank_holds_every_arena_and_both_allocators_to_the_byte():
    def top(b):
        return b.method(*b.op_many("topk.values", b.input([256]), 4, 0, True, True, outs=[[4], b.tensor([4], "int64")]))

    file = program(flips, top)
    unlimited = snugfit.plan(file, target=Target([Bank("sram")]))
    assert (unlimited.after.arenas, unlimited.after.scratch) == (2048 + 1024 + 16 + 32, 256 * 16)
    needed = unlimited.after.arenas + unlimited.after.scratch + unlimited.after.method_allocator
    exact, short = Target([Bank("sram", needed)]), Target([Bank("sram", needed - 1)])
    planned = snugfit.plan(file, target=exact).to_bytes()
    assert snugfit.verify(planned, target=exact).ok
    [error] = snugfit.verify(planned, target=short).errors
    assert error.kind == "capacity" and "1 too many" in error.message
    with pytest.raises(DoesNotFitError, match="also holds: scratch 4,096, method allocator"):
        snugfit.plan(file, target=short)


@pytest.mark.parametrize(("allocator", "fast_bytes"), [(None, 2048), ("tcm", 1024)])
def test_arenas_give_way_to_an_allocator_in_their_bank(allocator, fast_bytes):
    target = Target([Bank("tcm", 2048), Bank("sram")], method_allocator=allocator)
    result = plan_and_compare(program(flips), TURNS[:1], target=target)
    assert method_of(result).arena_sizes[1] == fast_bytes
    assert_within_banks(result.to_bytes(), target)


def test_weights_take_room_in_the_bank_that_they_are_loaded_into():
    def scales(b):
        return b.method(b.op("mm.out", b.input([16, 16]), b.constant(floats(16, 16))))

    banks = [Bank("tcm", 2048), Bank("sram")]
    for weights, fast_bytes in [(None, 2048), ("tcm", 1024)]:
        result = plan_and_compare(program(scales), TURNS[:1], target=Target(banks, weights=weights))
        assert method_of(result).arena_sizes[1] == fast_bytes


def test_the_busiest_tensor_gets_the_fast_bank_whatever_its_mem_id():
    b = Builder()
    y = x = b.input([16, 16])
    busy = b.op("flip.out", x, [0])
    for _ in range(4):
        y = b.op("addmm.out", busy, y, busy, 1, 1)
    result = plan_and_compare(b.build(y), INPUTS, target=Target([Bank("tcm", 1024, mem_id=5), Bank("sram", mem_id=1)]))
    plan = plans_of(result.to_bytes())["forward"]
    assert plan.non_const_buffer_sizes == [0, 2048, 0, 0, 0, 1024]
    assert {args[0] for _, args in calls_in(plan, "aten::addmm")} == {(5, 0, 1024)}
    assert result.banks[0].traffic == 9 * 1024


def test_a_chain_runs_in_place_in_the_fast_bank_and_leaves_it_with_its_last_step():
    b = Builder()
    x = b.input([16, 16])
    for _ in range(6):
        x = b.op("relu.out", b.op("sin.out", b.op("flip.out", x, [0])))
    result = plan_and_compare(b.build(x), INPUTS, target=Target([Bank("tcm", 1024), Bank("sram")]))
    calls = calls_in(plans_of(result.to_bytes())["forward"])
    assert [(args[0].mem_id, args[-1].mem_id) for _, args in calls] == [(2, 1), (1, 1), (1, 2)] * 6


def test_tensors_go_around_reserved_ranges():
    file = program(flips)
    target = Target([Bank("tcm", 3200, reserved=[(0, 100), (1200, 2100)]), Bank("sram")])
    result = plan_and_compare(file, TURNS[:1], target=target)
    assert {(t.allocation.mem_id, t.allocation.offset) for t in tensors_of(result)} == {(1, 112), (1, 2112)}
    assert kinds(snugfit.verify(file, target=target)) == {"bank"}


def test_every_tensor_keeps_a_strict_banks_alignment():
    b = Builder()
    x = b.input([3, 4])
    rows = [b.op("select_copy.int_out", x, 0, row, out=[4]) for row in (1, 2)]
    file, calls = b.build(b.op("mul.out", *rows)), [(torch.from_numpy(floats(3, 4)),)]
    target = Target([Bank("sram", alignment=128)])
    result = plan_and_compare(file, calls, target=target)
    assert {tensor.allocation.offset % 128 for tensor in tensors_of(result)} == {0}
    aliased = snugfit.plan(file).to_bytes()
    assert "select_copy" not in operators_of(aliased)
    assert kinds(snugfit.verify(aliased, target=target)) == {"bank"}
    with pytest.raises(DoesNotFitError, match="plan the file as it was exported"):
        snugfit.plan(aliased, target=target)


def test_each_arena_keeps_the_spare_bytes_that_xnnpack_reads():
    b = Builder()
    [y] = b.delegate("XnnpackBackend", [b.input([256])], [[256]])
    file = b.build(y, arenas=[2048 + 64])
    assert (
        method_of(snugfit.plan(file, target=Target([Bank("tcm", 2048), Bank("sram")]))).arena_sizes[1:] == (1088,) * 2
    )


def test_a_method_with_no_other_place_gets_the_fast_bank():
    target = Target([Bank("tcm", 2048), Bank("sram")], [Pin("op:aten::flip", "tcm", method="b")])
    planned = snugfit.plan(program(flips, flips), target=target).to_bytes()
    assert [method_of(planned, name).arena_sizes[1] for name in "ab"] == [0, 2048]


@pytest.mark.parametrize("names", [(None, None), ("total", "other")])
def test_shared_arenas_need_only_the_largest_and_keep_each_methods_state(names):
    file = program(*(partial(counts, name=name) for name in names))
    apart, together = (Target([Bank("tcm", 4096), Bank("sram", 4096)], share_arenas=flag) for flag in (False, True))
    expected = [bits(run_stock(program(counts), TURNS[::2]))] * 2
    planned = snugfit.plan(file, target=together).to_bytes()
    outputs = bits(run_stock(planned, TURNS))  # the Python runtime gives all methods the same arenas
    assert [outputs[::2], outputs[1::2]] == expected
    assert [method_of(planned, name).arena_sizes[2] for name in "ab"] == [0, 0]
    assert "capacity" in kinds(snugfit.verify(planned, target=apart))
    assert kinds(snugfit.verify(file, target=together)) == {"overlap"}


def test_private_state_in_bank_2_is_not_mistaken_for_shared_state():
    target = Target([Bank("tcm", 0), Bank("sram")])
    planned = snugfit.plan(program(counts, counts), target=target).to_bytes()
    sizes = [method_of(planned, name).arena_sizes[2] for name in "ab"]
    assert sizes[0] != sizes[1] and snugfit.plan(planned, target=target).before.arenas == sum(sizes)


def test_an_offset_counts_from_the_start_of_the_bank_or_a_warning_says_so():
    banks, file = [Bank("tcm"), Bank("sram")], program(flips, counts)
    assert not snugfit.plan(file, target=Target(banks, [Pin("state:total", "tcm", 256)])).warnings
    everywhere = [Pin("input:0", "tcm", 256)]
    assert not snugfit.plan(file, target=Target(banks, everywhere, share_arenas=True)).warnings
    [warning] = snugfit.plan(file, target=Target(banks, everywhere)).warnings
    assert warning.startswith("b: ") and "set share_arenas = true" in warning


@pytest.mark.parametrize(
    "banks",
    [
        [Bank("tcm", 1024), Bank("sram")],
        [Bank("tcm", 1024, mem_id=3), Bank("ddr", mem_id=1)],
        [Bank("tcm", 2048, mem_id=2), Bank("ddr", mem_id=1)],
        [Bank("sram", "16KiB")],
    ],
)
@pytest.mark.parametrize("share_arenas", [False, True])
def test_shared_state_stays_in_arena_2(banks, share_arenas):
    target = Target(banks, share_arenas=share_arenas)
    result = plan_and_compare(program(shares, shares), TURNS, target=target)
    for name in "ab":
        assert {(t.allocation.mem_id, t.allocation.offset) for t in tensors_of(result, name) if t.name} == {(2, 0)}
    assert method_of(result, "a").arena_sizes[2] == method_of(result, "b").arena_sizes[2]
    assert_within_banks(result.to_bytes(), target, shared_state=True)


@pytest.mark.parametrize("target", [None, Target([Bank("sram")]), Target([Bank("tcm", 0), Bank("sram")])])
def test_shared_state_gets_the_spare_bytes_that_the_exporter_leaves_out(target):
    def delegates(b):
        total = b.state([256], name="total", arena=2, at=0)
        b.assign(total, *b.delegate("XnnpackBackend", [total, b.input([256])], [[256]]))
        return b.method(b.op("flip.out", total, [0]), arenas=[2048 + 64])

    file = program(delegates, shares)
    assert kinds(snugfit.verify(file)) == {"padding"}
    planned = snugfit.plan(file, target=target).to_bytes()
    assert snugfit.verify(planned, against=file, target=target).verdict == "equal"
    assert method_of(planned, "a").arena_sizes[2] == method_of(planned, "b").arena_sizes[2] >= 1024 + 64
    assert method_of(snugfit.plan(planned)).arena_sizes[2] == method_of(planned).arena_sizes[2]


def test_without_a_bank_2_the_last_bank_pays_for_shared_state_once():
    result = snugfit.plan(program(shares, shares), target=Target([Bank("sram")]))
    private = sum(method_of(result, name).arena_sizes[1] for name in "ab")
    needed = private + 1024 + result.after.method_allocator
    assert result.banks[0].required == needed
    assert kinds(snugfit.verify(result.to_bytes(), target=Target([Bank("sram", needed - 1)]))) == {"capacity"}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (Target([Bank("tcm"), Bank("sram")], [Pin("state:total", "tcm")]), "give mem_id = 2 to the bank"),
        (Target([Bank("tcm"), Bank("sram", reserved=[(0, 16)])]), "reserved range .* cannot move"),
        (Target([Bank("tcm"), Bank("vram", device="cuda:0")]), "'vram' on cuda:0 needs another mem_id"),
        (Target([Bank("tcm"), Bank("sram", 512), Bank("ddr")]), "sram is short of 512 bytes"),
    ],
)
def test_a_target_that_shared_state_cannot_suit_says_why(target, message):
    with pytest.raises(DoesNotFitError, match=message):
        snugfit.plan(program(shares, shares), target=target)


def test_banks_and_devices_work_together():
    b = Builder()
    x = b.input([16, 16])
    file = b.build(b.op("sin.out", b.op("mm.out", b.op("mm.out", b.op("flip.out", x, [0]), x), x)))
    banks = [Bank("tcm", 1024), Bank("near", 1024, device="cuda:0"), Bank("far", device="cuda:0"), Bank("ddr")]
    pins = [Pin("op:aten::mm", "far", 512, nth=[1]), Pin("output:0", "ddr", 64)]
    target = Target(banks, pins, [DeviceRule("op:aten::mm", "cuda:0")])
    planned = snugfit.plan(file, target=target).to_bytes()
    method = method_of(planned)
    assert all(method.arena_sizes[1:]) and [str(method.arena_device(i)) for i in method.mem_ids] == [
        str(bank.device) for bank in banks
    ]
    assert_pins_hold(planned, target)
    assert_within_banks(planned, target)
    with runtime.load(planned, emulate=True) as loaded:
        outputs = [[torch.from_dlpack(out.to("cpu")) for out in loaded(*inputs)] for inputs in INPUTS[:1]]
        torch.testing.assert_close(outputs, run_stock(file, INPUTS[:1]), atol=1e-3, rtol=0)

    assert kinds(snugfit.verify(planned, target=Target([Bank(name) for name in "abcd"]))) == {"bank"}
    with pytest.raises(DoesNotFitError, match="is on cuda:0, and bank 'tcm' is not"):
        snugfit.plan(file, target=Target(banks, [Pin("op:aten::mm", "tcm")], target.rules))
    with pytest.raises(InputError, match="did you mean 'cuda'"):
        snugfit.plan(file, target=Target([Bank("vram", device="cude:0")]))
