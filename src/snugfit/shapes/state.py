"""What each value is at one point of a method, and all that it has been."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeGuard

from snugfit.formats import program as p
from snugfit.ops.shaping.rule import Outline, Shape, Unknown
from snugfit.shapes.equations import Equations
from snugfit.shapes.flow import Flow
from snugfit.shapes.result import Sizes
from snugfit.shapes.scalars import Number
from snugfit.symbolic import INT64_MAX, INT64_MIN, Expression, Size, Symbol, symbols, upper

Known = Sizes | Number
_LONGEST_EXPRESSION = 2000  # characters; each of a chain of calls may double it


def is_unwieldy(size: object) -> TypeGuard[Size]:
    if isinstance(size, int):
        return not INT64_MIN <= size <= INT64_MAX
    return isinstance(size, Expression) and len(size.key) > _LONGEST_EXPRESSION


class State:
    def __init__(self, values: Sequence[p.Value], flow: Flow, equations: Equations) -> None:
        self._values, self._flow, self._equations = values, flow, equations
        self.now: dict[int, Known] = {}
        self.history: dict[int, list[Known]] = defaultdict(list)
        self.limits: dict[Symbol, Size] = {}
        self._in_loops: set[Symbol] = set()  # these stand for another number each time round

    def is_fixed(self, index: int) -> bool:
        """Is it what the file says, throughout?"""
        value = self._values[index]
        if isinstance(value, p.Tensor) and value.is_static:
            return index not in self._flow.sources
        return index not in self._flow.changing

    def set(self, index: int, known: Known) -> None:
        self.history[index].append(known)
        if index not in self._flow.tangled:
            self.now[index] = known

    def shape(self, index: int) -> Shape:
        tensor = self._values[index]
        assert isinstance(tensor, p.Tensor)
        if self.is_fixed(index):
            return Shape(tensor.sizes)
        known = self.now.get(index)
        if not isinstance(known, tuple):
            self.set(index, known := self.filled(index, (Unknown(),) * len(tensor.sizes)))
        return Shape(self._equations.resolve_all(known))

    def number(self, index: int) -> Number:
        value = self._values[index]
        if self.is_fixed(index):
            return value.value if isinstance(value, p.Int | p.Double | p.Bool) else None
        known = self.now.get(index)
        if isinstance(known, tuple) or (known is None and not isinstance(value, p.Int)):
            return None
        if known is None:
            self.set(index, known := self.integer(index))
        return self._equations.resolve(known) if isinstance(known, Expression) else known

    def integer(self, index: int) -> Size:
        return self._fresh(f"value{index}", INT64_MIN, INT64_MAX).size

    def filled(self, index: int, outline: Outline) -> Sizes:
        """With a new symbol for each size that is unknown."""
        sizes = []
        for dim, size in enumerate(outline):
            if is_unwieldy(size):
                size = Unknown(size)
            if isinstance(size, Unknown):
                limit, bound = size.limit, self._bound(index, dim)
                symbol = self._fresh(f"value{index}.{dim}", 0, bound if limit is None else min(bound, upper(limit)))
                if limit is not None:
                    self.limits[symbol] = limit
                size = symbol.size
            sizes.append(size)
        return tuple(sizes)

    def join(self, other: dict[int, Known]) -> None:
        """Where two paths meet, keep what they agree on."""
        self.now = {i: known for i, known in self.now.items() if self._final(known) == self._final(other.get(i))}

    def throughout(self, index: int) -> Known:
        """None unless it is the same whenever it is set."""
        found = {self._final(known) for known in self.history.get(index, ())}
        known = found.pop() if len(found) == 1 and index not in self._flow.tangled else None
        sizes = known if isinstance(known, tuple) else (known,) if isinstance(known, Expression) else ()
        return known if self.is_steady(sizes) else None

    def is_steady(self, sizes: Sizes) -> bool:
        return not self._in_loops or self._in_loops.isdisjoint(symbols(*sizes))

    def _final(self, known: Known) -> Known:
        if isinstance(known, tuple):
            return self._equations.resolve_all(known)
        return self._equations.resolve(known) if isinstance(known, Expression) else known

    def _fresh(self, name: str, low: int, high: int) -> Symbol:
        symbol = self._equations.fresh(name, low, high)
        if self._equations.instruction in self._flow.repeated:
            self._in_loops.add(symbol)
        return symbol

    def _bound(self, index: int, dim: int) -> int:
        """The destination of a move is whichever tensor was moved there."""
        indices = [index]
        for each in indices:
            indices += (source for source in self._flow.sources.get(each, ()) if source not in indices)
        tensors = (self._values[each] for each in indices)
        return max(t.sizes[dim] for t in tensors if isinstance(t, p.Tensor) and dim < len(t.sizes))
