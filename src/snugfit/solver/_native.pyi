from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

RULES: dict[str, int]
"""The bit that switches off each pruning rule or stage, for tests."""

class Options:
    seconds: float
    effort: int
    threads: int
    minimize: bool
    disabled: int
    def __init__(self) -> None: ...

class Overload:
    time: int
    need: int
    room: int
    banks: list[int]
    live: list[tuple[int, int]]

class Result:
    found: bool
    proven: bool
    bound: int
    banks: list[int]
    offsets: list[int]
    tight_banks: list[int]
    overload: Overload | None
    misfit: int | None
    least: int | None
    nearest: int | None

def solve(
    items: NDArray[np.int64],
    uses: NDArray[np.int64],
    berths: Sequence[Sequence[tuple[int, int, int]]],
    banks: Sequence[tuple[int, Sequence[tuple[int, int]]]],
    options: Options,
    report: Callable[[int, int], None],
    errors: list[BaseException],
) -> Result: ...
def find_overlap(uses: NDArray[np.int64]) -> tuple[int, int] | None: ...
