"""The bytes of a method's arenas that must survive from one call to the next."""

from __future__ import annotations

from dataclasses import dataclass

from snugfit.formats import program as p
from snugfit.ir.survey import Survey
from snugfit.ir.tracing import Trace

Ranges = list[tuple[int, int]]


@dataclass(frozen=True)
class State:
    ranges: dict[int, Ranges]  # by mem_id
    guessed: bool  # a call that is not understood may only write what it was taken to read


def find_state(program: p.Program, method: p.Method, shared_bytes: int) -> State:
    """Raise UnsupportedError if the method cannot be understood."""
    survey = Survey(program, method)
    ranges = Trace(survey, survey.retained(), shared_bytes).state_ranges()
    return State(ranges, any(line.call.guessed for line in survey.lines))
