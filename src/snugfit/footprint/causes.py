"""Why a method's arenas are as large as they are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from snugfit.device import Device
from snugfit.footprint.timeline import ENTRY, PlannedTensor, Timeline, instructions_of
from snugfit.footprint.xnnpack.results import DelegateMemory
from snugfit.formats.delegates import arena_padding
from snugfit.formats.program import Int
from snugfit.ir.model import Graph, Home, Kind, Scalar, Storage, View, leaves
from snugfit.ops import facts as s
from snugfit.target import Target


@dataclass(frozen=True)
class LiveTensor:
    tensor: PlannedTensor
    live_bytes: int  # the part of it that is in use at the peak


@dataclass(frozen=True)
class ArenaInspection:
    """The last fields are None if the method is not understood."""

    mem_id: int
    device: Device
    bank: str | None
    bytes: int
    padding_bytes: int  # spare at its end, which a delegate may read
    bound: int | None = None  # the most bytes in use at once; no placement of these instructions can need fewer
    state_bytes: int | None = None
    peak_instruction: int | None = None
    peak_operator: str | None = None
    live_at_peak: tuple[LiveTensor, ...] = ()  # largest first
    peak_label: str | None = None  # `peak_operator` as reports show it


@dataclass(frozen=True)
class DelegateBoundary:
    """Tensors that go into or out of a back end's calls are planned whole, and no two of one call share bytes."""

    backend: str
    calls: int
    tensors: int
    bytes: int
    bytes_at_peak: int
    largest_call_bytes: int
    largest_call_instruction: int


@dataclass(frozen=True)
class DynamicBound:
    """An input with a dynamic shape, and the tensors whose upper bounds follow from it."""

    name: str  # input:N, or "data" for sizes that no dynamic input explains
    type: str | None
    dims: tuple[int, ...]  # those whose size the program asks for; the file does not list the dynamic ones
    tensors: int
    bytes_at_peak: int


@dataclass(frozen=True)
class InputFate:
    name: str
    type: str
    planned: bool
    overwritten_at: int | None  # the first instruction that writes its bytes; None if it survives the call
    overwritten_by: str | None
    overwriter_label: str | None = None  # as reports show it


def inspect_arena(timeline: Timeline, mem_id: int, target: Target) -> ArenaInspection:
    method, bank = timeline.method, target.bank_with_id(mem_id)
    device, size = method.arena_device(mem_id), method.arena_sizes[mem_id]
    known = (mem_id, device, bank.name if bank and bank.device == device else None, size)
    padding = min(size, arena_padding(method))
    if timeline.graph is None:
        return ArenaInspection(*known, padding)
    live = timeline.live[mem_id]
    peak = peak_of(live)
    tensors = [tensor for tensor in timeline.tensors if tensor.mem_id == mem_id]
    at_peak = [LiveTensor(tensor, count) for tensor in tensors if (count := tensor.bytes_at(peak))]
    return ArenaInspection(
        *known,
        padding,
        bound=max(live),
        state_bytes=sum(tensor.bytes for tensor in tensors if tensor._storage.persistent),
        peak_instruction=peak,
        peak_operator=timeline.instruction_name(peak),
        live_at_peak=tuple(sorted(at_peak, key=lambda entry: -entry.live_bytes)),
        peak_label=timeline.instruction_label(peak),
    )


def peak_of(live: list[int]) -> int:
    """The first instruction with the most bytes in use; the entry or the exit only if no instruction has as many."""
    most = max(live)
    return next((at for at, count in enumerate(live[1:-1]) if count == most), live.index(most) + ENTRY)


