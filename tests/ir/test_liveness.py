"""When bytes are in use. Nodes are numbered from the input, which is 0."""

import random

import pytest

from snugfit.formats.constants import ConstantPool
from snugfit.formats.reader import read_program
from snugfit.ir.area import Area
from snugfit.ir.lift import lift
from snugfit.ir.liveness import Liveness, Thinned, liveness_of, peak
from snugfit.passes.dead import drop_dead
from tests.ir.schedules import Schedule, check_liveness, meaning, random_text
from tests.support.builder import Builder

# The spans of `x`: (first node, node after the last, start, stop).
CASES = {
    "from its write to its last read": (
        "input a:4; x = neg a; b = neg x; c = add x b; d = neg c; output d",
        [(1, 4, 0, 16)],
    ),
    "unread, at its write alone": ("input a:4; x = neg a; b = neg a; output b", [(1, 2, 0, 16)]),
    "free between two lives": (
        "input a:4; x = neg a; b = neg x; c = neg b; x = neg c; output x",
        [(1, 3, 0, 16), (4, 6, 0, 16)],
    ),
    "without a break when run in place": ("input x:4; x = neg x; x = neg x; output x", [(0, 4, 0, 16)]),
    "growing as it is written in parts": (
        "input a:2; x:4[0:2] = neg a; x[2:4] = flip a; output x",
        [(1, 2, 0, 8), (2, 4, 0, 16)],
    ),
    "shrinking as it is read in parts": (
        "input x:4; a = neg x[0:2]; b = add a x[2:4]; output b",
        [(0, 2, 0, 16), (2, 3, 8, 16)],
    ),
    "with a hole": (
        "input x:6; a = neg x[2:4]; b = add x[0:2] x[4:6]; output a b",
        [(0, 2, 0, 24), (2, 3, 0, 8), (2, 3, 16, 24)],
    ),
    "through a call that changes it": ("input a:4; x = neg a; b = neg a; x = modify b; output x", [(1, 5, 0, 16)]),
    "always, if it is state": ("input a:4; state x:4; b = neg a; x = assign b; output a", [(0, 4, 0, 16)]),
    "to the end of a loop that reads it": (
        "input x:4 a:4; label top; a = add a x; a = flip a; branch top; label end; b = neg a; output b",
        [(0, 6, 0, 16)],
    ),
    "not in the arm that does not read it": (
        "input x:4 a:4; branch no; label yes; b = neg a; jump end; label no; b = neg x; label end; output b",
        [(0, 3, 0, 16), (5, 7, 0, 16)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_tensor_is_live(case):
    text, spans = CASES[case]
    schedule = Schedule(text)
    live = liveness_of(schedule.graph)
    check_liveness(schedule.graph, live)
    assert sorted(live.spans(schedule["x"])) == spans


def test_the_peak_counts_operands_and_result_together():
    assert peak(Schedule("input a:4; b = cat a a; c = slice b 0 1; output c").graph) == 48


def test_each_arm_of_a_cond_is_kept_while_its_result_is_needed():
    b = Builder()
    x = b.input([4])
    [chosen] = b.cond(b.input([1], "bool"), lambda: [b.op("neg.out", x)], lambda: [b.op("abs.out", x)])
    program = read_program(b.build(b.op("add.out", b.op("sin.out", x), chosen, 1)))
    graph = lift(program, program.methods[0], ConstantPool(program))
    sin, add = len(graph.nodes) - 3, len(graph.nodes) - 2
    arms = [target.storage for target in graph.nodes[add].args[1].targets]
    assert [liveness_of(graph).is_live_after(sin, arm, 0, 16) for arm in arms] == [True, True]
    assert [liveness_of(graph).is_live_after(add, arm, 0, 16) for arm in arms] == [False, False]


@pytest.mark.parametrize("seed", range(40))
def test_random_schedules_with_jumps(seed):
    rng = random.Random(seed)
    lines = random_text(rng, overwriting=True).split(";")
    for number in range(seed % 3):
        lines.insert(rng.randint(2, len(lines) - 1), f"label to{number}")
        lines.insert(rng.randint(2, len(lines) - 1), f"{rng.choice(['branch', 'jump'])} to{number}; label on{number}")
    graph = Schedule(";".join(lines)).graph
    check_liveness(graph, Liveness(graph))


def test_work_that_only_feeds_dead_work_is_dropped():
    schedule = Schedule("input a:4; b = neg a; c = flip b; d = add b c; e = opaque a; f = clone a; output f")
    before, live = meaning(schedule.graph), liveness_of(schedule.graph)
    nodes = schedule.graph.nodes
    assert drop_dead(schedule.graph) == 3
    assert (schedule.names(), meaning(schedule.graph)) == ("opaque clone", before)
    schedule.graph.nodes = nodes
    check_liveness(schedule.graph, live)


def test_forgetting_a_node_frees_what_only_it_read():
    schedule = Schedule("input a:4; b = neg a; c = flip b; output a")
    live = Thinned(liveness_of(schedule.graph))
    assert live.is_live_after(1, schedule["b"], 0, 16)
    live.forget(2)
    assert not live.is_live_after(1, schedule["b"], 0, 16)


def test_a_large_area_finds_what_reading_through_it_finds():
    rng, area = random.Random(0), Area()
    for _ in range(300):
        first, start = rng.randrange(40), rng.randrange(12)
        last, stop = first + rng.randrange(6), start + rng.randrange(5)
        met = [
            (a, b) for a, b, low, high in area.rectangles if a <= last and first <= b and low < stop and start < high
        ]
        assert sorted(area.meeting(first, last, start, stop)) == sorted(met)
        area.rectangles.append((first, last, start, stop))
