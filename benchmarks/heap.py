"""Real heap of delegated programs, before and after planning: python -m benchmarks.heap FOLDER [NAME...]

FOLDER is what delegated_models.py and delegated_llama.py wrote. Heap and time are the stock runtime's, at the largest
shapes, by tests/support/heap_probe.cpp. Outputs are compared there and on the calls in NAME.calls.pt. With --arm,
each file makes one call under qemu, and nothing is timed. The script exits with 1 if it lists a miss.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import snugfit
from snugfit.target import Target, Xnnpack
from tests.support.heap import Measurement, NoProbeError, Probe, arm_probe, difference, host_probe

MODES = ("plan", "smallest")
THREADS = (1, 2)

# The most heap that each mode may leave on x86-64.
TARGETS = {
    "x_mobilenet_v2": {"plan": 21_100_000, "smallest": 17_500_000},
    "x_int8_mobilenet_v2": {"plan": 6_600_000, "smallest": 5_300_000},
    "x_unet": {"plan": 123_000_000, "smallest": 32_000_000},
    "x_upscaler": {"plan": 52_100_000, "smallest": 14_000_000},
    "x_segmenter": {"plan": 71_600_000, "smallest": 58_000_000},
    "x_vit_512": {"plan": 60_000_000, "smallest": 32_000_000},
    "x_whisper_encoder": {"plan": 110_000_000, "smallest": 45_000_000},
}
_LEAST_ESTIMATE, _MOST_ESTIMATE = 0.97, 1.10  # over the real heap
_MOST_DIFFERENCE = 1e-5
_MOST_PLANNING_SECONDS = 30
_MOST_SLOWDOWN = {"plan": 1.10, "smallest": 1.25}  # on geometric mean
_SECONDS_A_TURN, _MOST_CALLS_A_TURN = 0.3, 30


@dataclass
class Row:
    name: str
    mode: str  # or "stock"
    path: Path
    estimate: int
    measured: Measurement
    planning_seconds: float = 0.0
    less: float = 1.0  # stock heap over this
    difference: float = 0.0
    slowdown: dict[int, float] = field(default_factory=dict)  # by the number of threads


def measure(original: Path, folder: Path, probe: Probe, *, arm: bool, rounds: int) -> list[Row]:
    target = Target(xnnpack=Xnnpack(arch="arm64" if arm else "x86-64"))

    def row_for(mode: str, path: Path) -> Row:
        estimate = snugfit.estimate(path, target=target if arm else None).ram_bytes
        return Row(original.stem, mode, path, estimate, probe.measure(path, calls=1 if arm else 2))

    rows = [stock := row_for("stock", original)]
    for mode in MODES:
        path, started = folder / f"{original.stem}.{mode}.pte", time.perf_counter()
        result = snugfit.plan(original, path, smallest=mode == "smallest", target=target if arm else None)
        seconds = time.perf_counter() - started
        for warning in result.warnings:
            print(f"{original.stem}, {mode}: {warning}", file=sys.stderr)
        rows.append(row := row_for(mode, path))
        row.planning_seconds, row.less = seconds, stock.measured.peak / row.measured.peak
        row.difference = difference(stock.measured, row.measured)
    if not arm:
        compare_recorded_calls(rows, probe)
        if rounds:
            time_in_turns(rows, probe, rounds)
    return rows


def compare_recorded_calls(rows: list[Row], probe: Probe) -> None:
    """They have real tokens and smaller shapes. They run on two threads, since the seeded calls had one."""
    import torch

    inputs = [given for _, given in torch.load(rows[0].path.with_suffix(".calls.pt"))]
    wanted, *others = (probe.measure(row.path, calls=len(inputs), inputs=inputs, threads=2) for row in rows)
    for row, got in zip(rows[1:], others, strict=True):
        row.difference = max(row.difference, difference(wanted, got))


def time_in_turns(rows: list[Row], probe: Probe, rounds: int) -> None:
    """The files take turns, so that a busy spell slows them all. Each is judged by its quickest call."""
    calls = min(max(2, round(_SECONDS_A_TURN / rows[0].measured.seconds)), _MOST_CALLS_A_TURN)
    for threads in THREADS:
        turns = [[probe.measure(row.path, calls=calls, threads=threads).seconds for row in rows] for _ in range(rounds)]
        quickest = list(map(min, zip(*turns, strict=True)))
        for row, seconds in zip(rows, quickest, strict=True):
            row.slowdown[threads] = seconds / quickest[0]


def misses(row: Row, *, arm: bool) -> list[str]:
    found = []
    if not _LEAST_ESTIMATE <= (ratio := row.estimate / row.measured.peak) <= _MOST_ESTIMATE:
        found.append(f"the estimate is {ratio:.3f} of the heap")
    if not arm and row.measured.peak > (most := TARGETS.get(row.name, {}).get(row.mode, row.measured.peak)):
        found.append(f"the heap is {row.measured.peak / most:.3f} of its target")
    if row.difference > (0 if row.mode == "plan" or "int8" in row.name else _MOST_DIFFERENCE):
        found.append(f"outputs differ by {row.difference:.0e}")
    if row.planning_seconds > _MOST_PLANNING_SECONDS:
        found.append(f"planning took {row.planning_seconds:.0f} s")
    return [f"{row.name}, {row.mode}: {miss}" for miss in found]


def print_cells(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_row(row: Row, *, arm: bool) -> None:
    memory = f"{row.measured.peak:,}", f"{row.estimate:,}", f"{row.estimate / row.measured.peak:.3f}"
    if row.mode == "stock":
        print_cells(f"`{row.name}`", "stock", *memory, *[""] * (4 + len(THREADS)))
        return
    target = None if arm else TARGETS.get(row.name, {}).get(row.mode)
    times = (f"{row.slowdown[threads]:.2f}" if row.slowdown else "" for threads in THREADS)
    outputs = f"{row.difference:.0e}" if row.difference else "identical"
    gain = f"{target:,}" if target else "", f"{row.less:.2f}"
    print_cells("", row.mode, *memory, *gain, outputs, *times, f"{row.planning_seconds:.1f}")


def print_means(title: str, rows: list[Row]) -> list[str]:
    """Returns the misses among them."""
    found = []
    for mode in MODES:
        if not (chosen := [row for row in rows if row.mode == mode]):
            continue
        line = f"{title}, {mode}: {statistics.geometric_mean(row.less for row in chosen):.2f} times less heap"
        for threads in chosen[0].slowdown:
            mean = statistics.geometric_mean(row.slowdown[threads] for row in chosen)
            line += f"; time on {threads} thread{'s' if threads > 1 else ''} {mean:.2f}"
            if mean > _MOST_SLOWDOWN[mode]:
                found.append(f"{title}, {mode}: {mean:.2f} times the run time with threads = {threads}")
        print(line)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default, every x_*.pte")
    parser.add_argument("--arm", action="store_true", help="QEMU_CPU chooses the core")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each file in timing; 0 times nothing")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write the planned files there")
    arguments = parser.parse_intermixed_args()
    arm = arguments.arm
    try:
        probe = arm_probe(download=True) if arm else host_probe()
    except NoProbeError as error:
        parser.error(str(error))

    heads = ["Program", "File", "Heap", "Estimate", "over heap", "Target", "Times less", "Outputs"]
    heads += [*(f"Time, {n} thread{'s' if n > 1 else ''}" for n in THREADS), "Seconds to plan"]
    print_cells(*heads)
    print(f"|---|---|{'--:|' * (len(heads) - 2)}")
    rows, missed = [], []
    for name in arguments.names or sorted(path.stem for path in arguments.folder.glob("x_*.pte")):
        if arm and "llama" in name:  # its custom operators need torch for Arm
            continue
        with tempfile.TemporaryDirectory() as scratch:
            (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
            try:
                found = measure(arguments.folder / f"{name}.pte", folder, probe, arm=arm, rounds=arguments.rounds)
            except (snugfit.SnugfitError, RuntimeError) as error:
                missed.append(f"{name}: {error}")
                continue
        for row in found:
            print_row(row, arm=arm)
            missed += misses(row, arm=arm)
            row.measured.outputs.clear()
        rows += found
    print("\nGeometric means")
    missed += print_means("with a target", [row for row in rows if row.name in TARGETS])
    missed += print_means("all", rows)
    if missed:
        print("\nMissed", *missed, sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
