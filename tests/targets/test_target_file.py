"""Target files, as people type them."""

import codecs
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from snugfit import Bank, DeviceRule, InputError, Pin, Target, Xnnpack, load_target, target_file

FROZEN = Path(__file__).parent / "data" / "every_key_0_1.toml"
TEXT = FROZEN.read_text()
EXPECTED = Target(
    (
        Bank("dtcm", 131072, 64, 4, 0x20000000, ((0, 1024), (65536, 66560))),
        Bank("sram", mem_id=2),
        Bank("vram", 1048576, mem_id=3, device="cuda:1"),
    ),
    (
        Pin("input:0", "dtcm", 1024, method="forward"),
        Pin("output:1", not_in=("dtcm",)),
        Pin("state:layers.*.Cache", "sram"),
        Pin("value:12", "sram"),
        Pin("op:cadence::idma_copy", "dtcm", operand="arg:0", nth=(0, 2)),
    ),
    (DeviceRule("op:aten::mm", "cuda:1"),),
    pointer_bits=32,
    kernels="portable",
    method_allocator="sram",
    temp_allocator="dtcm",
    weights="sram",
    share_arenas=True,
    cpu="cortex-m55",
)


def edited(old, new):
    assert old in TEXT
    return TEXT.replace(old, new, 1).encode()


def test_a_file_of_the_first_release_still_means_the_same():
    assert load_target(FROZEN) == load_target(str(FROZEN)) == EXPECTED
    without = replace(EXPECTED, temp_allocator=None, has_temp_allocator=False)
    assert load_target(edited('temp_allocator = "dtcm"', "temp_allocator = false")) == without
    assert load_target(None) == Target()


def test_the_xnnpack_table():
    build = Xnnpack("method", weights_cache=False, threads=2, arch="x86-64", bank="dram")
    assert load_target(FROZEN.with_name("every_key_0_2.toml")) == Target((Bank("dram"),), xnnpack=build)
    phone = Xnnpack("global", weights_cache=True, threads=4, arch="arm64")
    for text in (b'xnnpack = "Android"', b'[XNNPACK]\npreset = "iOS"'):
        assert load_target(text).xnnpack == phone
    assert load_target(b'[xnnpack]\narch = "aarch64"\nweights-cache = True\nthreads = "4"').xnnpack == phone
    assert load_target(b'[xnnpack]\narch = "x86_64"').xnnpack == EXPECTED.xnnpack == Xnnpack.preset("wheel")
    assert Target(xnnpack="android").xnnpack == phone


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('preset = "andriod"', "xnnpack: preset must be one of wheel, android, ios"),
        ('workspace = "shared"', "workspace must be one of global, method, delegate"),
        ('arch = "riscv"', "arch must be one of x86-64, arm64"),
        ("threads = 0", "threads must be from 1"),
        ("weight_cache = true", "did you mean 'weights_cache'"),
        ('bank = "dram"', "unknown bank 'dram'"),
        ("pointer_bits = 32", "it belongs above"),
    ],
)
def test_a_wrong_xnnpack_key_is_named(line, message):
    with pytest.raises(InputError, match=message):
        load_target(f"[xnnpack]\n{line}".encode())


def test_the_frozen_key_for_scratch_is_read():
    assert load_target(FROZEN.with_name("every_key_0_2_firmware.toml")) == Target(scratch_in_arena=True)


def test_frozen_files_use_every_key():
    frozen = "".join(path.read_text() for path in FROZEN.parent.glob("every_key_*.toml"))
    written = set(re.findall(r"^\[*(\w+)", frozen, re.MULTILINE))
    assert written == {*target_file._TARGET, *target_file._BANK, *target_file._PIN, *target_file._XNNPACK}


