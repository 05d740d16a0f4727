"""Random dynamic programs keep their answers at every size and under lower bounds. SNUGFIT_SEEDS tries more."""

import pytest
import torch

import snugfit
from tests.cutting.forcing import cut_at_random
from tests.support.dynamic_programs import DynamicProgram
from tests.support.random_programs import seeds
from tests.support.stock import bits, run_stock


def require_same_answers(new, program, bounds, *, exact):
    calls = program.calls(bounds)
    actual, expected = run_stock(new, calls), run_stock(program.file, calls)
    if exact:
        assert bits(actual) == bits(expected), program.log
    else:
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def planned(program, bounds, **options):
    result = snugfit.plan(program.file, **options)
    assert not result.warnings and not result.repairs, program.log
    assert not any("the whole method" in line for line in result.left_alone)
    assert sum(saving.bytes for saving in result.savings) == result.before.ram - result.after.ram
    require_same_answers(result.to_bytes(), program, bounds, exact=result.bit_exact)
    return result


def require_proved_when_cut(file, program, bounds, seed):
    cut, _ = cut_at_random(file, seed)
    proof = snugfit.verify(cut, against=program.file)
    assert proof.verdict == "equal", (proof.errors, program.log)
    require_same_answers(cut, program, bounds, exact=proof.bit_exact)


@pytest.mark.parametrize("seed", seeds(6))
def test_plans_are_right_at_every_size(seed):
    program = DynamicProgram(seed)
    plain = planned(program, program.bounds)
    assert plain.bit_exact and not plain.narrowed and not plain.limits
    assert planned(program, program.bounds, smallest=True, max_file_growth="1MiB").after.ram <= plain.before.ram


@pytest.mark.parametrize("seed", seeds(6))
def test_forced_cuts_are_right_at_every_size(seed):
    program = DynamicProgram(seed)
    require_proved_when_cut(program.file, program, program.bounds, seed)


@pytest.mark.parametrize("seed", seeds(6))
def test_lowered_bounds_are_right_within_them_and_refuse_what_is_above(seed):
    program = DynamicProgram(seed)
    bounds = program.lowered()
    options = [{}, {"smallest": True, "max_file_growth": "1MiB"}, {"offsets_only": True}][seed % 3]
    result = planned(program, bounds, max_shape=program.max_shapes(bounds), **options)
    assert result.narrowed and result.limits
    for symbol in (symbol for symbol, bound in bounds.items() if bound < program.bounds[symbol]):
        with pytest.raises(RuntimeError, match="set_input"):
            run_stock(result.to_bytes(), [program.call(bounds | {symbol: bounds[symbol] + 1}, may_broadcast=False)])
    if "offsets_only" in options:
        require_proved_when_cut(result.to_bytes(), program, bounds, seed)
