"""Laying storages over each other must leave what the outputs are made of as it was."""

import random
from functools import partial

import pytest

from snugfit.ir.liveness import liveness_of
from snugfit.ir.merging import Merger
from snugfit.passes.alias import remove_copies
from snugfit.passes.dead import drop_dead
from snugfit.passes.in_place import run_in_place
from snugfit.passes.schedule import reorder
from snugfit.passes.separate import separate_storages
from snugfit.passes.state import update_state_in_place
from tests.ir.schedules import Schedule, check_liveness, meaning, random_text

ALIAS = partial(remove_copies, in_place=True)
MERGES = (update_state_in_place, ALIAS, run_in_place)

# The calls that are left, and the tensors that share a storage.
CASES = {
    "a chain runs in place": ("input a:4; b = neg a; c = neg b; output c", "neg neg", "abc"),
    "not over what is read later": ("input a:4; b = neg a; c = add a b; output a c", "neg add", "a bc"),
    "not where the kernel cannot": ("input a:4; b = flip a; output b", "flip", "a b"),
    "not over part of another operand": ("input a:6; b = add a[0:4] a[2:6]; output b", "add", "a b"),
    "a copy goes": ("input a:4; b = clone a; c = flip b; output a c", "flip", "ab c"),
    "not if its source then changes": (
        "input a:4 x:4; b = clone a; a = flip x; c = flip b; output a c",
        "clone flip flip",
        "a b c x",
    ),
    "not if it then changes": (
        "input a:4 x:4; b = clone a; b = modify x; c = flip b; output a c",
        "clone modify flip",
        "a b c x",
    ),
    "not between two outputs": ("input a:4; b = clone a; output a b", "clone", "a b"),
    "not between operands of an unknown call": (
        "input a:4; b = clone a; c = opaque a b; output c",
        "clone opaque",
        "a b c",
    ),
    "a slice is a view": ("input a:8; b = slice a 1 5; c = flip b; output c", "flip", "ab c"),
    "unless that misaligns an unknown call": (
        "input a:8; b = slice a 1 5; c = opaque b; output c",
        "slice opaque",
        "a b c",
    ),
    "parts are written into their join": (
        "input a:4; b = flip a; c = flip a; d = cat b c; output d",
        "flip flip",
        "a bcd",
    ),
    "a part cannot be in two places": ("input a:4; b = cat a a; output b", "cat", "a b"),
    "state is updated where it lies": (
        "input a:4; state s:4; b = add s a; s = assign b; c = flip b; output c",
        "add flip",
        "a bs c",
    ),
    "not while the old state is needed": (
        "input a:4; state s:4; b = flip a; c = flip s; s = assign b; output c",
        "flip flip copy",
        "a b c s",
    ),
    "an output is never state": ("input a:4; state s:4; b = flip a; s = assign b; output b", "flip copy", "a b s"),
}


@pytest.mark.parametrize("case", CASES)
def test_merging(case):
    text, calls, groups = CASES[case]
    schedule = Schedule(text)
    before = meaning(schedule.graph)
    for merge in MERGES:
        merge(schedule.graph)
    assert meaning(schedule.graph) == before
    names = sorted(schedule.views)
    found = {"".join(other for other in names if schedule[other] is schedule[name]) for name in names}
    assert (schedule.names(), " ".join(sorted(found))) == (calls, groups)


def test_a_join_is_merged_whole_or_not_at_all():
    schedule = Schedule("input a:4; b = flip a; c = flip a; d = cat b c; c = flip a; e = flip d; output c e")
    assert ALIAS(schedule.graph) == 0
    assert len(schedule.graph.storages()) == 5


def test_a_copy_stays_if_its_removal_would_run_a_call_in_place_unasked():
    text = "input a:4 x:4; b = clone a; a = neg b; output a"
    assert remove_copies(Schedule(text).graph, in_place=False) == 0
    assert remove_copies(Schedule(text).graph, in_place=True) == 1


def test_the_judge_notices_a_wrong_merge():
    schedule = Schedule("input a:4; b = neg a; c = add a b; output c")
    before = meaning(schedule.graph)
    assert not Merger(schedule.graph, in_place=True).merge(schedule.views["a"], [(schedule.views["b"], 0)])
    schedule["a"].absorb(schedule["b"], 0)
    assert meaning(schedule.graph) != before


def test_a_storage_of_many_parts_is_merged_like_one_of_few():
    parts = [f"p{number}" for number in range(30)]
    made = "; ".join(f"f{part} = flip a; {part} = neg f{part}" for part in parts)
    schedule = Schedule(f"input a:4; {made}; b = cat {' '.join(parts)}; c = neg b; output c fp7")
    before = meaning(schedule.graph)
    assert [merge(schedule.graph) for merge in MERGES] == [0, 1, 30]
    assert meaning(schedule.graph) == before
    assert schedule.graph.storages() == [schedule["a"], schedule["c"], schedule["fp7"]]


@pytest.mark.parametrize("seed", range(100))
def test_random_schedules_keep_their_meaning_through_passes_in_any_order(seed):
    rng = random.Random(seed)
    graph = Schedule(random_text(rng, overwriting=seed % 2)).graph
    before = meaning(graph)
    passes = [*MERGES, ALIAS, drop_dead, separate_storages, partial(reorder, in_place=True)]
    for rewrite in rng.sample(passes, len(passes)):
        if rewrite(graph):
            assert meaning(graph) == before
    check_liveness(graph, liveness_of(graph))
