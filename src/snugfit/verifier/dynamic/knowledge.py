"""What is known of sizes, given that the original runs.

A kernel's check on sizes is a lesson where the original makes it, and a duty where the new program does.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from snugfit.verifier.dynamic.polynomials import (
    Monomial,
    Shape,
    Size,
    Unknown,
    bounds,
    common_factor,
    quotient,
    substituted,
    summed,
    terms_of,
    unknowns_in,
)

ANY_INTEGER = (-(2**63), 2**63 - 1)
_MOST_SPLITS = 3  # bounding by cases takes time exponential in their depth


class Fails(Exception):
    """The original fails at all of these sizes, or the new program is not known to run at each."""


class Knowledge:
    """A site names a size of the original: one of an input, or of a call's result."""

    def __init__(self, forced: Mapping[Hashable, Size], inputs: Mapping[Hashable, Unknown]) -> None:
        self.is_learning = True
        self.lessons: dict[Hashable, Size] = {}  # sites that the original turned out to force, in terms of inputs
        self._forced = forced
        self._inputs = {unknown: site for site, unknown in inputs.items()}
        self._sites = dict(self._inputs)
        self._defined: dict[Hashable, Size] = {}
        self._broadcast: dict[Size, frozenset[Size]] = {}
        self._zeros: dict[Monomial, Size] = {}  # equations, each under its leading monomial
        self._most: dict[Size, int] = {}  # for polynomials with no constant term and no common factor
        self._least: dict[Size, tuple[Size, Size]] = {}
        self._equations: list[Size] = []  # without the unknowns that are solved
        self._solved: dict[Unknown, Size] = {}  # never an input's

    def of_input(self, unknown: Unknown) -> Size:
        forced = self._forced.get(self._inputs[unknown])
        return unknown.size if forced is None else substituted(forced, self.of_input)

    def at_site(self, site: Hashable, size: Size) -> Size:
        """A size of the original's result, in its simplest terms."""
        if site in self._forced:
            forced = substituted(self._forced[site], self.of_input)
            self._join(size, forced)
            self._combine(size - forced)
            return forced
        for unknown in unknowns_in(size):
            if unknown.size == size:
                self._sites.setdefault(unknown, site)
        return size

    def defined(self, key: Hashable, low: int, high: int) -> Size:
        """The integer that the key determines."""
        if key not in self._defined:
            self._defined[key] = Unknown(low, high).size
        return self._defined[key]

    def are_equal(self, a: Size, b: Size) -> bool:
        if a == b or self._reduced(a - b) == 0:
            return True
        return substituted(a - b, lambda unknown: self._solved.get(unknown, unknown.size)) == 0

    def most(self, size: Size, splits: int = _MOST_SPLITS) -> int:
        """A minimum is one of its two sides, so `n - min(n, 3)` is at most the greater of 0 and `n - 3`."""
        most = self._noted_most(size)
        for monomial, factor in terms_of(size) if splits and self._least else ():
            if len(monomial) == 1 and (sides := self._least.get(least := monomial[0].size)):
                each = [self.most(size + (side - least) * factor, splits - 1) for side in sides]
                return min(most, min(each) if factor > 0 else max(each))
        return most

    def _noted_most(self, size: Size) -> int:
        most = bounds(size)[1]
        if isinstance(size, int):
            return size
        core, factor, constant = _parts(size)
        return min(most, self._most[core] * factor + constant) if core in self._most else most

    def is_at_most(self, a: Size, b: Size) -> bool:
        return self.most(a - b) <= 0

    def require_equal(self, a: Size, b: Size) -> None:
        if self.are_equal(a, b):
            return
        low, high = bounds(a - b)
        if not (self.is_learning and low <= 0 <= high):
            raise Fails(f"needs a size of {a} to be {b}")
        self._join(a, b)
        self._solve(a - b)
        self._combine(a - b)

    def require_at_most(self, a: Size, b: Size) -> None:
        if self.is_at_most(a, b):
            return
        if not self.is_learning or bounds(a - b)[0] > 0:
            raise Fails(f"needs a size of {a} to be at most {b}")
        self._note_at_most(a, b)

    def least(self, a: Size, b: Size) -> Size:
        if self.is_at_most(a, b):
            return a
        if self.is_at_most(b, a):
            return b
        low, high = map(min, bounds(a), bounds(b))
        found = self.defined(("least", frozenset((a, b))), low, high)
        self._least[found] = a, b
        self._note_at_most(found, a)
        self._note_at_most(found, b)
        return found

    def greatest(self, a: Size, b: Size) -> Size:
        return -self.least(-a, -b)

    def floor(self, dividend: Size, divisor: Size) -> Size:
        """For a divisor that is at least 1."""
        if (exact := quotient(dividend, divisor)) is not None:
            return exact
        corners = [a // max(b, 1) for a in (bounds(dividend)[0], self.most(dividend)) for b in bounds(divisor)]
        return self.defined(("floor", dividend, divisor), min(corners), max(corners))

    def broadcast(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
        return tuple(self._widest(frozenset(sizes) - {1}) for sizes in zip(*padded, strict=True))

    def _widest(self, sizes: frozenset[Size]) -> Size:
        """Each may be 1 at run time, so meeting here does not make two sizes equal."""
        if len(sizes) < 2:
            return next(iter(sizes), 1)
        sizes = frozenset(member for size in sizes for member in self._broadcast.get(size, (size,)))
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) > 1 or not (self.is_learning or sizes in self._defined):
            raise Fails(f"broadcasts the sizes {' and '.join(sorted(map(str, sizes)))}")
        if fixed:
            return self.defined(sizes, fixed[0], fixed[0])
        found = self.defined(sizes, max(min(bounds(size)[0] for size in sizes), 0), max(map(self.most, sizes)))
        if not isinstance(found, int):
            self._broadcast[found] = sizes
        return found

    def _note_at_most(self, a: Size, b: Size) -> None:
        if not isinstance(excess := a - b, int):
            core, factor, constant = _parts(excess)
            self._most[core] = min(self.most(core), -constant // factor)

    def _reduced(self, size: Size) -> Size:
        """A multiple of it, less multiples of the equations."""
        while not isinstance(size, int) and (zero := self._zeros.get(size.terms[0][0])):
            size = size * terms_of(zero)[0][1] - zero * size.terms[0][1]
        return size

    def _join(self, a: Size, b: Size) -> None:
        if not isinstance(zero := self._reduced(a - b), int):
            self._zeros[zero.terms[0][0]] = zero
        self._note_at_most(a, b)
        self._note_at_most(b, a)

    def _combine(self, zero: Size) -> None:
        """Put what one equation gives into the others: with `8 * rows = n * m`, `rows = n` forces `m` to 8."""
        pending = [zero]
        while pending:
            zero = substituted(pending.pop(), lambda unknown: self._solved.get(unknown, unknown.size))
            if isinstance(zero, int):
                continue
            self._solve(zero)
            if not (found := self._isolated(zero)):
                self._equations.append(zero)
                continue
            self._eliminate(*found)
            pending += [each for each in self._equations if found[0] in unknowns_in(each)]
            self._equations = [each for each in self._equations if found[0] not in unknowns_in(each)]

    def _isolated(self, zero: Size) -> tuple[Unknown, Size] | None:
        zero = _without_positive_factors(zero)
        for unknown in sorted(unknowns_in(zero) - self._inputs.keys(), key=lambda each: -each.serial):
            factor = dict(terms_of(zero)).get((unknown,), 0)
            value = quotient(factor * unknown.size - zero, factor)
            if value is not None and unknown not in unknowns_in(value):
                return unknown, value
        return None

    def _eliminate(self, unknown: Unknown, value: Size) -> None:
        for other, size in self._solved.items():
            self._solved[other] = substituted(size, lambda each: value if each is unknown else each.size)
        self._solved[unknown] = value

    def _solve(self, zero: Size) -> None:
        """Note a site that this equation gives in terms of the inputs. Of two inputs, the tighter bound stays."""
        zero = _without_positive_factors(zero)
        for unknown in sorted(unknowns_in(zero), key=lambda u: (u in self._inputs, -u.high, -u.serial)):
            factor = dict(terms_of(zero)).get((unknown,), 0)
            value = quotient(factor * unknown.size - zero, factor)
            if value is None or unknown not in self._sites or self._sites[unknown] in self.lessons:
                continue
            others = unknowns_in(value)
            if unknown not in others and all(u in self._inputs and self._inputs[u] not in self.lessons for u in others):
                self.lessons[self._sites[unknown]] = value
                return


def _without_positive_factors(zero: Size) -> Size:
    for unknown in unknowns_in(zero):
        while unknown.low > 0 and zero != 0 and (rest := quotient(zero, unknown.size)) is not None:
            zero = rest
    return zero


def _parts(size: Size) -> tuple[Size, int, int]:
    """As `core * factor + constant`."""
    varying = summed(term for term in terms_of(size) if term[0])
    factor = common_factor(varying)
    return quotient(varying, factor) or 0, factor, dict(terms_of(size)).get((), 0)
