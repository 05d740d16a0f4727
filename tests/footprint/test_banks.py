import random

from snugfit.api.estimate import estimate
from snugfit.footprint.banks import bank_usage
from snugfit.footprint.method_allocator import method_allocator_bytes
from snugfit.footprint.ram import measure_ram
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.target import Bank, Target
from tests.footprint.programs import GPU, chain, delegated, method, pte, tensor, vela_stream

ONE = p.Program((chain(512, 512, start=1024),))  # an arena of 2048 whose first half is unused
ALLOCATOR = method_allocator_bytes(ONE.methods[0])


def only_bank(program, **fields):
    [usage] = bank_usage(program, Target((Bank("sram", **fields),)))
    return usage


def test_a_bank_fits_to_the_byte():
    assert only_bank(ONE, size=2048 + ALLOCATOR).fits
    short = only_bank(ONE, size=2048 + ALLOCATOR - 1)
    assert (short.required, short.available, short.excess) == (2048 + ALLOCATOR, 2047 + ALLOCATOR, 1)
    assert only_bank(ONE).fits


def test_each_pool_is_charged_to_the_bank_that_the_target_names():
    program = delegated("EthosUBackend", stream := vela_stream(scratch_size=(4096).to_bytes(4, "little")))
    banks = tuple(Bank(name) for name in ("tcm", "sram", "ddr", "last"))
    allocator = method_allocator_bytes(program.methods[0])

    def charges(**names):
        return [
            (u.arenas, u.method_allocator, u.scratch, u.weights) for u in bank_usage(program, Target(banks, **names))
        ]

    assert charges() == [(128, 0, 0, 0), (0, 0, 0, 0), (0, 0, 0, 0), (0, allocator, 4096, 0)]
    assert charges(method_allocator="tcm", temp_allocator="SRAM", weights="ddr") == [
        (128, allocator, 0, 0),
        (0, 0, 4096, 0),
        (0, 0, 0, len(stream)),
        (0, 0, 0, 0),
    ]


def test_only_the_reserved_bytes_above_the_arena_are_charged():
    assert only_bank(ONE, reserved=((0, 1024),)).required == 2048 + ALLOCATOR
    assert only_bank(ONE, size=8192, reserved=((0, 16), (8000, 8100), (8050, 8192))).required == 2048 + ALLOCATOR + 192


def test_free_bytes_that_are_not_in_one_piece_do_not_fit():
    split = 2048 + ALLOCATOR // 16 * 8
    assert not only_bank(ONE, size=2048 + ALLOCATOR + 64, reserved=((split, split + 8),)).fits


def test_a_tensor_in_a_reserved_range_is_a_problem():
    usage = only_bank(ONE, reserved=((1000, 1025),))
    assert not usage.fits and "reserved range [1000, 1025]" in usage.problem
    assert estimate(pte(ONE), target=Target((Bank("sram", reserved=((1000, 1025),)),))).fits is False


def test_arenas_of_several_methods_follow_each_other_aligned_or_share():
    program = p.Program((chain(50, 50, name="a"), chain(20, 20, name="b")))
    bank = Bank("sram", alignment=64)
    for target, expected in [(Target((bank,)), 128 + 40), (Target((bank,), share_arenas=True), 100)]:
        [usage] = bank_usage(program, target)
        assert usage.arenas == expected == sum(measure_ram(program, target).arenas.values())


def test_an_arena_without_a_bank_is_reported():
    values = [tensor(16, 0), tensor(32, 0, mem_id=2, device=GPU), tensor(48, 0, mem_id=3)]
    program = p.Program((method(values, [], arena_devices=((2, GPU),)),))
    usages = bank_usage(program, Target((Bank("a"), Bank("b"))))
    assert [(u.name, u.arenas, u.excess) for u in usages] == [
        ("a", 16, 0),
        ("b", 0, 0),
        ("arena 2", 32, 32),
        ("arena 3", 48, 48),
    ]
    assert "bank 'b' is on cpu" in usages[2].problem and "no bank has mem_id 3" in usages[3].problem
    assert bank_usage(program, Target()) == ()


def test_whatever_fits_has_a_real_layout():
    rng = random.Random(0)
    fitted = 0
    for _ in range(300):
        start, size = rng.randrange(0, 256, 16), rng.randrange(1500, 4000)
        methods = [chain(rng.randrange(1, 200), 16, name=str(n), start=start) for n in range(rng.randint(1, 3))]
        lows = [rng.randrange(size - 100) for _ in range(rng.randint(0, 3))]
        reserved = tuple((low, low + rng.randint(1, 100)) for low in lows)
        program = p.Program(tuple(methods), (Span.of(bytes(100)),), named_data=(("key", 0),))
        bank = Bank("sram", size, 32, reserved=reserved)
        [usage] = bank_usage(program, Target((bank,), pointer_bits=32, weights="sram"))
        parts = (usage.arenas, usage.method_allocator, usage.scratch, usage.weights, usage.reserved, usage.padding)
        assert sum(parts) == usage.required and min(parts) >= 0
        if not usage.fits:
            continue
        fitted += 1
        used = [at for slot in usage.slots for at in range(slot.offset or start, slot.offset + slot.size)]
        assert len(usage.slots) == len(methods) + 2 and len(set(used)) == len(used) and max(used) < size
        assert not set(used) & {at for low, high in reserved for at in range(low, high)}
        assert all(slot.offset % (32 if slot.methods else 8) == 0 for slot in usage.slots)
    assert 50 < fitted < 290
