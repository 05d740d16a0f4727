"""Programs with a quantize after an input and a dequantize before an output, and a caller for their integer forms."""

from random import Random

import executorch.kernels.quantized  # noqa: F401
import numpy as np
import torch

from snugfit.dtypes import BY_NAME
from snugfit.formats.quantized_io import quantized_io
from snugfit.formats.reader import read_program
from tests.support.builder import Builder, floats
from tests.support.stock import bits, run_stock


def _numbers(scale, zero_point, dtype, limits=None):
    low, high = limits or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return scale, zero_point, low, high, BY_NAME[dtype].code


def quantize(b, x, scale=0.05, zero_point=3, dtype="int8", *, limits=None, space="quantized_decomposed", **fields):
    numbers = _numbers(scale, zero_point, dtype, limits)
    return b.op(f"{space}::quantize_per_tensor.out", x, *numbers, dtype=dtype, **fields)


def dequantize(b, q, scale=0.07, zero_point=-2, *, space="quantized_decomposed", **fields):
    numbers = _numbers(scale, zero_point, q.dtype) + (None,) * (space != "cortex_m")
    return b.op(f"{space}::dequantize_per_tensor.out", q, *numbers, dtype="float32", **fields)


def layer(b, q):
    """Integers to integers, by way of floats that must stay floats."""
    return quantize(b, b.op("sin.out", dequantize(b, q, 0.04, 1)), 0.01, 5, q.dtype)


def simple(shape=(4, 16), **fields):
    b = Builder()
    return b.build(dequantize(b, layer(b, quantize(b, b.input(shape, **fields)))))


def ends(program):
    return [(end.kind, end.index) for end in quantized_io(read_program(program))]


def run_with_floats(program, calls):
    """As firmware would call it, by the file's record and with torch's arithmetic. A call is (method, inputs)."""
    record = {(end.method, end.kind, end.index): end for end in quantized_io(read_program(program))}

    def given(end, x):
        steps = torch.round(x * (1 / torch.tensor(end.scale))) + end.zero_point
        return steps.clamp(end.quant_min, end.quant_max).to(getattr(torch, end.dtype))

    def taken(end, q):
        assert q.dtype == getattr(torch, end.dtype)
        return (q.int() - end.zero_point) * torch.tensor(end.scale)

    def converted(name, kind, convert, values):
        return [convert(end, x) if (end := record.get((name, kind, at))) else x for at, x in enumerate(values)]

    outputs = run_stock(program, [(name, converted(name, "input", given, inputs)) for name, inputs in calls])
    return [converted(name, "output", taken, values) for (name, _), values in zip(calls, outputs, strict=True)]


def seeded_calls(program, count=2):
    return [
        (m.name, [torch.from_numpy(floats(*m.values[i].sizes, seed=10 * turn + i)) for i in m.inputs])
        for turn in range(count)
        for m in read_program(program).methods
    ]


def require_same_answers(planned, original, calls=None):
    calls = calls or seeded_calls(original)
    assert bits(run_with_floats(planned, calls)) == bits(run_stock(original, calls))


def random_quantized(seed):
    """Floats and integers are moved, converted, shared and returned in every order."""
    random = Random(seed)
    b = Builder(reuse=random.random() < 0.7)
    dtype = random.choice(["int8", "int8", "uint8", "int16"])
    dynamic = random.random() < 0.25
    made = [b.input([4, 4], planned=random.random() < 0.8, dynamic=dynamic) for _ in range(random.randint(1, 3))]
    unread = list(made)

    def scale():
        return random.choice([0.05, 0.05, 0.05, 0.02]), random.choice([3, 3, 3, 3, 0])

    def step(x):
        choice = random.random()
        if choice < 0.1:
            return b.op("permute_copy.out", x, [1, 0])
        if choice < 0.15:
            return b.et_view(b.et_view(x, [16], [16]), [4, 4], [4, 4])
        if choice < 0.2:
            return b.view(b.view(x, [16]), [4, 4])
        if choice < 0.25:
            return b.op(
                "expand_copy.out", b.op("slice_copy.Tensor_out", x, 0, 1, 2, 1, out=[1, 4]), [4, 4], False, out=[4, 4]
            )
        if x.dtype == "float32":
            return b.op("sin.out", x) if choice < 0.32 else quantize(b, x, *scale(), dtype)
        if choice < 0.35:
            state = b.state([4, 4], dtype, initial=np.ones((4, 4)))
            result = b.op("maximum.out", x, state)
            b.assign(state, x)
            return result
        if choice < 0.6:
            return b.op("maximum.out", x, random.choice([each for each in made if each.dtype == dtype]))
        return layer(b, x) if choice < 0.7 else dequantize(b, x, *scale())

    for _ in range(random.randint(2, 9)):
        made.append(step(unread.pop(0) if random.random() < 0.75 else random.choice(made)))
        unread.append(made[-1])
    outputs = [
        x if x.dtype == "float32" or random.random() < 0.15 else dequantize(b, x, planned=random.random() < 0.8)
        for x in unread
    ]
    return b.build(*outputs, *random.sample(made + outputs, random.choice([0, 0, 1])))
