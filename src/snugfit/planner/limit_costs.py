"""What a program's limits cost: the RAM of a plan at a few lower ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from snugfit.errors import SnugfitError
from snugfit.footprint.limits import DynamicInput, InputBound, LimitCost, Limits, shape_option
from snugfit.footprint.weights import Weights
from snugfit.formats.program import Program
from snugfit.planner.attempt import Attempt
from snugfit.planner.file_growth import file_growth
from snugfit.planner.narrowed import Narrowed
from snugfit.planner.options import Options
from snugfit.planner.search import Search
from snugfit.target import Target

_DIVISORS = (4, 16, 2)  # by which a limit is lowered, the most telling first
_MOST_BOUNDS = 2  # distinct ones that are tried
_MOST_INSTRUCTIONS = 3000  # that are planned in all; a large program gets fewer rows
_PER_DELEGATE = 10  # instructions that take as long to plan


@dataclass(frozen=True)
class _Lowering:
    shapes: tuple[InputBound, ...] = ()
    tokens: int | None = None


def with_costs(
    limits: Limits, shortest_context: int, program: Program, target: Target, weights: Weights, file_bytes: int
) -> Limits:
    inputs, notes = limits.inputs, list(limits.notes)
    contexts = [_Lowering(tokens=tokens) for tokens in _fractions(limits.context_tokens or 0, least=shortest_context)]
    options = Options(target=_without_banks(target), file_growth=file_growth(None, program, file_bytes))
    lowerings = _affordable([*_lower_bounds(inputs), contexts], program)
    costs: list[LimitCost] = []
    for lowering in [_Lowering(), *lowerings] if lowerings else []:
        try:
            narrowed = Narrowed(program).with_shapes(lowering.shapes)
            narrowed = narrowed.with_context(lowering.tokens) if lowering.tokens else narrowed
            attempt = Attempt(
                Search(narrowed.program, (), options, weights, file_bytes), narrowed, None, is_faulty=False
            )
        except SnugfitError as error:
            notes.append(f"No plan at a lower limit: {error}")
            if not costs:
                break
            continue
        is_one_method = len({each.method for each in inputs}) == 1
        words = tuple(shape_option(shape, named=not is_one_method) for shape in lowering.shapes)
        costs.append(LimitCost(words, lowering.tokens, attempt.outcome.best.ram.total))
    return replace(limits, costs=tuple(costs), notes=tuple(dict.fromkeys(notes)))


def _without_banks(target: Target) -> Target:
    """A bank that is too small would start a search for cuts."""
    return replace(
        target,
        banks=(),
        pins=(),
        xnnpack=replace(target.xnnpack, bank=None),
        weights=None,
        method_allocator=None,
        temp_allocator=None,
    )


def _lower_bounds(inputs: tuple[DynamicInput, ...]) -> Iterator[list[_Lowering]]:
    """A series for each bound. Dims with one bound are mostly one length, so they are lowered together."""
    dims: dict[int, dict[DynamicInput, list[int]]] = defaultdict(dict)
    for each in inputs:
        for dim in each.dims:
            dims[each.shape[dim]].setdefault(each, []).append(dim)
    for bound in sorted(dims, reverse=True)[:_MOST_BOUNDS]:
        yield [
            _Lowering(tuple(_lowered(each, chosen, size) for each, chosen in dims[bound].items()))
            for size in _fractions(bound, least=1)
        ]


def _lowered(each: DynamicInput, dims: list[int], size: int) -> InputBound:
    shape = tuple(size if dim in dims else bound for dim, bound in enumerate(each.shape))
    return InputBound(each.method, each.input, shape)


def _fractions(limit: int, *, least: int) -> list[int]:
    sizes = (max(-(-limit // divisor), least) for divisor in _DIVISORS)
    return [size for size in dict.fromkeys(sizes) if size < limit]


def _affordable(series: list[list[_Lowering]], program: Program) -> list[_Lowering]:
    """At least one of each series, from the largest limit to the smallest."""
    instructions = sum(method.instruction_count + _PER_DELEGATE * len(method.delegates) for method in program.methods)
    each = max(_MOST_INSTRUCTIONS // max(instructions * sum(map(bool, series)), 1), 1)

    def size(lowering: _Lowering) -> tuple[int, list[tuple[int, ...]]]:
        return lowering.tokens or 0, [bound.shape for bound in lowering.shapes]

    return [lowering for lowerings in series for lowering in sorted(lowerings[:each], key=size, reverse=True)]
