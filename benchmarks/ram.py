"""RAM of exported programs, before and after planning: python benchmarks/ram.py FOLDER [NAME...]

FOLDER is what models.py wrote, and --tuned names what `models.py --tuned` wrote. With --run, each planned program
also runs beside its original on the stock runtime, which needs executorch.

"less" is times less RAM than stock. "error" is the largest difference from the original's outputs, over the largest of
them. "time" is CPU time on the stock runtime over the original's, the best of as many rounds as fit in 2 s.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import snugfit

MODES = {"plan": False, "smallest": True}
_TIMED_SECONDS = 2.0
_MOST_ROUNDS = 200


def caller(program: Path, original: Path) -> Callable[[], list[Any]] | None:
    """A function that makes the original's calls in turn; None if the stock wheel lacks a kernel or a device."""
    import torch
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401  (registers the llama:: kernels)
    from executorch.runtime import Runtime

    weights, calls = original.with_suffix(".ptd"), torch.load(original.with_suffix(".calls.pt"))
    try:
        loaded = Runtime.get().load_program(program, data_path=weights if weights.exists() else None)
        methods = {name: loaded.load_method(name) for name in loaded.method_names}
    except RuntimeError:
        return None
    return lambda: [output.clone() for name, inputs in calls for output in methods[name].execute(inputs)]


def difference(wanted: list[Any], got: list[Any]) -> float:
    """Relative to the largest output. It is 0 only if every bit is equal."""
    worst = 0.0
    for a, b in zip(wanted, got, strict=True):
        if a.shape != b.shape or a.contiguous().numpy().tobytes() != b.contiguous().numpy().tobytes():
            error = ((a.double() - b.double()).abs().max() / a.double().abs().max()).nan_to_num(float("inf"))
            worst = max(worst, float(error), sys.float_info.min)
    return worst


def run_beside(original: Path, planned: list[Path]) -> list[str]:
    """For each planned program: its difference, and its CPU time over the original's."""
    import torch

    calls = [caller(path, original) for path in (original, *planned)]
    if not calls[0]:
        return ["not run"] * 2 * len(planned)
    outputs: list[list[Any]] = []
    times: list[list[float]] = [[] for _ in calls]
    while sum(times[0]) < _TIMED_SECONDS and len(times[0]) < _MOST_ROUNDS:
        for call, taken in zip(calls, times, strict=True):
            assert call, "the original loads, and a planned program does not"
            started = time.process_time()
            result = call()
            taken.append(time.process_time() - started)
            outputs += [result] * (len(taken) == 1)
    if (eager := original.with_suffix(".expected.pt")).exists():  # the stock runtime runs this original wrongly
        outputs[0] = [output for call in torch.load(eager) for output in call]
    errors = (difference(outputs[0], got) for got in outputs[1:])
    ratios = (min(taken) / min(times[0]) for taken in times[1:])
    return [cell for e, r in zip(errors, ratios, strict=True) for cell in (f"{e:.0e}" if e else "0", f"{r:.2f}")]


def row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tuned", type=Path, metavar="FOLDER")
    parser.add_argument("--run", action="store_true")
    arguments = parser.parse_intermixed_args()

    heads = ["Program", "Stock", "Tuned stock", "`plan`", "less", "`--smallest`", "less", "its file", "its seconds"]
    heads += [f"{mode} {what}" for mode in MODES for what in ("error", "time")] * arguments.run
    row(heads)
    print(f"|---|{'--:|' * (len(heads) - 1)}")
    ratios: dict[str, list[float]] = {"tuned": [], **{mode: [] for mode in MODES}}
    for name in arguments.names or sorted(path.stem for path in arguments.folder.glob("*.pte")):
        original = arguments.folder / f"{name}.pte"
        stock = snugfit.estimate(original, query_gpu=False).ram_bytes
        cells = [f"`{name}`", f"{stock:,}", ""]
        if arguments.tuned and (path := arguments.tuned / original.name).exists():
            tuned = snugfit.estimate(path, query_gpu=False).ram_bytes
            ratios["tuned"].append(stock / tuned)
            cells[-1] = f"{tuned:,}"
        with tempfile.TemporaryDirectory() as scratch:
            planned = [Path(scratch, f"{mode}.pte") for mode in MODES]
            for (mode, smallest), output in zip(MODES.items(), planned, strict=True):
                started = time.process_time()
                result = snugfit.plan(original, output, smallest=smallest)
                ratios[mode].append(stock / result.after.ram)
                cells += [f"{result.after.ram:,}", f"{ratios[mode][-1]:.2f}"]
                for warning in result.warnings:
                    print(f"{name}: {warning}", file=sys.stderr)
            cells += [f"{result.after.file / result.before.file:.2f}", f"{time.process_time() - started:.1f}"]
            row(cells + (run_beside(original, planned) if arguments.run else []))
    means = (f"{mode} {statistics.geometric_mean(found):.2f}" for mode, found in ratios.items() if found)
    print(f"\nTimes less RAM than stock, on geometric mean: {', '.join(means)}")


if __name__ == "__main__":
    main()
