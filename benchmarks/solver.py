"""The solver beside omnimalloc on public instances, one thread each, as a Markdown table.

python benchmarks/solver.py FOLDER [--only NAME] [--no-peer]

FOLDER holds A to K from benchmarks/challenging in github.com/google/minimalloc, and the others from
github.com/cappadokes/idealloc. The peer needs `pip install omnimalloc==1.0.0`. Times are CPU seconds, without reading.

Bound is the most bytes live at once. First answer is the time to fit 1,048,576 bytes for A to K, and to any plan for
the others. Lowest has no capacity, and 3 s for A to K or 10 s for the others. omnimalloc gets the best of its
allocators and search orders, and only that run's time counts. Shuffled, Reversed and Pinned are snugfit's lowest with
the rows shuffled, time reversed, or 5% of the buffers pinned where a good plan had them.
"""

from __future__ import annotations

import argparse
import dataclasses
import importlib.util
import math
import multiprocessing
import random
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from snugfit.solver import Bank, Buffer, solve
from snugfit.solver._csv import read_csv

SMALL = tuple("ABCDEFGHIJK")
LARGE = ("G_1", "resnet50", "pangu_2.6B", "S_1", "Y_1")
CAPACITY = 1_048_576
BEYOND_PEER_SEARCH = LARGE[2:]  # its search stores every conflicting pair
VARIANTS = ("shuffled", "reversed", "pinned")
PATIENCE_SECONDS = 180

T = TypeVar("T")
Search = Callable[[], int | None]


class Run(NamedTuple):
    height: int | None
    seconds: float  # of processor time, without reading the file
    mebibytes: float  # the process's peak


