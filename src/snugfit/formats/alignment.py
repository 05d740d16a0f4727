"""The alignment that a program's constants were exported with. A file does not record it.

Padding between constants shows that it was asked for. Without any, their sizes alone may have made every offset a
multiple of some large number, so that is kept only as far as it costs little.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from snugfit.formats.blob import Span
from snugfit.formats.program import Program
from snugfit.formats.reader import common_alignment
from snugfit.sizes import align_up

_DEFAULT = 16
_ALWAYS_KEPT = 64
_INLINE_OVERHEAD = 32  # at most, for the table and the length between two inline constants
_CHEAP_BYTES, _CHEAP_SHARE = 1024, 0.01  # of padding, whichever is more


@dataclass(frozen=True)
class Alignment:
    required: int
    observed: int  # at least `required`; every constant had it, perhaps by chance

    def cost(self, size: int) -> int:
        """The bytes that a constant adds to the file. The default padding is too little to count."""
        return align_up(size, self.required) if self.required > _DEFAULT else size

    def affordable(self, sizes: Sequence[int]) -> int:
        """For constants of these sizes, laid in a row."""
        allowed = max(_CHEAP_BYTES, _CHEAP_SHARE * sum(sizes))
        alignment = self.observed
        while alignment > max(self.required, _ALWAYS_KEPT) and sum(-size % alignment for size in sizes[:-1]) > allowed:
            alignment //= 2
        return alignment


def constant_alignment(program: Program, extents: Sequence[tuple[int, int]], *, inline: bool) -> Alignment:
    """`extents` are where the constants start and stop, in order, counted as their Spans count."""
    if not extents:
        return Alignment(_DEFAULT, _DEFAULT)
    if inline or not program.constant_segment:
        observed, least_padding = program.inline_constant_alignment, _DEFAULT + _INLINE_OVERHEAD
    else:
        segment = program.segments[program.constant_segment.segment]
        base = segment.start if isinstance(segment, Span) else 0
        offsets = (start - base for start, _ in extents)
        observed, least_padding = max(_DEFAULT, common_alignment(offsets, program.segment_alignment)), _DEFAULT
    gaps = (start - stop for (_, stop), (start, _) in itertools.pairwise(extents))
    is_padded = any(gap % observed >= least_padding for gap in gaps)
    return Alignment(observed if is_padded else _DEFAULT, observed)
