"""The rows under "Saved by" are above zero and, less what was spent, add up to what was saved."""

import re
from dataclasses import replace

import pytest

import snugfit
from snugfit import Bank, Pin, Target
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program
from snugfit.planner.ledger import ledger
from snugfit.planner.result import Saving
from snugfit.report.plan import plan_text
from tests.footprint.programs import chain, pte
from tests.support.int8_networks import int8_network
from tests.support.random_programs import random_program


def rows_under(title, text):
    block = next((block for block in text.split("\n\n") if re.match(title, block)), "")
    return [int(re.split(r"  +", line)[2].replace(",", "")) for line in block.splitlines()[1:]]


def require_a_ledger(result):
    text = plan_text(result, None)
    saved, spent = rows_under("Saved by", text), rows_under("Less what was spent on|Spent on", text)
    assert all(row > 0 for row in (*saved, *spent)) and "1.00 times" not in text, text
    assert sum(saved) - sum(spent) == result.before.ram - result.after.ram == sum(s.bytes for s in result.savings)
    return text


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_planned_twice(seed):
    first = snugfit.plan(random_program(seed)[0], smallest=bool(seed % 2))
    require_a_ledger(first)
    require_a_ledger(snugfit.plan(first.to_bytes()))


def test_methods_that_share_arenas_are_credited_once():
    program = read_program(int8_network(3, "cortex-m55"))
    thrice = replace(program, methods=tuple(replace(program.methods[0], name=name) for name in "abc"))
    options = {"cpu": "cortex-m55", "overlap": True}
    alone = snugfit.plan(encode_program(program).read(), **options)
    shared = snugfit.plan(encode_program(thrice).read(), share_arenas=True, **options)
    require_a_ledger(shared)
    once, for_all = ({each.name: each.bytes for each in result.savings} for result in (alone, shared))
    assert once["overlap"] > 0 and for_all["overlap"] == once["overlap"] and not shared.spent_on


def test_a_constraint_is_shown_as_a_cost():
    target = Target((Bank("ram"),), pins=(Pin("input:0", bank="ram", offset=4096),))
    result = snugfit.plan(pte(chain(64, 64)), target=target)
    assert [each.name for each in result.spent_on] == ["constraints"] and "times more" in require_a_ledger(result)


def test_a_small_change_is_given_in_bytes():
    result = snugfit.plan(pte(replace(chain(100_000), arena_sizes=(0, 100_016))))
    assert "16 B less" in require_a_ledger(result)


@pytest.mark.parametrize(
    ("savings", "is_repaired", "saved", "spent"),
    [
        ({"cut": -30, "overlap": 100, "dead": 0}, False, {"overlap + cut": 70}, {}),
        ({"alias": -40, "cut": 100, "fold": -70}, False, {"cut + alias": 60}, {"fold": 70}),
        ({"in-place": 100, "share": 8, "pack": -60}, False, {"in-place": 40, "share": 8}, {}),
        ({"in-place": 10, "share": 8, "pack": -16}, False, {"share": 8}, {"pack": 6}),
        ({"in-place": 100, "pack": -60}, True, {"in-place": 100}, {"repair": 60}),
        ({"delegates": -50, "cut": 200}, False, {"cut": 200}, {"delegates": 50}),
    ],
)
def test_each_cost_is_netted_or_set_apart(savings, is_repaired, saved, spent):
    sides = ledger([Saving(*each) for each in savings.items()], Target(), is_repaired=is_repaired)
    assert [{each.name: each.bytes for each in side} for side in sides] == [saved, spent]
