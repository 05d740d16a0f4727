"""A stretch of calls as a precedence graph, with the bytes that each call claims and lets go."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from snugfit.ir.liveness import Liveness
from snugfit.ir.merging import can_overwrite
from snugfit.ir.model import Graph, Home, Node, Storage, View
from snugfit.ops import facts as s


@dataclass(eq=False, slots=True)
class Cell:
    """Bytes from one write until the last of their readers, whichever that turns out to be."""

    size: int
    writer: int | None
    readers: list[int]
    outlives: bool = False  # still needed after the stretch


@dataclass(slots=True)
class Task:
    after: set[int]
    reads: list[Cell]
    writes: list[Cell]
    reusable: list[list[Cell]]  # operands that its result could overwrite
    result_bytes: int = 0
    claims: int = 0
    overlap: int = 0  # what it claims that it already holds as an operand


def tasks_of(live: Liveness, first: int, stop: int, *, in_place: bool) -> list[Task]:
    """One for each of the nodes [first, stop), numbered from 0."""
    nodes = live.nodes[first:stop]
    builder = _Builder(live.graph, nodes, in_place)
    tasks = [builder.task(number, node) for number, node in enumerate(nodes)]
    for cell, (storage, start, end) in zip(builder.cells, builder.extents, strict=False):
        if cell.size:
            cell.outlives = live.is_live_after(stop - 1, storage, start, end)
    return tasks


def depth_first(tasks: list[Task], rank: Callable[[int, int], Any]) -> list[int]:
    """Each task just before the first that needs it. `rank(task, prerequisite)` sorts a task's prerequisites."""
    needed = {number for task in tasks for number in task.after}
    order: list[int] = []
    seen: set[int] = set()
    stack = [number for number in reversed(range(len(tasks))) if number not in needed]
    while stack:
        number = stack.pop()
        if number < 0:  # its prerequisites are done
            order.append(~number)
        elif number not in seen:
            seen.add(number)
            after = tasks[number].after
            stack.append(~number)
            stack += sorted(after, key=partial(rank, number))[::-1] if len(after) > 1 else after
    return order


class _Builder:
    """An atom is a run of a storage's bytes that no view divides. Each variable, and all effects, are one too."""

    def __init__(self, graph: Graph, nodes: list[Node], in_place: bool) -> None:
        self._graph, self._in_place = graph, in_place
        self.cells: list[Cell] = []  # the latest of each atom
        self.extents: list[tuple[Storage, int, int]] = []  # of the atoms that are bytes, which come first
        self._atoms: dict[View, range] = {}
        self._variables: dict[Hashable, int] = {}
        views: dict[Storage, list[View]] = defaultdict(list)
        for used in {operand.view: None for node in nodes for operand in node.operands}:
            for view in used.targets or (used,):
                views[view.storage].append(view)
        arena, constant = Home.ARENA, (Home.FILE, Home.EXTERNAL)
        for storage, own in views.items():
            if storage.home not in constant:
                self._divide(storage, own, counted=storage.home is arena and not storage.persistent)

    def _divide(self, storage: Storage, views: list[View], *, counted: bool) -> None:
        base = len(self.cells)
        if len(views) == 1 and (size := views[0].nbytes):  # most storages
            self.cells.append(Cell(size if counted else 0, None, []))
            self.extents.append((storage, views[0].offset, views[0].offset + size))
            self._atoms[views[0]] = range(base, base + 1)
            return
        offsets = sorted({view.offset for view in views} | {view.offset + view.nbytes for view in views})
        for start, stop in pairwise(offsets):
            self.cells.append(Cell(stop - start if counted else 0, None, []))
            self.extents.append((storage, start, stop))
        for view in views:
            first, stop = bisect_left(offsets, view.offset), bisect_left(offsets, view.offset + view.nbytes)
            self._atoms[view] = range(base + first, base + stop)

    def _variable(self, key: Hashable) -> int:
        if key not in self._variables:
            self._variables[key] = len(self.cells)
            self.cells.append(Cell(0, None, []))
        return self._variables[key]

    def task(self, number: int, node: Node) -> Task:
        cells, atoms = self.cells, self._atoms
        read = [self._variable(variable) for variable, _ in node.variables] if node.variables else []
        written = [self._variable(variable) for variable, is_set in node.variables if is_set] if read else []
        if node.signature.ordered:
            written.append(self._variable("effects"))
        for view, role, _ in node.operands:
            for target in view.targets or (view,):
                if role in s.READS:
                    read += atoms.get(target, ())
                if role in s.WRITES:
                    written += atoms.get(target, ())

        task, held = Task(set(), [], [], []), {}
        for atom in read:
            if atom not in held:
                cell = held[atom] = cells[atom]
                cell.readers.append(number)
                if cell.size:
                    task.reads.append(cell)
                if cell.writer is not None:
                    task.after.add(cell.writer)
        for atom in written:
            if (old := cells[atom]).writer == number:
                continue
            task.after.update(old.readers)
            if old.writer is not None:
                task.after.add(old.writer)
            cells[atom] = Cell(old.size, number, [])
            if old.size:
                task.writes.append(cells[atom])
                task.claims += old.size
                task.overlap += old.size if atom in held else 0
        task.after.discard(number)
        if self._in_place and node.signature.in_place and not task.overlap and node.results:
            task.result_bytes = sum([cells[atom].size for atom in atoms.get(node.results[0], ())])
            for operand in node.operands:
                if operand.view in atoms and can_overwrite(self._graph, node, node.results[0], operand):
                    group = [held[atom] for atom in atoms[operand.view]]
                    if group and group[0].size:
                        task.reusable.append(group)
        return task
