"""snugfit plan --html"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from snugfit.api.source import open_and_read
from snugfit.errors import DoesNotFitError
from snugfit.footprint.figure import find_needs
from snugfit.formats.program import Program
from snugfit.formats.reader import read_program
from snugfit.formats.weights import find_weights
from snugfit.planner.result import PlanResult
from snugfit.report.html import Subject, plan_page, refusal_page
from snugfit.report.save import save_report
from snugfit.report.text import plain
from snugfit.sizes import parse_size
from snugfit.target import Target


class PlanPage:
    """It is made before the plan, whose output may replace the original."""

    def __init__(self, path: Path, model: Path, data: Sequence[Path] | None, board: Target, budget: str | None) -> None:
        self._path, self._title, self._board = path, model.name, board
        self._budget = None if budget is None else parse_size(budget)
        self._file, self._original = open_and_read(model)
        self._weights = find_weights(model, data)

    def save(self, result: PlanResult) -> None:
        # As in the terminal, scratch that moves into an arena is a saving of the plan.
        before = self._subject(self._original, self._file.size, replace(self._board, scratch_in_arena=False))
        after = self._subject(read_program(result._file), result._file.size, self._board)
        page = plan_page(
            before, after, title=self._title, regions=result.regions, maps=result.maps, limits=result.limits
        )
        save_report(self._path, page)

    def save_refusal(self, error: DoesNotFitError) -> None:
        original = self._subject(self._original, self._file.size, self._board)
        reason = "; ".join([str(error), *(() if error.advice else error.details)])
        save_report(self._path, refusal_page(original, reason, error.advice, title=self._title))
        contents = "the original's memory" + (" and the advice" if error.advice else "")
        print(f"Wrote only {plain(self._path)}, which shows {contents}.", file=sys.stderr)

    def _subject(self, program: Program, file_bytes: int, board: Target) -> Subject:
        return Subject(
            program, board, find_needs(program, board, self._weights, file_bytes, self._budget), self._budget
        )
