"""A graph's storages as the solver's buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from snugfit import solver
from snugfit.errors import DoesNotFitError
from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import ALIGNMENT, Graph, Kind, Storage
from snugfit.ops import facts as s
from snugfit.placement.pins import Demand, combine_pins
from snugfit.placement.scratch import Reservation
from snugfit.placement.subject import Slots
from snugfit.ranges import merged
from snugfit.sizes import align_up
from snugfit.target import Target

_ANYWHERE = Demand()


def describe_storage(graph: Graph, storage: Storage) -> str:
    """In the original file's terms."""
    for kind, ends in (("input", graph.inputs), ("output", graph.outputs)):
        for number, end in enumerate(ends):
            if getattr(end, "storage", None) is storage:
                return f"{kind} {number} {end.tensor.describe()}"  # type: ignore[union-attr]
    view = max(storage.views, key=lambda view: (bool(view.tensor.name), view.nbytes, view.origin is not None))
    name = f"value {view.origin}" if view.origin is not None else "an unnamed tensor"
    return f"{'state ' * storage.persistent}{view.tensor.name or name} {view.tensor.describe()}"


def describe_node(graph: Graph, time: int) -> str:
    node = graph.nodes[time]
    if node.kind is Kind.MARK:
        return {0: "the entry", len(graph.nodes) - 1: "the exit"}.get(time, "the start of a branch or loop")
    return f"instruction {node.origins[0]} ({node.name})" if node.origins else node.name


class _Id(str):
    """A buffer's id is a number. The solver's reasons quote it, and only then is its storage described."""

    __slots__ = ("describe",)
    describe: Callable[[str], str]

    def __repr__(self) -> str:
        return repr(self.describe(self))


