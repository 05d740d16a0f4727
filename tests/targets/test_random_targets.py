"""Random programs on random boards. Set SNUGFIT_SEEDS to try more of them."""

import random
from dataclasses import replace

import pytest
from executorch.runtime import Runtime

import snugfit
from snugfit import Bank, DoesNotFitError, InputError, Pin, Target
from snugfit.formats.reader import read_program
from snugfit.ops.pins import find_pinned
from tests.support.builder import Data
from tests.support.programs import method_of
from tests.support.random_programs import random_program, seeds
from tests.support.stock import bits, run_stock
from tests.targets.boards import assert_pins_hold, assert_within_banks

OPTIONS = [{}, {}, {}, {"smallest": True}, {"offsets_only": True}, {"keep_inputs": True}, {"skip": "share"}]


def random_methods(seed, count):
    """The file, and for each method its calls."""
    data, methods, calls = Data(), [], {}
    for name in "abc"[:count]:
        file, inputs = random_program(3 * seed + len(methods), name=name, data=data)
        methods.append(method_of(file))
        calls[name] = [(name, each) for each in inputs]
    return data.encode(methods), calls


def random_banks(rng, arenas):
    banks = []
    for mem_id in rng.sample(range(1, 5), rng.randint(1, 3)):
        size = rng.randint(arenas // 8, arenas) + 64
        starts = [rng.choice((0, rng.randrange(size - 32))) for _ in range(rng.choice((0, 0, 1, 2)))]
        reserved = [(start, start + rng.randint(1, 32)) for start in starts]
        banks.append(Bank(f"bank{mem_id}", size, rng.choice((1, 4, 16, 16, 64)), mem_id, reserved=reserved))
    return banks


def random_pin(rng, program, banks):
    method, bank = rng.choice(program.methods), rng.choice(banks)
    where = rng.choice(
        [{"bank": bank.name}] * 2
        + [{"bank": bank.name, "offset": 64 * rng.randrange(1 + bank.size // 128)}]
        + [{"not_in": [bank.name]}] * (len(banks) > 1)
    )
    states = [value.name for value in method.values if getattr(value, "name", None)]
    operators = [operator.name for operator in method.operators if "out" in operator.overload]
    matches = [f"input:{rng.randrange(len(method.inputs))}", f"output:{rng.randrange(len(method.outputs))}"]
    matches += [f"value:{rng.randrange(len(method.values))}", *(f"state:{name}" for name in states)]
    if operators and rng.random() < 0.5:
        nth, operand = rng.choice((None, [0], [1])), rng.choice(("out", "out", "arg:0"))
        return Pin(f"op:{rng.choice(operators)}", nth=nth, operand=operand, method=method.name, **where)
    return Pin(rng.choice(matches), method=method.name, **where)


def names_planned_tensors(program, pin):
    try:
        found = find_pinned(program, (pin,))
    except InputError:
        return False
    values = next(method.values for method in program.methods if method.name == pin.method)
    return all(getattr(values[index], "allocation", None) for each in found for index in each.holders)


def random_target(rng, file):
    program, estimate = read_program(file), snugfit.estimate(file, pointer_bits=32)
    arenas = sum(method.arena_sizes[1] for method in program.methods if method.mem_ids)
    allocator = sum(method.method_allocator_bytes for method in estimate.methods)
    banks = random_banks(rng, arenas)
    pins = [random_pin(rng, program, banks) for _ in range(rng.choice((0, 2, 4)))]
    paying = rng.randrange(len(banks))
    banks[paying] = replace(banks[paying], size=banks[paying].size + rng.randint(allocator // 2, allocator))
    banks[-1] = replace(banks[-1], size=rng.choice((None, banks[-1].size, banks[-1].size + arenas)))
    return Target(
        banks,
        [pin for pin in pins if names_planned_tensors(program, pin)],
        pointer_bits=32,
        method_allocator=banks[paying].name,
        share_arenas=len(program.methods) > 1 and rng.random() < 0.5,
    )


def run_alone(file, calls):
    """The Python runtime gives all methods of a loaded program the same arenas, so only one is loaded."""
    program = Runtime.get().load_program(file)
    method = program.load_method(calls[0][0])
    return [bits([method.execute(inputs)])[0] for _, inputs in calls]


def plan_on_random_board(seed):
    """Whether it fitted."""
    rng = random.Random(seed)
    file, calls = random_methods(seed, rng.choice((1, 1, 2, 3)))
    target = random_target(rng, file)
    try:
        result = snugfit.plan(file, target=target, **rng.choice(OPTIONS))
    except DoesNotFitError:
        return False
    planned = result.to_bytes()
    expected = ("counts from this method's arena", "loading it resets the shared state")
    assert all(any(words in warning for words in expected) for warning in result.warnings)
    assert snugfit.verify(planned, against=file, target=target).verdict == "equal"
    assert_within_banks(planned, target)
    assert_pins_hold(planned, replace(target, pins=[pin for pin in target.pins if pin.operand == "out"]))

    expected = [run_alone(file, own) for own in calls.values()]
    if target.share_arenas:
        in_turn = bits(run_stock(planned, [call for turn in zip(*calls.values(), strict=True) for call in turn]))
        assert [in_turn[number :: len(calls)] for number in range(len(calls))] == expected
    else:
        assert [run_alone(planned, own) for own in calls.values()] == expected
    return True


@pytest.mark.parametrize("batch", seeds(6))
def test_what_fits_a_random_board_keeps_to_it_and_keeps_every_bit(batch):
    assert sum(plan_on_random_board(seed) for seed in range(10 * batch, 10 * batch + 10)) >= 2
