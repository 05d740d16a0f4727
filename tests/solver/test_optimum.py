"""On small random problems the solver must prove what CP-SAT proves, whichever of its rules are switched off."""

import dataclasses
import functools

import pytest

from snugfit.solver import Status, _native, _solve, solve
from tests.solver import oracle, problems
from tests.solver.validator import validate

SEEDS = range(500)
RULES = _native.RULES
# Heuristics would often find the optimum before a rule had the chance to lose it.
SWITCHED_OFF = {
    "nothing": 0,
    **{name: bit | RULES["heuristics"] for name, bit in RULES.items()},
    "every_pruning_rule": sum(RULES.values()) - RULES["stacking"],
}


def problem(seed):
    return problems.snakes(seed) if seed % 5 == 0 else problems.small(seed)


@functools.cache
def expected(seed):
    return oracle.best(*problem(seed))


def switch_off(monkeypatch, bits):
    make_options = _solve._options

    def options(*arguments):
        made = make_options(*arguments)
        made.disabled = bits
        return made

    monkeypatch.setattr(_solve, "_options", options)


def check(seed):
    buffers, banks = problem(seed)
    solution = solve(buffers, banks, effort=30_000_000)
    if expected(seed) is None:
        assert solution.status is Status.IMPOSSIBLE and solution.reason, seed
        return solution
    traffic, lowest = expected(seed)
    assert solution.status is Status.OPTIMAL, seed
    validate(buffers, banks, solution)
    assert solution.traffic == traffic, seed
    assert solution.bound <= lowest, seed
    if len(banks) == 1:
        assert solution.height == solution.bound == lowest, seed
    return solution


@pytest.mark.parametrize("off", SWITCHED_OFF)
def test_the_optimum_equals_cp_sat(monkeypatch, off):
    switch_off(monkeypatch, SWITCHED_OFF[off])
    for seed in SEEDS:
        check(seed)


def test_each_bank_is_as_low_as_its_buffers_allow():
    for seed in SEEDS:
        buffers, banks = problem(seed)
        if len(banks) > 1 and (solution := check(seed)).found:
            kept = [dataclasses.replace(buffer, bank=solution.placements[buffer.id].bank) for buffer in buffers]
            assert solution.height == oracle.best(kept, banks)[1], seed


def test_the_random_problems_need_the_search():
    possible = [seed for seed in SEEDS if expected(seed) is not None]
    beyond_first_fit = [seed for seed in possible if solve(*problem(seed), effort=0).status is not Status.OPTIMAL]
    assert len(SEEDS) / 2 < len(possible) < len(SEEDS) - 20
    assert len(beyond_first_fit) > len(possible) / 3


def check_planted(seed, effort):
    buffers, banks, traffic = problems.planted(seed)
    solution = solve(buffers, banks, effort=effort)
    assert solution.status is not Status.IMPOSSIBLE, (seed, solution.reason)
    assert solution.bound <= sum(bank.capacity for bank in banks), seed
    if solution.found:
        validate(buffers, banks, solution)
    if solution.status is Status.OPTIMAL:
        assert list(solution.traffic.values()) >= traffic, seed
    return solution.found


@pytest.mark.parametrize("off", ["nothing", "heuristics"])
def test_no_proof_denies_a_plan_that_is_known_to_exist(monkeypatch, off):
    """These are too large for CP-SAT to be quick, and so tight that a rule which loses a plan may lose the only one."""
    switch_off(monkeypatch, SWITCHED_OFF[off])
    assert sum(check_planted(seed, 20_000) for seed in range(200)) > 150
