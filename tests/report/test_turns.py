"""Several programs that take turns in the same pools."""

import json
import random
import subprocess
from itertools import combinations
from pathlib import Path

import pytest

import snugfit
from snugfit import Bank, Pin, Target
from snugfit.report.header import c_header
from snugfit.report.turns import turns_text
from tests.footprint.programs import HOSTILE, chain, hostile, not_understood, pte, stateful, write
from tests.report.test_firmware import ETHOS_U, run
from tests.report.test_header import LANGUAGES, compile_with, macros

SMALL, LARGE, STATEFUL = pte(chain(128, 100)), pte(chain(1024, 1024, 952)), pte(stateful())


def test_arenas_and_scratch_are_shared_and_method_allocators_are_not():
    programs = [SMALL, ETHOS_U, LARGE, ETHOS_U]
    result = snugfit.estimate(programs, pointer_bits=32)
    alone = [snugfit.estimate(program, pointer_bits=32) for program in programs]
    assert [turn.estimate for turn in result.programs] == alone
    allocators = [each.devices[0].method_allocator_bytes for each in alone]
    loaded = sum(size + -size % 8 for size in allocators)
    assert {pool.kind: pool.bytes for pool in result.shared} == {
        "arena": 8640,
        "method_allocator": loaded,
        "scratch": 7184,
    }
    assert (result.ram_bytes, result.ram_bytes_reloading) == (8640 + 7184 + loaded, 8640 + 7184 + max(allocators))
    assert result.select_ops_list.split(",") == sorted({op.name for each in alone for op in each.operators})
    assert len({turn.name for turn in result.programs}) == 4


@pytest.mark.parametrize("program", [LARGE, STATEFUL, ETHOS_U, pte(chain(64, 50, name="a"), chain(64, 20))], ids="abcd")
def test_a_list_of_one_needs_what_that_program_does(program):
    target = Target((Bank("sram", reserved=((20_000, 20_100),)),))
    one, listed = snugfit.estimate(program, target=target), snugfit.estimate([program], target=target)
    assert (listed.ram_bytes, listed.pools, listed.fits) == (one.ram_bytes, one.pools, True)


@pytest.mark.parametrize("keeper", [STATEFUL, pte(not_understood())], ids=["state", "not understood"])
def test_state_is_never_shared(keeper):
    result = snugfit.estimate([keeper, LARGE, keeper, SMALL])
    size = result.programs[0].arenas[0].bytes
    places = [(turn.arenas[0].offset, turn.arenas[0].private) for turn in result.programs]
    assert places == [(3008, True), (0, False), (3008 + size, True), (0, False)]
    assert result.shared[0].bytes == 3008 + 2 * size and "keep state there" in turns_text(result)


@pytest.mark.parametrize("seed", range(12))
def test_nothing_that_must_last_is_overlaid_in_a_bank(seed):
    rng = random.Random(seed)

    def method(name):
        return stateful(name) if rng.random() < 0.3 else chain(64, rng.randint(1, 128), name=name)

    programs = [pte(*map(method, "ab"[: rng.randint(1, 2)])) for _ in range(rng.randint(2, 5))]
    start, alignment = rng.randint(192, 700), rng.choice([16, 64])
    reserved = (start, start + rng.randint(1, 300))
    result = snugfit.estimate(programs, target=Target((Bank("sram", alignment=alignment, reserved=(reserved,)),)))
    places = [(turn, place) for turn in result.programs for place in turn.arenas]
    assert result.fits and all(place.offset % alignment == 0 for _, place in places)

    def meet(*ranges):
        return max(low for low, _ in ranges) < min(high for _, high in ranges)

    def span(place):
        return place.offset, place.offset + place.bytes

    def has_state(turn):
        return any(arena.state_bytes for each in turn.estimate.methods for arena in each.arenas)

    for (one, a), (other, b) in combinations(places, 2):
        assert not (meet(span(a), span(b)) and (one is other or has_state(one) or has_state(other)))
    [allocator] = ((s.offset, s.offset + s.size) for s in result.banks[0].slots if s.kind == "method_allocator")
    assert not meet(allocator, reserved)
    assert not any(meet(span(place), taken) for _, place in places for taken in (reserved, allocator))
    assert result.banks[0].extent >= max(allocator[1], *(span(place)[1] for _, place in places))


