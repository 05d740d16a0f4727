"""The child process: it imports the runtime once, and then runs jobs."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from snugfit.errors import MissingExtraError
from snugfit.stock.job import (
    ENDED,
    LOADED,
    MEASURED,
    READY,
    REFUSED,
    RETURNED,
    UNAVAILABLE,
    Array,
    Job,
    Measurement,
    Measuring,
    carrier,
)
from snugfit.stock.meters import HEAP, best_meter

Send = Callable[[str, Any], None]

# A fork gives each job a fresh process without importing torch again. Elsewhere it is not safe after that import.
FORKS = sys.platform == "linux"
_KERNEL_LIBRARIES = ("kernels/quantized/*quantized_ops_aot_lib.*", "extension/llm/custom_ops/*custom_ops_aot_lib.*")


def main() -> None:
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the runtime prints goes to the log

    def send(kind: str, content: Any) -> None:
        pickle.dump((kind, content), channel)
        channel.flush()

    try:
        runtime = _open_runtime()
    except Exception as error:  # a broken installation can raise anything
        missing = isinstance(error, ModuleNotFoundError) and (error.name or "").split(".")[0] in ("executorch", "torch")
        broken = f"the stock runtime cannot be imported: {type(error).__name__}: {error}"
        send(UNAVAILABLE, str(MissingExtraError("the stock runtime", "executorch")) if missing else broken)
        return
    send(READY, None)
    if not FORKS:
        _run(runtime, pickle.load(sys.stdin.buffer), send)
        os._exit(0)
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # aborts are expected
    while True:
        try:
            job = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        if not (worker := os.fork()):
            try:
                _run(runtime, job, send)
            finally:
                os._exit(0)
        send(ENDED, os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))


def _open_runtime() -> Any:
    import executorch
    import torch
    from executorch.runtime import Runtime

    runtime = Runtime.get()
    for folder in executorch.__path__:
        for pattern in _KERNEL_LIBRARIES:
            for library in Path(folder).glob(pattern):
                with contextlib.suppress(OSError):  # a program that needs it then fails to load, and names the kernel
                    torch.ops.load_library(library)
    return runtime


def _run(runtime: Any, job: Job, send: Send) -> None:
    def report(kind: str, content: Any) -> None:
        if FORKS:  # should the parent be killed, a kernel that hangs still ends
            signal.alarm(2 * math.ceil(job.seconds) + 10)
        send(kind, content)

    try:
        if job.measuring:
            _measure(job, job.measuring, report)
        else:
            _make_calls(runtime, job, report)
    except Exception as error:  # the bindings raise several kinds
        send(REFUSED, str(error) or type(error).__name__)


def _make_calls(runtime: Any, job: Job, report: Send) -> None:
    programs, methods, held = [], {}, []
    for group in job.groups:
        programs.append(runtime.load_program(job.program, data_path=job.data))
        for name in group:
            methods[name] = programs[-1].load_method(name)
            report(LOADED, None)
    for call in job.calls:
        held.append([_to_torch(value) for value in call.inputs])  # an unplanned input is used where it lies
        report(RETURNED, tuple(map(_from_torch, methods[call.method].execute(held[-1]))))


def _measure(job: Job, measuring: Measuring, report: Send) -> None:
    """It goes below `Runtime`, whose `execute` copies the outputs."""
    from executorch.extension.pybindings import portable_lib as bindings

    bindings._unsafe_reset_threadpool(measuring.threads)
    meter, call = best_meter(measuring.resident_size), job.calls[0]
    inputs = [_to_torch(value) for value in call.inputs]
    options = {"data_path": job.data, "program_verification": bindings.Verification.InternalConsistency}
    if meter.kind == HEAP:
        program = bindings._load_program(job.program, **options)
    else:  # a mapped file would become resident as it is read
        content = Path(job.program).read_bytes()
        program = bindings._load_program_from_buffer(content, **options)
    unplanned = _unplanned_output_bytes(program.method_meta(call.method))

    meter.start()
    started = time.perf_counter()
    method = program.load_method(call.method)
    load_seconds, loaded = time.perf_counter() - started, meter.now()
    report(LOADED, None)
    meter.overlook(unplanned)
    seconds: list[float] = []
    for number in range(len(job.calls)):
        started = time.perf_counter()
        method.set_inputs(inputs)
        method.execute()
        seconds.append(time.perf_counter() - started)
        peak = meter.peak()
        with meter.paused():
            if number == len(job.calls) - 1:
                report(MEASURED, Measurement(meter.kind, loaded, peak, load_seconds, tuple(seconds)))
            report(RETURNED, () if number else tuple(map(_from_torch, method.get_outputs())))


def _unplanned_output_bytes(meta: Any) -> int:
    total = 0
    for position in range(meta.num_outputs()):
        with contextlib.suppress(IndexError):  # not a tensor
            output = meta.output_tensor_meta(position)
            total += 0 if output.is_memory_planned() else output.nbytes()
    return total


def _to_torch(value: Any) -> Any:
    import torch

    if not isinstance(value, Array):
        return value
    order = value.dim_order or tuple(range(value.data.ndim))
    data = torch.from_numpy(value.data.transpose(order).copy(order="C"))
    stored = torch.empty(data.shape, dtype=getattr(torch, value.dtype)).copy_(data)  # numpy's strides may be 0
    return stored.permute(np.argsort(order).tolist())


def _from_torch(value: Any) -> Any:
    import torch

    if not isinstance(value, torch.Tensor):
        return value
    dtype = str(value.dtype).removeprefix("torch.")
    return Array(value.detach().to(getattr(torch, carrier(dtype).name)).numpy().copy(order="C"), dtype)
