"""Compare one output of the two files, bit for bit or within a tolerance."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from snugfit.errors import SnugfitError
from snugfit.formats.program import Method, Program, Tensor
from snugfit.formats.xnnpack.graph import BACKEND, Graph
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.ops.records import OPERATORS
from snugfit.stock.job import Array

Elements = np.ndarray[Any, Any]

_SHARE = 1e-4
_COARSE_SHARES = {"float16": 1e-2, "bfloat16": 5e-2}
_QUANTIZED_SHARE = 5e-2  # a last bit can move a value by a whole step, which later layers spread
_STRAYS = 1e-3
_MASKING = 1e30  # a value this large stands for minus infinity, and says nothing of an output's scale
# Every overload counts, whether or not it has a record.
_STEPS = {"aten::sort", *(name.partition(".")[0] for name, record in OPERATORS.items() if record.is_step)}
_XNNPACK_STEPS = {"Ceiling", "Floor", "ArgMaxPooling2d"}
_XNNPACK_TYPES = {"fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class Tolerance:
    """How far rounding may move a method's outputs. The default allows nothing."""

    share: float = 0.0  # of the output's largest value
    quantizes: bool = False  # so integers may move by `share` too
    has_steps: bool = False  # so a few floats may move by any amount, as a few integers always may

    @classmethod
    def for_rounding(cls, program: Program, method: Method) -> Tolerance:
        names = {operator.name for operator in method.operators}
        quantizes = any("::quantize_" in name for name in names)
        types = {value.dtype.name for value in method.values if isinstance(value, Tensor)}
        has_steps = bool(names & _STEPS)
        for graph in _xnnpack_graphs(program, method):
            quantizes |= any(value.quantization is not None and value.data is None for value in graph.values)
            types |= {_XNNPACK_TYPES.get(value.datatype, "") for value in graph.values}
            has_steps |= any(node.kind in _XNNPACK_STEPS for node in graph.nodes)
        share = max([_QUANTIZED_SHARE if quantizes else _SHARE, *(_COARSE_SHARES.get(name, 0) for name in types)])
        return cls(share, quantizes, has_steps)


def _xnnpack_graphs(program: Program, method: Method) -> Iterator[Graph]:
    for delegate in method.delegates:
        if delegate.backend == BACKEND:
            with contextlib.suppress(SnugfitError):  # one that cannot be read widens nothing
                yield graph_of(program, delegate)


def identical(first: Any, second: Any) -> bool:
    return mismatch(first, second, Tolerance(), 0.0) is None


def largest(outputs: Iterable[Any]) -> float:
    magnitudes = (np.abs(_widened(data)) for data in map(_elements, outputs) if data.dtype.kind in "iufc")
    return max((float(values[values < _MASKING].max(initial=0)) for values in magnitudes), default=0.0)


def is_all_nan(output: Any) -> bool:
    data = _elements(output)
    return data.dtype.kind in "fc" and data.size > 0 and bool(np.isnan(data).all())


def form_mismatch(expected: Any, actual: Any) -> str | None:
    return None if _form(expected) == _form(actual) else f"it is {_form(actual)}, and {_form(expected)} in the original"


def mismatch(expected: Any, actual: Any, tolerance: Tolerance, scale: float) -> str | None:
    """How `actual` differs, if it does. `scale` is the output's largest value over all calls."""
    if different := form_mismatch(expected, actual):
        return different
    want, got = _elements(expected), _elements(actual)
    if want.dtype.kind not in "biufc":
        return None if expected == actual else f"it is {actual!r}, and {expected!r} in the original"
    wrong = _beyond(want, got, tolerance, scale) if tolerance.share else _other_bits(want, got)
    if not wrong.any():
        return None
    first = int(wrong.argmax())
    values = f"is {got[first]!s}, and {want[first]!s} in the original"
    if want.size == 1:
        return f"it {values}"
    index = [int(position) for position in np.unravel_index(first, expected.data.shape)]
    return f"{int(wrong.sum()):,} of {want.size:,} elements differ; {index} {values}"


def _form(output: Any) -> str:
    return f"{output.dtype}{list(output.data.shape)}" if isinstance(output, Array) else type(output).__name__


def _elements(output: Any) -> Elements:
    return np.ascontiguousarray(output.data if isinstance(output, Array) else output).reshape(-1)


def _widened(data: Elements) -> Elements:
    with np.errstate(invalid="ignore"):
        return data.astype(np.complex128 if data.dtype.kind == "c" else np.float64)


def _other_bits(want: Elements, got: Elements) -> Elements:
    """Which NaN comes out of two depends on the order of operands in one instruction, so all NaNs are alike."""
    other = (want.view(np.uint8) != got.view(np.uint8)).reshape(want.size, want.itemsize).any(axis=1)
    return np.asarray(other & ~(np.isnan(want) & np.isnan(got)))


def _beyond(want: Elements, got: Elements, tolerance: Tolerance, scale: float) -> Elements:
    is_float = want.dtype.kind in "fc"
    far = (want != got) & ~(np.isnan(want) & np.isnan(got))
    finite = np.isfinite(want) & np.isfinite(got)
    if is_float or (tolerance.quantizes and want.dtype.kind != "b"):
        with np.errstate(invalid="ignore", over="ignore"):
            allowed = np.maximum(tolerance.share * np.maximum(scale, np.abs(_widened(want))), 0 if is_float else 1)
            far &= ~finite | (np.abs(_widened(want) - _widened(got)) > allowed)
    if (tolerance.has_steps or not is_float) and (far & finite).sum() <= _STRAYS * want.size:
        far &= ~finite
    return np.asarray(far)
