"""Compare linked ranges of two constants by their bytes, a block at a time."""

from __future__ import annotations

import math

import numpy as np

from snugfit.formats.blob import Span
from snugfit.verifier.arrays import Array, Evaluator
from snugfit.verifier.links import NEW, OLD, Link, Side
from snugfit.verifier.terms import Stored, Term

_BLOCK = 1 << 20  # bytes that are compared at once
_SPREAD = 32 << 20  # bytes of a file that they may be spread over, and so bring into memory


class Constants:
    def __init__(self) -> None:
        self._evaluators = {OLD: Evaluator(), NEW: Evaluator()}  # each keeps only its latest result

    def are_equal(self, old: Term, new: Term, link: Link) -> bool:
        """Raises NotExact if one of them cannot be worked out."""
        reaches = [(count - 1) * max(strides) for count, *strides in link.steps]
        if sum(reaches) > _SPREAD or math.prod(step[0] for step in link.steps) > _BLOCK:
            at = reaches.index(max(reaches))
            return all(self.are_equal(old, new, half) for half in link.cut(at, link.steps[at][0] // 2))
        equal = np.array_equal(self._block(old, link, OLD), self._block(new, link, NEW))
        for term, side in ((old, OLD), (new, NEW)):
            if isinstance(term, Stored):
                Span(term.source, link[side], link.reach(side) + 1).evict()
        return equal

    def _block(self, term: Term, link: Link, side: Side) -> Array:
        start, size = link[side], link.reach(side) + 1
        if isinstance(term, Stored):
            data = np.frombuffer(term.source, np.uint8, size, start)
        else:
            data = self._evaluators[side].bytes_of(term, start, size)
        counts, strides, unit = [step[0] for step in link.steps], [step[side] for step in link.steps], 1
        for at in [at for at, step in enumerate(link.steps) if step[1:] == (1, 1)][:1]:
            unit = math.gcd(counts[at], 8)
            counts[at], strides[at] = counts[at] // unit, unit
        return np.ndarray(counts[::-1], f"u{unit}", data, strides=strides[::-1])
