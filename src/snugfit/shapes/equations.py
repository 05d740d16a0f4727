"""The symbols of one method, and what its calls force them to be."""

from __future__ import annotations

from collections.abc import Iterable

from snugfit.ops.shaping.rule import Needs
from snugfit.shapes.result import Condition, Sizes
from snugfit.symbolic import Size, Symbol, as_symbol, lower, substitute, symbols, upper


def input_symbol(position: int, dim: int, bound: int, low: int = 0) -> Symbol:
    return Symbol(f"input{position}.{dim}", low, bound)


class Equations(Needs):
    def __init__(self, *, as_exported: bool) -> None:
        self.instruction = 0
        self.always_runs = True  # a branch that may be skipped forces nothing
        self.inputs: dict[Symbol, int] = {}  # with their bounds
        self.conditions: list[Condition] = []
        self._as_exported = as_exported
        self._ages: dict[Symbol, int] = {}
        self._solved: dict[Symbol, Size] = {}
        self._resolved: dict[Size, Size] = {}

    def input(self, position: int, dim: int, bound: int) -> Size:
        if bound <= 1:
            return bound
        symbol = input_symbol(position, dim, bound, low=int(self._as_exported))
        self.inputs[symbol], self._ages[symbol] = bound, len(self._ages)
        return symbol.size

    def fresh(self, name: str, low: int, high: int) -> Symbol:
        symbol = Symbol(f"{name}#{len(self._ages)}", low, max(low, high))
        self._ages[symbol] = len(self._ages)
        return symbol

    def resolve(self, size: Size) -> Size:
        if isinstance(size, int) or not self._solved:
            return size
        if size not in self._resolved:
            self._resolved[size] = substitute(size, self._solved)
        return self._resolved[size]

    def resolve_all(self, sizes: Iterable[Size]) -> Sizes:
        return tuple(map(self.resolve, sizes))

    def equal(self, a: Size, b: Size) -> None:
        if self.always_runs and a != b and not self._solve(a, b):
            self.conditions.append(Condition(self.instruction, a, b))

    def expect(self, a: Size, b: Size) -> None:
        if self._as_exported:
            self.equal(a, b)

    def at_most(self, a: Size, b: Size) -> None:
        if self._as_exported and self.always_runs and upper(a - b) > 0:
            self.conditions.append(Condition(self.instruction, a, b, is_equality=False))

    def settle(self) -> None:
        """Try again what had too many unknowns at the time."""
        count = -1
        while count != len(self._solved):
            count = len(self._solved)
            self.conditions = [c for c in self.conditions if not (c.is_equality and self._solve(c.left, c.right))]

    def _solve(self, a: Size, b: Size) -> bool:
        """Is nothing left to learn from a == b?"""
        difference = self.resolve(a) - self.resolve(b)
        if isinstance(difference, int):
            return difference == 0
        present = symbols(difference)
        for symbol in present:
            if symbol.low > 0 and (smaller := difference // symbol.size) * symbol.size == difference:
                return self._solve(smaller, 0)
        # A size is only ever expressed by older ones. Among inputs, the smallest bound is the one that holds.
        later = present - self.inputs.keys()
        candidates = (
            [max(later, key=self._ages.__getitem__)]
            if later
            else sorted(present, key=lambda symbol: (-symbol.high, -self._ages[symbol]))
        )
        return any(self._eliminate(symbol, difference) for symbol in candidates)

    def _eliminate(self, symbol: Symbol, difference: Size) -> bool:
        """Solve factor * symbol + rest == 0, if that is its form."""
        assert not isinstance(difference, int)
        factor = next((factor for atoms, factor in difference.terms if atoms == (symbol,)), 0)
        rest = difference - factor * symbol.size
        if not factor or symbol in symbols(rest):
            return False
        value = -rest // factor
        is_plain = isinstance(value, int) or as_symbol(value) or symbol not in self.inputs or self._as_exported
        if value * factor != -rest or upper(value) < symbol.low or lower(value) > symbol.high:
            return False
        if not is_plain and lower(value) < 0:
            return False  # it would forget that an input's size is not negative
        self._solved = {old: substitute(size, {symbol: value}) for old, size in self._solved.items()} | {symbol: value}
        self._resolved.clear()
        return True