AS_TYPED = {
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "utf-16": TEXT.encode("utf-16"),
    "cp1252": ("# Gr\u00f6\u00dfe\n" + TEXT).encode("cp1252"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "tabs": TEXT.replace(" = ", "\t=\t").replace("\n", " \n\t").encode(),
    "no-break spaces": TEXT.replace(" = ", "\u00a0=\u00a0").encode(),
    "curly quotes": re.sub(r'"([^"]*)"', "\u201c\\1\u201d", TEXT).encode(),
    "upper-case keys": re.sub(r"(?m)^\[*\w+", lambda key: key[0].upper(), TEXT).encode(),
    "one table in another case": edited('[[bank]]\nname = "sram"', '[[Bank]]\nname = "sram"'),
    "hyphens": edited("pointer_bits", "Pointer-Bits"),
    "flag": edited("true", "True"),
    "quoted flag": edited("true", '"TRUE"'),
    "library": edited('"portable"', '" Portable "'),
    "kind": edited('"input:0"', '"Input: 0"'),
    "operand": edited('"arg:0"', '"ARG:0"'),
    "device": edited('"cuda:1"', '"CUDA:1"'),
    "address as text": edited("0x2000_0000", '"0x20000000"'),
    "address": edited("0x2000_0000", "0X20000000"),
    "one name for a list": edited('["dtcm"]', '"dtcm"'),
}
SIZES = ['"128K"', '"128 kb"', '"0.125 MiB"', '"131,072"', '"131072 bytes"', "0x20000", "131_072", "128KiB", "128 K"]
AS_TYPED |= {size: edited('"128KiB"', size) for size in SIZES}


@pytest.mark.parametrize("variant", AS_TYPED)
def test_a_target_as_people_type_it_reads_like_a_clean_one(variant):
    assert load_target(AS_TYPED[variant]) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pointer_bits", "pointer_bit", "unknown key 'pointer_bit'; did you mean 'pointer_bits'?"),
        ("[[rule]]", "[[rules]]", "unknown key 'rules'; did you mean 'rule'?"),
        pytest.param(TEXT, "# to do", "it is empty", id="empty"),
        ("alignment", "alignement", "bank: entry 1: unknown key 'alignement'; did you mean 'alignment'?"),
        ('bank = "dtcm"', 'bank = "dtmc"', "pin 'input:0': unknown bank 'dtmc'; did you mean 'dtcm'?"),
        ('["dtcm"]', '["sarm"]', "unknown bank 'sarm'; did you mean 'sram'?"),
        ('weights = "sram"', 'weights = "vram"', "need a host bank"),
        ('"portable"', '"portabel"', "did you mean 'portable'?"),
        ('"input:0"', '"inputs:0"', "did you mean 'input:0'?"),
        ('"op:cadence::', '"cadence::', "did you mean 'op:cadence::idma_copy'?"),
        ("mem_id = 4", "kernels = 'stock'", "it belongs above the first [[table]]"),
        ("mem_id = 4", "mem_id = 2", "both have mem_id 2"),
        ('name = "sram"', 'name = "DTCM"', "two banks are named"),
        ("offset = 1024", "offset = 1000", "breaks the alignment of bank 'dtcm'"),
        ("offset = 1024", "offset = 0x2000_0400", "did you mean 0x400?"),
        ("[0, 1024]", "[1024, 512]", "must be [start, end] offsets within the bank"),
        ("alignment = 64", "alignment = 48", "not a power of two"),
        ('"128KiB"', '"1,5M"', "size: '1,5M' is not a size"),
        ('"128KiB"', "1.5", "size: 1.5 is not a size"),
        ('"128KiB"', "-1", "size: -1 is not a size"),
        ('"128KiB"', '"128KiB', "line 12"),
        ("alignment = 64", "alignment = 64\nAlignment = 32", "given twice"),
    ],
)
def test_a_mistake_is_named_with_what_is_near(old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_target(edited(old, new))


def test_a_damaged_file_gives_a_target_or_a_named_error():
    rng, tokens, outcomes = random.Random(0), re.findall(r"\w+|\s+|.", TEXT), set()
    strange = ["[]", "{}", "[[", "-1", "1e400", "nan", "9" * 5000, "1979-05-27", '""', "true", "\0", "\ud7ff", "[[0]]"]
    values = [at + 2 for at, token in enumerate(tokens) if token == "="]
    for _ in range(1500):
        mutant = list(tokens)
        for _ in range(rng.randint(1, 2)):
            if rng.random() < 0.5:
                mutant[rng.randrange(len(mutant))] = rng.choice(["", *strange, *rng.sample(tokens, 8)])
            else:
                at = rng.choice(values)
                mutant[at] = f"{rng.choice(strange)} #"
        try:
            outcomes.add(type(load_target("".join(mutant).encode())))
        except InputError as error:
            assert str(error).startswith("target: ")
            outcomes.add(InputError)
    assert outcomes == {Target, InputError}
