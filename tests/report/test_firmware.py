"""What reports, JSON and headers tell a firmware: overlaps, scales, scratch in an arena, and the board's options."""

import json
import shutil
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import snugfit
from snugfit.api.board import board_of
from snugfit.cli.app import app
from snugfit.planner.result import FastBank
from snugfit.report.header import c_header
from snugfit.report.plan import plan_text
from tests.footprint.programs import chain, pte
from tests.report.test_header import LANGUAGES, STRICT, compile_with, macros
from tests.support.builder import CHANNELS_LAST, Builder
from tests.verifier.int8_calls import image
from tests.verifier.test_cortex_m import (
    AVERAGE,
    CONV,
    M4,
    M55,
    MAX,
    POINTWISE,
    _without_scratch_sizes,  # noqa: F401
    slid,
)

ETHOS_U = Path(__file__).parents[1] / "footprint/data/ethos_u.pte"
ON_HELIUM, ON_DSP, ON_BOTH, ON_NONE = slid(POINTWISE, 64), slid(AVERAGE, 144), slid(MAX, 160), slid(CONV, 16)
BUILDS = {
    "-mcpu=cortex-m55": "Helium",
    "-mcpu=cortex-m55+nomve": "DSP",
    "-mcpu=cortex-m55 -mfloat-abi=soft": "DSP",
    "-mcpu=cortex-m55 -DARM_MATH_AUTOVECTORIZE": None,
    "-mcpu=cortex-m4": "DSP",
    "-mcpu=cortex-m4 -DARM_MATH_MVEI": None,
    "-mcpu=cortex-m33+nodsp": None,
    "-mcpu=cortex-m0": None,
}


def run(*words):
    """In this process, where an error is raised and not printed."""
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def with_float_ends(scale=0.1):
    b = Builder()
    x = b.input([1, 16, 8, 8], order=CHANNELS_LAST)
    x = b.op("cortex_m::quantize_per_tensor.out", x, scale, -7, -127, 127, 1, dtype="int8")
    x = MAX.emit(b, x, image(b, 8, 8, 16, None))
    return b.build(b.op("cortex_m::dequantize_per_tensor.out", x, 2.0, 3, -128, 127, 1, dtype="float32"))


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.pte").write_bytes(with_float_ends())
    return "model.pte"


@pytest.mark.parametrize(
    ("program", "cpu", "kinds"),
    [
        (ON_HELIUM, M55, ("Helium",)),
        (ON_DSP, None, ("DSP",)),
        (ON_BOTH, M4, ("DSP",)),
        (ON_BOTH, None, ("Helium", "DSP")),
    ],
    ids=["helium", "found out", "as asked", "either"],
)
def test_the_header_compiles_only_for_cores_that_the_overlaps_suit(program, cpu, kinds):
    result = snugfit.estimate(program, cpu=cpu, budget="1MiB")
    assert (result.fits, result.overlaps.calls, result.overlaps.cores) == (True, 1, kinds)
    if not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("arm-none-eabi-gcc is not installed")
    for flags, kind in BUILDS.items():
        command = ["arm-none-eabi-gcc", *STRICT, "-mfloat-abi=softfp", *flags.split(), "-xc", "-fsyntax-only", "-"]
        done = subprocess.run(command, input=c_header(result), capture_output=True, text=True, check=False)
        is_refused = kind not in kinds
        assert (bool(done.returncode), "planned with --overlap" in done.stderr) == (is_refused, is_refused), flags


@pytest.mark.parametrize(("program", "cpu"), [(ON_HELIUM, M4), (ON_BOTH, "cortex-m0"), (ON_NONE, None)], ids="abc")
def test_overlaps_that_do_not_suit_get_no_header(model, program, cpu):
    Path(model).write_bytes(program)
    done = run("estimate", model, "--header", "pools.h", *(["--cpu", cpu] if cpu else []))
    assert done.exit_code == 1 and "Its overlaps are not safe here" in done.stdout and not Path("pools.h").exists()
    with pytest.raises(snugfit.InputError, match="no header"):
        c_header(snugfit.estimate(program, cpu=cpu))


def test_a_bare_estimate_warns_of_overlaps_that_suit_no_core():
    assert "not known to be safe on any core" in snugfit.estimate(ON_NONE).warnings[0]


