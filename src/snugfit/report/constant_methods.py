"""A language model has dozens of methods that only return a constant. Reports give them one line."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.report.layout import amount, counted
from snugfit.report.text import plain

_LONGEST_NAME = 24


def constant_methods_lines(methods: Sequence[tuple[str, int]]) -> list[str]:
    """`methods` has each one's name, and what it takes from the method allocator."""
    if not methods:
        return []
    first, total = plain(methods[0][0]), sum(size for _, size in methods)
    name = first if len(first) <= _LONGEST_NAME else f"{first[: _LONGEST_NAME - 3]}..."
    which = f"such as {name}" if methods[1:] else name
    return [f"{counted(len(methods), 'constant method')}, {which}: {amount(total)} of the method allocator"]
