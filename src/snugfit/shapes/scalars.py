"""The runtime's arithmetic on numbers. None is a number that is not known."""

from __future__ import annotations

from dataclasses import dataclass

from snugfit.symbolic import Expression, Size, lower, maximum, minimum, upper

_MOST_EXACT = 2**52


@dataclass(frozen=True)
class Ratio:
    """A double that is the one nearest to this fraction."""

    numerator: Size
    denominator: int = 1

    @property
    def is_exact(self) -> bool:
        return self.denominator & (self.denominator - 1) == 0


Number = Size | Ratio | float | None


def computed(operator: str, a: Number = None, b: Number = None, *_: Number) -> Number:
    name = operator.partition("::")[2]
    if isinstance(a, int | Expression):
        if name in ("neg.Scalar", "sym_int.Scalar"):
            return -a if name == "neg.Scalar" else a
        if isinstance(b, int | Expression) and name != "truediv.Scalar":
            return _of_integers(name, a, b)
    left, right = _ratio(a), _ratio(b)
    return _of_fractions(name, left, right) if left else None


def _of_integers(name: str, a: Size, b: Size) -> Size | None:
    match name:
        case "add.Scalar":
            return a + b
        case "sub.Scalar":
            return a - b
        case "mul.Scalar":
            return a * b
        case "sym_min.Scalar":
            return minimum(a, b)
        case "sym_max.Scalar":
            return maximum(a, b)
        case "floordiv.Scalar" if b != 0:
            return a // b
        case "floordiv.int" if b != 0 and lower(b) >= 0:
            return _truncated(a, b)
        case "mod.Scalar" | "mod.int" if b != 0 and lower(b) >= 0:
            return a - b * _truncated(a, b)
    return None


def _truncated(a: Size, b: Size) -> Size:
    return maximum(a, 0) // b - maximum(-a, 0) // b


def _ratio(number: Number) -> Ratio | None:
    if isinstance(number, float):
        number = Ratio(*number.as_integer_ratio()) if abs(number) < _MOST_EXACT else None
    elif isinstance(number, int | Expression):
        number = Ratio(number)
    is_small = number and max(-lower(number.numerator), upper(number.numerator), number.denominator) < _MOST_EXACT
    return number if is_small else None


def _of_fractions(name: str, a: Ratio, b: Ratio | None) -> Number:
    if name == "sym_float.Scalar":
        return a
    if name == "ceil.Scalar":
        return -(-a.numerator // a.denominator)
    if name in ("trunc.Scalar", "sym_int.Scalar"):
        return _truncated(a.numerator, a.denominator)
    if not (b and a.is_exact and b.is_exact):
        return None
    if name == "mul.Scalar":
        return _ratio(Ratio(a.numerator * b.numerator, a.denominator * b.denominator))
    if name == "truediv.Scalar" and isinstance(b.numerator, int) and b.numerator > 0:
        return _ratio(Ratio(a.numerator * b.denominator, a.denominator * b.numerator))
    return None
