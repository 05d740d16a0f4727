"""An instruction that is ready to run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from snugfit.runtime.backends.base import Backend


@dataclass(slots=True)
class Step:
    run: Callable[[], object]
    jump_to: int | None = None  # taken when `run` returns False
    replayable_on: Backend | None = None  # set if each run launches the same work there, and waits for none of it
    audit: Callable[[], None] | None = None  # raises if the first run showed that the plan's shapes are wrong
