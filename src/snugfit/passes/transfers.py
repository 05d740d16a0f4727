"""Drop transfers of a tensor to a device that already has it, round trips included."""

from __future__ import annotations

from collections import Counter

from snugfit.device import Device
from snugfit.ir.model import Graph, Home, Kind, Node, Storage, View
from snugfit.ops import facts as s

_Tensor = tuple[Storage, int, int]  # where it was first written: storage, start, stop


def drop_repeated_transfers(graph: Graph) -> int:
    """Only among storages that are written once, since all copies of those stay equal."""
    if not any(node.name in s.TRANSFERS for node in graph.nodes):
        return 0
    writes = Counter(
        view.storage
        for node in graph.nodes
        for operand in node.operands
        if operand.role in s.WRITES
        for view in operand.view.targets or (operand.view,)
    )
    inputs = {operand.view.storage for operand in graph.nodes[0].operands}
    outputs = {view.storage for operand in graph.nodes[-1].operands for view in (operand.view, *operand.view.targets)}

    def is_steady(view: View) -> bool:
        storage = view.storage
        return (
            storage.home is not Home.POINTER
            and view.is_plain
            and writes[storage] <= (not storage.persistent or storage.home is Home.CALLER)
        )

    originals: dict[Storage, _Tensor] = {}
    copies: dict[tuple[_Tensor, Device], View] = {}
    always_made: dict[tuple[_Tensor, Device], View] | None = None  # those before the first branch
    needless: set[Node] = set()
    for node in graph.nodes:
        if node.kind is Kind.MARK and node.name == "block":
            always_made = dict(copies) if always_made is None else always_made
            copies = dict(always_made)
        if node.name not in s.TRANSFERS or node.kept or len(node.operands) != 2:
            continue
        if not all(is_steady(operand.view) for operand in node.operands):
            continue
        source, copy = (operand.view for operand in node.operands)
        if copy.storage.home is not Home.ARENA or copy.nbytes != copy.storage.size:
            continue
        whole = source.nbytes == source.storage.size and source.storage in originals
        tensor = originals[source.storage] if whole else (source.storage, source.offset, source.stop)
        copies.setdefault((tensor, source.storage.device), source)
        known = copies.setdefault((tensor, copy.storage.device), copy)
        # The caller may write an output, which must reach neither state, an input nor another output.
        shared = known.storage.persistent or known.storage in inputs or known.storage in outputs
        stays = copy.storage.pins or (copy.storage in outputs and (shared or known.offset % graph.alignment))
        if known is copy or known.storage.home is not Home.ARENA or stays:
            originals[copy.storage] = tensor
        else:
            if copy.storage in outputs:
                outputs.add(known.storage)
            known.storage.absorb(copy.storage, known.offset)
            needless.add(node)
    graph.remove(needless)
    return len(needless)
