"""Ethos-U data that cannot stay in flash is RAM, in every verb."""

import re
import struct

import pytest

import snugfit
from snugfit import Bank, Target
from snugfit.formats.blob import Span
from snugfit.report.estimate import estimate_text
from snugfit.report.header import c_header
from tests.footprint.programs import delegated, pte, vela_stream

SCRATCH = 96
NETWORK = vela_stream(cmd_data=b"COP1", weight_data=bytes(4000), scratch_size=struct.pack("<I", SCRATCH))
EARLY = vela_stream(cmd_data=b"COP1", scratch_data=bytes(50_000))


def compiled(flags, *streams, backend="EthosUBackend", **fields):
    return delegated(backend, *streams, specs=(("compile_flags", flags.encode()),), **fields)


SRAM_ONLY = pte(compiled("--memory-mode=Sram_Only", NETWORK))


@pytest.mark.parametrize(
    ("flags", "resident"),
    [
        ("--accelerator-config=ethos-u55-128 --memory-mode=Sram_Only", len(NETWORK)),
        ("--memory-mode Sram_Only", len(NETWORK)),
        ("--memory-mode=Shared_Sram --memory-mode=Sram_Only", len(NETWORK)),
        ("--accelerator-config=ethos-u85-256", len(NETWORK)),
        ("--accelerator-config=ethos-u85-256 --memory-mode=Shared_Sram", 0),
        ("--accelerator-config=ethos-u85-256 --memory-mode=Dedicated_Sram_384KB", 0),
        ("--accelerator-config=ethos-u55-128", 0),
    ],
)
def test_the_memory_mode_says_where_the_network_lies(flags, resident):
    host = snugfit.estimate(pte(compiled(flags, NETWORK))).devices[0]
    assert host.resident_bytes == resident
    assert host.ram_bytes == host.arena_bytes + host.method_allocator_bytes + SCRATCH + resident


@pytest.mark.parametrize("backend", ["ArmBackend", "EthosUBackend"])
def test_scratch_inside_the_data_adds_up_and_takes_no_temp_allocator(backend):
    result = snugfit.estimate(pte(compiled("", EARLY, EARLY, backend=backend)), budget=100_000)
    assert (result.devices[0].resident_bytes, result.devices[0].scratch_bytes) == (2 * len(EARLY), 0)
    assert result.fits is False
    assert "delegate data in RAM" in estimate_text(result, "")


def test_blocks_in_named_data_are_counted_or_named():
    stream = bytearray(vela_stream(weight_data=b"k" * 64, scratch_size=bytes(4)))
    stream[32 + 20] = 1
    program = compiled("--memory-mode=Sram_Only", bytes(stream))
    assert any(".ptd" in item.what for item in snugfit.estimate(pte(program)).uncounted)
    whole = type(program)(program.methods, (*program.segments, Span.of(bytes(1600))), named_data=(("k" * 64, 1),))
    assert snugfit.estimate(pte(whole)).devices[0].resident_bytes == len(stream) + 1600


def test_a_custom_mode_is_named_as_not_counted():
    result = snugfit.estimate(pte(compiled("--memory-mode=Ours", NETWORK)))
    assert any("custom memory mode" in item.what for item in result.uncounted)


def test_every_verb_counts_it():
    ram, in_flash = snugfit.estimate(SRAM_ONLY).ram_bytes, pte(compiled("--memory-mode=Shared_Sram", NETWORK))
    assert snugfit.inspect(SRAM_ONLY).ram_bytes == snugfit.plan(SRAM_ONLY).before.ram == ram
    assert snugfit.diff(in_flash, SRAM_ONLY).totals[0].growth == len(NETWORK)
    small = Target(banks=(Bank("sram", size=len(NETWORK)),))
    assert snugfit.verify(in_flash, target=small).ok and not snugfit.verify(SRAM_ONLY, target=small).ok
    for limit in ({"target": small}, {"budget": len(NETWORK)}):
        with pytest.raises(snugfit.DoesNotFitError):
            snugfit.plan(SRAM_ONLY, **limit)


def test_it_has_a_place_beside_the_scratch_and_is_counted_once_with_loaded_weights():
    banks = (Bank("sram"), Bank("dram"))
    result = snugfit.estimate(SRAM_ONLY, target=Target(banks=banks, temp_allocator="sram"))
    assert [bank.resident for bank in result.banks] == [len(NETWORK), 0]
    macros = dict(re.findall(r"SNUGFIT_(\w+) +(\d+)u", c_header(result)))
    assert (int(macros["RESIDENT_BYTES"]), int(macros["BANK_SRAM_RESIDENT_OFFSET"])) == (len(NETWORK), 128 + SCRATCH)
    loaded = snugfit.estimate(SRAM_ONLY, target=Target(banks=banks, temp_allocator="sram", weights="sram"))
    assert loaded.banks[0].required == result.banks[0].required
