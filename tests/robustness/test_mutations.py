"""Damaged input gives a result or a named error. These are the checks that fuzz/ runs, from fixed seeds."""

from dataclasses import replace
from random import Random

import pytest

import snugfit
from fuzz import checks, seeds
from fuzz.mutate import mutate_bundle, mutate_bytes, mutate_c, mutate_delegate, mutate_program
from snugfit.formats.program import KernelCall, Null
from snugfit.formats.reader import read_program
from snugfit.narrowing.context import find_context
from tests.context import decoder
from tests.support.builder import Builder
from tests.support.programs import with_instructions
from tests.support.random_programs import seeds as numbers


@pytest.mark.parametrize(("mutate", "least_read"), [(mutate_bytes, 0.1), (mutate_program, 0.5)])
def test_programs(mutate, least_read):
    read = []
    for seed in numbers(60):
        original = Random(seed).choice(seeds.programs())
        read.append(checks.check_program(mutate(original, Random(seed)), original))
    assert least_read < sum(read) / len(read) < 1


@pytest.mark.parametrize(
    ("check", "sound", "by_field"),
    [(checks.check_weights, seeds.weights, mutate_bytes), (checks.check_delegate, seeds.delegates, mutate_delegate)],
)
def test_weights_and_delegate_data(check, sound, by_field):
    files = sound()
    assert files
    for seed in numbers(80):
        check((by_field if seed % 2 else mutate_bytes)(Random(seed).choice(files), Random(seed)))


@pytest.mark.parametrize(("sound", "by_field"), [(seeds.bundles, mutate_bundle), (seeds.c_arrays, mutate_c)])
def test_bundles_and_c_arrays(sound, by_field):
    files = sound()
    assert all(map(checks.check_wrapped, files))
    for seed in numbers(80):
        checks.check_wrapped((by_field if seed % 2 else mutate_bytes)(Random(seed).choice(files), Random(seed)))


def copy_into_a_list(b, x):
    b.emit("copy_", [x], x, False, b.like(x))


def loop_that_steps_by_nothing(b, x):
    b.map(lambda row: b.op("neg.out", row), x)
    b.values[b.instructions[-4].args[1]] = Null()


@pytest.mark.parametrize("damage", [copy_into_a_list, loop_that_steps_by_nothing])
def test_calls_of_the_wrong_form(damage):
    b = Builder()
    x = b.input([2, 4])
    damage(b, x)
    assert checks.check_program(b.build(b.op("neg.out", x)))


@pytest.mark.parametrize("kinds", ["nnn", "ntt", "tnn"])
def test_a_transfer_of_numbers_is_kept(kinds):
    b = Builder()
    x = b.input([4])
    b.emit("et_copy::_d2h_copy.out", *({"n": 1, "t": b.like(x)}[kind] for kind in kinds))
    assert b"_d2h_copy" in snugfit.plan(b.build(b.op("neg.out", x))).to_bytes()


def test_a_call_without_arguments_is_refused():
    assert not checks.check_program(with_instructions(seeds.program_with_state(), [KernelCall(0, ())]))


def test_a_context_is_refused_or_found_whatever_a_call_is_given():
    sound = decoder.build()
    [method] = read_program(sound).methods
    calls, found = method.chains[0].instructions, set()
    for at, call in enumerate(calls):
        for position in range(len(call.args) - 1):
            for others in ((), *((index,) for index in range(len(method.values)))):
                changed = replace(call, args=(*call.args[:position], *others, *call.args[position + 1 :]))
                chains = (replace(method.chains[0], instructions=(*calls[:at], changed, *calls[at + 1 :])),)
                found.add(find_context(replace(read_program(sound), methods=(replace(method, chains=chains),))).tokens)
    assert {None, decoder.LENGTH} <= found


def test_a_selection_of_too_few_operands_has_no_context():
    program = decoder.build(also=lambda b, _: b.op("where.self_out", b.inputs[0], b.inputs[0]))
    assert "does not take" in find_context(read_program(program)).reason
