"""Where a finished proof found each stretch of the original's state in the new file."""

from __future__ import annotations

from typing import NamedTuple

from snugfit.verifier.terms import Place


class Moved(NamedTuple):
    old: Place
    new: Place

    def part(self, old: Place) -> Place:
        """Where those of its bytes are now that lay in `old`."""
        shift = self.new.start - self.old.start
        return Place(self.new.space, max(self.old.start, old.start) + shift, min(self.old.stop, old.stop) + shift)
