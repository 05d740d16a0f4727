"""The shapes at which a method is called: those that the original takes, within the planned file's bounds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from snugfit.formats.program import Method, Program, Tensor
from snugfit.shapes import dynamic_inputs
from snugfit.symbolic import Size, Symbol, evaluate, symbols

Shapes = tuple[tuple[int, ...], ...]  # one for each input
_MOST_SHAPES = 8


@dataclass(frozen=True)
class Domain:
    method: Method
    sizes: tuple[tuple[Size, ...], ...]
    tops: dict[Symbol, int]  # the largest value of each
    context: int | None = None  # the tokens that its caches hold

    @property
    def largest(self) -> Shapes:
        return self._at(self.tops)

    def halved(self) -> list[Shapes]:
        return self._smaller(lambda top: (top + 1) // 2)

    def smallest(self) -> list[Shapes]:
        """With sizes of 1; failing that, 2."""
        return [*self._smaller(lambda _: 1), *self._smaller(lambda top: min(top, 2))[:2]]

    def _at(self, values: dict[Symbol, int]) -> Shapes:
        return tuple(tuple(evaluate(size, values) for size in sizes) for sizes in self.sizes)

    def _smaller(self, lower: Callable[[int], int]) -> list[Shapes]:
        """To try in turn. Dims that only broadcast may need one size, or their bound, so several sets are lowered."""
        dims = [(axis, len(sizes), size) for sizes in self.sizes for axis, size in enumerate(sizes)]
        groups = [set(self.tops)]
        groups += ({symbol for symbol in self.tops if self.tops[symbol] == top} for top in self.tops.values())
        groups += (symbols(*(size for axis, _, size in dims if axis == chosen)) for chosen, _, _ in dims)
        groups.append(symbols(*(size for axis, rank, size in dims if axis >= rank - 2)))
        found = (self._at(self.tops | {s: max(lower(self.tops[s]), s.low) for s in group}) for group in groups)
        return [shapes for shapes in dict.fromkeys(found) if shapes != self.largest][:_MOST_SHAPES]


def domain_of(program: Program, method: Method, planned: Method | None = None, context: int | None = None) -> Domain:
    dynamic = dynamic_inputs(program, method).sizes
    sizes = tuple(dynamic.get(position, shape) for position, shape in enumerate(_bounds(method)))
    tops = {symbol: symbol.high for symbol in sorted(symbols(*(size for each in sizes for size in each)))}
    for each in filter(None, (method, planned)):
        for dims, bounds in zip(sizes, _bounds(each), strict=False):
            for size, bound in zip(dims, bounds, strict=False):
                _lower_to(bound, size, tops)
    return Domain(method, sizes, tops, context)


def at_largest(program: Program, method: Method) -> Method:
    """With each input as large as the others allow, which may be less than its own bound."""
    values = list(method.values)
    for index, shape in zip(method.inputs, domain_of(program, method).largest, strict=True):
        if isinstance(tensor := values[index], Tensor):
            values[index] = replace(tensor, sizes=shape)
    return replace(method, values=tuple(values))


def _bounds(method: Method) -> Iterable[tuple[int, ...]]:
    return (getattr(method.values[index], "sizes", ()) for index in method.inputs)


def _lower_to(bound: int, size: Size, tops: dict[Symbol, int]) -> None:
    while (now := evaluate(size, tops)) > bound and (free := [s for s in symbols(size) if tops[s] > max(s.low, 1)]):
        largest = max(sorted(free), key=tops.__getitem__)
        tops[largest] = max(tops[largest] * bound // now, largest.low, 1)
