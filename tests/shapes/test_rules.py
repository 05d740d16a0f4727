"""Each operator's and each XNNPACK node's shape rule, on the stock runtime, at the bounds and below them."""

import random
from collections import Counter

import executorch.kernels.quantized  # noqa: F401
import numpy as np
import pytest
import torch
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401

from snugfit.formats.program import Program
from snugfit.formats.xnnpack.shapes import shapes_of
from snugfit.ops import facts as s
from snugfit.ops.records import OPERATORS as RECORDS
from snugfit.ops.shaping.rule import not_resized
from snugfit.shapes import dynamic_inputs, infer_shapes, xnnpack_shapes
from tests.ops.samples import SAMPLES, completed, dtype_of, eager, emit, numbers
from tests.shapes.trials import smaller, wrong_sizes
from tests.support.builder import Builder, Ref
from tests.support.child import ABORTED, each_in_child
from tests.support.random_programs import seeds
from tests.support.xnn_builder import XnnBuilder
from tests.sweep import xnn_cases
from tests.sweep.cases import OPERATORS, POINTWISE, Case, drawn


def test_every_operator_that_makes_a_tensor_has_a_rule():
    lacking = {name for name, record in RECORDS.items() if not record.shape and record.signature.roles[-1] != s.WRITE}
    assert lacking == {s.COPY_ROW}  # which is followed with its loop


_DISTINCT = RECORDS.keys() - {name for name in POINTWISE if name[6:9] not in ("add", "cla", "cop", "div", "whe")}


def _other_cases():
    x, cube, empty = numbers(3, 4), numbers(3, 4, 5), torch.empty
    steps, scales, zeros = numbers(3, 4, dtype="int8"), torch.ones(3, dtype=torch.float64), torch.zeros(3).long()
    rows, picks = torch.tensor([[0, 0, 0], [0, 0, 0]]), torch.tensor([0, 0, 0])
    limits, table = [-128, 127, 1], steps.to(torch.uint8)
    quantized = {
        "quantize_per_tensor.Tensor_out": ([x, scales[:1], zeros[:1], *limits], [steps]),
        "dequantize_per_tensor.Tensor_out": ([steps, scales[:1], zeros[:1], *limits, None], [x]),
        "quantize_per_channel.out": ([x, scales, zeros, 0, *limits], [steps]),
        "dequantize_per_channel.out": ([steps, scales, zeros, 0, *limits, None], [x]),
        "quantize_per_token.out": ([x, scales[:, None], zeros[:, None], *limits], [steps]),
        "dequantize_per_token.out": ([steps, scales[:, None], zeros[:, None], *limits, 6], [x]),
        "choose_qparams_per_token_asymmetric.out": ([x, 1], [scales[:, None], zeros[:, None]]),
        "embedding_byte.out": ([table, scales.float(), None, 0, 255, rows], [empty(2, 3, 4)]),
        "embedding_4bit.dtype_out": ([table, scales.float(), None, -8, 7, rows, 6], [empty(2, 3, 8)]),
        "mixed_mm.out": ([numbers(5, 3), steps, scales.float(), None], [empty(5, 4)]),
        "mixed_linear.out": ([numbers(5, 4), steps, scales.float(), None, None], [empty(5, 3)]),
    }
    yield from (Case(f"quantized_decomposed::{name}", *call) for name, call in quantized.items())
    query, cache = numbers(1, 3, 2, 4), numbers(1, 6, 2, 4)
    yield Case("llama::custom_sdpa.out", [query, cache, cache, 0, None, 0.0, True, None], [query])
    yield Case("llama::update_cache.out", [query, cache, 0], [empty(1)])
    for name in ("rand.out", "randn.out"):
        yield Case(f"aten::{name}", [[3, 4]], [x])
    yield Case("aten::empty.out", [[3, 4], None], [x])
    yield Case("aten::native_dropout.out", [x, 0.5, True])
    for indices in ([None, rows], [picks, None, rows], [None, picks, rows], [cube > 0]):
        yield Case("aten::index.Tensor_out", [cube, indices])
    yield Case("aten::diagonal_copy.out", [cube, -1, 2, 0])
    yield Case("aten::upsample_nearest2d.vec_out", [numbers(2, 3, 5, 7), None, [1.5, 0.7]])


def _program(case):
    b, inputs = Builder(reuse=False), []

    def place(tensor):
        inputs.append(tensor)
        return b.input(tensor.shape, dtype_of(tensor), dynamic=True)

    try:
        results = case.results or eager(case.name, completed(case.name, case.args))
    except (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError):
        return None, []
    outs = [b.tensor(like.shape, dtype_of(like), dynamic=True) for like in results]
    if case.results:
        args = [place(arg) if isinstance(arg, torch.Tensor) else arg for arg in case.args]
        b.emit(case.name, *args, *outs, outs if len(outs) > 1 else outs[0])
    else:
        emit(b, case.name, case.args, place, outs)
    return b.build(*outs), [tensor.contiguous() for tensor in inputs]


