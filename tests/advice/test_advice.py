"""Each way forward is run as it is printed, and must reach the RAM that it promised."""

import json
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import snugfit
from snugfit.advice.cores import exported_for
from snugfit.cli.app import app
from snugfit.footprint.holders import find_holders
from snugfit.formats.reader import read_program
from tests.footprint.programs import HOSTILE, hostile, not_understood, pte, vela_stream
from tests.footprint.programs import snugfit as command
from tests.planner.test_limits import LLAMA, layers
from tests.report.test_xnnpack import widening
from tests.support import int8_layers
from tests.support.builder import Builder, Data, floats
from tests.support.int8_layers import Network, convolution
from tests.support.random_programs import random_program


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(program, name="my model.pte"):
        Path(name).write_bytes(program)
        return name

    return save


def followed(advice):
    """The ways by name and verdict, once each command has been seen to do what it says."""
    assert sum(holder.bytes for holder in advice.holders) == advice.ram_bytes
    for way in filter(None, (*advice.ways, advice.floor)):
        if way.command:
            done = CliRunner().invoke(app, [*shlex.split(way.command)[1:], "--json"])
            assert done.exit_code == 0, (way.command, done.exception)
            assert json.loads(done.stdout)["after"]["ram"] == way.ram_bytes
    if advice.floor:
        assert sum(holder.bytes for holder in advice.floor.holders) == advice.floor.ram_bytes
        assert all(advice.floor.ram_bytes <= way.ram_bytes for way in advice.ways if way.command)
    return [(way.name, way.fits) for way in advice.ways]


def perceptron(b=None):
    b = b or Builder()
    hidden = b.op("mm.out", b.input([256, 8]), b.constant(floats(8, 256)), out=[256, 256])
    return b.method(b.op("mm.out", b.op("relu.out", hidden), b.constant(floats(256, 8)), out=[256, 8]))


def one_perceptron():
    data = Data()
    return data.encode([perceptron(Builder(data=data))])


def int8_program(cpu="cortex-m55"):
    pytest.importorskip("executorch")
    net = Network(cpu)
    x = net.apply(convolution(3, 8), net.input(48, 48, 3, "float32"))
    return net.builder.build(net.dequantized(net.apply(convolution(8, 4, stride=(4, 4)), x)))


@pytest.mark.parametrize(
    ("budget", "ways"),
    [
        ("300KiB", [("plan", True)]),
        ("128KiB", [("plan", False), ("cuts", True)]),
        ("4KiB", [("plan", False), ("cuts", False), ("file-growth", False), ("export", None)]),
    ],
)
def test_the_ways_stop_at_the_first_that_costs_the_user_nothing(saved, budget, ways):
    advice = snugfit.estimate(saved(one_perceptron()), budget=budget, advice=True).advice
    assert followed(advice) == ways
    assert advice.floor is None if ways[-1][1] else advice.floor.ram_bytes > advice.limit_bytes


def test_a_program_that_fits_gets_none_and_python_gets_none_unasked(saved):
    assert snugfit.estimate(saved(one_perceptron()), budget="1MiB", advice=True).advice is None
    assert snugfit.estimate(one_perceptron(), budget=1).advice is None


@pytest.mark.parametrize("cpu", ["cortex-m55", "cortex-m4"])
def test_a_cortex_m_program_is_advised_for_the_core_that_it_was_exported_for(saved, cpu):
    advice = snugfit.estimate(saved(int8_program(cpu)), budget=12_000, advice=True).advice
    assert followed(advice)[-2:] == [("overlap", False), ("int8-io", True)]
    assert all(f"--cpu {cpu}" in way.command for way in advice.ways)
    assert f"{cpu} with 32-bit pointers" in advice.notes[0]


def test_the_highest_bound_that_fits_is_offered(saved):
    model = saved(layers(forward=1024))
    budget = snugfit.plan(model, max_shape="input:0=128x16").after.ram
    advice = snugfit.estimate(model, budget=budget, advice=True).advice
    assert followed(advice)[-1] == ("max-shape", True)
    assert advice.ways[-1].command.endswith("--max-shape input:0=128x16")


def test_the_longest_context_that_fits_is_offered(saved):
    model = saved(LLAMA.read_bytes())
    budget = snugfit.plan(model, context=6, smallest=True).after.ram + 64
    advice = snugfit.estimate(model, budget=budget, advice=True).advice
    assert ("context", True) in followed(advice)
    tokens = snugfit.plan(model, budget=budget, context="max").context_tokens
    assert f"--context {tokens}" in next(way.command for way in advice.ways if way.name == "context")


