"""Lower bounds for a program's dynamic inputs, to try."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from snugfit.errors import SnugfitError
from snugfit.footprint.limits import DynamicInput, InputBound, find_dynamic_inputs
from snugfit.formats.program import Program
from snugfit.planner.narrowed import Narrowed

_SHORTER = 4  # a dim whose bound is this many times below the longest, such as a batch, stays as it is

Bounds = tuple[InputBound, ...]


def ever_lower_bounds(program: Program, given: Sequence[InputBound]) -> list[Bounds]:
    """Each halves the last, for as long as the program allows it."""
    asked = {(bound.method, bound.input): bound.shape for bound in given}
    inputs = [replace(x, shape=asked.get((x.method, x.input), x.shape)) for x in find_dynamic_inputs(program) if x.dims]
    longest = max((each.shape[dim] for each in inputs for dim in each.dims), default=0)
    series: list[Bounds] = []
    for halvings in range(1, longest.bit_length()):
        lowered = ((each, _divided(each, longest, 2**halvings)) for each in inputs)
        bounds = tuple(new for old, new in lowered if new.shape != old.shape or (old.method, old.input) in asked)
        try:
            Narrowed(program).with_shapes(bounds)
        except SnugfitError:
            break
        series.append(bounds)
    return series


def _divided(each: DynamicInput, longest: int, divisor: int) -> InputBound:
    long = {dim for dim in each.dims if each.shape[dim] * _SHORTER > longest}
    shape = tuple(-(-size // divisor) if dim in long else size for dim, size in enumerate(each.shape))
    return InputBound(each.method, each.input, shape)
