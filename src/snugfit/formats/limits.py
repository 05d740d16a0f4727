"""The largest program that is read. Counts are over the whole file unless they say otherwise."""

from __future__ import annotations

from snugfit.errors import UnsupportedError

MAX_METHODS = 1024
MAX_INSTRUCTIONS = 1_000_000
MAX_VALUES = 5_000_000
MAX_OPERANDS = 20_000_000  # what instructions name, with each member of a list
MAX_ENTRIES = 10_000_000  # of any other table, such as segments or the frames of stack traces
MAX_RANK = 64
MAX_ARENAS = 1024  # in one method
MAX_BYTES = 2**48  # of one tensor or arena; sums of them stay far from overflowing the solver's 64 bits
MAX_C_BYTES = 512 << 20  # of C source, which spends about six on each byte of a program
MAX_C_MARKS = 1_000_000  # its comments, strings and opening braces


def check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise UnsupportedError(f"it has {count:,} {what}, and the limit is {most:,}")