def test_methods_are_offered_one_set_of_arenas(saved):
    data = Data()
    model = saved(data.encode([perceptron(Builder(name, data=data)) for name in "abc"]))
    budget = snugfit.plan(model, smallest=True).after.ram * 3 // 4
    assert ("share-arenas", True) in followed(snugfit.estimate(model, budget=budget, advice=True).advice)


def test_a_larger_file_is_offered_where_the_cap_rules_out_cuts(saved):
    b = Builder()
    total = b.op("add.out", b.input([256, 1]), b.input([1, 512]), 1, out=[256, 512])
    model = saved(b.build(b.op("amax.out", total, [1], False, out=[256])))
    assert followed(snugfit.estimate(model, budget="128KiB", advice=True).advice)[-1] == ("file-growth", True)


def test_no_growth_of_the_file_gets_below_the_floor():
    model = Path(__file__).parents[2] / "examples" / "classifier.pte"
    floor = snugfit.estimate(model, budget=1, advice=True).advice.floor
    assert floor.ram_bytes <= snugfit.plan(model, smallest=True, max_file_growth="1GiB").after.ram


def test_plan_offers_to_lift_what_the_user_forbade(saved):
    with pytest.raises(snugfit.DoesNotFitError) as caught:
        snugfit.plan(saved(one_perceptron()), "out.pte", budget="128KiB", offsets_only=True, advice=True)
    assert not Path("out.pte").exists()
    assert followed(caught.value.advice) == [("plan", False), ("restrictions", True)]
    assert caught.value.advice.ways[-1].command == "snugfit plan 'my model.pte' -o out.pte --budget 131072"


@pytest.mark.parametrize(("size", "fits"), [("96KiB", True), ("2KiB", False)])
def test_commands_work_with_banks_too(saved, size, fits):
    board = saved(f'[[bank]]\nname = "a"\nsize = "{size}"\n[[bank]]\nname = "b"\nsize = "{size}"\n'.encode(), "b.toml")
    advice = snugfit.estimate(saved(one_perceptron()), target=board, advice=True).advice
    assert followed(advice)[:2] == [("plan", False), ("cuts", fits)]
    assert "--ignore-bank-sizes" in advice.ways[0].command and " -o " not in advice.ways[0].command


def test_what_banks_hold_besides_ram_counts_toward_the_excess(saved):
    model, board = saved(one_perceptron()), 'weights = "a"\n[[bank]]\nname = "a"\nsize = {}\n'
    floor = snugfit.estimate(model, target=saved(board.format(4096).encode(), "b.toml"), advice=True).advice.floor
    assert floor.excess >= floor.ram_bytes + snugfit.inspect(model).weight_bytes - 4096


def test_a_bank_that_no_plan_suits_is_named(saved):
    board = saved(b'[[bank]]\nname = "large"\nsize = "1MiB"\n[[bank]]\nname = "tiny"\nsize = 64\n', "b.toml")
    advice = snugfit.estimate(saved(one_perceptron()), target=board, advice=True).advice
    assert advice.floor and "Even at the floor, tiny is too small" in advice.notes[-1]


def test_banks_keep_their_sizes_where_only_the_budget_is_missed(saved):
    board = '[[bank]]\nname = "a"\nsize = "256KiB"\nreserved = [[64, "256KiB"]]\n[[bank]]\nname = "b"\nsize = "1MiB"\n'
    model, board = saved(one_perceptron()), saved(board.encode(), "b.toml")
    advice = snugfit.estimate(model, target=board, budget="128KiB", advice=True).advice
    assert followed(advice) == [("plan", False), ("cuts", True)]
    assert advice.ways[0].ram_bytes == snugfit.plan(model, target=board).after.ram


def test_a_way_that_a_restriction_forbids_comes_after_lifting_it(saved):
    with pytest.raises(snugfit.DoesNotFitError) as caught:
        snugfit.plan(saved(int8_program()), cpu="cortex-m55", budget=12_000, offsets_only=True, advice=True)
    assert followed(caught.value.advice)[-1] == ("int8-io", True)


def test_a_core_is_recognized_although_a_call_has_scratch_to_spare(monkeypatch):
    needed = int8_layers.scratch_bytes
    extra = iter([64])
    monkeypatch.setattr(int8_layers, "scratch_bytes", lambda *args: needed(*args) + next(extra, 0))
    assert exported_for(read_program(int8_program("cortex-m55"))) == "cortex-m55"


