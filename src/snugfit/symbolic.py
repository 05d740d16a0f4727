"""The arithmetic of sizes that are only known when a program runs.

A `Size` is an int or an `Expression`: a polynomial over symbols and over calls of //, min, max and broadcast. Each is
kept in one form, simplified by the symbols' ranges, and a constant is always an int. Sizes that compare equal are equal
wherever both are defined (no division by 0, no broadcast that fails). Sizes that compare unequal may still be equal.
Division rounds down, as Python's does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
_MOST_TERMS_TO_SPLIT = 6  # bounding by cases takes time exponential in the terms


@dataclass(frozen=True, order=True)
class Symbol:
    """An unknown integer from `low` to `high`, both included. Do arithmetic on its `size`."""

    name: str
    low: int
    high: int

    @property
    def size(self) -> Size:
        return self.low if self.low == self.high else _of(self)

    @cached_property
    def key(self) -> str:
        return f"{self.name}[{self.low},{self.high}]"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Call:
    function: str  # a key of _FUNCTIONS
    args: tuple[Size, ...]

    @cached_property
    def key(self) -> str:
        return f"{self.function}({','.join(map(_key, self.args))})"

    def __str__(self) -> str:
        if self.function == "//":
            return "({} // {})".format(*(f"({arg})" if len(_terms(arg)) > 1 else arg for arg in self.args))
        return f"{self.function}({', '.join(map(str, self.args))})"


_Atom = Symbol | _Call
_Term = tuple[tuple[_Atom, ...], int]  # a product of atoms, and its coefficient


class Expression:
    """Made only by arithmetic on `symbol(...)`. It has no order: compare with `at_most`, `lower` and `upper`."""

    __slots__ = ("key", "terms")

    def __init__(self, terms: tuple[_Term, ...]) -> None:
        self.terms = terms  # the highest degree first
        self.key = "+".join("*".join((str(factor), *(atom.key for atom in atoms))) for atoms, factor in terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        products = (
            "*".join(map(str, atoms if atoms and factor == 1 else (factor, *atoms))) for atoms, factor in self.terms
        )
        return " + ".join(products).replace("-1*", "-").replace("+ -", "- ")

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _sum((*self.terms, *_terms(other)))

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else _sum((a + b, x * y) for a, x in self.terms for b, y in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)


Size = int | Expression


def symbol(name: str, low: int = INT64_MIN, high: int = INT64_MAX) -> Size:
    """The same name and range give the same symbol."""
    return Symbol(name, low, high).size


def as_symbol(size: Size) -> Symbol | None:
    """The symbol, if the size is nothing else."""
    atom = _lone_atom(size)
    return atom if isinstance(atom, Symbol) else None


def symbols(*sizes: Size) -> set[Symbol]:
    found: set[Symbol] = set()
    for atom in (atom for size in sizes for atoms, _ in _terms(size) for atom in atoms):
        found |= {atom} if isinstance(atom, Symbol) else symbols(*atom.args)
    return found


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def minimum(*sizes: Size) -> Size:
    return _extreme("min", sizes, at_most)


def maximum(*sizes: Size) -> Size:
    return _extreme("max", sizes, lambda a, b: at_most(b, a))


def broadcast(*sizes: Size) -> Size:
    """The size that all of these have, but for those that are 1."""
    others = sorted(set(_flattened("broadcast", sizes)) - {1}, key=_key)
    never_one = [size for size in others if lower(size) > 1 or upper(size) < 1]
    if never_one:
        return next((size for size in never_one if isinstance(size, int)), never_one[0])
    return _of(_Call("broadcast", tuple(others))) if len(others) > 1 else next(iter(others), 1)


def lower(size: Size) -> int:
    """No value of the size is smaller. It may never be this small."""
    return size if isinstance(size, int) else _range(size)[0]


def upper(size: Size) -> int:
    """No value of the size is larger. It may never be this large."""
    return size if isinstance(size, int) else _range(size)[1]


def at_most(a: Size, b: Size) -> bool:
    """Is a <= b for certain?"""
    return upper(a - b) <= 0


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """Replace symbols, all at once. Each value must lie in its symbol's range."""
    if isinstance(size, int):
        return size

    def replaced(atom: _Atom) -> Size:
        if isinstance(atom, Symbol):
            return values.get(atom, atom.size)
        return _FUNCTIONS[atom.function](*(substitute(arg, values) for arg in atom.args))

    return _sum(term for atoms, factor in size.terms for term in _terms(factor * product(map(replaced, atoms))))


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    result = substitute(size, values)
    if not isinstance(result, int):
        raise KeyError(f"no value for {', '.join(map(str, sorted(symbols(result))))}")
    return result


def _key(size: Size) -> str:
    return str(size) if isinstance(size, int) else size.key


def _terms(size: Size) -> tuple[_Term, ...]:
    if isinstance(size, int):
        return (((), int(size)),) if size else ()
    return size.terms


def _of(atom: _Atom) -> Expression:
    return Expression((((atom,), 1),))


def _lone_atom(size: Size) -> _Atom | None:
    terms = _terms(size)
    return terms[0][0][0] if len(terms) == 1 and len(terms[0][0]) == terms[0][1] == 1 else None


