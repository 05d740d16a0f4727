"""A graph's storages as the solver's buffers."""

from __future__ import annotations

from snugfit import solver
from snugfit.errors import DoesNotFitError
from snugfit.ir.liveness import Liveness
from snugfit.ir.model import ALIGNMENT, Graph, Kind, Storage
from snugfit.ops import facts as s
from snugfit.placement.pins import Demand, combine_pins
from snugfit.sizes import align_up
from snugfit.target import Target


def describe_storage(graph: Graph, storage: Storage) -> str:
    """In the original file's terms."""
    for kind, ends in (("input", graph.inputs), ("output", graph.outputs)):
        for number, end in enumerate(ends):
            if getattr(end, "storage", None) is storage:
                return f"{kind} {number} {end.tensor.describe()}"  # type: ignore[union-attr]
    view = max(storage.views, key=lambda view: (bool(view.tensor.name), view.nbytes, view.origin is not None))
    name = f"value {view.origin}" if view.origin is not None else "a piece"
    return f"{'state ' * storage.persistent}{view.tensor.name or name} {view.tensor.describe()}"


def describe_node(graph: Graph, time: int) -> str:
    node = graph.nodes[time]
    if node.kind is Kind.MARK:
        return {0: "the entry", len(graph.nodes) - 1: "the exit"}.get(time, "the start of a branch or loop")
    return f"instruction {node.origins[0]} ({node.name})" if node.origins else node.name


class Buffers:
    """Buffers of one or more graphs, laid one after another in time; state lasts through them all."""

    def __init__(self, graphs: list[Graph], target: Target) -> None:
        self._graphs, self._target = graphs, target
        self.storages: dict[str, Storage] = {}
        self.buffers: list[solver.Buffer] = []
        self.idle: list[Storage] = []  # no byte of these is ever in use
        self._end = sum(len(graph.nodes) for graph in graphs)
        start = 0
        for graph in graphs:
            live = Liveness(graph)
            local = _local_dma_ends(graph) if target.banks else set()
            for storage in graph.storages():
                if not storage.shared:
                    self._add(graph, live, storage, start, keep_bank=storage in local)
            start += len(graph.nodes)

    def describe_time(self, time: int) -> str:
        for graph in self._graphs:
            if time < len(graph.nodes):
                return f"{describe_node(graph, time)} of {graph.method.name}"
            time -= len(graph.nodes)
        return "the end"

    def _add(self, graph: Graph, live: Liveness, storage: Storage, start: int, *, keep_bank: bool) -> None:
        target = self._target
        grain = 1 if any(pin.offset is not None for pin, _ in storage.pins) else ALIGNMENT
        uses = [
            solver.Use(start + lower, start + upper, low - low % grain, align_up(high, grain))
            for lower, upper, low, high in sorted(live.spans(storage))
        ]
        size = align_up(storage.size, grain)
        if not uses and not (size and (target.banks or target.share_arenas)):
            self.idle.append(storage)
            return
        if storage.persistent and storage not in {operand.view.storage for operand in graph.nodes[0].operands}:
            uses = [solver.Use(0, self._end, 0, size)]
        uses = uses or [solver.Use(start, start + 1, 0, size)]
        name = describe_storage(graph, storage) if storage.pins or keep_bank or size > 1024 else "a small tensor"
        demand = self._demand(graph, storage, name) if target.banks else Demand()
        home = target.bank_with_id(storage.mem_id)
        if keep_bank and home and home.device == storage.device and not demand.bank and home.name not in demand.not_in:
            demand, name = demand._replace(bank=home.name), f"{name}, an end of a DMA transfer"
        if name in self.storages:
            name = f"{name} #{len(self.storages)}"
        self.storages[name] = storage
        whole = len(uses) == 1 and (uses[0].start, uses[0].stop) == (0, size)
        self.buffers.append(
            solver.Buffer(
                name,
                size,
                min(use.lower for use in uses),
                max(use.upper for use in uses),
                alignment=grain,
                uses=() if whole else tuple(uses),
                bank=demand.bank,
                offset=demand.offset,
                not_in=demand.not_in,
                device=storage.device,
                traffic=sum((a.stop - a.start) * (1 + (a.role == s.MODIFY)) for a in live.accesses[storage]),
            )
        )

    def _demand(self, graph: Graph, storage: Storage, name: str) -> Demand:
        demand = combine_pins([(pin, view.offset) for pin, view in storage.pins], name, storage.device, self._target)
        if demand.offset and demand.offset % ALIGNMENT:
            needed = _least_alignment(graph, storage)
            if demand.offset % needed:
                raise DoesNotFitError(f"{name} is pinned at {demand.offset}, but must start at a multiple of {needed}")
        # A file that was planned before may have tensors inside others, where a stricter bank would misalign them.
        banks = [bank for bank in self._target.banks if bank.device == storage.device]
        unsuited = {
            bank.name
            for bank in banks
            if bank.alignment > ALIGNMENT
            and any(view.nbytes and view.offset % bank.alignment for view in storage.views)
        }
        if unsuited and (demand.bank in unsuited or len(unsuited.union(demand.not_in)) == len(banks)):
            raise DoesNotFitError(
                f"{name} has other tensors inside it that would break the alignment of "
                f"{' and '.join(sorted(unsuited))}; plan the file as it was exported"
            )
        return demand._replace(not_in=(*demand.not_in, *sorted(unsuited)))


def _least_alignment(graph: Graph, storage: Storage) -> int:
    vectorised = any(n.signature.aligned and any(o.view.storage is storage for o in n.operands) for n in graph.nodes)
    if vectorised or not storage.device.is_cpu or storage in graph.exposed():
        return ALIGNMENT
    return max(view.tensor.dtype.itemsize for view in storage.views)


def _local_dma_ends(graph: Graph) -> set[Storage]:
    """They keep their banks, and so do the far ends if the exporter had more than one arena to choose from."""
    had_choice = sum(map(bool, graph.method.arena_sizes[1:])) > 1
    return {
        view.storage
        for node in graph.nodes
        if node.name in s.DMA_STARTS
        for view, role, _ in node.operands
        if had_choice or (role == s.READ) == ("idma_store" in node.name)
    }
