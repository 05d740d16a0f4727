"""The child process: it imports the runtime once, and then runs jobs."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from snugfit.errors import MissingExtraError
from snugfit.stock.job import ENDED, LOADED, READY, REFUSED, RETURNED, UNAVAILABLE, Array, Job, carrier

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

    programs, methods, held = [], {}, []
    try:
        for group in job.groups:
            programs.append(runtime.load_program(job.program, data_path=job.data))
            for name in group:
                methods[name] = programs[-1].load_method(name)
                report(LOADED, None)
        for call in job.calls:
            held.append([_to_torch(value) for value in call.inputs])  # an unplanned input is used where it lies
            report(RETURNED, tuple(map(_from_torch, methods[call.method].execute(held[-1]))))
    except Exception as error:  # the bindings raise several kinds
        send(REFUSED, str(error) or type(error).__name__)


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
