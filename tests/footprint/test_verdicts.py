"""estimate agrees with verify, warns of hazards, and writes a header that is safe to declare arrays from."""

import re
from dataclasses import replace

import pytest

import snugfit
from snugfit import Bank, Pin, Target
from snugfit.footprint.hazards import DEVICE_INPUT, STATE_RESET, find_hazards
from snugfit.formats.reader import read_program
from snugfit.report.estimate import estimate_text
from snugfit.report.header import c_header
from tests.footprint.programs import GPU, chain, delegated, pte, write
from tests.footprint.programs import snugfit as command
from tests.support.builder import Builder, Data, floats

BEYOND_ITS_ARENA = replace(chain(64, 64), arena_sizes=(0, 100))


@pytest.mark.parametrize(
    ("method", "target"),
    [
        (BEYOND_ITS_ARENA, Target()),
        (chain(64, 64), Target(banks=(Bank("ram"),), pins=(Pin("input:0", bank="ram", offset=256),))),
        (chain(64, 64), Target(banks=(Bank("ram", alignment=128),))),
    ],
)
def test_what_verify_rejects_does_not_fit(method, target):
    result, errors = snugfit.estimate(pte(method), target=target), snugfit.verify(pte(method), target=target).errors
    assert errors and (result.fits, result.rejections) == (False, errors)
    assert errors[0].message in estimate_text(result, "")


def test_a_rejected_file_gets_no_header_and_no_yes(tmp_path):
    model = write(tmp_path / "model.pte", BEYOND_ITS_ARENA)
    for options in (["--header", tmp_path / "pools.h"], ["--budget", "1MiB"]):
        done = command("estimate", model, *options)
        assert done.returncode == 1 and "Does not fit" in done.stdout and "snugfit plan" not in done.stdout
    assert not (tmp_path / "pools.h").exists()
    assert not snugfit.estimate(model).verified


@pytest.mark.parametrize("reserved", [[(4096, 8192)], [(256, 1024), (4096, 8192)], [(144, 160), (400, 512)], []])
def test_the_declared_array_ends_with_the_last_pool(reserved):
    target = Target(banks=(Bank("ram", size=8192, reserved=tuple(reserved)),))
    macros = dict(re.findall(r"SNUGFIT_(\w+) +(\d+)u", c_header(snugfit.estimate(pte(chain(64, 64)), target=target))))
    end = int(macros["BANK_RAM_METHOD_ALLOCATOR_OFFSET"]) + int(macros["METHOD_ALLOCATOR_BYTES"])
    assert int(macros["BANK_RAM_REQUIRED_BYTES"]) == end < 4096


def test_an_input_in_a_gpu_arena_is_warned_of():
    program = delegated("SomeBackend", b"data", device=GPU)
    [hazard] = find_hazards(program)
    assert hazard.kind == DEVICE_INPUT and "set_input" in hazard.message
    assert str(hazard) in snugfit.estimate(pte(program), query_gpu=False).warnings
    assert not find_hazards(delegated("SomeBackend", b"data"))


def with_state(*names, **state):
    data, methods = Data(), []
    for name in names:
        b = Builder(name, data=data)
        x, total = b.input([4]), b.state([4], at=0, **state)
        b.assign(total, b.op("add.out", x, total, 1))
        methods.append(b.method(b.op("relu.out", total)))
    return data.encode(methods)


@pytest.mark.parametrize("state", [{"arena": 2}, {"name": "total"}], ids=["shared arena", "one name and offset"])
def test_initialised_shared_state_is_warned_of(state):
    program = with_state("first", "second", initial=floats(4), **state)
    hazards = find_hazards(read_program(program))
    assert [(hazard.kind, hazard.method) for hazard in hazards] == [(STATE_RESET, "first"), (STATE_RESET, "second")]
    assert str(hazards[0]) in snugfit.estimate(program).warnings
    assert not find_hazards(read_program(with_state("first", "second", **state)))
    assert not find_hazards(read_program(with_state("only", initial=floats(4), **state)))


def test_a_pin_for_another_program_is_a_warning_and_the_others_still_count():
    pins = (Pin("state:other", bank="ram"), Pin("input:0", bank="ram", offset=256))
    targets = (Target((Bank("ram", 4096),), pins[:count]) for count in (1, 2))
    fitting, failing = (snugfit.estimate(pte(chain(64, 64)), target=target) for target in targets)
    assert (fitting.fits, failing.fits) == (True, False)
    assert "matches nothing" in fitting.warnings[0]
