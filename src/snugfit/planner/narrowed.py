"""Lower the limits that were asked for, drop the conversions at the ends, and credit each with what it saves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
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
from snugfit.narrowing.int8_io import convert_io
from snugfit.ops.sharing import shared_state_bytes
from snugfit.planner.result import Saving
from snugfit.target import Target


@dataclass(frozen=True)
class Narrowed:
    """Values keep their numbers, and instructions their order."""

    source: Program
    steps: tuple[tuple[str, Program], ...] = ()  # the name of each saving, and the program after it
    context: ContextChange | None = None
    dropped: dict[str, list[int]] = field(default_factory=dict)  # by method, the instructions that are gone
    left_float: tuple[str, ...] = ()  # why `with_int8_io` left each input or output that it did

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

    def with_int8_io(self) -> Narrowed:
        converted = convert_io(self.program)
        steps = () if converted.program is self.program else (("int8-io", converted.program),)
        return replace(self, steps=(*self.steps, *steps), dropped=converted.dropped, left_float=converted.left)

    def changes(self) -> tuple[LimitChange, ...]:
        contexts = (self.context.before, self.context.after) if self.context else (None, None)
        return tuple(limit_changes(self.source, self.program, contexts))

    def savings(self, target: Target) -> Iterator[Saving]:
        programs = [self.source, *(program for _, program in self.steps)] if self.steps else []
        needs = pairwise(_in_use(program, target) for program in programs)
        return (Saving(name, was - now) for (name, _), (was, now) in zip(self.steps, needs, strict=True))


def _in_use(program: Program, target: Target) -> int:
    """Its RAM if the arenas had no gaps, which leaves none for scratch to lie in."""
    shared, pool, own = shared_state_bytes(program), ConstantPool(program), []
    for method in program.methods:
        try:
            graph = lift(program, method, pool, shared_bytes=shared)
        except UnsupportedError:
            continue
        own.append(peak(graph) - sum(storage.size for storage in graph.storages() if storage.shared))
    arenas = max(own, default=0) if target.share_arenas else sum(own)
    return shared + arenas + measure_ram(program, replace(target, scratch_in_arena=False)).outside_arenas
