"""What running both files showed."""

from __future__ import annotations

from dataclasses import dataclass

PASSED, FAILED, NOT_CHECKED = "passed", "failed", "not-checked"


@dataclass(frozen=True)
class Difference:
    """`call` counts the calls of `method` from 1, and is None if it did not load. `output` is None if it failed."""

    method: str
    call: int | None
    output: int | None
    shared_arenas: bool
    message: str

    def __str__(self) -> str:
        call = "" if self.call is None else f", call {self.call}"
        output = "" if self.output is None else f", output {self.output}"
        loading = ", with all methods in the same arenas" if self.shared_arenas else ""
        return f"{self.method}{call}{output}{loading}: {self.message}"


@dataclass(frozen=True)
class Check:
    """`status` is passed, failed or not-checked. `unchecked` says what was left out and why, even when it passed."""

    status: str
    methods: tuple[str, ...] = ()  # those whose outputs were compared
    calls: int = 0
    tolerance: float = 0.0  # as a share of an output's largest value; 0 if bits were compared
    difference: Difference | None = None
    unchecked: tuple[str, ...] = ()
