"""Lower the limits that were asked for, and credit each with what it saves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from snugfit.errors import UnsupportedError
from snugfit.footprint.limits import InputBound, LimitChange, limit_changes
from snugfit.footprint.ram import measure_ram
from snugfit.formats.constants import ConstantPool
from snugfit.formats.program import Program
from snugfit.ir.lift import lift
from snugfit.ir.liveness import peak
from snugfit.narrowing.bounds import lower_bounds
from snugfit.narrowing.context import ContextChange, follow_token_bound, shorten_context
from snugfit.ops.sharing import shared_state_bytes
from snugfit.planner.result import Saving
from snugfit.target import Target


@dataclass(frozen=True)
class Narrowed:
    """Instructions and values keep their numbers."""

    source: Program
    steps: tuple[tuple[str, Program], ...] = ()  # the name of each saving, and the program after it
    context: ContextChange | None = None

    @property
    def program(self) -> Program:
        return self.steps[-1][1] if self.steps else self.source

    def with_shapes(self, shapes: Sequence[InputBound]) -> Narrowed:
        if not shapes:
            return self
        program = lower_bounds(self.program, {(each.method, each.input): each.shape for each in shapes})
        if not any(limit_changes(self.program, program, (None, None))):
            return self
        return replace(self, steps=(*self.steps, ("max-shape", follow_token_bound(self.program, program))))

    def with_context(self, tokens: int) -> Narrowed:
        program, change = shorten_context(self.program, tokens)
        if change.after == change.before:
            return self
        return replace(self, steps=(*self.steps, ("context", program)), context=change)

    def changes(self) -> tuple[LimitChange, ...]:
        contexts = (self.context.before, self.context.after) if self.context else (None, None)
        return tuple(limit_changes(self.source, self.program, contexts))

    def savings(self, target: Target) -> Iterator[Saving]:
        programs = [self.source, *(program for _, program in self.steps)] if self.steps else []
        needs = pairwise(_in_use(program, target) for program in programs)
        return (Saving(name, was - now) for (name, _), (was, now) in zip(self.steps, needs, strict=True))


def _in_use(program: Program, target: Target) -> int:
    """Its RAM if the arenas had no gaps."""
    shared, pool, own = shared_state_bytes(program), ConstantPool(program), []
    for method in program.methods:
        try:
            graph = lift(program, method, pool, shared_bytes=shared)
        except UnsupportedError:
            continue
        own.append(peak(graph) - sum(storage.size for storage in graph.storages() if storage.shared))
    arenas = max(own, default=0) if target.share_arenas else sum(own)
    return shared + arenas + measure_ram(program, target).outside_arenas
