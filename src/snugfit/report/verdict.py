"""Whether it fits, in the same words for one program or several, and for every verb."""

from __future__ import annotations

from collections.abc import Sequence

from snugfit.api.estimate import Pool
from snugfit.footprint.strict import strict_reason
from snugfit.footprint.uncounted import Uncounted
from snugfit.report.figure import strict_lines
from snugfit.report.layout import amount
from snugfit.report.text import plain


def misfit_lines(pools: Sequence[Pool], problems: Sequence[str], strict_failures: Sequence[Uncounted]) -> list[str]:
    reasons = [
        f"{pool.name}{'' if pool.device.is_cpu else f' on {pool.device}'} is over by {amount(pool.excess)}"
        for pool in pools
        if pool.excess
    ]
    unknowns = set(map(strict_reason, strict_failures))
    reasons += (problem for problem in problems if problem not in unknowns)
    lines = ["Does not fit:", *(f"  {plain(reason)}" for reason in reasons)] if reasons or not unknowns else []
    return [*lines, *strict_lines(strict_failures)]
