"""A graph's storages as the solver's buffers."""

from __future__ import annotations

from snugfit import solver
from snugfit.errors import DoesNotFitError
from snugfit.graph.liveness import Liveness
from snugfit.graph.model import ALIGNMENT, Graph, Kind, Storage
from snugfit.ops import signatures as s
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
            transferred = {o.view.storage for n in graph.nodes if n.name in s.DMA_STARTS for o in n.operands}
            for storage in graph.storages():
                if not storage.shared:
                    self._add(graph, live, storage, start, keep_bank=storage in transferred)
            start += len(graph.nodes)

    def describe_time(self, time: int) -> str:
        for graph in self._graphs:
            if time < len(graph.nodes):
                return f"{describe_node(graph, time)} of {graph.method.name}"
            time -= len(graph.nodes)
        return "the end"

    def _add(self, graph: Graph, live: Liveness, storage: Storage, start: int, *, keep_bank: bool) -> None:
        uses = [
            solver.Use(start + lower, start + upper, low - low % ALIGNMENT, align_up(high, ALIGNMENT))
            for lower, upper, low, high in sorted(live.spans(storage))
        ]
        size = align_up(storage.size, ALIGNMENT)
        if not uses and not (storage.pins and size):
            self.idle.append(storage)
            return
        if storage.persistent and storage not in {operand.view.storage for operand in graph.nodes[0].operands}:
            uses = [solver.Use(0, self._end, 0, size)]
        uses = uses or [solver.Use(start, start + 1, 0, size)]
        name = describe_storage(graph, storage) if storage.pins or size > 1024 else "a small tensor"
        if name in self.storages:
            name = f"{name} #{len(self.storages)}"
        self.storages[name] = storage
        bank, offset, forbidden = self._pinned(storage, name)
        if keep_bank and not storage.pins and (home := self._target.bank_with_id(storage.mem_id)):
            bank = home.name  # the DMA engine's local end, as far as anyone can tell
        whole = len(uses) == 1 and (uses[0].start, uses[0].stop) == (0, size)
        self.buffers.append(
            solver.Buffer(
                name,
                size,
                min(use.lower for use in uses),
                max(use.upper for use in uses),
                alignment=ALIGNMENT if offset is None else 1,
                uses=() if whole else tuple(uses),
                bank=bank,
                offset=offset,
                not_in=forbidden,
                device=storage.device,
                traffic=sum((a.stop - a.start) * (1 + (a.role == s.MODIFY)) for a in live.accesses[storage]),
            )
        )

    def _pinned(self, storage: Storage, name: str) -> tuple[str | None, int | None, tuple[str, ...]]:
        target = self._target
        banks = {target.bank(pin.bank).name for pin, _ in storage.pins if pin.bank}
        offsets = {pin.offset - view.offset for pin, view in storage.pins if pin.offset is not None}
        forbidden = {target.bank(bank).name for pin, _ in storage.pins for bank in pin.not_in}
        matches = " and ".join(dict.fromkeys(repr(pin.match) for pin, _ in storage.pins))
        if len(banks) > 1 or len(offsets) > 1 or banks & forbidden:
            raise DoesNotFitError(f"the pins {matches} ask for different places for {name}")
        if any(offset < 0 for offset in offsets):
            raise DoesNotFitError(f"pin {matches} leaves no room below it for the rest of {name}")
        for bank in banks:
            if target.bank(bank).device != storage.device:
                raise DoesNotFitError(f"pin {matches}: {name} is on {storage.device}, and bank {bank!r} is not")
        return min(banks, default=None), min(offsets, default=None), tuple(sorted(forbidden))
