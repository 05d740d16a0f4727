"""How much larger a plan may make the file."""

from __future__ import annotations

from snugfit.formats.program import Program
from snugfit.planner.delegates import has_xnnpack
from snugfit.sizes import parse_growth

_FILE_GROWTH = "10%"
_XNNPACK_FILE_GROWTH = 256 << 10  # at least: on a phone, a small file may need a thousand times its size in RAM


def file_growth(limit: int | str | None, program: Program, file_bytes: int) -> int:
    if limit is not None:
        return parse_growth(limit, file_bytes)
    return max(parse_growth(_FILE_GROWTH, file_bytes), _XNNPACK_FILE_GROWTH if has_xnnpack(program) else 0)
