"""--max-shape and --context, through every verb."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import snugfit
from snugfit.cli.app import app
from snugfit.footprint.limits import InputBound, LimitChange
from snugfit.planner.planner import Planner
from snugfit.report.diff import diff_text
from snugfit.report.estimate import estimate_text
from snugfit.report.header import c_header
from snugfit.report.inspect import inspection_text
from snugfit.report.plan import plan_text
from snugfit.report.verify import verify_text
from tests.support.builder import Builder, Data, floats
from tests.support.programs import method_of

LLAMA = Path(__file__).parents[1] / "context/programs/llama_custom_static.pte"  # its context is 24
LOWER = "input:0=8x16"


def layer(b, rows=64):
    x = b.input([rows, 16], dynamic=True)
    hidden = b.op("mm.out", x, b.constant(floats(16, 32)), out=[rows, 32])
    return b.method(b.op("mm.out", b.op("relu.out", hidden), b.constant(floats(32, 4)), out=[rows, 4]))


def layers(**rows):
    data = Data()
    return data.encode([layer(Builder(name, data=data), count) for name, count in rows.items()])


MODEL = layers(forward=64)


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def test_a_lower_bound_needs_what_an_export_at_that_size_does():
    result = snugfit.plan(MODEL, max_shape=LOWER)
    assert (result.before.ram, result.after.ram) == (
        snugfit.estimate(MODEL).ram_bytes,
        snugfit.plan(layers(forward=8)).after.ram,
    )
    assert result.limits == (LimitChange("forward", "input:0", (64, 16), (8, 16)),)
    saved = {saving.name: saving.bytes for saving in result.savings}
    assert saved["max-shape"] == 56 * 64 * 4 and sum(saved.values()) == result.before.ram - result.after.ram
    assert len(result.maps[0].instructions) == 3 and len(result.maps[0].values) == len(method_of(MODEL).values)
    proof = snugfit.verify(result.to_bytes(), against=MODEL)
    assert proof.ok and proof.narrowed
    assert all("accepts less than the original" in text for text in (plan_text(result, None), verify_text(proof)))
    assert "input:0 of forward: from 64x16 to 8x16" in diff_text(snugfit.diff(MODEL, result.to_bytes()), 10)
    assert "INPUT_0_MAX_SHAPE {8u, 16u}" in " ".join(c_header(snugfit.estimate(result.to_bytes())).split())


def test_no_limit_is_lowered_unasked_or_by_its_own_value():
    plain, same = snugfit.plan(MODEL), snugfit.plan(MODEL, max_shape={"input:0": (64, 16)})
    assert same.to_bytes() == plain.to_bytes() and not (same.limits or same.narrowed or plain.narrowed)


def test_a_bound_is_for_all_methods_unless_one_is_named():
    program = layers(prefill=64, decode=16)
    assert [limit.method for limit in snugfit.plan(program, max_shape=LOWER).limits] == ["prefill", "decode"]
    assert [limit.method for limit in snugfit.plan(program, max_shape="prefill:input:0=32x16").limits] == ["prefill"]
    with pytest.raises(snugfit.InputError, match="name one method"):
        snugfit.plan(program, max_shape="input:0=32x16")


def test_the_fallbacks_stay_narrowed(monkeypatch):
    bounds = []

    def fail(self, file):
        bounds.append(snugfit.estimate(file.read()))

    monkeypatch.setattr(Planner, "_proof", fail)
    with pytest.raises(snugfit.ProofError):
        snugfit.plan(MODEL, max_shape=LOWER)
    assert len(bounds) > 1 and {each.input_bounds for each in bounds} == {(InputBound("forward", 0, (8, 16)),)}
    assert all(each.methods[0].arenas[0].bytes <= 8 * 64 * 4 for each in bounds)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_shape": "input:0=65x16"}, "cannot be raised"),
        ({"max_shape": "input:0=8"}, "each of its dims"),
        ({"max_shape": "input:0=0x16"}, "at least 1"),
        ({"max_shape": "input:0=8x8"}, "dim 1"),
        ({"max_shape": "input:1=8x16"}, "forward:input:0=64x16"),
        ({"max_shape": "foward:input:0=8x16"}, "did you mean 'forward'"),
        ({"max_shape": "8x16"}, "write it like"),
        ({"max_shape": {"input:0": 8}}, "write it like"),
        ({"max_shape": [LOWER, "input:0=9x16"]}, "two bounds"),
        ({"context": "longest"}, "number of tokens"),
        ({"context": 0}, "number of tokens"),
        ({"context": "max"}, "give --budget"),
        ({"context": 8}, "cache"),
        ({"context": "max", "budget": "1MiB"}, "cache"),
    ],
)
@pytest.mark.parametrize("verb", [snugfit.plan, snugfit.estimate])
def test_wrong_usage_says_why(verb, options, words):
    with pytest.raises(snugfit.SnugfitError, match=words) as caught:
        verb(MODEL, **options)
    assert caught.value.exit_code == 2


def test_a_what_if_prints_the_command_that_gets_there(tmp_path):
    model = tmp_path / "my model.pte"
    model.write_bytes(MODEL)
    what_if = json.loads(command("estimate", model, "--max-shape", LOWER, "--json").stdout)
    text = command("estimate", model, "--max-shape", LOWER).stdout
    refused = command("estimate", model, "--max-shape", LOWER, "--header", tmp_path / "pools.h")
    assert what_if["what_if"] and text.startswith("What if") and isinstance(refused.exception, snugfit.InputError)
    assert list(tmp_path.iterdir()) == [model]
    planned = json.loads(command(*shlex.split(text.splitlines()[-1])[1:], "--json").stdout)
    assert (planned["after"]["ram"], planned["limits"]) == (what_if["ram_bytes"], what_if["limits"])


def test_inspect_gives_what_plan_reaches_at_lower_limits():
    for program in (MODEL, LLAMA):
        inspection = snugfit.inspect(program)
        costs = inspection.limits.costs
        assert snugfit.inspect(program, plans=False).limits == replace(inspection.limits, costs=())
        assert len(costs) == 4 and f"{costs[-1].ram_bytes:,}" in inspection_text(inspection, 1)
        for cost in costs[::3]:
            assert snugfit.plan(program, max_shape=cost.max_shape, context=cost.context).after.ram == cost.ram_bytes
    assert snugfit.inspect(MODEL).limits.inputs[0].dims == (0,)
    assert (inspection.limits.context_tokens, inspection.limits.cache_bytes_per_token) == (24, 2 * 2 * 8 * 4)


@pytest.mark.parametrize("limit", ["budget", "bank"])
def test_the_longest_context_fits_and_one_token_more_does_not(limit):
    size = snugfit.plan(LLAMA, context=11).after.ram + 8
    room = {"budget": size} if limit == "budget" else {"target": snugfit.Target((snugfit.Bank("sram", size),))}
    result = snugfit.plan(LLAMA, context="max", **room)
    assert result.after.ram <= size and LimitChange(None, "context", (24,), (result.context_tokens,)) in result.limits
    assert sum(saving.bytes for saving in result.savings) == result.before.ram - result.after.ram
    with pytest.raises(snugfit.DoesNotFitError, match="--context max"):
        snugfit.plan(LLAMA, context=result.context_tokens + 1, **room)
    what_if = snugfit.estimate(LLAMA, context="max", **room)
    assert (what_if.fits, what_if.context_tokens, what_if.ram_bytes) == (True, result.context_tokens, result.after.ram)
    assert result.limits[0] in snugfit.diff(LLAMA, result.to_bytes()).limits
    assert f"CONTEXT_TOKENS {result.context_tokens}u" in " ".join(
        c_header(snugfit.estimate(result.to_bytes(), verify=True)).split()
    )


def test_the_longest_context_at_both_ends():
    whole = snugfit.plan(LLAMA, context="max", budget="1MiB")
    assert (whole.context_tokens, whole.limits, whole.narrowed) == (24, (), ())
    with pytest.raises(snugfit.DoesNotFitError, match="even with the shortest context") as caught:
        snugfit.plan(LLAMA, context="max", budget=100)
    what_if = snugfit.estimate(LLAMA, context="max", budget=100)
    assert (what_if.fits, what_if.ram_bytes) == (False, caught.value.smallest_ram)


def with_caches(arena):
    data, methods = Data(), []
    for name in ("prefill", "decode"):
        b = Builder(name, data=data)
        cache = b.state([256], name="cache", arena=arena, at=0)
        b.assign(cache, total := b.op("add.out", cache, b.input([256]), 1))
        methods.append(b.method(total))
    return data.encode(methods)


def test_a_cache_that_each_method_holds_is_named_with_the_option_that_shares_it():
    apart = with_caches(arena=1)
    estimate, inspection, planned = snugfit.estimate(apart), snugfit.inspect(apart), snugfit.plan(apart)
    for result in (estimate, inspection, planned):
        [state] = result.duplicated_state
        assert state == replace(state, methods=("prefill", "decode"), names=("cache",), bytes=1024, extra_bytes=1024)
    texts = estimate_text(estimate, None), inspection_text(inspection, 1), plan_text(planned, None)
    assert all("share_mutable_buffers=True" in text and "1,024 B" in text for text in texts)
    assert not snugfit.estimate(with_caches(arena=2)).duplicated_state
    assert not snugfit.estimate(apart, share_arenas=True).duplicated_state
