"""Shared state, initial data, refusals, and wrong shortenings."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import snugfit
from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.narrowing.context import CacheCopies, find_context, shorten_context
from snugfit.narrowing.context.data import with_shorter_data
from snugfit.narrowing.context.resize import resized
from snugfit.narrowing.context.survey import Survey
from snugfit.verifier.context.proof import prove_shortening
from snugfit.verifier.context.steps import Refused, Steps
from tests.context.decoder import LENGTH, WIDTH, build, causal, decoder
from tests.support.builder import Builder, Data
from tests.support.stock import run_stock

TOKENS = 5
INITIAL = np.arange(LENGTH * WIDTH).reshape(LENGTH, WIDTH) / 10


def shorten(program):
    return encode_program(shorten_context(read_program(program), TOKENS)[0]).read()


def call(position):
    return torch.linspace(-1, position, WIDTH)[None], torch.tensor([position])


def two_methods(arena, third=None):
    data, methods = Data(), []
    for name in ("prefill", "decode"):
        b, outputs = decoder(Builder(name, data=data), arena=arena)
        methods.append(b.method(*outputs))
    if third:
        b = Builder("third", data=data)
        methods.append(b.method(third(b, b.state([LENGTH, WIDTH], name="cache", arena=arena))))
    return data.encode(methods)


def with_entry(row, column, value):
    mask = causal()
    mask[row, column] = value
    return mask


@pytest.mark.parametrize("hidden", [-np.inf, -1e30])
def test_initial_data_is_kept(hidden):
    program = build(initial=INITIAL, mask=np.maximum(causal(), np.float32(hidden)))
    calls = [call(4), call(2), call(3)]
    torch.testing.assert_close(run_stock(shorten(program), calls), run_stock(program, calls))


def test_a_shared_cache_is_shortened_in_every_method_and_counted_once():
    def reset(b, cache):
        b.assign(cache, b.op("full.out", [LENGTH, WIDTH], 0.0, out=[LENGTH, WIDTH], dtype="float32"))
        return b.literal(0)

    program = two_methods(arena=2, third=reset)
    context = find_context(read_program(program))
    assert (context.bytes_per_token, context.copies) == (4 * WIDTH, ())
    short = shorten(program)
    caches = [v.sizes for m in read_program(short).methods for v in m.values if getattr(v, "name", None) == "cache"]
    assert caches == [(TOKENS, WIDTH)] * 3
    assert snugfit.verify(snugfit.plan(short).to_bytes(), against=program).verdict == "equal"


def test_copies_of_one_named_cache_are_reported():
    context = find_context(read_program(two_methods(arena=1)))
    assert context.copies == (CacheCopies("cache", ("prefill", "decode"), 4 * LENGTH * WIDTH),)


def total(b, cache):
    return b.op("sum.IntList_out", cache, [0], False, None, out=[WIDTH])


REFUSED = {
    "a ring buffer": (lambda: build(wraps=True), "ring buffer"),
    "an output": (lambda: build(also=lambda b, cache: b.op("clone.out", cache, None)), "an output"),
    "a sum over the cache": (lambda: build(also=total), "sum.*cannot be followed"),
    "a sum in another method": (lambda: two_methods(arena=2, third=total), "in third"),
    "the last entry": (lambda: build(also=lambda b, c: b.op("select_copy.int_out", c, 0, -1, out=[WIDTH])), "select"),
    "a flat view": (lambda: build(also=lambda b, c: b.op("relu.out", b.view(c, [LENGTH * WIDTH]))), "in a shape"),
    "its length": (lambda: build(also=lambda b, cache: b.prim("sym_size.int", cache, 0)), "sym_size"),
    "no mask": (lambda: build(mask=np.zeros_like(causal())), "mask"),
    "a hole in the mask": (lambda: build(mask=with_entry(TOKENS - 1, LENGTH - 1, 0)), "mask"),
    "a weak mask": (lambda: build(mask=np.maximum(causal(), -20)), "mask"),
    "a finite mask over a whole row": (lambda: build(mask=np.maximum(with_entry(0, 0, -np.inf), -1e30)), "mask"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_could_see_the_dropped_positions_is_refused(case):
    make, reason = REFUSED[case]
    with pytest.raises(UnsupportedError, match=reason):
        shorten(make())


def edits(program):
    """Each tensor at another length, each number changed, and each byte range of data changed."""
    (method,) = program.methods
    for index, value in enumerate(method.values):
        changed = [p.Int(value.value + 1)] if isinstance(value, p.Int) else []
        for axis, size in enumerate(value.sizes) if isinstance(value, p.Tensor) else ():
            lengths = (LENGTH, TOKENS - 1) if size == TOKENS else ()
            changed += (replace(value, sizes=(*value.sizes[:axis], n, *value.sizes[axis + 1 :])) for n in lengths)
        for other in changed:
            values = (*method.values[:index], other, *method.values[index + 1 :])
            yield replace(program, methods=(replace(method, values=values),))
    for index, segment in enumerate(program.segments):
        data = segment.read()
        spoilt = Span.of(data[:9] + bytes([data[9] ^ 1]) + data[10:])
        yield replace(program, segments=(*program.segments[:index], spoilt, *program.segments[index + 1 :]))


def test_the_checker_takes_no_wrong_proposal():
    program = read_program(build(initial=INITIAL))
    survey = Survey(program)
    proposal = with_shorter_data(program, resized(program, survey, TOKENS))
    prove_shortening(survey.methods, proposal, TOKENS)
    wrong = list(edits(proposal))
    assert len(wrong) > 20
    for each in wrong:
        with pytest.raises(Refused):
            prove_shortening(survey.methods, each, TOKENS)


def test_wrong_shortenings_are_not_equal():
    program = build(initial=INITIAL)
    parsed, short = read_program(program), read_program(shorten(program))
    assert snugfit.verify(encode_program(short).read(), against=program).verdict == "equal"
    unguarded = with_shorter_data(parsed, resized(parsed, Survey(parsed), TOKENS))
    other_mask = shorten(build(initial=INITIAL, mask=with_entry(3, 1, -np.inf)))
    for wrong in (encode_program(unguarded).read(), other_mask, shorten(build(initial=INITIAL[::-1]))):
        assert not snugfit.verify(wrong, against=program).ok
    result = snugfit.verify(encode_program(short).read(), against=build(initial=INITIAL, mask=with_entry(0, 7, 0)))
    assert not result.ok and "cannot be shortened" in result.errors[0].message


def test_a_guard_that_lets_one_more_position_through_is_not_equal():
    program = build()
    short = read_program(shorten(program))
    (method,) = short.methods
    _, end, _, table, _ = method.chains[0].instructions[0].args
    values = list(method.values)
    values[end], values[table] = p.Int(TOKENS + 1), replace(values[table], sizes=(TOKENS + 1,))
    wrong = replace(short, methods=(replace(method, values=tuple(values)),))
    assert not snugfit.verify(encode_program(wrong).read(), against=program).ok


def _split(b, source, dim, shape):
    return b.op_many("split_with_sizes_copy.out", source, [shape[dim]] * 2, dim, outs=[shape] * 2, as_list=True)


def test_the_parts_of_a_split_are_not_taken_for_state():
    def fused(b, _):
        both = b.op("full.out", [2, WIDTH], 3.0, out=[2, WIDTH], dtype="float32")
        return b.op("add.out", *_split(b, both, 0, [1, WIDTH]), 1)

    program = build(also=fused)
    parsed = read_program(program)
    steps = Steps(parsed, parsed.methods[0])
    assert [steps.tensors[value].name for value in steps.state] == ["cache"]
    calls = [call(0), call(1), call(4)]
    torch.testing.assert_close(run_stock(shorten(program), calls), run_stock(program, calls))


def test_a_split_along_the_context_is_refused():
    program = build(also=lambda b, cache: _split(b, cache, 0, [LENGTH // 2, WIDTH])[1])
    with pytest.raises(UnsupportedError, match="context axis"):
        shorten(program)