def test_programs_for_different_cores_cannot_take_turns():
    assert snugfit.estimate([ON_HELIUM, ON_BOTH], budget="1MiB").fits
    result = snugfit.estimate([ON_HELIUM, ON_DSP])
    assert result.fits is False and "program 1 needs Helium, program 2 needs DSP" in result.problems[0]


def test_plan_and_estimate_say_the_same_of_a_file(model):
    options = ["-o", "out.pte", "--cpu", "m55", "--overlap", "--int8-io"]
    text = run("plan", model, *options, "--header", "plan.h", "--operators", "plan.txt").stdout
    planned = json.loads(run("plan", model, *options, "--json").stdout)
    files = ["--header", "estimate.h", "--operators", "estimate.txt"]
    estimated = json.loads(run("estimate", "out.pte", "--cpu", "m55", *files, "--json").stdout)
    inspected = json.loads(run("inspect", "out.pte", "--json", "--cpu", "m55").stdout)

    assert Path("plan.h").read_text() == Path("estimate.h").read_text() and "#error" in Path("plan.h").read_text()
    assert Path("plan.txt").read_text() == Path("estimate.txt").read_text() == "cortex_m::quantized_max_pool2d.out\n"
    assert planned["interface_changed"] and planned["after"]["ram"] == estimated["ram_bytes"]
    assert planned["overlaps"]["cores"] == ["Helium"] and "CMSIS-NN" in planned["overlaps"]["tried_with"]
    assert [(each["scale"], each["zero_point"]) for each in planned["quantized_io"]] == [(0.1, -7), (2.0, 3)]
    assert all(planned[field] == estimated[field] == inspected[field] for field in ("overlaps", "quantized_io"))
    for report in (text, run("estimate", "out.pte").stdout, run("inspect", "out.pte").stdout):
        assert "The interface changed" in report and "Helium" in report and planned["overlaps"]["tried_with"] in report
        assert "input:0 int8 1x16x8x8, channels last 0.1 -7 -127 to 127" in " ".join(report.split())


@pytest.mark.parametrize("scale", [0.1, 1.0, 1e-9])
def test_c_reads_the_scale_as_the_kernel_did(tmp_path, scale):
    planned = snugfit.plan(with_float_ends(scale), int8_io=True).to_bytes()
    source = """
        #include <stdio.h>
        int main(void) {
            float numbers[] = {SNUGFIT_METHOD_FORWARD_INPUT_0_SCALE, 1-SNUGFIT_METHOD_FORWARD_INPUT_0_ZERO_POINT,
                SNUGFIT_METHOD_FORWARD_INPUT_0_QUANT_MIN, SNUGFIT_METHOD_FORWARD_OUTPUT_0_SCALE};
            return fwrite(numbers, sizeof numbers, 1, stdout) != 1;
        }
    """
    compile_with(tmp_path, LANGUAGES[0], c_header(snugfit.estimate(planned)), source)
    printed = subprocess.run([tmp_path / "out"], capture_output=True, check=True).stdout
    assert printed == struct.pack("4f", scale, 8, -127, 2)


def test_options_that_find_nothing_to_do_say_so():
    result = snugfit.plan(pte(chain(64, 64)), cpu=M55, overlap=True, int8_io=True)
    text = plan_text(result, None)
    assert "--int8-io changed nothing" in text and "--overlap laid no result" in text and "interface" not in text
    assert (result.interface_changed, result.quantized_io, result.overlaps, result.warnings) == (False, (), None, ())
    assert "#error" not in c_header(snugfit.estimate(result.to_bytes(), cpu=M55))


def test_planning_again_keeps_the_scales_and_changes_no_interface():
    first = snugfit.plan(with_float_ends(), int8_io=True)
    second = snugfit.plan(first.to_bytes(), int8_io=True)
    assert second.quantized_io == first.quantized_io and not second.interface_changed


def test_diff_names_a_scale_that_changed():
    old, new = (snugfit.plan(with_float_ends(scale), int8_io=True).to_bytes() for scale in (0.25, 0.5))
    [change] = snugfit.diff(old, new).interface
    assert change.startswith("input:0 of forward: from int8 with scale 0.25 ") and "to int8 with scale 0.5 " in change
    assert len(snugfit.diff(with_float_ends(), new).interface) == 2