def delegate_boundaries(graph: Graph, at_peak: dict[Storage, int]) -> tuple[DelegateBoundary, ...]:
    calls: dict[str, dict[int, int]] = defaultdict(dict)
    crossing: dict[str, set[Storage]] = defaultdict(set)
    for instruction, node in instructions_of(graph):
        if node.kind is Kind.DELEGATE:
            views = {(v.storage, v.offset, v.nbytes) for v, _, _ in node.operands if v.storage.home is Home.ARENA}
            calls[node.name][instruction] = sum(nbytes for _, _, nbytes in views)
            crossing[node.name].update(storage for storage, _, _ in views)
    return tuple(
        DelegateBoundary(
            backend,
            len(sizes),
            len(crossing[backend]),
            sum(storage.size for storage in crossing[backend]),
            sum(at_peak.get(storage, 0) for storage in crossing[backend]),
            max(sizes.values()),
            max(sizes, key=sizes.__getitem__),
        )
        for backend, sizes in calls.items()
    )


def largest_workspace_first(delegates: Iterable[DelegateMemory]) -> list[DelegateMemory]:
    return sorted(delegates, key=lambda each: (-each.workspace, -each.indirection - each.packed_weights))


def dynamic_bounds(timeline: Timeline, graph: Graph, at_peak: dict[Storage, int]) -> tuple[DynamicBound, ...]:
    """A tensor that follows from several inputs counts for each of them."""
    dynamic = [tensor._storage for tensor in timeline.tensors if tensor.dynamic]
    inputs = {number: view for number, view in _input_views(graph) if not view.tensor.is_static}
    depends: dict[Storage | Scalar, int] = {view.storage: 1 << number for number, view in inputs.items()}
    dims: dict[Storage, set[int]] = defaultdict(set)
    for _, node in instructions_of(graph) if dynamic else ():
        # Sizes travel through dynamic tensors and through scalars.
        carriers = [(v.storage if isinstance(v, View) else v, is_set) for v, is_set in node.variables]
        mask = 0
        for carrier, _ in carriers:
            mask |= depends.get(carrier, 0)
        depends.update((carrier, mask) for carrier, is_set in carriers if is_set)
        if node.name == s.SIZE_OF_DIM and len(node.args) > 1:
            view, dim = node.args[:2]
            if isinstance(view, View) and isinstance(dim, Scalar) and isinstance(dim.value, Int):
                dims[view.storage].add(dim.value.value)

    def bound(name: str, view: View | None, storages: list[Storage]) -> DynamicBound:
        asked = tuple(sorted(dims[view.storage])) if view else ()
        peak = sum(at_peak.get(storage, 0) for storage in storages)
        return DynamicBound(name, view.tensor.describe() if view else None, asked, len(storages), peak)

    found = [
        bound(f"input:{number}", view, [storage for storage in dynamic if depends.get(storage, 0) >> number & 1])
        for number, view in inputs.items()
    ]
    if unexplained := [storage for storage in dynamic if not depends.get(storage)]:
        found.append(bound("data", None, unexplained))
    return tuple(sorted(found, key=lambda entry: -entry.bytes_at_peak))


def input_fates(timeline: Timeline, graph: Graph) -> tuple[InputFate, ...]:
    """A call that is not understood is not taken to write an input that it is given."""
    inputs = _input_views(graph)
    intact = {view: _place(view) for _, view in inputs}
    fates: dict[View, tuple[int, str, str]] = {}
    for instruction, node in instructions_of(graph):
        for written, role, _ in node.operands if intact else ():
            if role not in s.WRITES:
                continue
            space, start, stop = _place(written)
            for view, (its_space, low, high) in list(intact.items()):
                is_a_guess = role == s.MODIFY and node.signature.opaque and written.storage is view.storage
                if space == its_space and max(start, low) < min(stop, high) and not is_a_guess:
                    fates[view] = instruction, node.name, timeline.instruction_label(instruction)
                    del intact[view]
    return tuple(
        InputFate(f"input:{n}", v.tensor.describe(), v.storage.home is Home.ARENA, *fates.get(v, (None, None, None)))
        for n, v in inputs
    )


def _input_views(graph: Graph) -> list[tuple[int, View]]:
    return [(n, member) for n, arg in enumerate(graph.inputs) for member in leaves(arg) if isinstance(member, View)]


def _place(view: View) -> tuple[int | Storage, int, int]:
    storage, base = view.storage, view.storage.source_offset or 0
    return storage.mem_id if storage.home is Home.ARENA else storage, base + view.offset, base + view.stop
