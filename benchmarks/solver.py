"""The solver beside omnimalloc on public instances, one thread each. docs/solver.md says where to get them.

python benchmarks/solver.py FOLDER [--suite fit|lowest|large|variants] [--only NAME] [--no-peer]
"""

from __future__ import annotations

import argparse
import dataclasses
import multiprocessing
import random
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from snugfit.solver import Bank, Buffer, solve
from snugfit.solver._csv import read_csv

SMALL = tuple("ABCDEFGHIJK")
LARGE = ("G_1", "resnet50", "pangu_2.6B", "S_1", "Y_1")
CAPACITY = 1_048_576
PEER_PATIENCE_SECONDS = 180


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


def ours(buffers: list[Buffer], seconds: float, capacity: int | None) -> Callable[[], int | None]:
    banks = [Bank("memory", capacity)]
    return lambda: solve(buffers, banks, time_limit=seconds, minimize=capacity is None).height or None


def peer_search(buffers: list[Buffer], seconds: float, capacity: int | None) -> Callable[[], int | None]:
    """Its public search, which on one thread only ever aims just below its best plan."""
    from omnimalloc.allocators.supermalloc import SupermallocAllocator

    allocations = _allocations(buffers)
    return lambda: int(SupermallocAllocator(timeout=seconds, num_threads=1).solve(allocations).peak)


def peer_aimed(buffers: list[Buffer], seconds: float, target: int, order: int) -> Callable[[], int | None]:
    """One of its three search orders aimed straight at `target`, as its public call does given enough threads."""
    from omnimalloc._cpp import Partition
    from omnimalloc.allocators.supermalloc import DEFAULT_HEURISTICS, _Portfolio

    allocations = _allocations(buffers)

    def run() -> int | None:
        partition = Partition.from_allocations(allocations).reorder("".join(DEFAULT_HEURISTICS[order]))
        found = _Portfolio([partition], 1, time.monotonic() + seconds).solve((target + 1,))
        return None if found is None else int(found.peak)

    return run


def peer_default(buffers: list[Buffer]) -> Callable[[], int | None]:
    """Its default allocator, the best of several greedy orders. It takes no time limit."""
    import omnimalloc

    allocations = _allocations(buffers)
    return lambda: max(int(placed.offset + placed.size) for placed in omnimalloc.allocate(allocations))


def _allocations(buffers: list[Buffer]) -> tuple[Any, ...]:
    import omnimalloc

    omnimalloc.set_max_threads(1)
    return tuple(omnimalloc.Allocation(b.id, b.size, b.lower, b.upper) for b in buffers)


def _timed(prepare: Callable[..., Callable[[], int | None]], path: Path, variant: str, *arguments: object) -> Run:
    run = prepare(load(path, variant), *arguments)
    began = time.process_time()
    height = run()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Run(height, time.process_time() - began, peak)


def measure(
    prepare: Callable[..., Callable[[], int | None]], path: Path, *arguments: object, variant: str = "plain"
) -> Run:
    """In a fresh process, so that the peak memory is this run's and one that overruns can be ended."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(_timed, (prepare, path, variant, *arguments)).get(PEER_PATIENCE_SECONDS)
        except multiprocessing.TimeoutError:
            return Run(None, PEER_PATIENCE_SECONDS, 0)


def best_aimed(path: Path, target: int) -> Run:
    """The best of the peer's three orders; the time of the other two is not counted."""
    best = Run(None, 3.0, 0)
    for order in range(3):
        run = measure(peer_aimed, path, 3.0 if best.height is None else min(3.0, 2 * best.seconds + 0.1), target, order)
        if run.height is not None and (best.height is None or run.seconds < best.seconds):
            best = run
    return best


def text(run: Run, bound: int, memory: bool = False) -> str:
    height = "none" if run.height is None else f"{run.height:,} (+{run.height / bound - 1:.3%})"
    return f"{'bound' if run.height == bound else height}, {run.seconds:.3f} s" + memory * f", {run.mebibytes:.0f} MiB"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def fit(paths: dict[str, Path], peer: bool) -> None:
    row(f"Seconds to fit {CAPACITY:,}", "snugfit", "omnimalloc, best order")
    totals = [0.0, 0.0]
    for name in filter(paths.get, SMALL):
        runs = [measure(ours, paths[name], 3.0, CAPACITY)] + ([best_aimed(paths[name], CAPACITY)] if peer else [])
        for side, run in enumerate(runs):
            totals[side] += run.seconds
        row(name, *(f"{run.seconds:.3f}" + (" (no fit)" if run.height is None else "") for run in runs))
    row("all", f"{totals[0]:.3f}", f"{totals[1]:.3f} ({totals[1] / totals[0]:.1f} times ours)" if totals[1] else "")


def lowest(paths: dict[str, Path], peer: bool) -> None:
    row("Lowest in 3 s", "snugfit", "omnimalloc", "omnimalloc, best order aimed at the bound")
    for name in filter(paths.get, SMALL):
        path, bound = paths[name], peak_load(load(paths[name]))
        runs = [measure(ours, path, 3.0, None)]
        runs += [measure(peer_search, path, 3.0, None), best_aimed(path, bound)] if peer else []
        row(name, *(text(run, bound) for run in runs))


def large(paths: dict[str, Path], peer: bool) -> None:
    row("Lowest in 10 s", "snugfit, first plan", "snugfit", "omnimalloc, default allocator")
    for name in filter(paths.get, LARGE):
        path, bound = paths[name], peak_load(load(paths[name]))
        runs = [measure(ours, path, 0.0, None), measure(ours, path, 10.0, None)]
        runs += [measure(peer_default, path)] if peer else []
        row(name, *(text(run, bound, memory=True) for run in runs))


def variants(paths: dict[str, Path], peer: bool) -> None:
    row("snugfit alone", "rows shuffled", "time reversed", "5% pinned")
    for name in filter(paths.get, SMALL + LARGE):
        path, bound, seconds = paths[name], peak_load(load(paths[name])), 3.0 if name in SMALL else 10.0
        kinds = ("shuffled", "reversed", "pinned")
        row(name, *(text(measure(ours, path, seconds, None, variant=kind), bound) for kind in kinds))


def main() -> None:
    suites = {suite.__name__: suite for suite in (fit, lowest, large, variants)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds the instances' CSV files, at any depth")
    parser.add_argument("--suite", action="append", choices=list(suites))
    parser.add_argument("--only", action="append", choices=SMALL + LARGE)
    parser.add_argument("--no-peer", action="store_true", help="do not run omnimalloc")
    options = parser.parse_args()
    paths = {path.stem.removesuffix(f".{CAPACITY}"): path for path in sorted(options.folder.rglob("*.csv"))}
    paths = {name: path for name, path in paths.items() if name in (options.only or SMALL + LARGE)}
    if not paths:
        parser.error(f"{options.folder} holds none of the instances")
    for name in options.suite or suites:
        suites[name](paths, not options.no_peer)
        print()


if __name__ == "__main__":
    main()
