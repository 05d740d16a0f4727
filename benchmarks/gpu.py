"""CUDA graph replay beside eager PyTorch at batch 1: python -m benchmarks.gpu

Both sides take their inputs from the host and return their outputs to it. The aim is twice as fast.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import snugfit
from snugfit import runtime
from snugfit.errors import SnugfitError
from tests.gpu import models

DEVICE = "cuda:0"
ROUNDS, CALLS = 9, 100


def microseconds(*contenders: Callable[[], object]) -> list[float]:
    """The median time of a call to each, taken in turns. The first round warms up, and captures."""
    rounds = []
    for _ in range(1 + ROUNDS):
        rounds.append([])
        for call in contenders:
            started = time.perf_counter()
            for _ in range(CALLS):
                call()
            rounds[-1].append((time.perf_counter() - started) / CALLS * 1e6)
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def compare(name: str, folder: Path) -> None:
    path, model, inputs = folder / f"{name}.pte", models.build(name).to(DEVICE), models.inputs(name, 0)
    snugfit.plan(models.PROGRAMS / f"{name}.pte", output=path, device=DEVICE)
    with runtime.load(path) as replayed, runtime.load(path, cuda_graphs=False) as stepped, torch.inference_mode():
        eager, one_by_one, graph = microseconds(
            lambda: model(*(tensor.to(DEVICE) for tensor in inputs)).cpu(),
            lambda: stepped(*inputs),
            lambda: replayed(*inputs),
        )
        count = replayed["forward"].cuda_graphs
    print(f"{name:14}{eager:10.0f}{one_by_one:14.0f}{graph:11.0f}{count:8}{eager / graph:10.2f}")


def main() -> None:
    runtime.get_backend(DEVICE)
    print(f"{'model':14}{'eager us':>10}{'no graph us':>14}{'graph us':>11}{'graphs':>8}{'speed-up':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("convolutional", "encoder", "decoder"):
            compare(name, Path(folder))


if __name__ == "__main__":
    try:
        main()
    except SnugfitError as error:
        sys.exit(str(error))
