"""Which branch of its kernel each call takes. An element that came by another branch is another element."""

from __future__ import annotations

import math

from snugfit.formats.program import Tensor
from snugfit.ops import facts
from snugfit.ops.facts import Kernels, Path
from snugfit.ops.table import SIGNATURES
from snugfit.verifier.arrays import described
from snugfit.verifier.boxes import Box, layout_of
from snugfit.verifier.findings import UNPROVEN, Mismatch
from snugfit.verifier.readings import Reading, Readings
from snugfit.verifier.terms import Application


class WrongPath(Mismatch):
    """The pieces are those of the original, and a kernel computes something else at their shape."""


class Paths:
    """For calls that have a reading."""

    def __init__(self, kernels: Kernels, readings: Readings) -> None:
        self._kernels, self._readings = kernels, readings
        self._taken: dict[Reading | None, tuple[Path | None, bool]] = {}

    def of_values(self, call: Application) -> Path | None:
        """Its branch, unless that only rounds."""
        path, _ = self._facts(call)
        return None if path and path.only_rounds else path

    def require_same(self, whole: Application, piece: Application) -> None:
        if (found := self.of_values(piece)) != (wanted := self.of_values(whole)):
            path = found or wanted
            assert path
            what = f"instruction {piece.instruction} ({piece.name}) is a piece that takes another path than the whole"
            raise WrongPath(UNPROVEN, f"{what}: {path.description}", piece.instruction)

    def may_round(self, whole: Application, piece: Application, box: Box, shift: tuple[int, ...]) -> bool:
        """May this box of the piece have other bits than in the whole?"""
        (old_path, old_rounds), (new_path, new_rounds) = self._facts(whole), self._facts(piece)
        if old_rounds or new_rounds or old_path != new_path:
            return True
        if piece.stage:
            return False
        lanes = facts.lanes(SIGNATURES[piece.name], self._kernels)
        old, new = whole.results[0].tensor, piece.results[0].tensor
        assert old and new
        return lanes > 1 and _left_over(old, lanes, box, shift) != _left_over(new, lanes, box, (0,) * len(shift))

    def _facts(self, call: Application) -> tuple[Path | None, bool]:
        if call.stage:  # a node's recipe holds its path
            return None, bool(call.stage.work and call.stage.work.may_round)
        reading = self._readings.of(call)  # which stands for its form
        if not (found := self._taken.get(reading)):
            asked = SIGNATURES[call.name], described(call.args[:-1]), self._kernels
            found = self._taken[reading] = facts.special_path(*asked), facts.rounds_by_shape(*asked)
        return found


def _left_over(tensor: Tensor, lanes: int, box: Box, shift: tuple[int, ...]) -> set[tuple[int, ...]]:
    """The elements of the box that, once shifted, lie beyond the tensor's last whole vector."""
    count, layout = math.prod(tensor.sizes), layout_of(tensor)
    indices = (layout.index_of(at * tensor.dtype.itemsize) for at in range(count - count % lanes, count))
    shifted = (tuple(at - by for at, by in zip(index, shift, strict=False)) for index in indices)
    return {
        index
        for index in shifted
        if all(low <= at < high for low, at, high in zip(box.low, index, box.high, strict=True))
    }
