"""Reorder calls to lower the peak: two greedy orders, then an exact search in a window around each peak."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from functools import reduce
from itertools import groupby
from operator import or_
from typing import NamedTuple

from snugfit.ir.dependencies import Cell, Task, depth_first, tasks_of
from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import Graph, Node
from snugfit.ops.facts import is_cadence

_REACHES = (6, 16, 40)  # calls on each side of the peak
_STATES_PER_WINDOW = 600
_STATES_PER_CALL = 60


class _Move(NamedTuple):
    """A task within a window. A set of tasks is a mask of bits."""

    after: int
    claims: int  # bytes, at its height
    kept: int  # and afterwards
    frees: tuple[tuple[int, int], ...]  # the readers and size of each cell that it may free
    reusable: tuple[int, ...]  # the readers of each operand that it could overwrite
    saving: int  # if it does


def reorder(graph: Graph, *, in_place: bool) -> int:
    """`in_place` says that results will later be laid over operands where they can."""
    if any(map(is_cadence, {node.name for node in graph.nodes})):
        return 0  # its order overlaps transfers with work
    live = liveness_of(graph)
    nodes, moved, first = list(graph.nodes), 0, 0
    fixed = _loop_counting(graph.nodes)
    for is_free, run in groupby(graph.nodes, lambda node: node.is_call and node not in fixed):
        calls = list(run)
        if is_free and len(calls) > 2:
            order = _best_order(tasks_of(live, first, first + len(calls), in_place=in_place))
            nodes[first : first + len(calls)] = [calls[number] for number in order]
            moved += sum(position != number for position, number in enumerate(order))
        first += len(calls)
    graph.nodes = nodes
    return moved


def _loop_counting(nodes: list[Node]) -> set[Node]:
    """The step and test before each jump back, and the reset after it: a counted loop is known by these."""
    seen: set[Node] = set()
    counting: set[Node] = set()
    for time, node in enumerate(nodes):
        if node.label in seen:
            counting.update(near for near in nodes[time - 2 : time + 3] if not near.operands)
        seen.add(node)
    return counting


class _Run:
    """An order in the making, and the bytes in use along it, counted from what is in use at the start."""

    def __init__(self, tasks: list[Task], kept: list[int], readers: dict[Cell, int]) -> None:
        self.tasks, self.kept, self.unread = tasks, kept, dict(readers)
        self.order: list[int] = []
        self.heights: list[int] = []  # during each task
        self.levels: list[int] = []  # before it
        self.level = 0

    def weigh(self, number: int) -> tuple[int, int]:
        """Bytes in use during the task, and after it."""
        task, unread = self.tasks[number], self.unread
        saved, after = task.overlap, self.level + self.kept[number]
        for cell in task.reads:
            if unread[cell] == 1 and not cell.outlives:
                after -= cell.size
        for cells in task.reusable:
            for cell in cells:
                if unread[cell] > 1 or cell.outlives:
                    break
            else:
                saved = task.result_bytes
        return self.level + task.claims - saved, after

    def do(self, number: int, during: int, after: int) -> None:
        self.order.append(number)
        self.heights.append(during)
        self.levels.append(self.level)
        self.level = after
        for cell in self.tasks[number].reads:
            self.unread[cell] -= 1


def _best_order(tasks: list[Task]) -> list[int]:
    kept = [sum([cell.size for cell in task.writes if cell.readers or cell.outlives]) for task in tasks]
    followers: list[list[int]] = [[] for _ in tasks]
    readers = {cell: len(cell.readers) for task in tasks for cell in task.reads}
    given = _Run(tasks, kept, readers)
    for number, task in enumerate(tasks):
        given.do(number, *given.weigh(number))
        for earlier in task.after:
            followers[earlier].append(number)
    order, before = list(given.order), max(given.heights)
    deep = depth_first(tasks, lambda _, earlier: -earlier)
    starts = (order,) if deep == order else (order, deep)
    runs = [given, *(_freeing_first(_Run(tasks, kept, readers), preferred, followers) for preferred in starts)]
    best = min(runs, key=lambda run: (max(run.heights), sum(run.heights)))
    _Peaks(best).lower()
    return best.order if max(best.heights) < before else order


def _freeing_first(run: _Run, preferred: list[int], followers: list[list[int]]) -> _Run:
    """The preferred order, but a task that frees at least what it keeps runs as soon as it can."""
    waiting, peak = [len(task.after) for task in run.tasks], 0  # -1 once it is done
    for forced in preferred:
        candidates = [forced]
        while candidates:
            number = candidates.pop()
            if waiting[number]:
                continue
            during, after = run.weigh(number)
            if number != forced and (during > peak or after > run.level):
                continue
            run.do(number, during, after)
            waiting[number] = -1
            if during > peak:
                peak = during
            for follower in reversed(followers[number]):
                waiting[follower] -= 1
                candidates.append(follower)
            for cell in run.tasks[number].reads:
                if run.unread[cell] == 1:
                    candidates += cell.readers
    return run


class _Peaks:
    """Improves a run's order, heights and levels in place."""

    def __init__(self, run: _Run) -> None:
        self._run = run
        self._position = {number: position for position, number in enumerate(run.order)}
        self._highest = sorted((-height, position) for position, height in enumerate(run.heights))  # a heap
        self._budget = _STATES_PER_CALL * len(run.order) + 20 * _STATES_PER_WINDOW
        self._solved: dict[tuple[tuple[_Move, ...], int], list[tuple[int, int, int]] | None] = {}  # layers repeat

    def lower(self) -> None:
        while self._budget > 0:
            negated, at = heapq.heappop(self._highest)
            if self._run.heights[at] != -negated:
                continue  # it has changed since
            if not any(self._improve(max(at - reach, 0), at + reach + 1, -negated) for reach in _REACHES):
                return

    def _improve(self, first: int, stop: int, peak: int) -> bool:
        run = self._run
        window, base = run.order[first:stop], run.levels[first]
        key = (tuple([self._move(number, first, stop) for number in window]), peak - base)
        if key not in self._solved:
            self._solved[key] = self._search(*key)
        self._budget -= len(window)
        steps = self._solved[key] or []
        for position, (local, height, level) in enumerate(steps, first):
            run.order[position], self._position[window[local]] = window[local], position
            run.heights[position], run.levels[position] = base + height, base + level
            heapq.heappush(self._highest, (-base - height, position))
        return bool(steps)

    def _mask(self, numbers: Iterable[int], first: int, stop: int) -> int | None:
        """Those in the window, a bit for each; None if one comes after it."""
        mask = 0
        for number in numbers:
            if (position := self._position[number]) >= stop:
                return None
            if position >= first:
                mask |= 1 << position - first
        return mask

    def _move(self, number: int, first: int, stop: int) -> _Move:
        task, ending = self._run.tasks[number], {}
        for cell in task.reads:
            if not cell.outlives and (readers := self._mask(reversed(cell.readers), first, stop)):
                ending[cell] = readers
        return _Move(
            after=self._mask(task.after, first, stop) or 0,
            claims=task.claims - task.overlap,
            kept=self._run.kept[number],
            frees=tuple([(readers, cell.size) for cell, readers in ending.items()]),
            reusable=tuple(
                [reduce(or_, map(ending.__getitem__, cells)) for cells in task.reusable if ending.keys() >= set(cells)]
            ),
            saving=task.result_bytes,
        )

    def _search(self, moves: tuple[_Move, ...], limit: int) -> list[tuple[int, int, int]] | None:
        """The order with the lowest peak, if that is below `limit`: (task, height, level before) for each."""
        queue, reached = [(0, 0, 0, 0)], {0: (0, (0, 0, 0))}
        ready_when = [(local, move.after | 1 << local, move.after) for local, move in enumerate(moves)]
        for _ in range(_STATES_PER_WINDOW):
            if not queue:
                break
            self._budget -= 1
            peak, depth, done, level = heapq.heappop(queue)
            if -depth == len(moves):
                steps = []
                while done:
                    done, step = reached[done]
                    steps.append(step)
                return steps[::-1]
            options = []
            for local in [local for local, relevant, after in ready_when if done & relevant == after]:
                _, claims, kept, frees, reusable, saving = moves[local]
                then, height, later = done | 1 << local, level + claims, level + kept
                if reusable and any(not readers & ~then for readers in reusable):
                    height -= saving
                if height < limit:
                    for readers, size in frees:
                        if not readers & ~then:
                            later -= size
                    if later <= level and height <= peak:  # it cannot be better to wait
                        options = [(local, then, height, later)]
                        break
                    options.append((local, then, height, later))
            for local, then, height, later in options:
                if then not in reached:
                    reached[then] = (done, (local, height, level))
                    heapq.heappush(queue, (max(peak, height), depth - 1, then, later))
        return None
