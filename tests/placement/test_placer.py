"""The placer on lifted graphs, with no pass before it."""

import random
from types import SimpleNamespace

import pytest

from snugfit import Bank, DoesNotFitError, Target
from snugfit.formats.constants import ConstantPool
from snugfit.formats.reader import read_program
from snugfit.ir.clone import clone
from snugfit.ir.lift import lift
from snugfit.placement import buffers
from snugfit.placement.claims import find_claims, graph_usage, joint_storages, remapped
from snugfit.placement.placer import Placer
from tests.support.builder import Builder, Data


def subject_of(file):
    program = read_program(file)
    graphs = [lift(program, method, ConstantPool(program)) for method in program.methods]
    claims = find_claims(list(map(graph_usage, graphs)), join_unnamed=True)
    return SimpleNamespace(program=program, graphs=graphs, shared_bytes=0, left_alone={}, claims=claims)


def tangle():
    """Tensors of many sizes and lifetimes, which a first fit leaves gaps between."""
    rng, b = random.Random(0), Builder()
    tensors = [b.input([4])]
    for _ in range(40):
        total = b.op("sum.IntList_out", tensors.pop(rng.randrange(len(tensors))), [0], True, None, out=[1])
        for _ in range(1 if len(tensors) > 6 else 2):
            size = 4 * rng.randint(1, 64)
            tensors.append(b.op("repeat.out", total, [size], out=[size]))
    return subject_of(b.build(*tensors))


def test_less_effort_may_give_a_larger_arena_but_never_a_misfit():
    placer = Placer(tangle(), Target([Bank("sram")]))
    first, best = (placer.place(effort=effort).sizes["forward"][1] for effort in (0, 1))
    assert best < first
    assert placer.place({1: best}, effort=0).sizes["forward"][1] == best


def test_storages_are_described_only_in_an_error(monkeypatch):
    b = Builder()
    subject, target = subject_of(b.build(b.op("sin.out", b.input([64])))), Target([Bank("sram")])
    with pytest.raises(DoesNotFitError, match=r"\(aten::sin.out\) of forward .*'input 0 .*'output 0 "):
        Placer(subject, target).place({1: 256})
    monkeypatch.delattr(buffers, "describe_storage")
    assert Placer(subject, target).place().sizes == {"forward": {1: 512}}


def test_claims_follow_state_into_a_copy_of_its_graph():
    data, methods = Data(), []
    for name in ("first", "second"):
        b = Builder(name, data=data)
        total = b.state([16], name="total", at=4096)
        methods.append(b.method(b.assign(total, b.op("add.out", total, b.input([16]), 1))))
    subject = subject_of(data.encode(methods))
    old = joint_storages(subject.claims)
    subject.graphs[0], copies = clone(subject.graphs[0])
    subject.claims = remapped(subject.claims, copies)
    assert joint_storages(subject.claims) == [copies[old[0]], old[1]]
    places = Placer(subject, Target()).place().places
    assert places[copies[old[0]]] == places[old[1]]
