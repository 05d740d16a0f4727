"""The verifier judges calls and shared state by its own rules. A plan is only proved if the planner's agree."""

import gc
import weakref
from dataclasses import replace

import pytest

import snugfit
from snugfit.formats.reader import read_program
from snugfit.ops import calls, sharing
from snugfit.verifier.roles import calls_of
from snugfit.verifier.shared_state import shared_state_bytes
from snugfit.verifier.values import Values
from tests.support.builder import Builder, Data

ON_GPU = (("target_device", b"cuda:0"),)


def stale(b, x):
    return b.op("relu.out", x)


CALLS = {
    "a known operator": ("rrrox", lambda b, x: b.op("add.out", x, x, 1)),
    "one with another number of arguments": ("wwox", lambda b, x: b.op("add.out", x, x)),
    "a product of nothing": ("rrwx", lambda b, x: b.op("mm.out", b.input([4, 0]), b.input([0, 4]), out=[4, 4])),
    "a fresh result": ("wox", lambda b, x: b.op("my::f.out", x)),
    "a result that was named before": ("wwx", lambda b, x: b.op("my::f.out", x, out=stale(b, x))),
    "a result that lies on an operand": ("wwx", lambda b, x: b.op("my::f.out", x, out=b.overlay(x, [4]))),
    "a result that is state": ("wwx", lambda b, x: b.op("my::f.out", x, out=b.state([4], name="kept"))),
    "two results": ("woox", lambda b, x: b.op_many("my::f.out", x, outs=[[4], [4]])),
    "a list of results": ("wox", lambda b, x: b.op_many("my::f.out", x, outs=[[4], [4]], as_list=True)),
    "an in-place operator": ("wwa", lambda b, x: b.emit("my::f_", x, 1, b.like(x))),
    "an in-place operator with one argument": ("wx", lambda b, x: b.op("my::f_", out=b.like(x))),
    "a delegate": ("wwo", lambda b, x: b.delegate("Other", [x], [[4], [4]])),
    "a delegate whose last argument is not fresh": ("ww", lambda b, x: b.delegate("Other", [x], [stale(b, x)])),
    "a delegate on a device": ("rwo", lambda b, x: b.delegate("Other", [x], [[4], [4]], specs=ON_GPU)),
}


@pytest.mark.parametrize("case", CALLS)
def test_both_sides_give_a_call_the_same_roles(case):
    roles, emit = CALLS[case]
    b = Builder(reuse=False)
    x = b.input([4])
    emit(b, x)
    program = read_program(b.build(x))
    [method] = program.methods
    assert calls_of(program, Values(method))[-1].signature.roles == roles
    assert calls.resolve_calls(program, method)[-1].signature.roles == roles


USES_OF_ARENA_2 = {
    "written, then read": (0, lambda b, x: b.op("relu.out", x, arena=2)),
    "an input": (0, lambda b, x: b.input([4], arena=2)),
    "read first": (16, lambda b, x: b.op("relu.out", b.state([4], arena=2))),
    "only returned": (16, lambda b, x: b.state([4], arena=2)),
    "named": (16, lambda b, x: b.op("relu.out", x, out=b.state([4], name="kept", arena=2))),
    "copied into": (16, lambda b, x: b.assign(b.state([4], arena=2), x) or x),
}


@pytest.mark.parametrize("case", USES_OF_ARENA_2)
def test_both_sides_recognise_the_same_shared_state(case):
    (size, emit), data = USES_OF_ARENA_2[case], Data()
    builders = [Builder(name, data=data) for name in ("first", "second")]
    program = read_program(data.encode([b.method(emit(b, b.input([4]))) for b in builders]))
    assert shared_state_bytes(program) == sharing.shared_state_bytes(program) == size


def test_a_planner_that_misjudges_an_unknown_operator_does_not_mislead_the_verifier(monkeypatch):
    b = Builder(reuse=False)
    x = b.op("relu.out", b.input([4]))
    b.op("my::changes_its_operand.out", x)
    original = b.build(b.op("sin.out", x))
    pure = calls.Signature("rox")
    monkeypatch.setattr(calls, "_guessed_call", lambda values, name, args, seen: calls.Call(name, pure, args))
    result = snugfit.plan(original)
    assert "could not be proved" in result.warnings[0]
    assert "my::changes_its_operand.out" in map(str, read_program(result.to_bytes()).methods[0].operators)


def test_a_methods_calls_are_resolved_once_and_do_not_keep_it_alive(monkeypatch):
    b = Builder()
    program = read_program(b.build(b.op("relu.out", b.input([4]))))
    method = replace(program.methods[0])
    first = calls.resolve_calls(program, method)
    monkeypatch.setattr(calls, "_resolved", None)
    assert calls.resolve_calls(program, method) == first
    watcher = weakref.ref(method)
    del method
    gc.collect()
    assert watcher() is None
