"""The example targets, each on the kind of program that it is for. test_cadence.py has dsp.toml."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import snugfit
from tests.support.builder import Builder, floats
from tests.support.programs import method_of
from tests.support.stock import bits, plan_and_compare, run_stock
from tests.targets.boards import assert_pins_hold, assert_within_banks
from tests.targets.test_banks import TURNS, program, shares

EXAMPLES = Path(__file__).parents[2] / "examples" / "targets"


def network():
    b = Builder()
    hidden = b.op("relu.out", b.op("mm.out", b.input([128, 128]), b.constant(floats(128, 128))))
    return b.build(b.op("flip.out", hidden, [0]))


def command(*words):
    return subprocess.run([sys.executable, "-m", "snugfit", *map(str, words)], capture_output=True, text=True)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_every_example_loads(path):
    assert snugfit.load_target(path).banks


def test_the_microcontroller_from_the_command_line(tmp_path):
    board, model, fitted = EXAMPLES / "microcontroller.toml", tmp_path / "model.pte", tmp_path / "fitted.pte"
    model.write_bytes(network())
    refused = command("verify", model, "--target", board)
    assert refused.returncode == 1 and "pin 'input:0' is not met" in refused.stdout
    planned = command("plan", model, "-o", fitted, "--target", board, "--json")
    assert json.loads(planned.stdout)["banks"][0]["traffic"] == 4 * 128 * 128 * 4  # every use of the hidden layer
    assert command("verify", fitted, "--against", model, "--target", board).returncode == 0
    assert_pins_hold(fitted.read_bytes(), snugfit.load_target(board))
    assert_within_banks(fitted.read_bytes(), snugfit.load_target(board))
    calls = [(torch.from_numpy(floats(128, 128)),)]
    assert bits(run_stock(fitted.read_bytes(), calls)) == bits(run_stock(network(), calls))


def test_several_methods():
    result = plan_and_compare(program(shares, shares), TURNS, target=EXAMPLES / "several_methods.toml")
    assert result.after.arenas == sum(method_of(result, "a").arena_sizes)


def test_the_gpu():
    result = snugfit.plan(network(), target=EXAMPLES / "gpu.toml")
    assert [(arena.bank, str(arena.device)) for arena in result.arenas if arena.after] == [
        ("host", "cpu"),
        ("vram", "cuda:0"),
    ]
