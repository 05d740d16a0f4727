"""Advice for the verbs, with commands that name the files and the board as the caller did."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snugfit.api.board import board_of
from snugfit.api.estimate_one import GPU_MEMORY, Estimate
from snugfit.api.limits import MaxShapes, parse_context, parse_max_shapes
from snugfit.api.source import ProgramSource, open_wrapped
from snugfit.errors import DoesNotFitError
from snugfit.files import PathLike
from snugfit.footprint.cuda import PAGE_BYTES
from snugfit.footprint.limits import input_bounds
from snugfit.formats.reader import Source
from snugfit.formats.weights import find_weights
from snugfit.ops.facts import CPUS_OF
from snugfit.target import Target
from snugfit.target_file import NamedTarget, TargetSource
from snugfit.verifier.findings import EXPORTER_FAULTS

if TYPE_CHECKING:
    from snugfit.advice.command import Command
    from snugfit.advice.result import Advice
    from snugfit.planner.options import Options

Data = Source | Sequence[Source] | None
_MENDED_BY_PLAN = ("bank", "capacity", "overlap", "padding", "pin", *EXPORTER_FAULTS)


class Adviser:
    """The planner is imported late, as a program that fits has no use for it. `overrides` are `board_of`'s."""

    def __init__(
        self, program: ProgramSource, target: TargetSource, data: Data, output: PathLike | None = None, **overrides: Any
    ) -> None:
        from snugfit.planner.file_growth import file_growth

        self._source, self._target, self._data, self._output, self._overrides = program, target, data, output, overrides
        self._file, self._program, self._wrapping = open_wrapped(program)
        self._file_growth = file_growth(None, self._program, self._file.size)

    def options_for(
        self,
        estimate: Estimate,
        board: Target,
        budget: int | None,
        max_shape: MaxShapes = None,
        context: int | str | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> Options:
        """Those of the plan that would meet the estimate's limits, and keep the file's overlaps."""
        from snugfit.planner.options import Options

        if (overlaps := estimate.overlaps) and overlaps.cores and not board.cpu:
            board = replace(self._board_with(CPUS_OF[overlaps.cores[0]][0]), share_arenas=board.share_arenas)
        return Options(
            target=board,
            budget=min((each for each in (budget, _room_on_gpus(estimate)) if each is not None), default=None),
            file_growth=self._file_growth,
            progress=progress or (lambda _: None),
            max_shapes=parse_max_shapes(max_shape, self._program),
            context=parse_context(context),
            overlap=bool(overlaps and board.cpu),
        )

    def advise(self, options: Options, refusal: DoesNotFitError | None = None) -> Advice:
        from snugfit.advice.trials import Subject
        from snugfit.advice.ways import advise

        subject = Subject(self._program, self._file.size, find_weights(self._source, self._data))
        return advise(subject, options, self.command(), refusal)

    def command(self) -> Command:
        from snugfit.advice.command import Command

        model = _name(self._source, "MODEL.pte")
        output = Path(self._output or planned_path(model))
        return Command(
            model,
            _name(output, ""),
            _name(output.with_suffix(".pte") if self._wrapping.bundle else output, ""),
            tuple(self._words()),
            self._board_with,
            self._file_growth,
            names_methods=len({bound.method for bound in input_bounds(self._program)}) > 1,
        )

    def _board_with(self, cpu: str | None) -> Target:
        return board_of(self._target, **(self._overrides | {"cpu": cpu} if cpu else self._overrides))

    def _words(self) -> list[str]:
        given, data = self._overrides, self._data
        words = [] if self._target is None else ["--target", _name(self._target, "BOARD.toml")]
        for key in ("pointer_bits", "cpu"):
            words += [] if given.get(key) is None else [f"--{key.replace('_', '-')}", str(given[key])]
        words += ["--no-temp-allocator"] * (given.get("temp_allocator") is False)
        words += ["--scratch-in-arena"] * bool(given.get("scratch_in_arena"))
        for weights in data if isinstance(data, list | tuple) else [] if data is None else [data]:
            words += ["--data", _name(weights, "WEIGHTS.ptd")]
        return words


def is_only_unknown(estimate: Estimate) -> bool:
    """Would it fit, but for `strict`?"""
    is_over = estimate.rejections or any(pool.excess for pool in estimate.pools)
    return not is_over and 0 < len(estimate.strict_failures) == len(estimate.problems)


def why_no_plan_helps(estimate: Estimate) -> str | None:
    if estimate.overlaps and not estimate.overlaps.cores:
        return "Its overlaps are not safe here. Export for your core, and plan that with --overlap and its --cpu."
    if any(finding.kind not in _MENDED_BY_PLAN for finding in estimate.rejections):
        return "`snugfit verify` rejects this file for this target; export it again with that fault mended."
    if (room := _room_on_gpus(estimate)) is not None and room <= 0:
        return "Planning shrinks arenas, and the GPU's weights and overheads leave no room for any."
    return None


def _room_on_gpus(estimate: Estimate) -> int | None:
    """The budget of `plan` limits only arenas on a GPU. None if no GPU is short of memory."""
    arenas = {device.device: device.arena_bytes for device in estimate.devices if device.cuda}
    over = (pool for pool in estimate.pools[len(estimate.banks) :] if pool.excess and pool.name == GPU_MEMORY)
    return min(((arenas[pool.device] - pool.excess) // PAGE_BYTES * PAGE_BYTES for pool in over), default=None)


def planned_path(model: PathLike) -> Path:
    """Beside the original, or here if nothing can be written there."""
    from snugfit.planner.saving import SUFFIXES

    path = Path(model)
    name = f"{path.stem}.fit{path.suffix if path.suffix.lower() in SUFFIXES else '.pte'}"
    return path.with_name(name) if os.access(path.parent, os.W_OK) and path.is_file() else Path(name)


def _name(source: object, otherwise: str) -> str:
    if isinstance(source, NamedTarget):
        return source.name
    name = str(os.fspath(source)) if isinstance(source, str | os.PathLike) else otherwise
    return os.path.join(os.curdir, name) if name.startswith("-") else name
