"""Measures what torch's kernels allocate for themselves."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator

import torch

from snugfit.device import CPU, Device


@contextlib.contextmanager
def measure_workspace() -> Iterator[dict[Device, int]]:
    """A dictionary that, once the block ends, holds the most that torch held at once beyond what it held before."""
    peaks: dict[Device, int] = {}
    before = {index: torch.cuda.memory_allocated(index) for index in _gpus_in_use()}
    for index in before:
        torch.cuda.reset_peak_memory_stats(index)
    # Torch keeps no statistics of host memory, but tells its profiler of each allocation.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces its start and stop on standard error
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        yield peaks
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    on_host = [event for event in events if event.device_type() == torch.autograd.DeviceType.CPU]
    changes = (event.nbytes() for event in sorted(on_host, key=lambda event: event.start_ns()))
    peaks[CPU] = max(itertools.accumulate(changes, initial=0))
    for index in _gpus_in_use():
        peaks[Device("cuda", index)] = torch.cuda.max_memory_allocated(index) - before.get(index, 0)


def _gpus_in_use() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
