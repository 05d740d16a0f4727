"""Each wrong file is built by hand, so the tests do not need a fault in the planner."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import snugfit
from snugfit.api.check import Subject, run_check
from snugfit.check import checker
from snugfit.cli.app import app
from snugfit.errors import CheckError
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.planner.planner import Planner
from snugfit.report.plan import plan_text
from snugfit.report.verify import verify_text
from tests.planner.test_control_flow import FAULTY, draws, export, module_of
from tests.support.builder import CHANNELS_LAST, Builder, Data, floats
from tests.support.programs import method_of, with_instructions
from tests.support.random_programs import random_program, seeds

pytestmark = pytest.mark.usefixtures("runtime")
FIXTURES = Path(__file__).parents[1] / "versions/data/1.1.0"


def check(original, planned, *, exact=True):
    old, new = (Subject(Span.of(file), read_program(file), []) for file in (original, planned))
    return run_check(old, new, [], target=snugfit.Target(), exact=exact, corrected=False)


def unary(operator="sin.out", shape=(4, 4), dtype="float32", **fields):
    b = Builder()
    return b.build(b.op(operator, b.input(shape, dtype, **fields)))


def scaled(factor):
    b = Builder()
    return b.build(b.op("mul.Scalar_out", b.input([8]), factor))


def lookup(table):
    b = Builder()
    return b.build(b.op("embedding.out", b.constant(table), b.input([32], "int64"), -1, False, False, out=[32, 2]))


def accumulator(b, *, keeps=True, **fields):
    x = b.input([4], at=0)
    total = b.state([4], **fields)
    result = b.op("add.out", total, x, 1, at=16)
    if keeps:
        b.assign(total, result)
    return b.method(result)


def beside_helper(state_at):
    data = Data()
    helper = Builder("helper", data=data)
    result = helper.op("exp.out", helper.input([16], at=0), at=64)
    return data.encode([accumulator(Builder("step", data=data), at=state_at), helper.method(result)])


@pytest.mark.parametrize("name", ["control_flow", "convolutions", "dynamic", "external", "state", "xnnpack"])
def test_exported_programs_pass(name):
    result = snugfit.plan(FIXTURES / f"{name}.pte", check=True)
    assert result.check.status == "passed"
    assert "Checked on the stock runtime" in plan_text(result, None)


def test_weights_may_be_bytes():
    program, data = ((FIXTURES / f"external.{kind}").read_bytes() for kind in ("pte", "ptd"))
    assert snugfit.plan(program, data=data, check=True).check.status == "passed"
    assert snugfit.plan(program, check=True).check.status == "not-checked"


@pytest.mark.parametrize(
    "fields",
    [
        {"shape": (1, 3, 4, 5), "order": CHANNELS_LAST},
        {"shape": ()},
        {"shape": (0, 3)},
        {"dtype": "bfloat16"},
        {"dtype": "float16"},
        {"planned": False},
    ],
    ids=str,
)
def test_kinds_of_input(fields):
    assert check(unary(**fields), unary(**fields)).status == "passed"
    assert (check(unary(**fields), unary("cos.out", **fields)).status == "failed") == (fields.get("shape") != (0, 3))


def test_one_bit_counts_only_when_the_plan_is_exact():
    assert check(scaled(1.0), scaled(1.000001)).status == "failed"
    assert check(scaled(1.0), scaled(1.000001), exact=False).tolerance == 1e-4
    assert check(scaled(1.0), scaled(1.000001), exact=False).status == "passed"
    assert check(scaled(1.0), scaled(1.01), exact=False).status == "failed"


def test_lost_state_shows_in_the_second_call():
    kept, lost = (Data().encode([accumulator(Builder(), keeps=keeps, at=32)]) for keeps in (True, False))
    difference = check(kept, lost).difference
    assert (difference.method, difference.call, difference.output) == ("forward", 2, 0)


@pytest.mark.parametrize("rows", [1, 2, 12, 300])
def test_indices_are_as_varied_as_the_original_allows(rows):
    table = floats(rows, 2)
    changed = table.copy()
    changed[min(rows - 1, 5) :] += 1
    assert check(lookup(table), lookup(table)).unchecked == ()
    assert check(lookup(table), lookup(changed)).status == "failed"


def test_booleans_reach_both_answers_of_any():
    def program(operator):
        b = Builder()
        return b.build(b.op("any.all_out", b.op(operator, b.input([4, 500], "bool"), *extra[operator]), out=[]))

    extra = {"logical_not.out": (), "clone.out": (None,)}
    assert check(program("logical_not.out"), program("clone.out")).status == "failed"


def test_a_size_that_was_fixed_at_the_bound_shows():
    def program(*, fixed):
        b = Builder()
        x = b.input([8], dynamic=True)
        return b.build(b.op("mul.Scalar_out", x, 8 if fixed else b.prim("sym_size.int", x, 0)))

    assert check(program(fixed=False), program(fixed=True)).difference.call == 2


def test_state_overwritten_in_shared_arenas():
    safe, overwritten = beside_helper(128), beside_helper(32)
    assert check(safe, safe).unchecked == ()
    assert check(safe, overwritten).difference.shared_arenas
    result = check(overwritten, safe)
    assert result.status == "passed"
    assert "helper overwrites the state of step" in result.unchecked[0]


def test_state_shared_by_name_and_offset_must_stay_shared():
    def program(*offsets):
        data = Data()
        builders = Builder("prefill", data=data), Builder("decode", data=data)
        return data.encode([accumulator(b, name="cache", at=at) for b, at in zip(builders, offsets, strict=True)])

    assert check(program(32, 32), program(64, 64)).unchecked == ()
    assert check(program(32, 32), program(32, 64)).difference.shared_arenas


def test_a_random_output_is_left_out_and_the_others_are_not():
    def program(operator):
        b = Builder()
        return b.build(b.op("rand.out", [4], out=[4]), b.op(operator, b.input([4])))

    result = check(program("sin.out"), program("sin.out"))
    assert (result.status, result.unchecked) == ("passed", ("forward, output 0: it varies from run to run",))
    assert check(program("sin.out"), program("cos.out")).difference.output == 1


def test_quantized_and_llama_kernels_are_there():
    b = Builder()
    x, position = b.input([1, 1, 2, 4]), b.scalar_input(0)
    cache = b.state([1, 4, 2, 4])
    b.op("llama::update_cache.out", x, cache, position, out=[1])
    out = b.op("quantized_decomposed::quantize_per_tensor.out", cache, 0.1, 0, -128, 127, 1, dtype="int8")
    program = b.build(out)
    assert check(program, program).status == "passed"


def test_a_repair_is_no_difference():
    program = export(module_of(next(iter(FAULTY.values()))[0]), draws(4, 4)[0])
    result = snugfit.plan(program, check=True)
    assert result.repairs
    assert result.check.status == "passed"
    assert "the repair itself" in result.check.unchecked[0]
    assert snugfit.verify(result.to_bytes(), against=program, check=True).ok


@pytest.mark.parametrize("seed", seeds(10))
def test_random_programs_raise_no_alarm(seed):
    assert snugfit.plan(random_program(seed)[0], check=True).check.status == "passed"


def test_a_missing_kernel_or_backend_is_named():
    b = Builder()
    delegated = b.build(*b.delegate("NoSuchBackend", [b.input([4])], [[4]]))
    for program, name in ((unary("vendor::magic.out"), "vendor::magic"), (delegated, "NoSuchBackend")):
        result = snugfit.plan(program, check=True)
        assert result.check.status == "not-checked"
        assert name in plan_text(result, None).partition("Not checked on the stock runtime")[2]


def test_a_planned_file_that_does_not_load_aborts_or_hangs(monkeypatch):
    assert "does not load" in check(unary(), unary("vendor::magic.out")).difference.message
    b = Builder()
    b.emit("sin.out", b.input([4, 4]), 1, 1)
    assert "fails where the original runs" in check(unary(), b.build(b.inputs[0])).difference.message

    b = Builder()
    never = b.literal(False)
    program = b.build(b.op("sin.out", b.input([512, 512])))
    endless = with_instructions(program, [*method_of(program).chains[0].instructions, p.JumpFalse(int(never), 0)])
    monkeypatch.setattr(checker, "_LEAST_SECONDS", 2.0)
    monkeypatch.setattr(checker, "_SLOWDOWN", 0)
    assert "no answer" in check(program, endless).difference.message


def test_given_inputs(tmp_path):
    table = floats(1000, 2)
    changed = table.copy()
    changed[999] += 1
    np.savez(tmp_path / "in.npz", np.full(32, 999))
    for inputs in (tmp_path / "in.npz", [np.full(32, 999)], [[np.full(32, 0)], ("forward", tmp_path / "in.npz")]):
        result = snugfit.verify(lookup(changed), against=lookup(table), check=True, inputs=inputs)
        assert (result.ok, result.check.status) == (False, "failed")
        assert "on the stock runtime, forward, call" in verify_text(result)
    refused = snugfit.plan(lookup(table), check=True, inputs=[np.full(32, 1000)]).check
    assert refused.status == "not-checked"
    assert "fails on the inputs given" in refused.unchecked[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": [floats(4, 4)]}, "only used by --check"),
        ({"check": True, "inputs": []}, "takes 1 inputs, not 0"),
        ({"check": True, "inputs": [floats(4, 5)]}, r"is float32\[4, 4\], not float32\[4, 5\]"),
        ({"check": True, "inputs": [np.zeros((4, 4))]}, "not float64"),
        ({"check": True, "inputs": [("froward", [floats(4, 4)])]}, "did you mean 'forward'"),
        ({"check": True, "inputs": floats(4, 4)}, "a list of arrays"),
    ],
)
def test_bad_usage(options, message):
    with pytest.raises(snugfit.InputError, match=message):
        snugfit.plan(unary(), **options)
    with pytest.raises(snugfit.InputError, match=message):
        snugfit.verify(unary(), against=unary(), **options)


def test_there_must_be_an_original():
    with pytest.raises(snugfit.InputError, match="--against"):
        snugfit.verify(unary(), check=True)


def test_a_difference_writes_nothing(tmp_path, monkeypatch):
    planned = Planner.run
    monkeypatch.setattr(Planner, "run", lambda self: replace(planned(self), _file=Span.of(unary("cos.out"))))
    monkeypatch.chdir(tmp_path)
    Path("model.pte").write_bytes(unary())
    np.savez("in.npz", floats(4, 4))
    words = "plan model.pte -o out.pte --map map.json --html page.html --check --inputs forward=in.npz --json"
    done = CliRunner().invoke(app, words.split())
    assert isinstance(done.exception, CheckError)
    assert done.exception.exit_code == 1
    assert "forward, call 1, output 0" in str(done.exception)
    assert json.loads(done.stdout)["check"]["status"] == "failed"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npz", "model.pte"]


@pytest.mark.parametrize(
    ("package", "reason"),
    [
        ("raise ModuleNotFoundError(name='executorch')", "'executorch' extra"),
        ("import os; os._exit(3)", "does not start"),
    ],
)
def test_without_a_runtime_it_says_so_and_never_imports_torch(tmp_path, package, reason):
    (tmp_path / "executorch.py").write_text(package)
    (tmp_path / "model.pte").write_bytes(unary())
    script = (
        "import sys, snugfit; check = snugfit.plan('model.pte', 'out.pte', check=True).check;"
        "assert 'torch' not in sys.modules; print(check.status, *check.unchecked)"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
    assert printed.startswith("not-checked")
    assert reason in printed
    assert (tmp_path / "out.pte").exists()


def test_the_verdict_names_what_rounds():
    sentence = "Bits may differ, since aten::mm.out and aten::bmm.out may round a piece differently from the whole."
    fields = {"bit_exact": False, "rounding": ("aten::mm.out", "aten::bmm.out")}
    assert sentence in plan_text(replace(snugfit.plan(unary()), **fields), None)
    assert sentence in verify_text(replace(snugfit.verify(unary(), against=unary()), **fields))
