"""The pass that ExecutorchBackendConfig takes."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from executorch.exir.pass_base import PassResult
from executorch.exir.passes import MemoryPlanningPass

from snugfit.errors import InputError, UnsupportedError
from snugfit.export.arenas import place
from snugfit.export.draft import draft_program
from snugfit.export.intake import Intake, share_state, take_in, write_back
from snugfit.planner.options import Options
from snugfit.target_file import TargetSource, load_target

_EXPORTER = ("to_executorch", "executorch.exir.program._program")


@dataclass
class _Export:
    """The methods that one call of to_executorch has handed over so far."""

    frame: FrameType | None
    methods: list[Intake] = field(default_factory=list)


class Planner(MemoryPlanningPass):  # type: ignore[misc]
    """Give every tensor a bank and an offset: `ExecutorchBackendConfig(memory_planning_pass=Planner(target))`.

    The options other than `target` and `time_limit` are those of ExecuTorch's MemoryPlanningPass.
    Exporting raises DoesNotFitError if the target cannot be met.
    """

    def __init__(
        self,
        target: TargetSource = None,
        *,
        time_limit: float | None = None,
        alloc_graph_input: bool = True,
        alloc_graph_output: bool = True,
        alloc_mutable_buffers: bool = True,
        share_mutable_buffers: bool = False,
        alignment: int = 16,
    ) -> None:
        super().__init__(
            alloc_graph_input=alloc_graph_input,
            alloc_graph_output=alloc_graph_output,
            alloc_mutable_buffers=alloc_mutable_buffers,
            share_mutable_buffers=share_mutable_buffers,
            alignment=alignment,
        )
        self._options = Options(load_target(target), time_limit=time_limit)
        self._export: _Export | None = None
        board = self._options.target
        if type(alignment) is not int or alignment < 1 or alignment & (alignment - 1):
            raise InputError(f"alignment must be a power of two, not {alignment!r}")
        if board.rules:
            raise UnsupportedError("exporting cannot move kernels, as [[rule]] asks; use snugfit.plan on the result")
        if board.weights and board.bank(board.weights).size is not None:
            raise UnsupportedError(
                f"exporting cannot count the weights in bank {board.weights!r}; "
                "give them a reserved range, or use snugfit.plan on the result"
            )

    def run(self, graph_module: Any, graph_signature: Any = None) -> Any:
        """Take in one method. Methods share the banks, so they are placed together, by `run_multimethod`."""
        frame = _exporting_frame()
        # What an export that failed half way left behind must not join the next one.
        export = self._export if self._export and self._export.frame is frame else _Export(frame)
        self._export = None
        name = frame.f_locals.get("name") if frame else "forward"
        name = name if isinstance(name, str) else f"method {len(export.methods)}"
        export.methods.append(take_in(self, name, graph_module, graph_signature))
        self._export = export
        if frame is None:  # called by hand, so nothing may follow
            self.run_multimethod()
        return PassResult(graph_module, True)

    def run_multimethod(self) -> None:
        """Place the methods that were taken in, and forget them."""
        export, self._export = self._export, None
        if export is None:
            return
        target, methods = self._options.target, sorted(export.methods, key=lambda method: method.name)
        if self.share_mutable_buffers:
            share_state(methods, self.alignment, apart=len(methods) > 1 or not target.banks)
        manager = export.frame.f_locals.get("self") if export.frame else None
        draft = draft_program(methods, getattr(manager, "_config_methods", None))
        layout = place(draft, target, self.alignment, self._options.time_limit)
        for method, placed in zip(methods, layout.program.methods, strict=False):
            write_back(method, placed, layout.places)


def _exporting_frame() -> FrameType | None:
    """ExecuTorch tells a pass neither the method's name nor which program it belongs to; its call holds both."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_name, frame.f_globals.get("__name__")) != _EXPORTER:
        frame = frame.f_back
    return frame