def _try(programs, count):
    """How often each name ran, and what was wrong."""
    rng = random.Random(0)
    calls = [
        (name, program, parts) for name, program, inputs in programs if program for parts in smaller(inputs, rng, count)
    ]
    # For an empty batch of images, XNNPACK leaves the result's other sizes uninitialised.
    calls = [(name, program, parts) for name, program, parts in calls if name not in xnn_cases.IMAGES or len(parts[0])]
    found = each_in_child(lambda call: wrong_sizes(*call[1:]), calls)
    ran = [(call[0], faults) for call, faults in zip(calls, found, strict=True) if faults not in (None, ABORTED)]
    return Counter(name for name, _ in ran), [f"{name}: {fault}" for name, faults in ran for fault in faults]


def test_a_sample_of_every_operator():
    cases = [*(Case(name, args) for name, args in SAMPLES.items() if name in _DISTINCT), *_other_cases()]
    ran, faults = _try([(case.name, *_program(case)) for case in cases], 4)
    assert faults == []
    assert {case.name for case in cases} == set(ran)


def test_random_calls():
    names = [name for name in OPERATORS if name in _DISTINCT and RECORDS[name].shape is not not_resized]
    cases = [drawn(name, seed) for name in names for seed in seeds(1)]
    # At its bounds, cat leaves out an empty part that PyTorch counts.
    cases = [case for case in cases if case.name != "aten::cat.out" or all(part.numel() for part in case.args[0])]
    ran, faults = _try([(str(case), *_program(case)) for case in cases], 4)
    assert faults == []
    assert ran.total() > 100


def test_malformed_calls_are_unknown_and_raise_nothing():
    rng = random.Random(0)
    for name in sorted(_DISTINCT):
        b = Builder(reuse=False)
        tensors = [b.input(shape, dynamic=True) for shape in ([], [5], [0, 2], [3, 4], [2, 3, 4], [2, 3, 4, 5])]
        n = b.prim("sym_size.int", tensors[1], 0)
        numbers = [-2, -1, 0, 1, 3, n]
        for _ in range(4):
            lists = [rng.choices(numbers, k=count) for count in (0, 1, 2, 4)]
            pools = {"dim": numbers, "int": numbers, "positive": numbers, "number": [*numbers, 0.5], "bool": [0, 1]}
            pools |= {"ints": lists, "dims": lists, "positives": lists, "numbers": lists, "result_dim": numbers}
            pools |= {"tensors": [tensors[3:5], tensors[:1]], "indices": [[None, tensors[1]]], "str": ["none"]}
            arguments = RECORDS[name].arguments
            args = [rng.choice(pools.get(kind.rstrip("?"), tensors)) for kind in arguments.kinds.values()]
            if rng.random() < 0.3:
                args[0] = rng.choice([*tensors, *lists, None, 0.5])
            count = len(arguments.inputs)
            outs = [b.literal(b.like(arg) if isinstance(arg, Ref) else 0) for arg in args[count:]]
            again = [outs if len(outs) > 1 else outs[0]] if arguments.roles[-1] == s.UNUSED else []
            b.emit(name, *args[:count], *outs, *again)
        method = b.method()
        program = Program((method,))
        shapes = infer_shapes(program, method)
        assert all(len(sizes) == len(method.values[index].sizes) for index, sizes in shapes.tensors.items())
        assert len(dynamic_inputs(program, method).sizes) == len(tensors)


def _graph(kind, seed):
    b, inputs = XnnBuilder(reuse=False, seed=seed), []

    def feed(shape, dtype):
        inputs.append(torch.from_numpy(np.ones(shape, dtype)))
        return b.input(shape, dtype, dynamic=True)

    g = b.graph()
    outputs = g.call(*xnn_cases.single_node(xnn_cases.Grower(g, feed, seed), kind, "fp32"))
    return g.graph, b.build(*outputs), inputs


@pytest.mark.parametrize("seed", seeds(1))
def test_every_kind_of_node(seed):
    graphs = {kind: _graph(kind, seed) for kind in xnn_cases.KINDS}
    for graph, _, inputs in graphs.values():
        shapes = {position: tuple(tensor.shape) for position, tensor in enumerate(inputs)}
        assert xnnpack_shapes(graph, shapes) == shapes_of(graph, shapes)
    ran, faults = _try([(kind, program, inputs) for kind, (_, program, inputs) in graphs.items()], 4)
    assert faults == []
    assert set(ran) == set(graphs)
