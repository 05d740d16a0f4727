"""Stand in for the caller of a program that takes and gives integers where its original has floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from snugfit.formats.program import Program, Tensor
from snugfit.formats.quantized_io import newly_quantized
from snugfit.formats.quantizing import dequantized, quantized
from snugfit.stock.job import Array, Call, carrier
from snugfit.stock.process import Outcome


class Caller:
    """It goes by the planned file's own record, so a wrong scale there shows as a difference."""

    def __init__(self, original: Program, planned: Program) -> None:
        self._methods = {method.name: method for method in original.methods}
        self._ends = {(end.method, end.kind, end.index): end for end in newly_quantized(planned, original)}

    def quantize(self, calls: Sequence[Call]) -> list[Call]:
        def converted(name: str, index: int, given: Any) -> Any:
            end = self._ends.get((name, "input", index))
            if end and isinstance(given, Array):
                return replace(given, data=quantized(given.data, end), dtype=end.dtype)
            return given

        return [Call(c.method, tuple(converted(c.method, *each) for each in enumerate(c.inputs))) for c in calls]

    def dequantize(self, calls: Sequence[Call], outcome: Outcome) -> Outcome:
        def converted(name: str, index: int, returned: Any) -> Any:
            end, method = self._ends.get((name, "output", index)), self._methods[name]
            was = method.values[method.outputs[index]] if index < len(method.outputs) else None
            if end and isinstance(returned, Array) and isinstance(was, Tensor):
                return Array(dequantized(returned.data, end, carrier(was.dtype.name)), was.dtype.name)
            return returned

        outputs = [
            tuple(converted(call.method, *each) for each in enumerate(returned))
            for call, returned in zip(calls, outcome.outputs, strict=False)
        ]
        return replace(outcome, outputs=outputs)
