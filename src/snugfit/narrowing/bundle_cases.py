"""Carry a bundle's test cases over to a program that takes less than the original, or takes integers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from snugfit.dtypes import BY_NAME
from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.blob import Span
from snugfit.formats.bundle import Case, CaseTensor, CaseValue, Suite
from snugfit.formats.quantized_io import RANGES, QuantizedTensor, newly_quantized
from snugfit.formats.quantizing import Elements, dequantized, quantized
from snugfit.narrowing.context.shorten import proved_shortening
from snugfit.narrowing.context.survey import Survey
from snugfit.verifier.context.positions import Position, Sum

_LAST_PLACES = 2  # by which PyTorch's dequantize may differ from the runtime's
_MOST_STEPS = 2**22  # beyond it, Helium's quantize and the scalar one disagree


def fitted_suites(suites: Sequence[Suite], old: p.Program, new: p.Program, context: int | None) -> tuple[Suite, ...]:
    """Raise UnsupportedError unless each case is the same test of `new`. `context` is its tokens, if they are fewer."""
    reaches = proved_shortening(old, Survey(old), context).reaches if context else {}
    before, after = ({method.name: method for method in program.methods} for program in (old, new))
    ends = {(end.method, end.kind, end.index): end for end in newly_quantized(new, old)}

    def fitted(name: str, kind: str, values: Sequence[CaseValue]) -> Iterator[CaseValue]:
        pairs = list(zip(_listed(before[name], kind), _listed(after[name], kind), strict=True))
        for index, value in enumerate(values):
            was, now = pairs[index] if index < len(pairs) else (None, None)
            try:
                yield _fitted(value, was, now, ends.get((name, kind, index)))
            except UnsupportedError as error:
                what = "expected output" if kind == "output" else kind
                raise UnsupportedError(f"{what} {index} {error}") from None

    def cases(suite: Suite) -> Iterator[Case]:
        for number, case in enumerate(suite.cases):
            name = suite.method
            try:
                _require_within(case, before[name], reaches.get(name, {}), context or 0)
                yield Case(tuple(fitted(name, "input", case.inputs)), tuple(fitted(name, "output", case.outputs)))
            except UnsupportedError as error:
                raise UnsupportedError(f"in test case {number} of {name}, {error}") from None

    return tuple(replace(suite, cases=tuple(cases(suite))) if suite.method in before else suite for suite in suites)


def _listed(method: p.Method, kind: str) -> list[p.Value]:
    return [method.values[index] for index in (method.inputs if kind == "input" else method.outputs)]


def _fitted(value: CaseValue, was: p.Value | None, now: p.Value | None, end: QuantizedTensor | None) -> CaseValue:
    if not (isinstance(value, CaseTensor) and isinstance(was, p.Tensor) and isinstance(now, p.Tensor)):
        return value
    if now.sizes != was.sizes and any(size > bound for size, bound in zip(value.sizes, now.sizes, strict=False)):
        raise UnsupportedError(f"has the shape {list(value.sizes)}, and the largest is now {list(now.sizes)}")
    if end is None:
        return value
    if value.dtype != was.dtype or value.dtype.name not in ("float16", "float32", "float64"):
        raise UnsupportedError(f"is {value.dtype}, which cannot be converted in place of {was.dtype}")
    real = _elements(value)
    if not (np.abs(real.astype(np.float64)) < _MOST_STEPS * end.scale).all():
        raise UnsupportedError("holds NaN or a huge number, for which no one integer stands")
    integers = quantized(real, end) if end.kind == "input" else _exactly(real, end)
    return replace(value, dtype=BY_NAME[end.dtype], data=Span.of(integers.tobytes()))


def _exactly(real: Elements, end: QuantizedTensor) -> Elements:
    """The integers that dequantize to `real`. The runtime compares integers with no tolerance."""
    least, most = RANGES[end.dtype]
    integers = quantized(real, replace(end, quant_min=least, quant_max=most))
    allowed = _LAST_PLACES * np.abs(np.spacing(real))
    wrong = (np.abs(dequantized(integers, end, real.dtype) - real) > allowed) | (2 * allowed >= end.scale)
    if wrong.any():
        raise UnsupportedError(
            f"holds {real[wrong][0]:.9g}, which is not exactly one {end.dtype} at a scale of {end.scale:.9g}, "
            "as happens when the float model gave it; integers are compared with no tolerance"
        )
    return integers


def _require_within(case: Case, method: p.Method, reaches: Mapping[Position, Sum], tokens: int) -> None:
    given = dict(zip(method.inputs, case.inputs, strict=False))
    for position, reach in reaches.items():
        source, measured = given.get(position.input), given.get(reach.length[0] if reach.length else position.input)
        if not (isinstance(source, CaseTensor) and isinstance(measured, CaseTensor) and source.dtype.name == "int64"):
            raise UnsupportedError("the inputs are not those that the method takes")
        starts = _elements(source)[: 1 if position.first else None]
        length = sum(measured.sizes[reach.length[1] :][:1]) if reach.length else 0
        if (last := int(starts.max(initial=0)) + reach.offset + length) >= tokens:
            raise UnsupportedError(f"position {last:,} is used, and the context is now {tokens:,} tokens")


def _elements(tensor: CaseTensor) -> Elements:
    count = math.prod(tensor.sizes)
    if min(tensor.sizes, default=0) < 0 or count * tensor.dtype.itemsize > tensor.data.size:
        raise UnsupportedError("has less data than its shape needs")
    return np.frombuffer(tensor.data.view(), tensor.dtype.name, count)
