"""Runs a method's steps."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

import torch

from snugfit.formats import program as p
from snugfit.runtime.backends.cuda import CudaBackend
from snugfit.runtime.delegates import DelegateHandler
from snugfit.runtime.errors import DeviceError, ExecutionError, PlanViolationError
from snugfit.runtime.executor import gpu
from snugfit.runtime.executor.binder import Binder, Kernels, first_line
from snugfit.runtime.executor.checker import Checker
from snugfit.runtime.frame import Frame
from snugfit.runtime.operand import Operand


class Interpreter:
    """The first run goes step by step and audits shapes. Later ones, if nothing jumps, run down a plain list."""

    def __init__(
        self,
        program: p.Program,
        frame: Frame,
        kernels: Kernels,
        handlers: Mapping[str, DelegateHandler],
        checker: Checker | None,
        *,
        cuda_graphs: bool,
    ) -> None:
        self.frame, self._checker, self._cuda_graphs = frame, checker, cuda_graphs
        with torch.inference_mode():
            self._steps = Binder(program, frame, kernels, handlers).bind()
        self._can_hurry = checker is None and all(step.jump_to is None for step in self._steps)
        self._schedule: list[tuple[int, Callable[[], object]]] | None = None
        self._position = 0
        backends = {slot.storage.backend for slot in frame.slots if isinstance(slot, Operand)}
        self._devices = {backend for backend in backends if not backend.is_host}
        self._gpus = sorted(backend.device.index for backend in self._devices if isinstance(backend, CudaBackend))
        gpu.prepare(self._gpus)

    @property
    def graph_count(self) -> int:
        return sum(isinstance(run, gpu.Replay) and run.is_captured for _, run in self._schedule or ())

    def run(self) -> None:
        try:
            with torch.inference_mode(), gpu.settings(self._gpus) if self._gpus else contextlib.nullcontext():
                if self._schedule is None:
                    self._run_step_by_step()
                else:
                    for self._position, run in self._schedule:  # noqa: B020 (kept for the error message)
                        run()
        except BaseException as error:
            with torch.inference_mode():
                self.frame.recover()
            if isinstance(error, PlanViolationError | DeviceError) or not isinstance(error, Exception):
                raise
            where = f"method {self.frame.method.name!r}, {self.frame.describe(self._position)}"
            raise ExecutionError(f"{where}: {first_line(error)}") from error
        for backend in self._devices:
            backend.synchronize()

    def close(self) -> None:
        self._steps, self._schedule, self._checker = [], None, None

    def _run_step_by_step(self) -> None:
        steps, checker = self._steps, self._checker
        if checker:
            checker.begin()
        position = 0
        while position < len(steps):
            self._position, step = position, steps[position]
            outcome = checker.run(position, step) if checker else step.run()
            if step.audit:
                step.audit()
                step.audit = None
            position = step.jump_to if step.jump_to is not None and not outcome else position + 1
        if checker:
            checker.end()
        if self._can_hurry:
            plain = [(position, step.run) for position, step in enumerate(steps)]
            self._schedule = gpu.schedule(steps) if self._gpus and self._cuda_graphs else plain
