"""What verification reports."""

from __future__ import annotations

from dataclasses import dataclass

# The exporter's faults, which `plan` repairs.
COND_OVERWRITE = "cond-overwrite"
COND_VIEW = "cond-view"
STATE_INDEX = "state-index"
DMA_SOURCE = "dma-source"
DMA_RESULT = "dma-result"
EXPORTER_FAULTS = (COND_OVERWRITE, COND_VIEW, STATE_INDEX, DMA_SOURCE, DMA_RESULT)

# A fault of the exporter that leaves no sign of what was meant, so it is only ever a warning.
LOOP_VIEW = "loop-view"

# A copy or a view that its kernel would refuse. Another release may allow it, so only a rewrite is held to this.
ARGUMENTS = "arguments"

DIFFERS = "differs"
UNPROVEN = "unproven"


@dataclass(frozen=True)
class Finding:
    """`instruction` and `values` count in the file that was verified."""

    kind: str
    method: str | None
    message: str
    instruction: int | None = None
    values: tuple[int, ...] = ()

    def __str__(self) -> str:
        return self.message if self.method is None else f"{self.method}: {self.message}"


class Mismatch(Exception):
    """Two methods were not shown to compute the same."""

    def __init__(self, kind: str, message: str, instruction: int | None = None, values: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.kind, self.instruction = kind, instruction
        self.values = tuple(value for value in values if value >= 0)  # one within a delegate has no number
