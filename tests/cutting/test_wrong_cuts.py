"""A cut that reads the wrong slice, or leaves a gap, is not proved."""

import importlib
import random
from dataclasses import replace

import pytest
import torch

import snugfit
from snugfit.dtypes import BY_NAME
from snugfit.formats import program as p
from snugfit.ops.cut_rule import Cut, Follow
from snugfit.ops.table import SIGNATURES
from snugfit.verifier import reading_rules
from tests.cutting.forcing import cut_at_random, worst_error
from tests.cutting.networks import random_network
from tests.support.builder import Builder
from tests.support.programs import method_of, with_instructions, with_method
from tests.support.random_programs import seeds
from tests.support.stock import run_stock


def with_arguments(program, at, args, *new_values):
    method = method_of(program)
    instructions = list(method.chains[0].instructions)
    instructions[at] = replace(instructions[at], args=tuple(args))
    return with_instructions(with_method(program, values=(*method.values, *new_values)), instructions)


def corruptions(program, draw):
    """Each changes one instruction and leaves every shape as it is, so that the kernels still run."""
    method = method_of(program)
    values, instructions = method.values, list(method.chains[0].instructions)
    for at in draw.sample(range(len(instructions)), min(len(instructions), 4)):
        args, name = list(instructions[at].args), method.operators[instructions[at].operator].name
        position = draw.choice([n for n, arg in enumerate(args) if isinstance(values[arg], p.Tensor)] or [0])
        value = values[args[position]]
        if name == "aten::slice_copy" and values[args[2]].value and values[args[3]] != p.Null():
            earlier = [p.Int(values[arg].value - 1) for arg in args[2:4]]
            yield with_arguments(program, at, [*args[:2], len(values), len(values) + 1, *args[4:]], *earlier)
        elif name == "aten::cat":
            backwards = p.TensorList(values[args[0]].items[::-1])
            yield with_arguments(program, at, [len(values), *args[1:]], backwards)
        elif isinstance(value, p.Tensor) and value.nbytes and args[position] not in args[-2:]:
            twins = [
                n for n, v in enumerate(values) if isinstance(v, p.Tensor) and v.is_constant == value.is_constant
                and (v.sizes, v.dtype, v.dim_order) == (value.sizes, value.dtype, value.dim_order)
            ]  # fmt: skip
            yield with_arguments(program, at, [*args[:position], draw.choice(twins), *args[position + 1 :]])
        else:
            yield with_instructions(program, instructions[:at] + instructions[at + 1 :])


def outcomes(seed):
    """For each corruption: do the outputs change, and is it proved?"""
    program, calls = random_network(seed)
    for broken in corruptions(cut_at_random(program, seed)[0], random.Random(seed)):
        yield worst_error(broken, program, calls) > 1e-5, snugfit.verify(broken, against=program).ok


@pytest.mark.parametrize("first", seeds(4))
def test_what_changes_the_outputs_is_rejected(first):
    found = [outcome for seed in range(first * 10, first * 10 + 10) for outcome in outcomes(seed)]
    assert (True, True) not in found
    assert found.count((True, False)) > len(found) / 3


def pooled(*bands):
    """Each band is (first row, rows that it reads, rows that it claims to make)."""
    b = Builder()
    x, pieces = b.input([1, 1, 8, 4]), []
    for first, read, made in bands:
        rows = b.view(x, [1, 1, read, 4], offset=first * 16)
        pieces.append(b.op("avg_pool2d.out", rows, [2, 2], [2, 2], [0], False, True, None, out=[1, 1, made, 2]))
    return b.build(b.op("cat.out", pieces, 2, out=[1, 1, 4, 2]))


def test_a_piece_that_its_kernel_would_refuse_is_rejected():
    whole, too_long = pooled((0, 8, 4)), pooled((0, 6, 2), (4, 4, 2))
    assert snugfit.verify(pooled((0, 4, 2), (4, 4, 2)), against=whole).ok
    with pytest.raises(RuntimeError):
        run_stock(too_long, [(torch.zeros(1, 1, 8, 4),)])
    assert not snugfit.verify(too_long, against=whole).ok


@pytest.mark.parametrize(("dtype", "is_proved"), [("int16", True), ("uint16", False)])
def test_pieces_that_the_cat_kernel_cannot_join_are_rejected(dtype, is_proved):
    def quantized(count):
        b = Builder()
        x, name = b.input([8]), "quantized_decomposed::quantize_per_tensor.out"
        runs = [b.view(x, [8 // count], offset=at) for at in range(0, 32, 32 // count)]
        pieces = [b.op(name, run, 0.1, 0, 0, 99, BY_NAME[dtype].code, dtype=dtype) for run in runs]
        return b.build(b.op("cat.out", pieces, 0, out=[8]) if count > 1 else pieces[0])

    assert snugfit.verify(quantized(2), against=quantized(1)).ok == is_proved


def test_pieces_are_proved_though_another_call_has_their_shape():
    def negated(count):
        b = Builder()
        x, y = b.input([8]), b.input([4])
        pieces = [b.op("neg.out", b.view(x, [8 // count], offset=at)) for at in range(0, 32, 32 // count)]
        return b.build(b.op("cat.out", [*pieces, b.op("neg.out", y)], 0, out=[12]))

    assert snugfit.verify(negated(2), against=negated(1)).ok


def test_the_cutters_flag_does_not_make_an_operator_pointwise(monkeypatch):
    name = "aten::cumsum.out"
    monkeypatch.setitem(SIGNATURES, name, replace(SIGNATURES[name], broadcasts=True))
    importlib.reload(reading_rules)  # its tables are made when it is imported
    b = Builder()
    program = b.build(b.op("neg.out", b.op(name, b.op("sin.out", b.input([64])), 0, None)))
    cuts = (cut_at_random(program, seed, rules={name: lambda *_: Cut({0: Follow(0)})})[0] for seed in range(5))
    wrong = [cut for cut in cuts if worst_error(cut, program, [(torch.ones(64),)]) > 0.1]
    assert wrong
    assert not any(snugfit.verify(cut, against=program).ok for cut in wrong)
