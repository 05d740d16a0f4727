"""A stretch of calls as a precedence graph, with the bytes that each call claims and lets go."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from snugfit.ir.liveness import Liveness
from snugfit.ir.merging import can_overwrite
from snugfit.ir.model import Home, Node, Storage, View
from snugfit.ops import facts as s


@dataclass(eq=False, slots=True)
class Cell:
    """Bytes from one write until the last of their readers, whichever that turns out to be."""

    size: int
    writer: int | None
    readers: list[int] = field(default_factory=list)
    outlives: bool = False  # still needed after the stretch


@dataclass(slots=True)
class Task:
    after: set[int] = field(default_factory=set)
    reads: list[Cell] = field(default_factory=list)
    writes: list[Cell] = field(default_factory=list)
    claims: int = 0
    overlap: int = 0  # what it claims that it already holds as an operand
    reusable: list[list[Cell]] = field(default_factory=list)  # operands that its result could overwrite
    result_bytes: int = 0


def tasks_of(live: Liveness, first: int, stop: int, *, in_place: bool) -> list[Task]:
    """One for each of the nodes [first, stop), numbered from 0."""
    nodes = live.nodes[first:stop]
    edges: dict[Storage, set[int]] = defaultdict(set)
    for node in nodes:
        for operand in node.operands:
            for view in operand.view.targets or (operand.view,):
                edges[view.storage].update((view.offset, view.stop))
    builder = _Builder({storage: sorted(offsets) for storage, offsets in edges.items()})
    tasks = [builder.task(live, number, node, in_place) for number, node in enumerate(nodes)]
    for key, cell in builder.cells.items():
        if cell.size and isinstance(key, tuple):
            storage, atom = key
            cell.outlives = live.is_live_after(stop - 1, storage, *builder.edges[storage][atom : atom + 2])
    return tasks


def depth_first(tasks: list[Task], rank: Callable[[int, int], Any]) -> list[int]:
    """Each task just before the first that needs it. `rank(task, prerequisite)` sorts a task's prerequisites."""
    needed = {number for task in tasks for number in task.after}
    order: list[int] = []
    seen: set[int] = set()
    stack: list[tuple[int, Iterator[int]]] = [(-1, (n for n in range(len(tasks)) if n not in needed))]
    while stack:
        following = next((number for number in stack[-1][1] if number not in seen), None)
        if following is None:
            order.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, iter(sorted(tasks[following].after, key=partial(rank, following)))))
    return order[:-1]


class _Builder:
    def __init__(self, edges: dict[Storage, list[int]]) -> None:
        self.edges = edges
        self.cells: dict[Hashable, Cell] = {}  # by (storage, atom), by variable, or by "effects"

    def _atoms(self, view: View) -> dict[Hashable, int]:
        """The stretches of its storage that no view of it divides, with the arena bytes of each."""
        storage = view.storage
        if storage.home in (Home.FILE, Home.EXTERNAL):
            return {}
        edges, counted = self.edges[storage], storage.home is Home.ARENA and not storage.persistent
        atoms = range(bisect_left(edges, view.offset), bisect_left(edges, view.stop))
        return {(storage, atom): counted * (edges[atom + 1] - edges[atom]) for atom in atoms}

    def task(self, live: Liveness, number: int, node: Node, in_place: bool) -> Task:
        read: dict[Hashable, int] = {}
        written: dict[Hashable, int] = {"effects": 0} if node.signature.ordered else {}
        for variable, is_set in node.variables:
            read[variable] = 0
            if is_set:
                written[variable] = 0
        for view, role, _ in node.operands:
            for target in (view.targets or (view,)) if role not in (s.SHAPE, s.ALIAS) else ():
                atoms = self._atoms(target)
                if role in s.READS:
                    read.update(atoms)
                if role in s.WRITES:
                    written.update(atoms)

        task = Task()
        for key, size in read.items():
            cell = self.cells.get(key) or self.cells.setdefault(key, Cell(size, None))
            cell.readers.append(number)
            task.reads += [cell] * bool(size)
            if cell.writer is not None:
                task.after.add(cell.writer)
        task.overlap = sum(size for key, size in written.items() if key in read)
        if in_place and node.signature.in_place and not task.overlap and (results := node.results):
            task.result_bytes = sum(self._atoms(results[0]).values())
            for operand in node.operands:
                if not operand.view.targets and can_overwrite(live.graph, node, results[0], operand):
                    cells = [self.cells[key] for key in self._atoms(operand.view)]
                    task.reusable += [cells] * (bool(cells) and all(cell.size for cell in cells))
        for key, size in written.items():
            if old := self.cells.get(key):
                task.after.update(old.readers, () if old.writer is None else (old.writer,))
            self.cells[key] = Cell(size, number)
            task.writes += [self.cells[key]] * bool(size)
            task.claims += size
        task.after.discard(number)
        return task
