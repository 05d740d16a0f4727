"""Every verb says what `estimate` says of RAM, and `strict` refuses what is unknown."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import snugfit
from snugfit import Bank, DoesNotFitError, Target
from snugfit.api.run_stock import StockRun
from snugfit.cli.app import app
from snugfit.footprint.methods import Certainty
from snugfit.footprint.strict import REMEDY
from snugfit.report.advice import refusal_text
from snugfit.report.diff import diff_text
from snugfit.report.diff_markdown import diff_markdown
from snugfit.report.estimate import estimate_text
from snugfit.report.figure import REFUSED, uncounted_text
from snugfit.report.inspect import inspection_text
from snugfit.report.plan import plan_text
from snugfit.report.run import run_text
from snugfit.report.turns import turns_text
from tests.footprint.programs import GPU, chain, delegated, method, pte, tensor

TESTS = Path(__file__).parents[1]
EXACT, ESTIMATED = TESTS / "versions/data/1.6.0/convolutions.pte", TESTS / "versions/data/1.6.0/xnnpack.pte"
ETHOS_U, LLAMA = TESTS / "footprint/data/ethos_u.pte", TESTS / "context/programs/llama_custom_static.pte"
PROGRAMS = {EXACT: "exact", ESTIMATED: "estimated", ETHOS_U: "unknown", LLAMA: "unknown"}
each_program = pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def require_honest(text, ram):
    assert (f">= {ram.bytes:,}" in text) == (ram.certainty is Certainty.UNKNOWN), text
    assert f"{ram.bytes:,}" in text and all(uncounted_text(item) in text for item in ram.uncounted), text
    assert "estimated" in text or ram.certainty is not Certainty.ESTIMATED, text


@each_program
@pytest.mark.parametrize("target", [None, Target((Bank("ram"),), weights="ram", pointer_bits=32)], ids=["bare", "bank"])
def test_every_verb_agrees_with_estimate(path, target):
    planned = snugfit.plan(path, target=target)
    old, new = (snugfit.estimate(each, target=target) for each in (path, planned.to_bytes()))
    inspected = snugfit.inspect(path, target=target, plans=False, budget="1GiB")
    compared = snugfit.diff(path, planned.to_bytes(), target=target)
    assert (old.ram.certainty, bool(old.ram.unknown)) == (PROGRAMS[path], PROGRAMS[path] == "unknown")
    assert (old.ram.bytes, old.ram.uncounted) == (old.ram_bytes, old.uncounted)
    assert old.ram.certainty is old.devices[0].ram_certainty
    assert old.ram == planned.ram_before == inspected.ram == inspected.advice.ram == compared.ram_before
    assert new.ram == planned.ram == compared.ram
    assert (planned.before.ram, planned.after.ram) == (old.ram_bytes, new.ram_bytes)
    for text in (estimate_text(old), inspection_text(inspected, 3)):
        require_honest(text, old.ram)
    for text in (plan_text(planned, None), diff_text(compared, 3), diff_markdown(compared, "a", "b", 3)):
        require_honest(text, new.ram)


@pytest.mark.parametrize("path", [EXACT, ESTIMATED, ETHOS_U], ids=lambda path: path.stem)
def test_a_refusal_and_its_advice_are_as_certain_as_estimate(path):
    ram = snugfit.estimate(path).ram
    with pytest.raises(DoesNotFitError) as caught:
        snugfit.plan(path, budget=64, advice=True)
    error, is_bound = caught.value, ram.certainty is Certainty.UNKNOWN
    assert error.advice.ram == ram and (error.ram.certainty, error.ram.unknown) == (ram.certainty, ram.unknown)
    assert {each.ram_certainty for each in (*error.advice.ways, error.advice.floor)} == {ram.certainty}
    assert (">= " in error.summary) == is_bound and all(item.what in str(error) for item in ram.unknown)
    text = refusal_text(error)
    require_honest(text, ram)
    for each in (error.advice.ways[0], error.advice.floor):
        assert (f">= {each.ram_bytes:,} B" in text) == is_bound


def test_several_programs_are_as_certain_as_the_least_certain():
    assert snugfit.estimate([EXACT, ESTIMATED]).ram.certainty == "estimated"
    result = snugfit.estimate([EXACT, ETHOS_U])
    assert [item.what for item in result.ram.unknown] == [f"{ETHOS_U}: {snugfit.estimate(ETHOS_U).uncounted[0].what}"]
    require_honest(turns_text(result), result.ram)


def test_run_predicts_what_estimate_does():
    result = snugfit.run(EXACT)
    assert result.ram == snugfit.estimate(EXACT).ram
    unknown = snugfit.estimate(ETHOS_U).ram
    measured = StockRun(unknown.bytes, 1, 1, "heap", 1, 1, 0.1, 0.1, 0.1)
    require_honest(run_text(replace(result, ram=unknown, stock=measured, devices=())), unknown)


@each_program
@pytest.mark.parametrize("limit", [{}, {"budget": "1GiB"}, {"target": Target((Bank("ram", size=1 << 30),))}], ids=str)
def test_strict_refuses_an_unknown_and_passes_an_estimate(path, limit):
    lenient, strict = (snugfit.estimate(path, strict=strict, **limit) for strict in (False, True))
    assert lenient.fits is (True if limit else None) and not lenient.strict_failures
    assert strict.strict_failures == lenient.ram.unknown
    assert strict.fits is (False if lenient.ram.unknown else lenient.fits)
    assert snugfit.estimate([path, EXACT], strict=True, **limit).fits is strict.fits


def test_strict_minds_only_the_devices_that_are_limited():
    values = [tensor(64, 0), tensor(64, 64), tensor(64, 0, mem_id=2, device=GPU)]
    on_host = pte(method(values, [("custom::op.out", 0, 1)], outputs=[1], arena_devices=((2, GPU),)))
    on_gpu = pte(delegated("CudaBackend", b"data", device=GPU))
    options = {"gpu_memory": "8GiB", "strict": True, "query_gpu": False}
    assert snugfit.estimate(on_host, **options).fits
    assert not snugfit.estimate(on_host, budget="1GiB", **options).fits
    assert [item.device for item in snugfit.estimate(on_gpu, **options).strict_failures] == [GPU]


def test_strict_says_both_what_is_over_and_what_is_unknown():
    only_unknown, both = (
        snugfit.estimate(ETHOS_U, budget=size, strict=True, advice=True) for size in ("1MiB", "12KiB")
    )
    assert not only_unknown.advice and "Does not fit" not in estimate_text(only_unknown)
    assert both.advice and all(words in estimate_text(both) for words in ("is over by", REFUSED, REMEDY))
    assert "Does not fit" not in turns_text(snugfit.estimate([ETHOS_U, EXACT], budget="1MiB", strict=True))


def test_strict_diff_minds_what_may_have_grown():
    known, unknown = pte(chain(4096, 4096)), pte(delegated("SomeBackend", b"data"))
    assert snugfit.diff(known, unknown, max_growth=0).within_limit
    assert snugfit.diff(known, unknown, max_growth=0, strict=True).within_limit is False
    assert snugfit.diff(unknown, known, max_growth="1MiB", strict=True).within_limit
    assert snugfit.diff(known, known, strict=True).within_limit is None


@pytest.mark.parametrize("verb", ["estimate", "plan", "diff"])
def test_strict_exits_with_1_and_writes_nothing(verb, tmp_path):
    arguments = {
        "estimate": ["--budget", "1MiB", "--header", tmp_path / "pools.h"],
        "plan": ["--budget", "1MiB", "-o", tmp_path / "out.pte", "--html", tmp_path / "out.html"],
        "diff": [ETHOS_U, "--max-growth", "0"],
    }[verb]
    refused = command(verb, ETHOS_U, *arguments, "--strict")
    assert refused.exit_code == 1 and not list(tmp_path.iterdir())
    assert all(words in refused.stdout for words in (REFUSED, "EthosUBackend", REMEDY))
    lenient = command(verb, ETHOS_U, *arguments, "--json")
    ram = json.loads(lenient.stdout)["ram"]
    assert (lenient.exit_code, ram["certainty"]) == (0, "unknown") and "EthosUBackend" in ram["unknown"][0]["what"]


def test_constant_methods_take_one_line():
    names = [each.name for each in snugfit.estimate(LLAMA).methods if each.name != "forward"]
    banks = Target((Bank("fast"), Bank("slow")))
    texts = [
        estimate_text(snugfit.estimate(LLAMA)),
        inspection_text(snugfit.inspect(LLAMA, plans=False), 10),
        diff_text(snugfit.diff(EXACT, LLAMA), 10),
    ]
    assert len(names) > 5 and all(text.count(f"{len(names)} constant methods") == 1 for text in texts)
    for text in (*texts, plan_text(snugfit.plan(LLAMA, target=banks), None)):
        assert sum(any(name in line for name in names) for line in text.splitlines()) <= 1, text
    assert {change.method for change in snugfit.diff(EXACT, LLAMA).pools} >= set(names)
