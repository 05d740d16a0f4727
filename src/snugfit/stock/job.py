"""What passes between the parent and the child. The child's messages are (kind, content)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from snugfit.stock.meters import ResidentSize

READY, UNAVAILABLE, LOADED, RETURNED, REFUSED, ENDED = "ready", "unavailable", "loaded", "returned", "refused", "ended"
MEASURED = "measured"


@dataclass(frozen=True, eq=False)
class Array:
    """A tensor. `dtype` is torch's name; `data` has the type that `carrier` gives for it."""

    data: np.ndarray[Any, Any]
    dtype: str
    dim_order: tuple[int, ...] | None = None  # how to lay an input out, if not contiguously


@dataclass(frozen=True, eq=False)
class Call:
    method: str
    inputs: tuple[Any, ...]  # Arrays, Python scalars and None


@dataclass(frozen=True)
class Measuring:
    """Asks for a Measurement of a job with one method. Only its first call's outputs are then returned."""

    threads: int
    resident_size: ResidentSize


@dataclass(frozen=True)
class Measurement:
    """Bytes beyond the arenas, which the bindings allocate beforehand, large enough for every method."""

    kind: str  # of the meter
    loaded: int
    peak: int
    load_seconds: float
    call_seconds: tuple[float, ...]


@dataclass(frozen=True)
class Job:
    """Each group of methods gets a loaded program of its own, in which they share arenas. All load before any runs."""

    program: str
    data: str | None
    groups: tuple[tuple[str, ...], ...]
    calls: tuple[Call, ...]
    seconds: float  # the limit for one load or one call
    measuring: Measuring | None = None


def carrier(dtype: str) -> np.dtype[Any]:
    """The numpy type that holds a torch type's values exactly."""
    if dtype == "complex32":
        return np.dtype(np.complex64)
    if dtype.startswith(("bfloat", "float8", "q", "bits")):
        return np.dtype(np.float32)
    return np.dtype(dtype)
