"""A program is millions of small objects with few cycles; at the default rate, collection takes a third of a run."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

RARELY = (200_000, 20, 50)


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Of calls that overlap, in any threads, only the one that raised the thresholds puts them back."""
    before = gc.get_threshold()
    if not 0 < before[0] < RARELY[0]:
        yield
        return
    gc.set_threshold(*RARELY)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == RARELY[0]:  # or the caller has chosen others meanwhile
            gc.set_threshold(*before)
