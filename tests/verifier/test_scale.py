"""Ten times the size takes at most twelve times the work, counted in lines of Python that run."""

import sys

import pytest

from snugfit import Target
from snugfit.audit.verify import verify_program
from snugfit.formats.reader import read_program
from snugfit.verifier.examine import examine
from tests.support.builder import Builder, Data

SMALL = 25


def chain(size):
    b = Builder(reuse=False)
    x = b.input([4])
    for _ in range(size):
        x = b.op("relu.out", x)
    return b.build(x)


def inputs_and_outputs(size, **fields):
    b = Builder(reuse=False)
    inputs = [b.input([4], **fields) for _ in range(size)]
    return b.build(*(b.op("relu.out", x, **fields) for x in inputs))


def callers_buffers(size):
    return inputs_and_outputs(size, planned=False)


def branches(size):
    b = Builder(reuse=False)
    x, flag = b.input([4]), b.input([1], "bool")
    results = [b.cond(flag, lambda: [b.op("sin.out", x)], lambda: [b.op("cos.out", x)])[0] for _ in range(size)]
    return b.build(*(b.op("relu.out", result) for result in results))


def loops(size):
    b = Builder(reuse=False)
    xs = b.input([2, 4])
    return b.build(*(b.map(lambda row: b.op("sin.out", row), xs) for _ in range(size)))


def joined_and_split(size):
    b = Builder(reuse=False)
    x = b.input([4])
    joined = b.op("cat.out", [b.op("sin.out", x) for _ in range(size)], 0, out=[4 * size])
    return b.build(*b.op_many("split_copy.Tensor_out", joined, 4, 0, outs=[[4]] * size, as_list=True))


def unused_calls(size):
    b = Builder(reuse=False)
    x = b.input([4])
    for number in range(size):
        b.op("mul.Scalar_out", x, number)
    return b.build(b.op("relu.out", x))


def unknown_calls(size):
    b = Builder(reuse=False)
    x = b.input([4])
    for _ in range(size):
        x = b.delegate("Backend", [b.op("custom::f.out", x)], [[4]])[0]
    return b.build(x)


def _with_states(name, data, count):
    b = Builder(name, data=data, reuse=False)
    x = b.input([4])
    for number in range(count):
        state = b.state([4], initial=[1, 2, 3, number], name=f"{name}.{number}")
        x = b.op("add.out", x, state, 1)
        b.assign(state, x)
    return b.method(b.op("relu.out", x))


def states(size):
    data = Data()
    return data.encode([_with_states(name, data, size) for name in ("first", "second")])


def methods(size):
    data = Data()
    return data.encode([_with_states(f"method{number}", data, int(number < 2)) for number in range(size)])


def work(file):
    original, copy, lines = read_program(file), read_program(file), 0

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        old = examine(original, Target())
        verification = verify_program(examine(copy, Target(), old), old, Target())
    finally:
        sys.settrace(before)
    assert verification.verdict == "equal"
    return lines


@pytest.mark.parametrize(
    "make",
    [
        chain,
        inputs_and_outputs,
        callers_buffers,
        branches,
        loops,
        joined_and_split,
        unused_calls,
        unknown_calls,
        states,
        methods,
    ],
)
def test_the_work_of_a_proof_grows_with_the_size(make):
    assert work(make(10 * SMALL)) <= 12 * work(make(SMALL))
