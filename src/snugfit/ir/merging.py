"""Lay storages over each other where no read can tell the difference.

Removing a copy, running in place and updating state in place are all this one step. It is allowed when neither
side writes bytes while the other has them in use, and no node gets operands that overlap unsafely.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from snugfit.ir.area import Area
from snugfit.ir.liveness import Liveness, liveness_of
from snugfit.ir.model import ALIGNMENT, Graph, Home, Node, Operand, Storage, View, leaves
from snugfit.ops import facts as s
from snugfit.ops.copies import as_copy, may_copy
from snugfit.ops.facts import may_overwrite


def can_overwrite(graph: Graph, node: Node, result: View, operand: Operand) -> bool:
    """Would the kernel be right with its result exactly on this operand?"""
    view = operand.view
    if operand.position not in node.signature.in_place or operand.role != s.READ:
        return False
    if node.results[:1] != [result] or view.nbytes != view.tensor.nbytes:
        return False
    others = [other.view.tensor for other in node.operands if other.role == s.READ and other.view is not view]
    same_sizes = view.shape is not None and view.shape == result.shape
    return may_overwrite(
        node.signature, operand.position, view.tensor, result.tensor, others, graph.kernels, same_sizes=same_sizes
    )


def copied_parts(node: Node) -> tuple[View, list[tuple[View, int]]] | None:
    """If the node is a plain copy: the larger side, and where in it each tensor of the other side lies."""
    copy = as_copy(node.name, node.plain_args()) if may_copy(node.name) and node.is_rewritable else None
    if not copy:
        return None
    whole = node.args[copy.whole]
    assert isinstance(whole, View)
    parts = zip(leaves(node.args[copy.parts]), copy.offsets, strict=True)
    return whole, [(part, offset) for part, offset in parts if isinstance(part, View) and part.nbytes]


class _Use(NamedTuple):
    """What happens to the bytes of a storage, and of those that it has absorbed."""

    lives: Area
    writes: Area
    outputs: Area
    opaque: list[Node]  # these may not even read two operands that overlap

    def add(self, other: _Use, start: int) -> None:
        self.lives.rectangles += other.lives.moved(start)
        self.writes.rectangles += other.writes.moved(start)
        self.outputs.rectangles += other.outputs.moved(start)
        self.opaque.extend(other.opaque)

    def clashes(self, other: _Use, start: int, is_gone: Callable[[int], bool]) -> Iterator[tuple[int, int]]:
        """The tick of each write on one side, and the last of each life on the other that reaches its node."""
        for tick, _, low, high in self.writes.moved(start):
            for _, last in () if is_gone(tick) else other.lives.meeting(tick - 1, tick, low, high):
                yield tick, last
        for first, last, low, high in self.lives.moved(start):
            for tick, _ in other.writes.meeting(first, last + 1, low, high):
                if not is_gone(tick):
                    yield tick, last


class Merger:
    """Call `finish` to take the copies that were made needless out of the graph."""

    def __init__(self, graph: Graph, *, in_place: bool) -> None:
        self._graph, self._in_place = graph, in_place
        self._uses: dict[Storage, _Use] = {}
        self._removed: set[Node] = set()
        self.count = 0
        self._outputs: dict[Storage, list[View]] = {}
        for operand in graph.nodes[-1].operands:
            for view in operand.view.targets or (operand.view,):
                self._outputs.setdefault(view.storage, []).append(view)
        self._callers = {operand.view.storage for operand in graph.nodes[0].operands} | self._outputs.keys()

    @cached_property
    def _live(self) -> Liveness:
        """First asked for before anything is merged."""
        return liveness_of(self._graph)

    @cached_property
    def _strict(self) -> set[View]:
        """Views that must stay fully aligned."""
        return {
            view
            for node in self._graph.nodes
            if node.signature.aligned or node.signature.opaque
            for operand in node.operands
            for view in operand.view.targets or (operand.view,)
        }

    def finish(self) -> int:
        self._graph.remove(self._removed)
        return self.count

    def merge(
        self, whole: View, parts: Sequence[tuple[View, int]], copy: Node | None = None, *, exclusive: bool = False
    ) -> bool:
        """Put each part at its offset in `whole`, and drop the `copy` between them; or change nothing.

        `exclusive` says that only one of the tensors exists in any run, so they may both be the same output.
        """
        frame = {whole.storage: 0}
        for part, offset in parts:
            if frame.setdefault(part.storage, start := whole.offset + offset - part.offset) != start:
                return False
        if len(frame) > 1:
            host = max(frame, key=lambda storage: (storage.persistent, storage.size, len(storage.views)))
            frame = {storage: start - frame[host] for storage, start in frame.items()}
            guests = [storage for storage in frame if storage is not host]
            if not all(self._suits(host, guest, frame[guest]) for guest in guests):
                return False
            if self._interferes(host, guests, frame, copy, exclusive):
                return False
            for guest in guests:
                self._absorb(host, guest, frame[guest])
        elif not copy:
            return False
        if copy:
            self._removed.add(copy)
        self.count += 1
        return True

    def _suits(self, host: Storage, guest: Storage, start: int) -> bool:
        if host.home is not Home.ARENA or guest.home is not Home.ARENA or host.device != guest.device:
            return False
        if host.sealed or guest.sealed or guest.persistent or guest.pins or (host.pins and not host.persistent):
            return False
        if self._graph.keeps_banks and not host.persistent and len({host.mem_id, guest.mem_id} - {0}) > 1:
            return False
        # The caller writes inputs and may write outputs between calls, which must not reach state.
        if host.persistent and guest in self._callers:
            return False
        graph = self._graph
        if start % graph.alignment and not (
            graph.allows_unaligned(guest.device) and self._strict.isdisjoint(guest.views)
        ):
            return False
        if start % ALIGNMENT and any(start % view.tensor.dtype.itemsize for view in guest.views):
            return False
        return start >= 0 and start + guest.size <= host.size

    def _use(self, storage: Storage) -> _Use:
        if storage in self._uses:
            return self._uses[storage]
        nodes, writes, opaque = self._live.nodes, [], []
        for time, start, stop, role, _ in self._live.accesses.get(storage, ()):
            if role != s.READ:
                writes.append((2 * time + 1, 2 * time + 1, start, stop))
            if nodes[time].signature.opaque:
                opaque.append(nodes[time])
        outputs = [(0, 0, view.offset, view.stop) for view in self._outputs.get(storage, ())]
        use = self._uses[storage] = _Use(Area(self._live.of(storage)), Area(writes), Area(outputs), opaque)
        return use

    def _interferes(
        self, host: Storage, guests: list[Storage], frame: dict[Storage, int], copy: Node | None, exclusive: bool
    ) -> bool:
        nodes, removed = self._live.nodes, self._removed

        def is_gone(tick: int) -> bool:
            return nodes[tick // 2] is copy or nodes[tick // 2] in removed

        settled = [self._use(host)] if len(guests) == 1 else [self._use(host), _Use(Area(), Area(), Area(), [])]
        suspects: set[Node] = set()
        for guest in guests:
            use, start = self._use(guest), frame[guest]
            suspects.update(use.opaque)
            for other in settled:
                for output in () if exclusive else use.outputs.moved(start):
                    if other.outputs.meeting(*output):
                        return True
                for tick, last in use.clashes(other, start, is_gone):
                    if tick <= last:
                        return True
                    suspects.add(nodes[tick // 2])
            if guest is not guests[-1]:
                settled[1].add(use, start)
        return any(self._overlaps(node, frame) for node in suspects if node is not copy and node not in removed)

    def _overlaps(self, node: Node, frame: dict[Storage, int]) -> bool:
        """Would two of the node's operands come to overlap in a way that it cannot bear?"""
        placed = [
            (operand, view, frame[view.storage] + view.offset)
            for operand in node.operands
            if operand.role not in (s.SHAPE, s.ALIAS)
            for view in operand.view.targets or (operand.view,)
            if view.storage in frame
        ]
        if not node.signature.opaque and all(operand.role == s.READ for operand, _, _ in placed):
            return False
        for (a, view_a, at_a), (b, view_b, at_b) in combinations(placed, 2):
            if (
                view_a.storage is view_b.storage
                or a is b
                or max(at_a, at_b) >= min(at_a + view_a.nbytes, at_b + view_b.nbytes)
            ):
                continue
            if a.role == b.role == s.READ and not node.signature.opaque:
                continue
            direct = not (a.view.targets or b.view.targets)
            if not (
                self._in_place
                and direct
                and at_a == at_b
                and b.role == s.WRITE
                and can_overwrite(self._graph, node, view_b, a)
            ):
                return True
        return False

    def _absorb(self, host: Storage, guest: Storage, start: int) -> None:
        self._uses[host].add(self._uses.pop(guest), start)
        if guest in self._callers:
            self._callers.add(host)
        host.mem_id = host.mem_id or guest.mem_id
        host.source_offset = host.source_offset if host.shared else None
        host.absorb(guest, start)
