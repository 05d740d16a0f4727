"""Candidates start from copies of one draft, and the last step only tidies the value table."""

from dataclasses import fields, replace
from pathlib import Path

import pytest

import snugfit
from snugfit.cutting.survey import Cuts, survey
from snugfit.formats.reader import read_program
from snugfit.ir.clone import clone
from snugfit.ir.model import Node, Storage, View
from snugfit.planner.candidate import with_fewer_entries
from snugfit.planner.options import Options
from snugfit.planner.search import Search
from snugfit.progress import Progress
from tests.support.random_programs import random_program, seeds

EXAMPLE = (Path(__file__).parents[2] / "examples/classifier.pte").read_bytes()


def searched(program):
    return Search(read_program(program), [], Options(file_growth=len(program)), {}, len(program))


def assert_twins(old, new, twins):
    """Equal in every field, with no node, view or storage in common."""
    if isinstance(old, Node | View | Storage) or hasattr(old, "members"):
        assert (new is not old) or hasattr(old, "members")
        if old not in twins:
            twins[old] = new
            for field in fields(old):
                assert_twins(getattr(old, field.name), getattr(new, field.name), twins)
        assert twins[old] is new
    elif isinstance(old, list | tuple):
        for before, after in zip(old, new, strict=True):
            assert_twins(before, after, twins)
    else:
        assert old == new


@pytest.mark.parametrize("seed", seeds(20))
def test_a_copy_has_every_field_and_building_leaves_the_shared_draft_alone(seed):
    search = searched(random_program(seed)[0])
    [graph] = search.simplified(search.first).graphs
    copy, _ = clone(graph)
    first = search.build(search.first).file.read()
    assert_twins((graph.nodes, graph.retained), (copy.nodes, copy.retained), {})
    assert search.build(search.first).file.read() == first


def test_snapping_shrinks_the_table_and_nothing_else():
    search = searched(EXAMPLE)
    menu = survey(search.ready_to_cut.graphs[0], search.permissions, 64)
    cut = search.build(replace(search.first, cuts={"forward": Cuts(menu.nodes, menu.rungs[-1].choices)}), effort=0.05)
    tidied = with_fewer_entries(cut, snugfit.Target(), {})
    assert tidied.ram.arenas == cut.ram.arenas
    assert tidied.ram.method_allocator < cut.ram.method_allocator
    assert snugfit.verify(tidied.file.read(), against=EXAMPLE).ok


def test_a_bank_of_the_smallest_size_is_met():
    least = snugfit.plan(EXAMPLE, smallest=True).after.ram
    target = snugfit.Target(banks=(snugfit.Bank("sram", size=least),))
    result = snugfit.plan(EXAMPLE, target=target)
    assert result.after.ram <= least and not result.warnings
    assert snugfit.verify(result.to_bytes(), against=EXAMPLE, target=target).ok


def test_progress_only_advances_and_ends_at_the_ram_of_the_result():
    lines = []
    result = snugfit.plan(EXAMPLE, smallest=True, progress=lines.append)
    assert all(isinstance(line, Progress) for line in lines)
    fractions, rams = [line.fraction for line in lines], [line.best_ram for line in lines if line.best_ram]
    assert fractions == sorted(fractions) and len(set(fractions)) > 4
    assert rams == sorted(rams, reverse=True) and rams[0] > rams[-1] == result.after.ram
