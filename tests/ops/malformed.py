"""Valid calls as rules see them, and the same with some arguments spoiled."""

import random
from dataclasses import replace

import torch

from snugfit.dtypes import BY_NAME
from snugfit.formats.program import Tensor
from snugfit.ops.records import OPERATORS
from tests.ops.samples import SAMPLES, completed, dtype_of, eager

_NUMBERS = (0, 1, 1, 2, 3, -1, -2, 4, -5, 2**31, 2**63 - 1, -(2**63), True, False)


def described(arg):
    if isinstance(arg, torch.Tensor):
        return Tensor(BY_NAME[dtype_of(arg)], tuple(arg.shape), tuple(range(arg.ndim)))
    return tuple(map(described, arg)) if isinstance(arg, list | tuple) else arg


def sample(name):
    """The arguments up to the first result. An operator with no sample gets some of the right kinds."""
    arguments = OPERATORS[name].arguments
    kinds = list(arguments.kinds.values())
    if name in SAMPLES:
        results = described(eager(name, SAMPLES[name]))
        inputs = described(completed(name, SAMPLES[name]))
        return [*inputs, results if kinds[len(inputs)] == "tensors" else results[0]]
    order = (0, 2, 3, 1) if name.startswith("cortex_m::") and "_nhwc" not in name else (0, 1, 2, 3)
    image = Tensor(BY_NAME["int8"], (1, 4, 4, 4), order)
    plain = {"int": 1, "positive": 1, "bool": False, "number": 0.5, "ints": (0, 0), "positives": (1, 1)}
    plain |= {"bools": (True, True, True)}
    plain |= {"weight": replace(image, sizes=(4, 1, 1, 4)), "scratch": Tensor(BY_NAME["uint8"], (9999,), (0,))}
    pairs = list(arguments.kinds.items())[: len(arguments.inputs) + 1]
    return [plain.get(kind.removesuffix("?"), plain.get(argument, image)) for argument, kind in pairs]


def _spoiled(arg, rng):
    if rng.random() < 0.1:
        return rng.choice((None, 1, 0.5, "x", (), (None,), (1, 2), Tensor(BY_NAME["float32"], (2,), (0,))))
    if isinstance(arg, Tensor):
        sizes = [rng.choice((size, size, size, 0, 1, 2, 4)) for size in arg.sizes]
        sizes = rng.choice((sizes, sizes, sizes[1:], sizes[:-1], [*sizes, 2], [2, *sizes], [], arg.sizes))
        dtype = rng.choice((arg.dtype,) * 8 + tuple(BY_NAME[name] for name in ("bool", "int64", "bfloat16")))
        return Tensor(dtype, tuple(sizes), tuple(range(len(sizes))))
    if isinstance(arg, tuple):
        items = tuple(_spoiled(item, rng) if rng.random() < 0.5 else item for item in arg)
        return rng.choice((items, items, items[1:], items + items[:1], ()))
    return rng.choice(_NUMBERS)


def spoiled_calls(name, count):
    rng, valid = random.Random(name), sample(name)
    for _ in range(count):
        args = list(valid)
        for at in rng.choices(range(len(args)), k=rng.choice((1, 1, 2, 3))):
            args[at] = _spoiled(args[at], rng)
        yield args
