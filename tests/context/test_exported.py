"""Each exported form of a KV cache, shortened and judged by the stock runtime."""

from functools import cache
from pathlib import Path

import executorch
import pytest
import torch
from executorch.runtime import Runtime

import snugfit
from snugfit.errors import InputError, UnsupportedError
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.narrowing.bounds import lower_bounds
from snugfit.narrowing.context import find_context, follow_token_bound, metadata, shorten_context
from tests.support.stock import bits, run_stock

FOLDER = Path(__file__).parent / "programs"
FORMS = sorted(path.stem for path in FOLDER.glob("*.pte") if path.stem != "llama_ring")
TOKENS = 10


@pytest.fixture(scope="module", autouse=True)
def language_model_kernels():
    """Importing the modules that register them would import the exporter too."""
    Runtime.get()
    for pattern in ("kernels/quantized/*quantized_ops_aot_lib.*", "extension/llm/custom_ops/*custom_ops_aot_lib.*"):
        for folder in executorch.__path__:
            for library in Path(folder).glob(pattern):
                torch.ops.load_library(library)


@cache
def original(name):
    return (FOLDER / f"{name}.pte").read_bytes()


@cache
def shortened(name):
    program, change = shorten_context(read_program(original(name)), TOKENS)
    return encode_program(program).read(), change


def is_dynamic(name):
    return "static" not in name and name != "hf_buffers"


def call(name, start, count=1):
    positions = torch.arange(start, start + (count if name.startswith("hf") else 1))
    return torch.arange(start, start + count)[None] * 7 % 24, positions


def calls(name):
    if not is_dynamic(name):
        return [call(name, start) for start in range(TOKENS)]
    return [call(name, start, count) for start, count in ((0, 4), (4, 1), (5, 4), (9, 1), (0, TOKENS), (8, 2))]


def require_same_logits(name, program, *, exact):
    expected, found = run_stock(original(name), calls(name)), run_stock(program, calls(name))
    assert all(logits.isfinite().all() for (logits,) in expected)
    if exact:
        assert bits(found) == bits(expected)
    else:
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)


def require_errors_past_the_end(name, program):
    outside = [(TOKENS, 1), (TOKENS + 5, 1), (-1, 1), (-3, 1)]
    if is_dynamic(name):
        outside += [(TOKENS - 1, 2), (TOKENS - 2, 5), (-4, 2)]
    loaded = Runtime.get().load_program(program)
    method = loaded.load_method("forward")
    for start, count in outside:
        with pytest.raises(RuntimeError):
            method.execute(call(name, start, count))


@pytest.mark.parametrize("name", FORMS)
def test_a_shorter_context_gives_the_same_logits_and_refuses_other_positions(name):
    program, change = shortened(name)
    assert (change.before, change.after, change.bit_exact) == (24, TOKENS, "custom" in name)
    require_same_logits(name, program, exact=change.bit_exact)
    require_errors_past_the_end(name, program)


@pytest.mark.parametrize("name", ["llama_custom_xnnpack", "llama_static", "hf_dynamic_xnnpack"])
def test_a_planned_file_keeps_its_guard_and_is_proved_from_the_two_files_alone(name):
    _, change = shortened(name)
    planned = snugfit.plan(original(name), context=TOKENS).to_bytes()
    require_same_logits(name, planned, exact=change.bit_exact)
    require_errors_past_the_end(name, planned)
    result = snugfit.verify(planned, against=original(name))
    assert (result.verdict, result.bit_exact) == ("equal", change.bit_exact), result.errors
    assert any("outside 0 to 9" in line for line in result.narrowed)


def test_a_lowered_prefill_is_proved_with_the_limit_that_it_states():
    name = "llama_custom_int8"
    planned = snugfit.plan(original(name), context=TOKENS, max_shape="input:0=1x5").to_bytes()
    assert metadata.stated(read_program(planned), metadata.PREFILL) in (5, 6)
    assert snugfit.verify(planned, against=original(name)).verdict == "equal"
    misstated = metadata.stating_at_most(read_program(planned), metadata.PREFILL, 3)
    assert not snugfit.verify(encode_program(misstated).read(), against=original(name)).ok


def test_a_longer_context_is_not_equal():
    assert not snugfit.verify(original("llama_custom_static"), against=shortened("llama_custom_static")[0]).ok


def test_the_stated_limits_follow():
    program, change = shortened("llama_custom_int8")
    assert run_stock(program, [("get_max_context_len", ()), ("get_max_seq_len", ())]) == [[TOKENS], [TOKENS]]
    assert change.lowered_inputs == (("forward", 0, (1, TOKENS)),)
    parsed = read_program(original("llama_custom_int8"))
    assert shorten_context(parsed, 16)[1].metadata == (("get_max_context_len", 24, 16),)
    followed = follow_token_bound(parsed, lower_bounds(parsed, {("forward", 0): (1, 5)}))
    assert list(metadata.restated(parsed, followed)) == [("get_max_seq_len", 12, 6)]


def test_caches_are_found_with_their_cost():
    context = find_context(read_program(original("llama_custom_int8")))
    assert (context.tokens, len(context.caches), context.bytes_per_token) == (24, 6, 2 * (16 + 8 + 2))


def test_a_ring_buffer_is_refused():
    program = read_program(original("llama_ring"))
    assert "ring buffer" in find_context(program).reason
    with pytest.raises(UnsupportedError, match="ring buffer"):
        shorten_context(program, TOKENS)


@pytest.mark.parametrize(
    ("tokens", "message"), [(25, "only a new export can raise"), (1, "too short"), (-4, "too short")]
)
def test_a_length_out_of_range_is_refused(tokens, message):
    with pytest.raises(InputError, match=message):
        shorten_context(read_program(original("llama_static")), tokens)