class Buffers:
    """Buffers of one or more graphs, laid one after another in time; state lasts through them all."""

    def __init__(self, graphs: Sequence[Graph], target: Target, slots: Slots | None = None) -> None:
        self._graphs, self._target, self._slots = graphs, target, slots
        self.storages = {graph: graph.storages() for graph in graphs}
        self.buffers: dict[Storage, solver.Buffer] = {}  # a storage with no byte ever in use may have none
        self._owners: list[tuple[Graph, Storage]] = []  # by id
        self._kept_in_bank: set[Storage] = set()
        self._end = sum(len(graph.nodes) for graph in graphs)
        start = 0
        for graph in graphs:
            self._add(graph, start)
            start += len(graph.nodes)

    def reserve(self, scratch: Reservation) -> None:
        """Add the temp allocator, if it lies in one of these graphs' arenas."""
        if scratch.host not in self.storages:
            return
        storage, start, moments = scratch.storage, 0, []
        for graph in self._graphs:
            moments += [(start + time, start + time + 1) for time in scratch.times.get(graph, ())]
            start += len(graph.nodes)
        size, bank = align_up(storage.size, ALIGNMENT), self._target.bank_with_id(storage.mem_id)
        lower, upper, uses = _lifetime([(*times, 0, size) for times in merged(moments)], 0, size, ALIGNMENT)
        name = _Id(len(self._owners))
        name.describe = lambda _: "the temp allocator"
        self._owners.append((scratch.host, storage))
        self.storages[scratch.host].append(storage)
        self.buffers[storage] = solver.Buffer(
            name, size, lower, upper, alignment=ALIGNMENT, uses=uses, bank=bank.name if bank else None
        )

    def describe_time(self, time: int) -> str:
        for graph in self._graphs:
            if time < len(graph.nodes):
                return f"{describe_node(graph, time)} of {graph.name}"
            time -= len(graph.nodes)
        return "the end"

    def _describe(self, number: str) -> str:
        graph, storage = self._owners[int(number)]
        name = self._slots.names[storage] if self._slots else describe_storage(graph, storage)
        return f"{name}, an end of a DMA transfer" if storage in self._kept_in_bank else name

    def _add(self, graph: Graph, start: int) -> None:
        target, slots, live = self._target, self._slots, liveness_of(graph)
        inputs = {operand.view.storage for operand in graph.nodes[0].operands}
        dma_ends = _local_dma_ends(graph) if target.banks else set()
        for storage in self.storages[graph]:
            if storage.shared:
                continue
            at_offset = storage.pins and any(pin.offset is not None for pin, _ in storage.pins)
            grain = slots.alignment if slots else 1 if at_offset else ALIGNMENT
            size, spans = align_up(storage.size, grain), live.spans(storage)
            if slots:
                spans = [(*times, 0, size) for times in merged(span[:2] for span in spans) or [(0, 0)]]
            elif not spans and not (size and (target.banks or target.share_arenas)):
                continue
            if storage.persistent and storage not in inputs:
                spans = [(-start, self._end - start, 0, size)]
            lower, upper, uses = _lifetime(spans or [(0, 1, 0, size)], start, size, grain)
            name = _Id(len(self._owners))
            name.describe = self._describe
            self._owners.append((graph, storage))
            demand = self._demand(graph, storage, name, storage in dma_ends) if target.banks else _ANYWHERE
            self.buffers[storage] = solver.Buffer(
                name,
                size,
                lower,
                upper,
                alignment=grain,
                uses=uses,
                bank=demand.bank,
                offset=demand.offset,
                not_in=demand.not_in,
                device=storage.device,
                traffic=sum([(a.stop - a.start) * (2 if a.role == s.MODIFY else 1) for a in live.accesses[storage]]),
                hint=slots.hints.get(storage) if slots else storage.hint,
            )

    def _demand(self, graph: Graph, storage: Storage, name: str, is_dma_end: bool) -> Demand:
        target, demand = self._target, _ANYWHERE
        if storage.pins:
            pins = [(pin, view.offset) for pin, view in storage.pins]
            demand = combine_pins(pins, self._describe(name), storage.device, target)
        if demand.offset and demand.offset % ALIGNMENT and not self._slots:
            needed = _least_alignment(graph, storage)
            if demand.offset % needed:
                raise DoesNotFitError(
                    f"{self._describe(name)} is pinned at {demand.offset}, but must start at a multiple of {needed}"
                )
        # A file that was planned before may have tensors inside others, where a stricter bank would misalign them.
        strict = [bank for bank in target.banks if bank.alignment > ALIGNMENT or self._slots]
        if unsuited := sorted(
            bank.name
            for bank in strict
            if bank.device == storage.device
            and any(view.nbytes and view.offset % bank.alignment for view in storage.views)
        ):
            demand = demand._replace(not_in=(*demand.not_in, *unsuited))
            left = [bank for bank in target.banks if bank.device == storage.device and bank.name not in demand.not_in]
            if demand.bank in unsuited or not left:
                raise DoesNotFitError(
                    f"{self._describe(name)} has other tensors inside it that would break the alignment of "
                    f"{' and '.join(unsuited)}{'' if self._slots else '; plan the file as it was exported'}"
                )
        home = target.bank_with_id(storage.mem_id) if is_dma_end and not demand.bank else None
        if home and home.device == storage.device and home.name not in demand.not_in:
            self._kept_in_bank.add(storage)
            return demand._replace(bank=home.name)
        return demand


def _lifetime(
    spans: Sequence[tuple[int, int, int, int]], start: int, size: int, grain: int
) -> tuple[int, int, tuple[solver.Use, ...]]:
    """When a buffer begins and ends, and its uses unless all of it is in use throughout."""
    lower, upper, low, high = spans[0]
    if len(spans) == 1 and low < grain and high > size - grain:
        return start + lower, start + upper, ()
    uses = [
        solver.Use(start + lower, start + upper, low - low % grain, high + -high % grain)
        for lower, upper, low, high in sorted(spans)
    ]
    return uses[0].lower, max(use.upper for use in uses), tuple(uses)


def _least_alignment(graph: Graph, storage: Storage) -> int:
    vectorised = any(n.signature.aligned and any(o.view.storage is storage for o in n.operands) for n in graph.nodes)
    if vectorised or not storage.device.is_cpu or storage in graph.exposed():
        return ALIGNMENT
    return max(view.tensor.dtype.itemsize for view in storage.views)


def _local_dma_ends(graph: Graph) -> set[Storage]:
    """They keep their banks, and so do the far ends if the exporter had more than one arena to choose from."""
    had_choice = sum(map(bool, graph.arena_sizes[1:])) > 1
    return {
        view.storage
        for node in graph.nodes
        if node.name in s.DMA_STARTS
        for view, role, _ in node.operands
        if had_choice or (role == s.READ) == ("idma_store" in node.name)
    }
