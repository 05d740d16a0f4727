"""Running on a real GPU: the settings that a run needs, and CUDA graphs."""

from __future__ import annotations

import contextlib
import gc
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from snugfit.runtime.backends.cuda import CudaBackend
from snugfit.runtime.executor.direct import nothing
from snugfit.runtime.executor.steps import Step


def prepare(gpus: Sequence[int]) -> None:
    """Torch has allocated nothing here, so it may not have bound the context that its libraries expect."""
    for index in gpus if torch.cuda.is_available() else ():
        torch.cuda.synchronize(index)


@contextlib.contextmanager
def settings(gpus: Sequence[int]) -> Iterator[None]:
    """Kernels go on the default stream, where transfers are, and convolutions keep all of float32's precision."""
    with contextlib.ExitStack() as stack:
        for index in gpus if torch.cuda.is_available() else ():
            if torch.cuda.current_stream(index) != (default := torch.cuda.default_stream(index)):
                default.wait_stream(torch.cuda.current_stream(index))
                stack.enter_context(torch.cuda.stream(default))
        convolutions = torch.backends.cudnn.conv
        stack.callback(setattr, convolutions, "fp32_precision", convolutions.fp32_precision)
        convolutions.fp32_precision = "ieee"
        yield


class Replay:
    """Consecutive kernels on one GPU, which have run once already. The next run captures them; all runs replay."""

    def __init__(self, runs: Sequence[Callable[[], object]], index: int, pool: Any, stream: Any) -> None:
        self._runs, self._index, self._pool, self._stream = runs, index, pool, stream
        self._graph: Any = None
        self._has_tried = False

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def __call__(self) -> None:
        if not self._has_tried:
            self._has_tried = True
            try:
                self._graph = self._capture()
            except RuntimeError as error:  # capturing runs nothing, so nothing is half done
                warnings.warn(f"a CUDA graph could not be captured, so kernels run one by one: {error}", stacklevel=2)
        if self._graph is None:
            self._run_each()
        else:
            self._graph.replay()

    def _run_each(self) -> None:
        for run in self._runs:
            run()

    def _capture(self) -> Any:
        graph = torch.cuda.CUDAGraph()
        with contextlib.ExitStack() as stack:
            if gc.isenabled():  # a collection could free device memory, which ends a capture
                gc.disable()
                stack.callback(gc.enable)
            stack.enter_context(torch.cuda.device(self._index))
            # torch leaves its capture stream current when a capture fails; this puts ours back.
            stack.enter_context(torch.cuda.stream(torch.cuda.current_stream()))
            with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
                self._run_each()
        return graph


def schedule(steps: Sequence[Step]) -> list[tuple[int, Callable[[], object]]]:
    """What to run, each with the position of its first instruction. Transfers and delegates stay outside graphs."""
    scheduled: list[tuple[int, Callable[[], object]]] = []
    shared: dict[int, tuple[Any, Any]] = {}  # graphs that run in turn can use one pool of workspace
    working = [(position, step) for position, step in enumerate(steps) if step.run is not nothing]
    for backend, group in itertools.groupby(working, key=lambda item: item[1].replayable_on):
        runs = [(position, step.run) for position, step in group]
        if isinstance(backend, CudaBackend):
            index = backend.device.index
            if index not in shared:
                shared[index] = torch.cuda.graph_pool_handle(), torch.cuda.Stream(index)
            scheduled.append((runs[0][0], Replay([run for _, run in runs], index, *shared[index])))
        else:
            scheduled += runs
    return scheduled