def test_the_plan_that_is_advised_keeps_the_overlaps(model):
    Path(model).write_bytes(ON_HELIUM)
    commands = [line for line in run("estimate", model, "--budget", 100).stdout.splitlines() if "snugfit plan" in line]
    assert commands and all(f"--cpu {M55}" in command and "--overlap" in command for command in commands)


def test_scratch_without_a_temp_allocator_is_said_to_come_from_the_heap():
    assert "7,184 bytes of scratch come from the heap" in snugfit.estimate(ETHOS_U, temp_allocator=False).warnings[0]


def test_overlap_for_a_core_whose_loops_are_unknown_is_a_warning():
    result = snugfit.plan(with_float_ends(), cpu="cortex-m0+", overlap=True)
    assert result.overlaps is None and "not known on cortex-m0plus" in result.warnings[0]


def test_the_header_gives_the_place_of_scratch_in_the_arena():
    options = {"cpu": M55, "scratch_in_arena": True}
    planned = snugfit.plan(ETHOS_U, **options)
    result, room = snugfit.estimate(planned.to_bytes(), **options), planned.scratch_room
    assert result.scratch_room == room and f"at offset {room.offset:,} of arena 1" in plan_text(planned, None)
    defined = macros(c_header(result))
    found = [defined[f"SNUGFIT_TEMP_ALLOCATOR_{name}"] for name in ("IS_IN_ARENA", "MEM_ID", "OFFSET", "BYTES")]
    assert found == ["1", "1", f"{room.offset}u", "7184u"] and defined["SNUGFIT_SCRATCH_BYTES"] == "0u"

    both = snugfit.estimate([planned.to_bytes(), ETHOS_U], **options)
    assert both.temp_allocator_bytes == 7184 and "ethos_u.pte: the temp allocator cannot lie" in both.warnings[0]
    assert snugfit.estimate([planned.to_bytes()] * 2, **options).temp_allocator_bytes == 0
    defined = macros(c_header(both))
    assert [defined[f"SNUGFIT_PROGRAM_{n}_TEMP_ALLOCATOR_IS_IN_ARENA"] for n in (1, "ETHOS_U")] == ["1", "0"]


def test_the_report_offers_to_fill_the_fast_bank():
    hint = FastBank("dtcm", 0.03, 0.03, share_with_cuts=0.84, added_instructions=12)
    text = plan_text(replace(snugfit.plan(pte(chain(64, 64))), fast_bank=hint), None)
    assert "dtcm gets 3% of the traffic" in text and "84%: give --fill-fast-bank" in text


@pytest.mark.parametrize(
    "words",
    [
        ["--header", "pools.h"],
        ["-o", "out.pte", "--header", "out.pte"],
        ["-o", "out.pte", "--header", "model.pte"],
        ["-o", "out.pte", "--header", "missing/pools.h"],
        ["-o", "out.pte", "--header", "pools.h", "--operators", "pools.h"],
        ["-o", "out.pte", "--header", "pools.h", "--header-prefix", "9"],
        ["-o", "out.pte", "--overlap"],
        ["-o", "out.pte", "--cpu", "cortex-m56"],
        ["-o", "out.pte", "--no-temp-allocator", "--scratch-in-arena"],
    ],
    ids=" ".join,
)
def test_plan_writes_nothing_after_wrong_usage(model, words):
    with pytest.raises(snugfit.InputError):
        run("plan", model, *words)
    assert [path.name for path in Path().iterdir()] == [model] and Path(model).read_bytes() == with_float_ends()


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        (None, {}, (None, 64, True)),
        (None, {"cpu": "M55"}, (M55, 32, True)),
        (None, {"cpu": M4, "pointer_bits": 64, "temp_allocator": False}, (M4, 64, False)),
        (b'cpu = "cortex-m4"', {}, (M4, 64, True)),
        (b'cpu = "cortex-m4"', {"cpu": M55}, (M55, 32, True)),
        (b"pointer_bits = 64", {"cpu": M55}, (M55, 64, True)),
        (b"pointer_bits = 64\ntemp_allocator = false", {"pointer_bits": 32}, (None, 32, False)),
        (
            b'temp_allocator = "a"\nscratch_in_arena = true\n[[bank]]\nname = "a"',
            {"temp_allocator": False},
            (None, 64, False),
        ),
    ],
)
def test_an_option_overrides_only_its_own_key_of_a_target(file, options, expected):
    board = board_of(file, **options)
    assert (board.cpu, board.pointer_bits, board.has_temp_allocator) == expected
