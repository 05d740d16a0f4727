"""Find the longest context that fits, in few plans. RAM is nearly linear in it."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

_GUESSES = 3  # in a row that do not halve the range, after which it is bisected once


class Trial(NamedTuple):
    """`excess` is positive if it does not fit. Otherwise it may understate the room, since cuts stop once it fits."""

    tokens: int
    excess: int


def longest_that_fits(excess_at: Callable[[int], int], shortest: int, whole: Trial, least_excess: int) -> int | None:
    """A length that fits while one token more does not. It is the last that was seen to fit; None if none does.

    `whole` does not fit, and `least_excess` is a guess at the excess with no context at all.
    """
    over, inside = [whole], [Trial(0, least_excess)]
    low, high = shortest - 1, whole.tokens
    width, guesses, stride = high - low, 0, 0.5
    while high - low > 1:
        if guesses < _GUESSES:
            guess = _guess(inside, over, low, high)
            # Guesses that keep fitting rest on understated room, so each aims further.
            tokens = min(low + math.ceil(max(guess - low, 1) * max(stride, 1)), high - 1)
        else:
            tokens = (low + high) // 2
        trial = Trial(tokens, excess_at(tokens))
        if trial.excess > 0:
            over.append(trial)
            high, stride = tokens, 0.5
        else:
            inside.append(trial)
            low, stride = tokens, stride * 2
        is_halved = guesses == _GUESSES or 2 * (high - low) <= width
        width, guesses = (high - low, 0) if is_halved else (width, guesses + 1)
    return low if low >= shortest else None


def _guess(inside: list[Trial], over: list[Trial], low: int, high: int) -> int:
    """Where a curve through the latest trials crosses 0. Attention's scores grow with the square of the context."""
    curves = [[*inside[-2:], *over][-3:], [*inside, *over][-2:], [inside[-1], over[-1]]]
    curve = next((curve for curve in curves if _excess_on(curve, inside[-1].tokens) <= 0), curves[-1])
    return low + bisect_left(range(low + 1, high), True, key=lambda tokens: _excess_on(curve, tokens) > 0)


def _excess_on(curve: list[Trial], tokens: int) -> Fraction:
    """On the line or the parabola through those trials."""

    def weight(own: Trial) -> Fraction:
        shares = (Fraction(tokens - other.tokens, own.tokens - other.tokens) for other in curve if other is not own)
        return math.prod(shares, start=Fraction(1))

    return sum((trial.excess * weight(trial) for trial in curve), Fraction(0))
