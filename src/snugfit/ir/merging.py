"""Lay storages over each other where no read can tell the difference.

Removing a copy, running in place and updating state in place are all this one step. It is allowed when neither
side writes bytes while the other has them in use, and no node gets operands that overlap unsafely.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import combinations

from snugfit.ir.liveness import Access, Live, Liveness
from snugfit.ir.model import ALIGNMENT, Graph, Home, Node, Operand, Storage, View, leaves
from snugfit.ops import facts as s
from snugfit.ops.copies import as_copy, may_copy
from snugfit.ops.facts import may_overwrite


def can_overwrite(graph: Graph, node: Node, result: View, operand: Operand) -> bool:
    """Would the kernel be right with its result exactly on this operand?"""
    view = operand.view
    if operand.role != s.READ or node.results[:1] != [result] or view.nbytes != view.tensor.nbytes:
        return False
    others = [other.view.tensor for other in node.operands if other.role == s.READ and other.view is not view]
    return may_overwrite(node.signature, operand.position, view.tensor, result.tensor, others, graph.kernels)


def copied_parts(node: Node) -> tuple[View, list[tuple[View, int]]] | None:
    """If the node is a plain copy: the larger side, and where in it each tensor of the other side lies."""
    copy = as_copy(node.name, node.plain_args()) if may_copy(node.name) and node.is_rewritable else None
    if not copy:
        return None
    whole = node.args[copy.whole]
    assert isinstance(whole, View)
    parts = zip(leaves(node.args[copy.parts]), copy.offsets, strict=True)
    return whole, [(part, offset) for part, offset in parts if isinstance(part, View) and part.nbytes]


class Merger:
    """Call `finish` to take the copies that were made needless out of the graph."""

    def __init__(self, graph: Graph, *, in_place: bool) -> None:
        self._graph, self._in_place = graph, in_place
        self._live = Liveness(graph)
        self._removed: set[Node] = set()
        self.count = 0
        self._inputs = {operand.view.storage for operand in graph.nodes[0].operands}
        self._outputs: dict[Storage, list[View]] = {}
        for operand in graph.nodes[-1].operands:
            for view in operand.view.targets or (operand.view,):
                self._outputs.setdefault(view.storage, []).append(view)
        self._strict = {
            view.storage
            for node in graph.nodes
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
            if (not exclusive and self._outputs_meet(frame)) or self._interferes(host, guests, frame, copy):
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
        if host.persistent and (guest in self._inputs or guest in self._outputs):
            return False
        graph = self._graph
        alignment = 1 if guest not in self._strict and graph.allows_unaligned(guest.device) else graph.alignment
        if start % alignment or (start % ALIGNMENT and any(start % v.tensor.dtype.itemsize for v in guest.views)):
            return False
        return start >= 0 and start + guest.size <= host.size

    def _outputs_meet(self, frame: dict[Storage, int]) -> bool:
        spans = [
            (start + v.offset, start + v.stop, st) for st, start in frame.items() for v in self._outputs.get(st, ())
        ]
        return any(a[2] is not b[2] and a[0] < b[1] and b[0] < a[1] for a, b in combinations(spans, 2))

    def _shifted(self, storage: Storage, start: int) -> tuple[list[Access], list[Live]]:
        accesses, entries = self._live.accesses[storage], self._live.of(storage)
        if not start:
            return accesses, entries
        return (
            [Access(time, low + start, high + start, role, direct) for time, low, high, role, direct in accesses],
            [Live(first, last, low + start, high + start) for first, last, low, high in entries],
        )

    def _interferes(self, host: Storage, guests: list[Storage], frame: dict[Storage, int], copy: Node | None) -> bool:
        accesses, entries = self._shifted(host, 0)
        for guest in guests:
            own_accesses, own_entries = self._shifted(guest, frame[guest])
            if self._clobbers(own_accesses, entries, copy) or self._clobbers(accesses, own_entries, copy):
                return True
            nodes = {self._live.nodes[access.time] for access in own_accesses}
            if any(node is not copy and node not in self._removed and self._overlaps(node, frame) for node in nodes):
                return True
            if guest is not guests[-1]:
                accesses, entries = sorted(accesses + own_accesses), entries + own_entries
        return False

    def _clobbers(self, accesses: list[Access], entries: list[Live], copy: Node | None) -> bool:
        accesses = [access for access in accesses if access.role != s.READ]
        if not accesses:
            return False
        earliest, latest = 2 * accesses[0].time + 1, 2 * accesses[-1].time + 1
        for first, last, start, stop in [e for e in entries if e[1] >= earliest and e[0] <= latest]:
            for at in range(bisect_left(accesses, (first // 2,)), len(accesses)):
                time, low, high, _, _ = accesses[at]
                if 2 * time + 1 > last:
                    break
                if low < stop and start < high:
                    node = self._live.nodes[time]
                    if node is not copy and node not in self._removed:
                        return True
        return False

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
        accesses, entries = self._shifted(guest, start)
        self._live.of(host).extend(entries)
        merged = self._live.accesses[host]
        in_order = not merged or not accesses or merged[-1].time <= accesses[0].time
        merged += accesses
        if not in_order:
            merged.sort(key=lambda access: access.time)
        for group in (self._inputs, self._strict):
            if guest in group:
                group.add(host)
        if guest in self._outputs:
            self._outputs.setdefault(host, []).extend(self._outputs.pop(guest))
        host.mem_id = host.mem_id or guest.mem_id
        host.source_offset = host.source_offset if host.shared else None
        host.absorb(guest, start)
