"""The solver's entry point: checks the problem, runs the search, and checks its answer."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence

from snugfit.errors import InputError, ProofError
from snugfit.solver import _native, _reasons
from snugfit.solver._check import find_fault
from snugfit.solver._families import NONE, Contradiction, Families, gather
from snugfit.solver._inputs import Table, checked_banks, checked_buffers, require_integer, tabulate_uses
from snugfit.solver._model import Bank, Buffer, Placement, Progress, Solution, Status

DEFAULT_BANKS = (Bank("memory"),)
DEFAULT_EFFORT = 1_000_000
MAX_EFFORT = 10**15
MAX_THREADS = 256


def solve(
    buffers: Iterable[Buffer],
    banks: Iterable[Bank] = DEFAULT_BANKS,
    *,
    time_limit: float | None = None,
    effort: int | None = None,
    threads: int = 1,
    minimize: bool = True,
    catch_interrupt: bool = False,
    progress: Callable[[Progress], object] | None = None,
    describe_time: Callable[[int], str] | None = None,
) -> Solution:
    """Places `buffers` in `banks`, which are listed fastest first.

    A plan first fits, then has as much traffic as it can in the faster banks, then is as low as it can be.

    Args:
        time_limit: Seconds after which the best plan so far is returned. A first plan is always attempted.
        effort: A limit on work, in about microseconds of one core. Without `time_limit`, the same problem, effort
            and threads give the same answer on every machine. With neither, it is about a second.
        threads: How many searches run side by side.
        minimize: If false, any heights within the capacities will do.
        catch_interrupt: If true, Ctrl-C returns the best plan so far instead of raising `KeyboardInterrupt`.
        progress: Called a few times a second during a long search.
        describe_time: Words a time in `Solution.reason`.

    Raises:
        InputError: The problem is malformed or too large. One that only has no plan gets `Status.IMPOSSIBLE`.
    """
    began = time.monotonic()
    options = _options(time_limit, effort, threads, minimize)
    banks = checked_banks(banks)
    buffers = checked_buffers(buffers, banks)
    uses = tabulate_uses(buffers)
    when = describe_time or "time {}".format
    try:
        families = gather(buffers, banks)
    except Contradiction as contradiction:
        return Solution(Status.IMPOSSIBLE, reason=str(contradiction))
    if reason := _reasons.colliding_pins(buffers, banks, uses, families, when):
        return Solution(Status.IMPOSSIBLE, reason=reason)

    def report(height: int, bound: int) -> None:
        if progress is not None:
            progress(Progress(time.monotonic() - began, None if height < 0 else height, bound))

    if time_limit is not None:
        # Checking the answer takes about as long as checking the problem did.
        options.seconds = max(0.0, time_limit - 2 * (time.monotonic() - began))
    result, error = _search(families, uses, banks, options, report)
    if error is not None and not (catch_interrupt and isinstance(error, KeyboardInterrupt)):
        raise error
    interrupted = error is not None
    if not result.found:
        status = Status.IMPOSSIBLE if result.proven else Status.NOT_FOUND
        reason = _reasons.no_plan(result, buffers, banks, families, when)
        return Solution(status, bound=result.bound, reason=reason, interrupted=interrupted)

    placements, heights, traffic = _read_plan(result, families, buffers, banks)
    if fault := find_fault(buffers, banks, uses, families.family, placements):
        raise ProofError(f"the solver's plan failed its check, which is a bug in snugfit: {fault}")
    status = Status.OPTIMAL if result.proven else Status.FEASIBLE
    return Solution(status, placements, heights, result.bound, traffic=traffic, interrupted=interrupted)


def _options(time_limit: float | None, effort: int | None, threads: int, minimize: bool) -> _native.Options:
    if time_limit is not None and not (isinstance(time_limit, int | float) and 0 <= time_limit < math.inf):
        raise InputError(f"the time limit must be a number of seconds, 0 or more, not {time_limit!r}")
    if effort is None:
        effort = DEFAULT_EFFORT if time_limit is None else MAX_EFFORT
    options = _native.Options()
    options.effort = require_integer(effort, "the effort", 0, MAX_EFFORT)
    options.threads = require_integer(threads, "the number of threads", 1, MAX_THREADS)
    options.minimize = bool(minimize)
    return options


def _search(
    families: Families, uses: Table, banks: Sequence[Bank], options: _native.Options, report: Callable[[int, int], None]
) -> tuple[_native.Result, BaseException | None]:
    rows = uses.copy()
    rows[:, 0] = families.family[uses[:, 0]]
    rows[:, 3:] += families.shift[uses[:, 0], None]
    rooms = [(NONE if bank.capacity is None else bank.capacity, bank.reserved) for bank in banks]
    errors: list[BaseException] = []
    try:
        result = _native.solve(families.items, rows, families.berths, rooms, options, report, errors)
    except ValueError as error:
        raise InputError(f"the problem is too large: {error}") from None
    return result, next(iter(errors), None)


def _read_plan(
    result: _native.Result, families: Families, buffers: Sequence[Buffer], banks: Sequence[Bank]
) -> tuple[dict[str, Placement], dict[str, int], dict[str, int]]:
    names, offsets = [banks[index].name for index in result.banks], result.offsets
    placements = {}
    heights = {bank.name: 0 for bank in banks}
    traffic = dict(heights)
    for buffer, family, shift in zip(buffers, families.family.tolist(), families.shift.tolist(), strict=True):
        name, offset = names[family], offsets[family] + shift
        placements[buffer.id] = Placement(name, offset)
        heights[name] = max(heights[name], offset + buffer.size)
        traffic[name] += buffer.traffic
    return placements, heights, traffic
