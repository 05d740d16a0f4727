"""The temp allocator as a range of an arena. Set SNUGFIT_SEEDS to try more random programs."""

import random
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import snugfit
from snugfit import Bank, Pin, Target
from snugfit.audit.scratch_room import faults_of_room
from snugfit.dtypes import BY_NAME
from snugfit.export import Planner
from snugfit.footprint.scratch_room import find_scratch_room
from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.verifier.examine import examine
from tests.footprint.programs import vela_stream
from tests.support.builder import Builder, Data, floats
from tests.support.random_programs import seeds
from tests.support.stock import bits, run_stock
from tests.targets.exporting import exported, lowered, squares

IN_ARENA = Target(pointer_bits=32, scratch_in_arena=True)
ETHOS_U = Path(__file__).parents[1] / "footprint" / "data" / "ethos_u.pte"


def room_of(file, target=IN_ARENA):
    return find_scratch_room(read_program(file), target).room


def npu(b, x, scratch, size):
    stream = vela_stream(cmd_data=b"COP1", scratch_size=struct.pack("<I", scratch))
    return b.delegate("EthosUBackend", [x], [[size]], blob=stream)[0]


def narrowed(b, size=4096):
    """An input of 4 * size bytes that is dead once it has been summed down to 64."""
    return b.op("sum.IntList_out", b.input([size // 16, 16]), [0], False, None, out=[16])


def top(b, x):
    """It takes 16 bytes of scratch for each element."""
    return b.op_many("topk.values", x, 16, 0, True, True, outs=[[16], b.tensor([16], "int64")])[0]


def scribbled(file, room):
    """With the room filled before and after each topk, as if the stock runtime had its temp allocator there."""
    program, methods = read_program(file), []
    for method in program.methods:
        if method.name in room.methods:
            n, place = len(method.values), p.Allocation(room.mem_id, room.offset)
            values = (
                p.Int(room.bytes),
                p.IntList((n,)),
                p.Int(0x5A),
                p.Tensor(BY_NAME["uint8"], (room.bytes,), (0,), place),
            )
            fill, steps = p.KernelCall(len(method.operators), (n + 1, n + 2, n + 3, n + 3)), []
            for step in method.chains[0].instructions:
                takes = isinstance(step, p.KernelCall) and method.operators[step.operator].name == "aten::topk"
                steps.append([fill, step, fill] if takes else [step])
            starts = np.cumsum([0, *map(len, steps)]).tolist()
            moved = (
                replace(step, destination=starts[step.destination]) if isinstance(step, p.JumpFalse) else step
                for group in steps
                for step in group
            )
            sizes = list(method.arena_sizes)
            sizes[room.mem_id] = max(sizes[room.mem_id], room.offset + room.bytes)
            method = replace(
                method,
                values=method.values + values,
                operators=(*method.operators, p.Operator("aten::full", "out")),
                chains=(p.Chain(tuple(moved)),),
                arena_sizes=tuple(sizes),
            )
        methods.append(method)
    return encode_program(replace(program, methods=tuple(methods))).read()


def test_a_real_ethos_u_program_pays_for_its_scratch_once():
    apart, result = snugfit.plan(ETHOS_U, pointer_bits=32), snugfit.plan(ETHOS_U, target=IN_ARENA)
    file = result.to_bytes()
    room = room_of(file)
    assert (apart.after.scratch, result.after.scratch, room.bytes, room.over_inputs) == (7184, 0, 7184, True)
    assert result.after.arenas == 7184 + 3 * 24 * 24 + 496  # with the call's input and output
    assert snugfit.estimate(file, target=IN_ARENA).ram_bytes == result.after.ram < apart.after.ram - 6000
    assert {saving.name: saving.bytes for saving in result.savings}["scratch"] == 8640 + 7184 - result.after.arenas
    verification = snugfit.verify(file, against=ETHOS_U, target=IN_ARENA)
    assert verification.ok and any(f"7,184 bytes at offset {room.offset:,} " in a for a in verification.assumptions)


def test_integer_ends_are_not_credited_with_the_scratch():
    apart = snugfit.plan(ETHOS_U, pointer_bits=32, int8_io=True)
    result = snugfit.plan(ETHOS_U, target=IN_ARENA, int8_io=True)
    assert result.savings[0] == apart.savings[0]
    assert all(saving.bytes >= 0 for saving in result.savings)


def test_a_file_without_room_counts_scratch_on_top_and_says_so():
    assert snugfit.estimate(ETHOS_U, target=IN_ARENA).ram_bytes == snugfit.estimate(ETHOS_U, pointer_bits=32).ram_bytes
    [warning] = snugfit.verify(ETHOS_U, target=IN_ARENA).warnings
    assert "7,184 bytes count on top" in warning.message


def test_several_calls_use_one_room_that_spares_what_outlives_them():
    b = Builder()
    kept = narrowed(b)
    file = b.build(b.op("add.out", npu(b, npu(b, kept, 3000, 16), 9000, 16), kept, 1))
    result = snugfit.plan(file, target=IN_ARENA)
    assert (room_of(result.to_bytes()).bytes, result.after.scratch, result.after.arenas) == (9000, 0, 16384 + 64)


def test_kept_inputs_are_spared():
    planned = snugfit.plan(ETHOS_U, target=IN_ARENA, keep_inputs=True).to_bytes()
    assert not room_of(planned).over_inputs


def test_the_room_is_large_enough_for_loading():
    b = Builder()
    planned = snugfit.plan(b.build(npu(b, narrowed(b), 16, 16)), target=IN_ARENA).to_bytes()
    assert room_of(planned).bytes == snugfit.estimate(planned, target=IN_ARENA).methods[0].loading_temp_bytes > 16


def test_it_lies_in_the_temp_allocators_bank_aligned_and_clear_of_reserved_ranges():
    banks = [Bank("dtcm", 1024), Bank("sram", 20_000, alignment=64, reserved=[(0, 100)])]
    target = replace(IN_ARENA, banks=banks, temp_allocator="sram")
    b = Builder()
    file = b.build(npu(b, narrowed(b), 9000, 16))
    room = room_of(snugfit.plan(file, target=target).to_bytes(), target)
    assert (room.mem_id, room.offset) == (2, 128)
    with pytest.raises(snugfit.DoesNotFitError):
        snugfit.plan(file, target=replace(target, scratch_in_arena=False))


@pytest.mark.parametrize("cause", ["VulkanBackend", "custom::op", "other kernels", "cadence kernels"])
def test_scratch_of_unknown_size_stays_out_of_the_arena(cause):
    b = Builder()
    x = npu(b, narrowed(b), 9000, 16)
    x = b.delegate(cause, [x], [[16]])[0] if "Backend" in cause else b.op(f"{cause}.out", x) if "::" in cause else x
    target = replace(IN_ARENA, kernels=cause.split()[0]) if "kernels" in cause else IN_ARENA
    result = snugfit.plan(b.build(x), target=target)
    assert result.after.scratch == 9000
    assert any(f"the scratch of {cause}" in warning for warning in result.warnings)


def test_the_verifier_refuses_every_room_that_would_do_harm():
    b = Builder(reuse=False)
    total, x = b.state([16], name="total"), narrowed(b, 256)
    waiting = b.op("relu.out", x)
    b.assign(total, b.op("add.out", b.op("add.out", top(b, x), waiting, 1), total, 1))
    file = b.build(b.op("neg.out", total))
    examined, room = examine(read_program(file), IN_ARENA), replace(room_of(file), bytes=64)
    values = examined.program.methods[0].values

    def faults(offset):
        found = faults_of_room(examined, {"forward": []}, replace(room, offset=offset), IN_ARENA)
        return " ".join(fault.message for fault in found)

    assert not faults(room.offset)
    assert "not aligned" in faults(room.offset + 4)
    assert "passes the end" in faults(1 << 20)
    for tensor, why in ((total, "state"), (x, "an operand of"), (waiting, "bytes that are read after")):
        assert f"would overwrite {why}" in faults(values[tensor].allocation.offset)


def random_method(rng, b):
    """Calls of topk among state, branches and loops, with tensors that outlive them."""
    rows = rng.choice((16, 64, 256))
    live, total = [narrowed(b, 16 * rows)], b.state([16], initial=floats(16), name=f"total_{b.name}")

    def ranked(x):
        return top(b, b.op("cat.out", [x, rng.choice(live)], 0, out=[32]))

    for _ in range(rng.randint(2, 6)):
        x, kind = rng.choice(live), rng.choice(("rank", "rank", "state", "cond", "map", "mix"))
        if kind == "state":
            b.assign(total, b.op("add.out", total, x, 1))
            live.append(b.op("neg.out", total))
        elif kind == "cond":
            positive = b.op("gt.Scalar_out", b.op("sum.IntList_out", x, [0], True, None, out=[1]), 0, dtype="bool")
            [result] = b.cond(positive, lambda x=x: [ranked(x)], lambda x=x: [b.op("neg.out", x)])
            live.append(b.op("abs.out", result))
        elif kind == "map":
            stacked = b.map(ranked, b.op("stack.out", [x, rng.choice(live)], 0, out=[2, 16]))
            live.append(b.op("sum.IntList_out", stacked, [0], False, None, out=[16], dynamic=False))
        else:
            live.append(ranked(x) if kind == "rank" else b.op("sub.out", x, rng.choice(live), 1))
    method = b.method(ranked(live[-1]), b.op("neg.out", rng.choice(live)))
    return method, [(b.name, (torch.from_numpy(floats(rows, 16, seed=seed)),)) for seed in range(3)]


@pytest.mark.parametrize("seed", seeds(16))
def test_random_programs_give_the_same_bits_with_the_room_overwritten(seed):
    rng, data = random.Random(seed), Data()
    methods, calls = zip(
        *(random_method(rng, Builder(name, data=data)) for name in "ab"[: rng.randint(1, 2)]), strict=True
    )
    file = data.encode(methods)
    target = replace(IN_ARENA, share_arenas=rng.random() < 0.4)
    if rng.random() < 0.5:
        banks = [Bank("fast", 2048, reserved=[(32, 48)]), Bank("slow", alignment=rng.choice((16, 64)))]
        pins = [Pin("output:0", "slow")] * rng.randint(0, 1)
        target = replace(target, banks=banks, pins=pins, temp_allocator=rng.choice(("fast", "slow")))
    options = rng.choice(({}, {}, {"smallest": True}, {"offsets_only": True}, {"keep_inputs": True}))
    result = snugfit.plan(file, target=target, **options)
    assert not result.warnings and not result.after.scratch
    planned = scribbled(result.to_bytes(), room_of(result.to_bytes(), target))
    expected = [bits(run_stock(file, own)) for own in calls]
    if target.share_arenas:  # as they are in the runtime's Python bindings
        in_turn = bits(run_stock(planned, [call for turn in zip(*calls, strict=True) for call in turn]))
        assert [in_turn[at :: len(calls)] for at in range(len(calls))] == expected
    else:
        assert [bits(run_stock(planned, own)) for own in calls] == expected


def test_the_export_plug_in_leaves_room():
    class Ranks(torch.nn.Module):
        def forward(self, x):
            return torch.topk(x.sum(0), 4)[0]

    file = exported(lowered(Ranks(), squares(0, 32)), Planner(target=IN_ARENA))
    assert room_of(file).bytes == 32 * 16
    assert snugfit.verify(file, target=IN_ARENA).ok