def _sum(terms: Iterable[_Term]) -> Size:
    factors: dict[tuple[_Atom, ...], int] = {}
    for atoms, factor in terms:
        ordered = tuple(sorted(_without_idle(atoms), key=lambda atom: atom.key))
        factors[ordered] = factors.get(ordered, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    if not any(atoms for atoms, _ in kept):
        return factors.get((), 0)
    return Expression(tuple(sorted(kept, key=lambda term: (-len(term[0]), [atom.key for atom in term[0]]))))


def _without_idle(atoms: tuple[_Atom, ...]) -> Iterable[_Atom]:
    """For n of 0 or more, min(1, n) changes no product that has n or itself as another factor."""
    for at, atom in enumerate(atoms):
        if isinstance(atom, _Call) and atom.function == "min" and len(atom.args) == 2 and atom.args[0] == 1:
            other = atom.args[1]
            if len(atoms) > 1 and lower(other) >= 0 and (atom in atoms[:at] or _lone_atom(other) in atoms):
                continue
        yield atom


def _flattened(function: str, sizes: Iterable[Size]) -> Iterable[Size]:
    for size in sizes:
        atom = _lone_atom(size)
        yield from atom.args if isinstance(atom, _Call) and atom.function == function else (size,)


def _extreme(function: str, sizes: Iterable[Size], beats: Callable[[Size, Size], bool]) -> Size:
    kept: list[Size] = []
    for size in sorted(set(_flattened(function, sizes)), key=_key):
        if not any(beats(other, size) for other in kept):
            kept = [*(other for other in kept if not beats(size, other)), size]
    return kept[0] if len(kept) == 1 else _of(_Call(function, tuple(kept)))


def _quotient(dividend: Size, divisor: Size) -> Size:
    if not isinstance(divisor, int):
        exact = _exact_quotient(dividend, divisor)
        return _of(_Call("//", (dividend, divisor))) if exact is None else exact
    if isinstance(dividend, int):
        return dividend // divisor
    if divisor < 0:
        return -dividend // -divisor
    whole = _sum((atoms, factor // divisor) for atoms, factor in dividend.terms)
    rest = dividend - whole * divisor
    if lower(rest) // divisor == upper(rest) // divisor:
        return whole + lower(rest) // divisor
    common = math.gcd(divisor, *(factor for atoms, factor in _terms(rest) if atoms))
    rest, divisor = _sum((atoms, factor // common) for atoms, factor in _terms(rest)), divisor // common
    for atoms, factor in _terms(rest):
        inner = atoms[0] if len(atoms) == factor == 1 else None
        if isinstance(inner, _Call) and inner.function == "//" and isinstance(first := inner.args[1], int):
            return whole + (inner.args[0] + (rest - _of(inner)) * first) // (first * divisor)
    return whole + _of(_Call("//", (rest, divisor)))


def _exact_quotient(dividend: Size, divisor: Expression) -> Size | None:
    """Long division, if it leaves nothing over."""
    leading, leading_factor = divisor.terms[0]
    quotient: Size = 0
    while dividend != 0:
        atoms, factor = _terms(dividend)[0]
        if factor % leading_factor or any(atoms.count(atom) < leading.count(atom) for atom in leading):
            return None
        left = list(atoms)
        for atom in leading:
            left.remove(atom)
        step = _sum([(tuple(left), factor // leading_factor)])
        quotient, dividend = quotient + step, dividend - step * divisor
        if any(atoms == later for later, _ in _terms(dividend)):
            return None  # an idle factor dropped out of the product
    return quotient


@lru_cache(maxsize=4096)
def _range(size: Expression) -> tuple[int, int]:
    low = high = 0
    for atoms, factor in size.terms:
        ends = [factor]
        for atom in atoms:
            ends = [end * other for end in (min(ends), max(ends)) for other in _atom_range(atom)]
        low, high = low + min(ends), high + max(ends)
    if 1 < len(size.terms) <= _MOST_TERMS_TO_SPLIT:
        for atoms, factor in size.terms:
            if len(atoms) == 1 and isinstance(call := atoms[0], _Call):
                closer = _range_by_cases(call, factor, size - factor * _of(call))
                if closer:
                    return max(low, closer[0]), min(high, closer[1])
    return low, high


def _range_by_cases(call: _Call, factor: int, rest: Size) -> tuple[int, int] | None:
    """Of factor * call + rest, where the two may share symbols, as in n - n // 2."""
    if call.function == "//":
        dividend, divisor = call.args
        if not isinstance(divisor, int):
            return None
        scaled, lost = factor * dividend + divisor * rest, factor * (divisor - 1)
        return -((max(lost, 0) - lower(scaled)) // divisor), (upper(scaled) - min(lost, 0)) // divisor
    cases = [factor * arg + rest for arg in call.args]
    if call.function == "broadcast":
        return min(map(lower, cases)), max(map(upper, cases))
    pick = min if (call.function == "min") == (factor > 0) else max
    return pick(map(lower, cases)), pick(map(upper, cases))


def _atom_range(atom: _Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    lows, highs = [lower(arg) for arg in atom.args], [upper(arg) for arg in atom.args]
    if atom.function == "//":
        divisors = [end for end in (lows[1], -1, 1, highs[1]) if end and lows[1] <= end <= highs[1]]
        ends = [end // divisor for end in (lows[0], highs[0]) for divisor in divisors] or [0]
        return min(ends), max(ends)
    return (max if atom.function == "max" else min)(lows), (min if atom.function == "min" else max)(highs)


_FUNCTIONS: dict[str, Callable[..., Size]] = {"//": _quotient, "min": minimum, "max": maximum, "broadcast": broadcast}