@pytest.mark.parametrize("cpu", [None, "cortex-m55"])
def test_no_floor_is_claimed_where_cuts_need_an_extra_that_is_missing(saved, cpu):
    without = "import sys; sys.modules.update(executorch=None, cmsis_nn=None); import snugfit.__main__"
    words = ["estimate", saved(int8_program()), "--budget", "4KiB", "--json", *["--cpu", cpu] * bool(cpu)]
    advice = json.loads(subprocess.run([sys.executable, "-c", without, *words], capture_output=True).stdout)["advice"]
    assert not advice["floor"] and "extra" in advice["notes"][-1]
    assert [way["name"] for way in advice["ways"]][-1] == "int8-io"


def test_an_npus_scratch_is_offered_a_place_in_the_arena(saved):
    b = Builder()
    sums = b.op("sum.IntList_out", b.input([256, 16]), [0], False, None, out=[16])
    stream = vela_stream(cmd_data=b"COP1", scratch_size=struct.pack("<I", 8192))
    model = saved(b.build(*b.delegate("EthosUBackend", [sums], [[16]], blob=stream)))
    budget = snugfit.plan(model, scratch_in_arena=True, smallest=True).after.ram
    advice = snugfit.estimate(model, budget=budget, advice=True).advice
    assert ("scratch-in-arena", True) in followed(advice)


def test_below_the_packed_weights_only_an_export_helps(saved):
    model = saved(widening(256))
    packed = snugfit.estimate(model).devices[0].delegate_parts.packed_weights
    advice = snugfit.estimate(model, budget=packed - 1, advice=True).advice
    assert followed(advice)[-1] == ("export", None)
    assert advice.floor.ram_bytes > packed


def test_inspect_shows_the_ways_without_a_limit(saved):
    assert followed(snugfit.inspect(saved(one_perceptron()), advice=True).advice) == [("plan", None), ("cuts", None)]
    fitting = snugfit.inspect("my model.pte", budget="1MiB", advice=True)
    assert fitting.fits and not fitting.advice.ways and fitting.advice.holders


def test_inspect_still_shows_the_tensors_when_a_pin_matches_none():
    target = snugfit.Target(banks=(snugfit.Bank("a", 1),), pins=(snugfit.Pin("output:9", bank="a"),))
    found = snugfit.inspect(one_perceptron(), target=target, advice=True)
    assert found.methods and found.fits is False and "matches nothing" in found.advice.notes[0]


@pytest.mark.parametrize("share_arenas", [False, True])
def test_the_holders_of_any_program_add_up_and_are_few(share_arenas):
    target = snugfit.Target(share_arenas=share_arenas)
    programs = [random_program(seed)[0] for seed in range(40)]
    for program in (*programs, widening(), LLAMA.read_bytes(), pte(not_understood())):
        holders = find_holders(read_program(program), target)
        assert sum(each.bytes for each in holders) == snugfit.estimate(program, target=target).ram_bytes
        assert min(each.bytes for each in holders) > 0 and len(holders) <= 14


def test_bytes_that_a_result_shares_with_its_operand_count_once():
    planned = snugfit.plan(int8_program(), cpu="cortex-m55", overlap=True)
    holders = find_holders(read_program(planned.to_bytes()), snugfit.Target(pointer_bits=32))
    assert sum(each.bytes for each in holders) == planned.after.ram
    assert min(each.bytes for each in holders) > 0


@pytest.mark.parametrize("verb", ["estimate", "plan", "inspect"])
def test_each_verb_prints_it_in_short_lines(tmp_path, verb):
    (model := tmp_path / "m.pte").write_bytes(one_perceptron())
    done = command(verb, model, "--budget", "4KiB")
    assert done.returncode == (verb != "inspect")
    assert all(words in done.stdout for words in ("What holds the RAM", "Ways forward", "The floor is"))
    assert max(len(line) for line in (done.stdout + done.stderr).splitlines() if "snugfit plan" not in line) <= 120
    as_json = CliRunner().invoke(app, [verb, str(model), "--budget", "4KiB", "--json"]).stdout
    assert json.loads(as_json)["advice"]["floor"]["ram_bytes"] > 4096


def test_names_from_the_file_stay_text(tmp_path):
    (model := tmp_path / "m.pte").write_bytes(pte(hostile()))
    done = command("estimate", model, "--budget", "1")
    assert "What holds the RAM" in done.stdout and "\x1b" not in done.stdout and HOSTILE not in done.stdout
