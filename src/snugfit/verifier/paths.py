"""Which branch of its kernel each call takes. An element that came by another branch is another element."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from snugfit.ops import facts
from snugfit.ops.facts import Kernels, Path
from snugfit.ops.table import signature_of
from snugfit.verifier.arrays import described
from snugfit.verifier.findings import UNPROVEN, Mismatch
from snugfit.verifier.terms import Application


class Strictness(enum.IntEnum):
    """Which branches are told apart."""

    NONE = 0
    VALUES = 1
    ROUNDING = 2


@dataclass(frozen=True)
class Paths:
    kernels: Kernels
    strictness: Strictness = Strictness.ROUNDING

    def taken(self, call: Application) -> Path | None:
        try:
            path = (
                facts.special_path(signature_of(call.name), _arguments(call), self.kernels) if call.is_static else None
            )
        except (AttributeError, IndexError, TypeError):
            return Path("its kernel refuses these arguments")
        needed = Strictness.ROUNDING if path and path.only_rounds else Strictness.VALUES
        return path if self.strictness >= needed else None

    def lanes(self, call: Application) -> int:
        return facts.lanes(signature_of(call.name), self.kernels) if self.strictness is Strictness.ROUNDING else 1

    def rounding(self, old: Iterable[Application], new: Iterable[Application]) -> set[str]:
        """The operators that were cut and may round otherwise for it, given that the proof held this strictly."""
        strictest = Paths(self.kernels)
        return {
            call.name
            for call in _reshaped(list(old), list(new))
            if facts.rounds_by_shape(signature_of(call.name), _arguments(call), self.kernels)
            or (strictest.taken(call), strictest.lanes(call)) != (self.taken(call), self.lanes(call))
        }

    def blame(self, old: list[Application], new: list[Application]) -> Mismatch | None:
        """For programs that are equal but for their branches."""
        calls = _reshaped(old, new)
        for path, call in ((path, call) for call in calls if (path := self.taken(call))):
            is_new = any(call is other for other in new)
            if is_new and any(other.name == call.name and self.taken(other) != path for other in old):
                what = f"instruction {call.instruction} ({call.name}) is a piece that takes another path than the whole"
                return Mismatch(UNPROVEN, f"{what}: {path.description}", call.instruction)
        for path, call in ((path, call) for call in calls if (path := self.taken(call))):
            return Mismatch(UNPROVEN, f"a piece of {call.name} takes another path than the whole: {path.description}")
        return None


def _arguments(call: Application) -> list[Any]:
    return described(call.args[:-1])


def _reshaped(old: list[Application], new: list[Application]) -> list[Application]:
    """The pieces, and the wholes that they stand for: calls of which the other side has fewer at these shapes."""
    before, after = (Counter(call.outline for call in calls) for calls in (old, new))
    names = {call.name for call in old} & {call.name for call in new}
    calls = (call for call in (*new, *old) if call.is_static and not call.only_moves and not call.is_constant)
    return [call for call in calls if call.name in names and before[call.outline] != after[call.outline]]
