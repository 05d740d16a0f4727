"""Every error that snugfit raises on purpose. The command line prints them as one line."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any


class SnugfitError(Exception):
    """Base of all snugfit errors."""

    exit_code = 2


class InputError(SnugfitError, ValueError):
    """A file or an argument is malformed."""


class UnsupportedError(SnugfitError):
    """The input is well formed, but snugfit cannot handle it safely."""


class MissingExtraError(SnugfitError, ImportError):
    """An optional dependency is needed and not installed."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(f"{purpose} needs the '{extra}' extra: in snugfit's folder, run pip install '.[{extra}]'")


class DoesNotFitError(SnugfitError):
    """No plan was found that meets the budget or the target. `smallest_ram` is the least that was reached, if known.

    `advice` is the `Advice`, if that was asked for, and `summary` the message without what that says better.
    `ram` is the `RamFigure` of the smallest plan, and `strict_failures` has the unknowns, if `strict` refused it.
    """

    exit_code = 1
    advice: Any = None
    ram: Any = None
    strict_failures: tuple[Any, ...] = ()
    summary: str | None = None
    details: tuple[str, ...] = ()  # the rest of the message, a fact at a time

    def __init__(self, message: str | None, smallest_ram: int | None = None) -> None:
        super().__init__(message)
        self.smallest_ram = smallest_ram


class ProofError(SnugfitError):
    """A rewritten program did not pass verification, so nothing was written."""

    exit_code = 1


class CheckError(ProofError):
    """A planned program failed or answered differently on the stock runtime, so nothing was written.

    `check` is the `Check` that says where.
    """

    def __init__(self, message: str, check: Any = None) -> None:
        super().__init__(message)
        self.check = check


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about `name`: the nearest known name, or else the first few."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.5):
        return f"; did you mean {by_lowercase[nearest[0]]!r}?"
    listed = sorted(by_lowercase.values())
    return f"; known: {', '.join(listed[:8])}{', ...' if len(listed) > 8 else ''}" if listed else ""