def test_an_arena_that_a_pin_holds_to_the_start_of_its_bank_cannot_move():
    target = Target((Bank("sram"),), (Pin("input:0", "sram", 0),))
    assert snugfit.estimate([SMALL, LARGE], target=target).fits
    result = snugfit.estimate([SMALL, STATEFUL], target=target)
    assert result.fits is False and "program 2 keeps state" in result.problems[0]


@pytest.mark.parametrize("limit", [lambda size: {"budget": size}, lambda size: {"target": Target((Bank("a", size),))}])
def test_programs_that_each_fit_may_not_fit_together(limit):
    programs = [pte(chain(1024, 1024)), SMALL]
    needed = snugfit.estimate(programs).ram_bytes
    assert snugfit.estimate(programs, **limit(needed)).fits
    result = snugfit.estimate(programs, **limit(needed - 1))
    assert result.fits is False and result.pools[0].excess == 1 and "Each fits alone" in turns_text(result)


@pytest.mark.parametrize("language", LANGUAGES)
def test_names_that_collide_each_get_their_macros(tmp_path, monkeypatch, language):
    monkeypatch.chdir(tmp_path)
    names = ["a/model.pte", "b/model.pte", "model-2.pte", "model_method_forward.pte", HOSTILE.replace("/", "")]
    for count, name in enumerate(names, 1):
        Path(name).parent.mkdir(exist_ok=True)
        write(Path(name), hostile() if count == len(names) else chain(16 * count, 16))
    result = snugfit.estimate(names)
    defined = macros(c_header(result))
    sizes = [
        defined[f"SNUGFIT_PROGRAM_{stem}_ARENA_1_BYTES"] for stem in ("MODEL_METHOD_FORWARD", "MODEL_2_METHOD_FORWARD")
    ]
    assert sizes == ["32u", "48u"] and all(line.isprintable() for line in turns_text(result).split("\n"))
    of_programs = (name.replace("_METHOD_COUNT", "_NAME") for name in defined if name.endswith("_METHOD_COUNT"))
    prints = "".join(f"fwrite({name}, 1, sizeof {name}, stdout);\n" for name in of_programs)
    compile_with(tmp_path, language, c_header(result), f"#include <stdio.h>\nint main(void) {{\n{prints}return 0; }}\n")
    printed = subprocess.run([tmp_path / "out"], capture_output=True, check=True).stdout
    assert printed.decode(errors="surrogateescape").split("\0")[:-1] == names


def test_the_command_writes_one_header_only_if_they_fit(tmp_path):
    models, header = (
        [write(tmp_path / "wake.pte", chain(64, 64)), write(tmp_path / "rnn.pte", stateful())],
        tmp_path / "h",
    )
    done = run("estimate", *models, "--header", header, "--budget", 400)
    assert done.exit_code == 1 and "budget is over" in done.stdout and not header.exists()
    result = json.loads(run("estimate", *models, "--header", header, "--json").stdout)
    defined = macros(header.read_text())
    assert defined["SNUGFIT_RAM_BYTES"] == f"{result['ram_bytes']}u" and defined["SNUGFIT_ARENA_1_BYTES"] == "320u"
    offsets = [defined[f"SNUGFIT_PROGRAM_{name}_METHOD_FORWARD_ARENA_1_OFFSET"] for name in ("WAKE", "RNN")]
    assert offsets == ["0u", "128u"]
    with pytest.raises(snugfit.InputError, match="input files"):
        run("estimate", *models, "--header", models[1])


@pytest.mark.parametrize(
    ("programs", "options", "message"),
    [
        ([], {}, "empty"),
        ([SMALL, SMALL], {"context": 8}, "one program"),
        ([SMALL, SMALL], {"gpu_memory": "1GiB"}, "one program"),
        ([SMALL, __file__], {}, "^[^:]*test_turns.py: [^/]*$"),
        ([SMALL, b"text"], {}, "^program 2: "),
    ],
    ids=["none", "what-if", "gpu", "not a program", "bytes"],
)
def test_wrong_usage_is_named(programs, options, message):
    with pytest.raises(snugfit.InputError, match=message):
        snugfit.estimate(programs, **options)
