"""Wherever the table lets a result lie on an operand, the stock kernel gives the bits that it gives apart from it."""

import pytest
import torch

from snugfit.dtypes import BY_NAME
from snugfit.formats import program as p
from snugfit.ops.facts import may_overwrite
from snugfit.ops.table import SIGNATURES
from tests.ops.samples import SAMPLES, dtype_of, eager, emit, numbers, pointwise
from tests.support.builder import Builder
from tests.support.stock import bits, run_stock

DTYPES = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "int8", "bool")
# Odd sizes leave a tail after the vectors; the last is large enough to be divided among threads.
SHAPES = ((5, 37), (3, 1, 70), (130, 263))
IN_PLACE = [name for name, signature in SIGNATURES.items() if signature.in_place and name.startswith("aten::")]


def apart_and_in_place(name, args, position, *, offset=0):
    """The results both ways, or None if there is no such call or the result is not like that operand."""
    try:
        results = eager(name, args)
    except (RuntimeError, NotImplementedError):
        return None
    if (results[0].dtype, results[0].numel()) != (args[position].dtype, args[position].numel()):
        return None
    seen = []
    for in_place in (False, True):
        b, refs = Builder(reuse=False), {}

        def place(tensor, b=b, refs=refs, in_place=in_place):
            if tensor not in refs:
                at = offset if in_place and tensor is args[position] else None
                refs[tensor] = b.input(tensor.shape, dtype_of(tensor), at=at)
            return refs[tensor]

        operand = place(args[position])
        outs = [b.tensor(result.shape, dtype_of(result)) for result in results]
        outs[0] = b.overlay(operand, outs[0].shape) if in_place else outs[0]
        emit(b, name, args, place, outs)
        try:
            seen.append(bits(run_stock(b.build(*outs), [tuple(refs)])))
        except RuntimeError:
            assert not in_place
            return None
    return seen


def variants(name):
    """Arguments, in each element type and with each other operand broadcast."""
    if SIGNATURES[name].broadcasts:
        for dtype in DTYPES:
            yield pointwise(name, SHAPES[0], dtype)
        dtype = "int32" if "bitwise" in name else "float32"
        yield pointwise(name, SHAPES[2], dtype)
        whole = pointwise(name, (3, 5, 37), dtype)
        for at in (at for at, arg in enumerate(whole) if isinstance(arg, torch.Tensor)):
            for shape in ((), (37,), (5, 1), (3, 1, 37), (1, 3, 5, 37)):
                yield [*whole[:at], pointwise(name, shape, dtype)[at], *whole[at + 1 :]]
        return
    for dtype in DTYPES[:4]:
        converted = (
            a.to(getattr(torch, dtype)) if torch.is_tensor(a) and a.is_floating_point() else a for a in SAMPLES[name]
        )
        yield list(converted)
        for shape in SHAPES:
            x = numbers(*shape, dtype=dtype)
            if "softmax" in name:
                yield from ([x, dim, False] for dim in (0, -1))
            elif "layer_norm" in name:
                yield [x, [shape[-1]], numbers(shape[-1], dtype=dtype), None, 1e-5]


@pytest.mark.parametrize("name", [name for name in IN_PLACE if not SIGNATURES[name].portable_only])
def test_a_result_may_lie_on_its_operand(name):
    for position in SIGNATURES[name].in_place:
        runs = 0
        for args in variants(name):
            # At an element's alignment, as inside a larger tensor.
            if seen := apart_and_in_place(name, args, position, offset=args[position].element_size()):
                assert seen[0] == seen[1], (
                    position,
                    [getattr(arg, "shape", arg) for arg in args],
                    args[position].dtype,
                )
                runs += 1
        assert runs


@pytest.mark.parametrize("name", ["aten::flip.out", "aten::permute_copy.out", "aten::roll.out"])
def test_this_check_sees_an_operator_that_is_unsafe(name):
    apart, in_place = apart_and_in_place(name, SAMPLES[name], 0)
    assert apart != in_place
    assert not SIGNATURES[name].in_place


def tensor(*sizes, dtype="float32", order=None, dynamism=p.STATIC):
    return p.Tensor(BY_NAME[dtype], sizes, order or tuple(range(len(sizes))), dynamism=dynamism)


def test_conditions_on_the_operand():
    def allowed(name, operand, result, others=(), kernels="stock", position=0):
        return may_overwrite(SIGNATURES[f"aten::{name}"], position, operand, result, others, kernels)

    plain, dynamic = tensor(2, 4), tensor(2, 4, dynamism=p.DYNAMIC_BOUND)
    assert allowed("add.out", plain, tensor(1, 2, 4))
    assert not allowed("add.out", tensor(1, 4), plain)
    assert not allowed("add.out", tensor(2, 4, dtype="int32"), plain)
    assert not allowed("add.out", tensor(2, 4, order=(1, 0)), plain)
    assert not allowed("add.out", plain, plain, kernels="cadence")
    assert not allowed("index_put.out", plain, plain, position=2)
    assert allowed("add.out", dynamic, dynamic, [tensor(1)])
    assert not allowed("add.out", dynamic, dynamic, [dynamic])
    assert allowed("_log_softmax.out", plain, plain, kernels="portable")
    assert not allowed("_log_softmax.out", plain, plain)
