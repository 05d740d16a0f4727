"""The parts of the verifier that keep account of changes, so as not to copy or search everything."""

from dataclasses import replace

import pytest

from snugfit import Target
from snugfit.formats import program as p
from snugfit.formats.reader import read_program
from snugfit.verifier.counted_loops import CountedLoops
from snugfit.verifier.examine import examine
from snugfit.verifier.memory import Memory, Pointer, Writer, join
from snugfit.verifier.prover import Prover
from snugfit.verifier.terms import Choice, Place, Symbol, part, parts, whole
from tests.support.builder import Builder

A, B, FLAG = (whole(Symbol(name, name), 8) for name in "abf")
HERE, THERE = Place(1, 0, 8), Place(1, 8, 16)


def trace_of(program):
    return examine(program, Target()).traces["forward"]


def test_a_trial_that_fails_leaves_nothing_matched():
    b = Builder(reuse=False)
    state, x = b.state([4]), b.input([4])
    for operand in (x, b.input([4])):
        b.op("sin.out", b.op("add.out", state, operand, 1))
    old, new = (trace_of(read_program(b.build(x))) for _ in range(2))
    prover = Prover(old, new)
    for _ in range(2):
        assert prover.with_match(old.applications[1], new.applications[3]) is None
        assert not any(map(prover.has_matched, new.applications))
    assert prover.with_match(old.applications[3], new.applications[3]) is prover
    assert [prover.has_matched(call) for call in new.applications] == [False, False, True, True]


@pytest.mark.parametrize("arm", [0, 1])
def test_a_join_sees_what_a_nested_branch_wrote_in_either_arm(arm):
    memory = Memory()
    memory.write(HERE, A)
    memory.write(THERE, A)
    memory.set_moved(0, Pointer((HERE,), A))
    memory.set_moved(1, Pointer((THERE,), A))
    arms = [memory, memory.fork(FLAG)]
    inner = arms[arm].fork(FLAG)
    inner.write(Place(1, 4, 8), part(B, 0, 4), Writer(7, 2, True))
    arms[arm] = join(arms[arm], inner)
    joined = join(*arms)
    assert [type(term) for term, _, _ in joined.read(Place(1, 0, 16))] == [Symbol, Choice, Symbol]
    assert (joined.moved[0].damage, joined.moved[1].damage) == (Writer(7, 2, True), None)
    joined.write(Place(1, 0, 16), A + B, Writer(9, 3, False))
    assert (joined.moved[0].damage.instruction, joined.moved[1].damage.instruction) == (7, 9)


def test_many_parts_at_once_are_each_part_by_itself():
    runs = [(start, size) for start in range(25) for size in range(25 - start)]
    assert parts(A + B + FLAG, runs) == [part(A + B + FLAG, *run) for run in runs]


@pytest.mark.parametrize("change", [None, "starts at 1", "steps by 2", "counter is an input", "step is an input"])
def test_only_a_loop_that_surely_counts_from_0_by_1_fills_its_result(change):
    b = Builder()
    result = b.map(lambda row: b.op("sin.out", row), b.input([3, 4]))
    end = len(b.instructions) - 2
    counter, step, _ = b.instructions[end - 2].args
    program = read_program(b.build(result))
    [method] = program.methods
    values, inputs = list(method.values), method.inputs
    if change in ("starts at 1", "steps by 2"):
        values[counter if change == "starts at 1" else step] = p.Int(int(change[-1]))
    elif change:
        inputs += (counter if change == "counter is an input" else step,)
    trace = trace_of(replace(program, methods=(replace(method, values=tuple(values), inputs=inputs),)))
    loops = CountedLoops(values, trace.instructions, trace.calls, trace.tensors.variables)
    assert list(loops.filled(end, trace.instructions[end])) == ([] if change else [result])
