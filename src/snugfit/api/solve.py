"""Solves an allocation problem in minimalloc's CSV format."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from snugfit import solver
from snugfit.errors import InputError
from snugfit.files import PathLike, atomic_write, is_same_file, map_file
from snugfit.sizes import parse_size
from snugfit.solver._csv import read_csv, write_csv

_DEFAULT_EFFORT = 5_000_000


@dataclass(frozen=True)
class SolveResult:
    status: solver.Status
    height: int | None  # None without a plan
    bound: int  # no plan is lower
    capacity: int | None
    buffer_count: int
    seconds: float
    reason: str  # why there is no plan
    interrupted: bool
    warnings: tuple[str, ...]
    offsets: dict[str, int]  # by id

    @property
    def found(self) -> bool:
        return self.height is not None


def solve(
    source: PathLike | bytes,
    *,
    output: PathLike | None = None,
    capacity: int | str | None = None,
    minimize: bool = False,
    time_limit: float | None = None,
    threads: int = 1,
    catch_interrupt: bool = False,
    progress: Callable[[solver.Progress], object] | None = None,
) -> SolveResult:
    """Gives each buffer of a CSV file an offset. For several banks, use `snugfit.solver`.

    Args:
        source: A path, or the file's bytes.
        output: Where to write the input with an `offset` column, if there is a plan.
        capacity: Stop at the first plan that fits in this size. Without it, look for the lowest plan.
        minimize: Look for the lowest plan even when there is a capacity.
        time_limit: In seconds. Without it the search does a fixed amount of work, about five seconds' worth, and
            gives the same answer every time.
        threads: How many searches run side by side.
        catch_interrupt: If true, Ctrl-C keeps the best plan so far instead of raising `KeyboardInterrupt`.
        progress: Called a few times a second during a long search.
    """
    began = time.monotonic()
    limit = None if capacity is None else parse_size(capacity)
    if isinstance(source, bytes | bytearray | memoryview):
        name, data = "the CSV", bytes(source)
    else:
        name, data = os.fspath(source), bytes(map_file(source))
        if output is not None and is_same_file(source, output):
            raise InputError(f"cannot write {output}: it is the input, in which every offset would become a pin")
    if output is not None and not os.path.isdir(os.path.dirname(os.path.abspath(output))):
        raise InputError(f"cannot write {output}: its folder does not exist")
    try:
        sheet = read_csv(data)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None

    if isinstance(time_limit, int | float) and time_limit > 0:
        time_limit = max(0.0, time_limit - (time.monotonic() - began))
    solution = solver.solve(
        sheet.buffers,
        [solver.Bank("memory", limit)],
        time_limit=time_limit,
        effort=_DEFAULT_EFFORT if time_limit is None else None,
        threads=threads,
        minimize=minimize or limit is None,
        catch_interrupt=catch_interrupt,
        progress=progress,
    )
    if output is not None and solution.found:
        with atomic_write(output) as file:
            file.write(write_csv(sheet, solution.placements))
    return SolveResult(
        status=solution.status,
        height=solution.height if solution.found else None,
        bound=solution.bound,
        capacity=limit,
        buffer_count=len(sheet.buffers),
        seconds=round(time.monotonic() - began, 3),
        reason=solution.reason,
        interrupted=solution.interrupted,
        warnings=tuple(f"the column {column!r} has no effect on the plan" for column in sheet.ignored_columns),
        offsets={buffer: placement.offset for buffer, placement in solution.placements.items()},
    )
