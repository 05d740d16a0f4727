"""What differs between two programs' memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from snugfit.footprint.causes import peak_of
from snugfit.footprint.labels import delegate_label, main_kind
from snugfit.footprint.scratch import delegate_scratch_bytes
from snugfit.footprint.timeline import Timeline
from snugfit.footprint.xnnpack.results import MethodDelegates
from snugfit.formats.program import Method, Program
from snugfit.formats.xnnpack.reader import graph_of


@dataclass(frozen=True)
class Change:
    """One side is None for what only the other file has."""

    method: str | None  # None for the whole program
    name: str
    old_bytes: int | None
    new_bytes: int | None
    growth: int
    old_type: str | None = None
    new_type: str | None = None
    at_peak: bool = False  # a tensor that is live at its arena's peak in the new file


class Item(NamedTuple):
    """Items with equal keys may be the same thing in two files."""

    key: Hashable
    name: str
    size: int
    type: str | None = None
    at_peak: bool = False


def changes(method: str | None, old: Iterable[Item], new: Iterable[Item]) -> Iterator[Change]:
    """Numbers shift when a model is edited, so equal items cancel, and what is left is paired in order."""
    groups: dict[Hashable, tuple[list[Item], list[Item]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((old, new)):
        for item in items:
            groups[item.key][side].append(item)
    for before, after in groups.values():
        for was, now in zip_longest(_without(before, after), _without(after, before)):
            growth = (now.size if now else 0) - (was.size if was else 0)
            if growth:
                sizes, types = (was and was.size, now and now.size), (was and was.type, now and now.type)
                yield Change(method, (now or was).name, *sizes, growth, *types, bool(now and now.at_peak))


def _without(items: Sequence[Item], others: Sequence[Item]) -> list[Item]:
    spare = Counter((other.size, other.type) for other in others)
    kept = []
    for item in items:
        spare[item.size, item.type] -= 1
        if spare[item.size, item.type] < 0:
            kept.append(item)
    return kept


def tensor_items(timeline: Timeline) -> Iterator[Item]:
    peaks = {mem_id: peak_of(live) for mem_id, live in timeline.live.items()}
    for tensor in timeline.tensors:
        name = f"{tensor.name} from {tensor.producer_label}" if tensor.producer else tensor.name
        key = (tensor.kind, tensor.producer) if tensor.name.startswith("value:") else tensor.name
        yield Item(key, name, tensor.bytes, tensor.type, bool(tensor.bytes_at(peaks[tensor.mem_id])))


def delegate_items(program: Program, method: Method, xnnpack: MethodDelegates) -> Iterator[Item]:
    for number, delegate in enumerate(method.delegates):
        name = f"delegate {number} ({delegate.backend})"
        yield Item((delegate.backend, "data"), f"{name} data", program.delegate_data(delegate).size)
        if scratch := delegate_scratch_bytes(program, delegate):
            yield Item((delegate.backend, "scratch"), f"{name} scratch", scratch)
    for each in xnnpack.delegates:
        delegate = method.delegates[each.delegate]
        name = f"delegate {each.delegate} ({delegate_label(program, delegate)})"
        kind = main_kind(graph_of(program, delegate))
        parts = {"packed weights": each.packed_weights, "workspace": each.workspace, "indirection": each.indirection}
        yield from (Item((kind, part), f"{name} {part}", size) for part, size in parts.items() if size)
