"""The model of the kernels is held to what they did on emulated cores, and the planner and verifier to the model."""

import random
from functools import cache

import pytest

import snugfit
from snugfit.formats.program import Tensor
from snugfit.ops.facts import core_kind
from snugfit.ops.records import record_of
from snugfit.verifier.cortex_m.overlap import is_safe
from tests.cortex_m.accesses import Accesses, path_of
from tests.cortex_m.calls import CPUS, calls_in, modelled, program_of, random_call
from tests.cortex_m.measured import MEASURED
from tests.support.int8_networks import int8_network
from tests.support.programs import overlap

pytest.importorskip("executorch")  # which sizes scratch

every_core = pytest.mark.parametrize("cpu", CPUS)
CALLS = [row[0] for row in MEASURED] + [random_call(random.Random(seed)) for seed in range(200)]


@cache
def prepared(call, cpu):
    [(name, args)] = calls_in(program_of(call, cpu))
    return name, args, Accesses(call, cpu)


def distances(call):
    return range(0, call.result_bytes + 1, call.step)


def paths(calls, cpu):
    return {path_of(call, cpu) for call in calls if call}


@every_core
def test_the_model_gives_the_measured_distances(cpu):
    for call, *by_core in MEASURED:
        model = Accesses(call, cpu)
        least = next(filter(model.is_safe, distances(call)))
        all_from = max((each + call.step for each in distances(call) if not model.is_safe(each)), default=0)
        assert (least, all_from) == by_core[CPUS.index(cpu)], call


@every_core
def test_every_path_was_measured_and_is_in_some_random_network(cpu):
    measured = paths((row[0] for row in MEASURED), cpu)
    assert len(measured) == 13
    assert paths(CALLS, cpu) == measured
    assert paths((modelled(*call) for seed in range(30) for call in calls_in(int8_network(seed, cpu))), cpu) == measured


@every_core
def test_the_verifier_accepts_no_distance_that_the_model_finds_unsafe(cpu):
    for call in CALLS:
        name, args, model = prepared(call, cpu)
        unsafe = [each for each in range(-8, call.result_bytes) if not model.is_safe(each)]
        for distance in {*unsafe[-12:], *unsafe[::97]}:
            assert not is_safe(name, args, 0, distance, cpu), (call, distance)


@every_core
def test_every_distance_that_the_planner_may_choose_is_safe_and_is_proved(cpu):
    sliding = []
    for call in CALLS:
        name, args, model = prepared(call, cpu)
        record = record_of(name)
        if slide := record.arguments.call(record.slide, args, core=core_kind(cpu)).get("input"):
            sliding.append(call)
            assert all(map(model.is_safe, range(slide.distance, call.result_bytes, slide.multiple))), call
            assert slide.distance >= call.result_bytes or is_safe(name, args, 0, slide.distance, cpu), call
    assert paths(CALLS, cpu) - paths(sliding, cpu) == {"grouped"} | ({"1x1"} if cpu == "cortex-m4" else set())


@every_core
def test_every_overlap_in_a_planned_network_is_safe_in_the_model(cpu):
    checked = set()
    for seed in range(6):
        result = snugfit.plan(int8_network(seed, cpu), cpu=cpu, smallest=seed % 2 == 1, overlap=True)
        assert not result.warnings
        for name, args in calls_in(result.to_bytes()):
            call, out = modelled(name, args), args[-1]
            for operand in args[:-1] if call else ():
                if isinstance(operand, Tensor) and operand.allocation and operand.nbytes and overlap(operand, out):
                    assert operand.sizes == (args[0] if call.layer else out).sizes
                    assert Accesses(call, cpu).is_safe(operand.allocation.offset - out.allocation.offset), (seed, call)
                    checked.add(path_of(call, cpu))
    assert len(checked) >= 4