def load(path: Path, variant: str = "plain") -> list[Buffer]:
    buffers = read_csv(path.read_bytes()).buffers
    rng = random.Random(0)
    if variant == "shuffled":
        rng.shuffle(buffers)
    if variant == "reversed":
        buffers = [dataclasses.replace(buffer, lower=-buffer.upper, upper=-buffer.lower) for buffer in buffers]
    if variant == "pinned":  # where a good plan has them, so that one is known to exist
        places = solve(buffers, effort=2_000_000).placements
        for index in rng.sample(range(len(buffers)), len(buffers) // 20):
            buffers[index] = dataclasses.replace(buffers[index], offset=places[buffers[index].id].offset)
    return buffers


def peak_load(buffers: list[Buffer]) -> int:
    live = peak = 0
    for _, change in sorted(step for b in buffers for step in ((b.lower, b.size), (b.upper, -b.size))):
        live += change
        peak = max(peak, live)
    return peak


def ours(buffers: list[Buffer], seconds: float, capacity: int | None) -> Search:
    banks = [Bank("memory", capacity)]
    return lambda: solve(buffers, banks, time_limit=seconds, minimize=capacity is None).height or None


def peer_search(buffers: list[Buffer], seconds: float, capacity: int | None) -> Search:
    """Its public search, which on one thread only ever aims just below its best plan."""
    from omnimalloc.allocators.supermalloc import SupermallocAllocator

    allocations = _allocations(buffers)
    return lambda: int(SupermallocAllocator(timeout=seconds, num_threads=1).solve(allocations).peak)


def peer_aimed(buffers: list[Buffer], seconds: float, target: int, order: int) -> Search:
    """One of its three search orders aimed straight at `target`, as its public call does given enough threads."""
    from omnimalloc._cpp import Partition
    from omnimalloc.allocators.supermalloc import DEFAULT_HEURISTICS, _Portfolio

    allocations = _allocations(buffers)

    def run() -> int | None:
        partition = Partition.from_allocations(allocations).reorder("".join(DEFAULT_HEURISTICS[order]))
        found = _Portfolio([partition], 1, time.monotonic() + seconds).solve((target + 1,))
        return None if found is None else int(found.peak)

    return run


def peer_default(buffers: list[Buffer]) -> Search:
    """Its default allocator, the best of several greedy orders. It takes no time limit."""
    import omnimalloc

    allocations = _allocations(buffers)
    return lambda: max(int(placed.offset + placed.size) for placed in omnimalloc.allocate(allocations))


def _allocations(buffers: list[Buffer]) -> tuple[Any, ...]:
    import omnimalloc

    omnimalloc.set_max_threads(1)
    return tuple(omnimalloc.Allocation(b.id, b.size, b.lower, b.upper) for b in buffers)


def _timed(prepare: Callable[..., Search], path: Path, variant: str, *arguments: object) -> Run:
    run = prepare(load(path, variant), *arguments)
    began = time.process_time()
    height = run()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Run(height, time.process_time() - began, peak)


def _described(path: Path) -> tuple[int, int]:
    buffers = load(path)
    return len(buffers), peak_load(buffers)


def apart(function: Callable[..., T], *arguments: object) -> T:
    """In a fresh process, so that the peak memory is this run's and one that overruns can be ended."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(PATIENCE_SECONDS)


def measure(prepare: Callable[..., Search], path: Path, *arguments: object, variant: str = "plain") -> Run:
    try:
        return apart(_timed, prepare, path, variant, *arguments)
    except multiprocessing.TimeoutError:
        return Run(None, PATIENCE_SECONDS, 0)


def best_aimed(path: Path, target: int, seconds: float) -> Run:
    """The quickest of the peer's three orders; the time of the other two is not counted."""
    best = Run(None, seconds, 0)
    for order in range(3):
        run = measure(peer_aimed, path, min(seconds, 2 * best.seconds + 0.1), target, order)
        if run.height is not None and (best.height is None or run.seconds < best.seconds):
            best = run
    return best


def peer_runs(name: str, path: Path, bound: int, seconds: float) -> tuple[Run, Run]:
    """The peer's first answer, and the lowest that any way of calling it gives."""
    first = best_aimed(path, CAPACITY, seconds) if name in SMALL else measure(peer_default, path)
    runs = [first]
    if name not in BEYOND_PEER_SEARCH and first.height != bound:
        runs.append(best_aimed(path, bound, seconds))
        if runs[-1].height != bound:
            runs.append(measure(peer_search, path, seconds, None))
    return first, min(runs, key=lambda run: (run.height or math.inf, run.seconds))


def text(run: Run, bound: int, exact: bool = False) -> str:
    if run.height is None:
        return "none"
    excess = f"+{run.height / bound - 1:.3%}"
    return "bound" if run.height == bound else f"{run.height:,} ({excess})" if exact else excess


def timed_text(run: Run, bound: int, small: bool) -> str:
    return f"{text(run, bound, small)}, {run.seconds:.2f} s" + ("" if small else f", {run.mebibytes:.0f} MiB")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compare(name: str, path: Path, peer: bool) -> list[Run]:
    """Prints an instance's row, and returns each side's first answer."""
    small, (count, bound) = name in SMALL, apart(_described, path)
    seconds = 3.0 if small else 10.0
    first = measure(ours, path, seconds, CAPACITY) if small else measure(ours, path, 0.0, None)
    sides = [(first, measure(ours, path, seconds, None)), *([peer_runs(name, path, bound, seconds)] if peer else [])]
    row(
        name,
        f"{count:,}",
        f"{bound:,}",
        *("none" if run.height is None else f"{run.seconds:.3f} s" for run, _ in sides),
        *(timed_text(run, bound, small) for _, run in sides),
        *(text(measure(ours, path, seconds, None, variant=variant), bound) for variant in VARIANTS),
    )
    return [run for run, _ in sides]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds the instances' CSV files, at any depth")
    parser.add_argument("--only", action="append", choices=SMALL + LARGE)
    parser.add_argument("--no-peer", action="store_true", help="do not run omnimalloc")
    options = parser.parse_args()
    paths = {path.stem.removesuffix(f".{CAPACITY}"): path for path in sorted(options.folder.rglob("*.csv"))}
    names = [name for name in SMALL + LARGE if name in paths and name in (options.only or paths)]
    if not names:
        parser.error(f"{options.folder} holds none of the instances")
    if not options.no_peer and importlib.util.find_spec("omnimalloc") is None:
        parser.error("run pip install omnimalloc==1.0.0, or pass --no-peer")
    sides = ["snugfit"] if options.no_peer else ["snugfit", "omnimalloc"]
    results = [f"{what}: {side}" for what in ("First answer", "Lowest") for side in sides]
    header = ["Instance", "Buffers", "Bound", *results, *map(str.capitalize, VARIANTS)]
    row(*header)
    row("---", *["---:"] * (len(header) - 1))
    firsts = {name: compare(name, paths[name], not options.no_peer) for name in names}
    if firsts.keys() >= set(SMALL):
        totals = [f"{sum(firsts[name][side].seconds for name in SMALL):.3f} s" for side in range(len(sides))]
        row("A to K together", "", "", *totals, *[""] * (len(sides) + len(VARIANTS)))


if __name__ == "__main__":
    main()
