"""Reorder calls to lower the peak: two greedy orders, then an exact search in a window around each peak."""

from __future__ import annotations

import heapq
from collections import Counter
from itertools import groupby

from snugfit.ir.dependencies import Cell, Task, depth_first, tasks_of
from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import Graph, Node
from snugfit.ops.facts import is_cadence

_REACHES = (6, 16, 40)  # calls on each side of the peak
_STATES_PER_WINDOW = 600
_STATES_PER_CALL = 60

# A task within a window: prerequisites, bytes claimed at its height and afterwards, (readers, size) of the cells
# that it may free, the readers of each operand that it could overwrite, and what that would save.
_Move = tuple[int, int, int, tuple[tuple[int, int], ...], tuple[int, ...], int]


def reorder(graph: Graph, *, in_place: bool) -> int:
    """`in_place` says that results will later be laid over operands where they can."""
    if any(is_cadence(node.name) for node in graph.nodes):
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
    """Bytes in use as tasks are done, counted from what is in use at the start."""

    def __init__(self) -> None:
        self.level = 0
        self.done: Counter[Cell] = Counter()

    def _is_last(self, cell: Cell) -> bool:
        return not cell.outlives and self.done.get(cell, 0) == len(cell.readers) - 1

    def weigh(self, task: Task) -> tuple[int, int]:
        """Bytes in use during the task, and after it."""
        saved = task.result_bytes if any(all(map(self._is_last, cells)) for cells in task.reusable) else task.overlap
        freed = sum([cell.size for cell in task.reads if self._is_last(cell)])
        return self.level + task.claims - saved, self.level + _kept(task) - freed

    def do(self, task: Task) -> int:
        during, self.level = self.weigh(task)
        for cell in task.reads:
            self.done[cell] = self.done.get(cell, 0) + 1
        return during


def _kept(task: Task) -> int:
    return sum([cell.size for cell in task.writes if cell.readers or cell.outlives])


def _profile(tasks: list[Task], order: list[int]) -> tuple[list[int], list[int]]:
    """Bytes in use during each task, and before it."""
    run, heights, levels = _Run(), [], []
    for number in order:
        levels.append(run.level)
        heights.append(run.do(tasks[number]))
    return heights, levels


def _best_order(tasks: list[Task]) -> list[int]:
    given = list(range(len(tasks)))
    starts = [
        given,
        _freeing_first(tasks, given),
        _freeing_first(tasks, depth_first(tasks, lambda _, earlier: -earlier)),
    ]
    profiles = [_profile(tasks, order) for order in starts]
    before = max(profiles[0][0])
    best = min(range(len(starts)), key=lambda at: (max(profiles[at][0]), sum(profiles[at][0])))
    order, (heights, levels) = list(starts[best]), profiles[best]
    _Peaks(tasks, order, heights, levels).lower()
    return order if max(heights) < before else given


def _freeing_first(tasks: list[Task], preferred: list[int]) -> list[int]:
    """The preferred order, but a task that frees at least what it keeps runs as soon as it can."""
    waiting = [len(task.after) for task in tasks]
    followers: list[list[int]] = [[] for _ in tasks]
    for number, task in enumerate(tasks):
        for earlier in task.after:
            followers[earlier].append(number)
    run, peak = _Run(), 0
    order: dict[int, None] = {}
    for forced in preferred:
        candidates = [forced]
        while candidates:
            number = candidates.pop()
            if number in order or waiting[number]:
                continue
            if number != forced and ((weights := run.weigh(tasks[number]))[0] > peak or weights[1] > run.level):
                continue
            peak = max(peak, run.do(tasks[number]))
            order[number] = None
            for follower in followers[number]:
                waiting[follower] -= 1
            candidates += reversed(followers[number])
            for cell in tasks[number].reads:
                if run.done[cell] == len(cell.readers) - 1:
                    candidates += cell.readers
    return list(order)


class _Peaks:
    """Improves `order`, and its profile, in place."""

    def __init__(self, tasks: list[Task], order: list[int], heights: list[int], levels: list[int]) -> None:
        self._tasks, self._order, self._heights, self._levels = tasks, order, heights, levels
        self._position = {number: position for position, number in enumerate(order)}
        self._budget = _STATES_PER_CALL * len(tasks) + 20 * _STATES_PER_WINDOW
        self._solved: dict[tuple[tuple[_Move, ...], int], list[tuple[int, int, int]] | None] = {}  # layers repeat

    def lower(self) -> None:
        while self._budget > 0:
            peak = max(self._heights)
            at = self._heights.index(peak)
            if not any(self._improve(max(at - reach, 0), at + reach + 1, peak) for reach in _REACHES):
                return

    def _improve(self, first: int, stop: int, peak: int) -> bool:
        window, base = self._order[first:stop], self._levels[first]
        key = (tuple(self._move(self._tasks[number], first, stop) for number in window), peak - base)
        if key not in self._solved:
            self._solved[key] = self._search(*key)
        self._budget -= len(window)
        for position, (local, height, level) in enumerate(self._solved[key] or (), first):
            self._order[position], self._position[window[local]] = window[local], position
            self._heights[position], self._levels[position] = base + height, base + level
        return bool(self._solved[key])

    def _mask(self, numbers: list[int] | set[int], first: int) -> int:
        return sum(1 << position - first for number in numbers if (position := self._position[number]) >= first)

    def _move(self, task: Task, first: int, stop: int) -> _Move:
        def ends_here(cell: Cell) -> bool:
            return not cell.outlives and all(self._position[reader] < stop for reader in cell.readers)

        frees = tuple((self._mask(cell.readers, first), cell.size) for cell in task.reads if ends_here(cell))
        reusable = tuple(
            self._mask({reader for cell in cells for reader in cell.readers}, first)
            for cells in task.reusable
            if all(map(ends_here, cells))
        )
        return (
            self._mask(task.after, first),
            task.claims - task.overlap,
            _kept(task),
            frees,
            reusable,
            task.result_bytes,
        )

    def _search(self, moves: tuple[_Move, ...], limit: int) -> list[tuple[int, int, int]] | None:
        """The order with the lowest peak, if that is below `limit`: (task, height, level before) for each."""
        queue, reached = [(0, 0, 0, 0)], {0: (0, (0, 0, 0))}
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
            for local, (after, claims, kept, frees, reusable, saving) in enumerate(moves):
                then = done | 1 << local
                if then == done or after & ~done:
                    continue
                height = level + claims - (saving if any(not readers & ~then for readers in reusable) else 0)
                if height < limit:
                    later = level + kept - sum([size for readers, size in frees if not readers & ~then])
                    if later <= level and height <= peak:  # it cannot be better to wait
                        options = [(local, then, height, later)]
                        break
                    options.append((local, then, height, later))
            for local, then, height, later in options:
                if then not in reached:
                    reached[then] = (done, (local, height, level))
                    heapq.heappush(queue, (max(peak, height), depth - 1, then, later))
        return None
