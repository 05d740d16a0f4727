"""Sizes as polynomials in unknowns. The form is canonical, so two that compare equal are equal at every size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

_SERIALS = itertools.count()


@dataclass(eq=False, frozen=True, slots=True)
class Unknown:
    """An integer from `low` to `high`."""

    low: int
    high: int
    name: str = "?"
    serial: int = field(default_factory=_SERIALS.__next__)

    @property
    def size(self) -> Size:
        return self.low if self.low == self.high else Polynomial((((self,), 1),))


Monomial = tuple[Unknown, ...]  # the latest first
Terms = tuple[tuple[Monomial, int], ...]  # the leading one first


@dataclass(frozen=True, slots=True)
class Polynomial:
    """Never a constant, which is an int."""

    terms: Terms

    def __add__(self, other: Size) -> Size:
        return summed((*self.terms, *terms_of(other)))

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        pairs = itertools.product(self.terms, terms_of(other))
        return summed((tuple(sorted(a + b, key=_latest_first)), m * n) for (a, m), (b, n) in pairs)

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        def product(monomial: Monomial, factor: int) -> str:
            names = [unknown.name for unknown in monomial]
            return "*".join(names if names and factor == 1 else [str(factor), *names])

        return " + ".join(itertools.starmap(product, self.terms))


Size = int | Polynomial
Shape = tuple[Size, ...]


def _latest_first(unknown: Unknown) -> int:
    return -unknown.serial


def _degree(term: tuple[Monomial, int]) -> tuple[int, list[int]]:
    return len(term[0]), [unknown.serial for unknown in term[0]]


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Polynomial) else (((), size),) if size else ()


def summed(terms: Iterable[tuple[Monomial, int]]) -> Size:
    factors: dict[Monomial, int] = {}
    for monomial, factor in terms:
        factors[monomial] = factors.get(monomial, 0) + factor
    kept = sorted((term for term in factors.items() if term[1]), key=_degree, reverse=True)
    return Polynomial(tuple(kept)) if kept and kept[0][0] else factors.get((), 0)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result *= size
    return result


def total(sizes: Iterable[Size]) -> Size:
    return summed(term for size in sizes for term in terms_of(size))


def unknowns_in(size: Size) -> set[Unknown]:
    return {unknown for monomial, _ in terms_of(size) for unknown in monomial}


def substituted(size: Size, value_of: Callable[[Unknown], Size]) -> Size:
    return total(factor * product(map(value_of, monomial)) for monomial, factor in terms_of(size))


def common_factor(size: Size) -> int:
    return math.gcd(*(factor for _, factor in terms_of(size)))


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """None unless the division leaves nothing over at any size."""
    if divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    (leading, by), found = terms_of(divisor)[0], []
    while dividend != 0:
        monomial, factor = terms_of(dividend)[0]
        left = list(monomial)
        for unknown in leading:
            if unknown not in left:
                return None
            left.remove(unknown)
        if factor % by:
            return None
        found.append((tuple(left), factor // by))
        dividend -= summed(found[-1:]) * divisor
    return summed(found)


def bounds(size: Size) -> tuple[int, int]:
    """No value of it lies outside these."""
    least = most = 0
    for monomial, factor in terms_of(size):
        low = high = factor
        for unknown in monomial:
            corners = (low * unknown.low, low * unknown.high, high * unknown.low, high * unknown.high)
            low, high = min(corners), max(corners)
        least, most = least + low, most + high
    return least, most
