"""What planning has to leave as it is, and the storages that each reason holds."""

from __future__ import annotations

from snugfit.ir.model import Graph, Kind, Storage
from snugfit.target import Target
from snugfit.verifier.elements import MAX_ELEMENTS


def why_not_cut(graph: Graph) -> str | None:
    """What rules out every cut of a method."""
    position = {node: time for time, node in enumerate(graph.nodes) if node.kind in (Kind.MARK, Kind.JUMP)}
    if any(node.label and position[node.label] < time for node, time in position.items()):
        return "a loop"
    if graph.kernels == "cadence":
        return "Cadence kernels"
    if any(view.nbytes > MAX_ELEMENTS * view.tensor.dtype.itemsize for node in graph.nodes for view in node.results):
        return "a tensor too large to prove cuts of"
    return None


def obstacles(graph: Graph, target: Target, *, to_cuts: bool) -> dict[str, set[Storage]]:
    found: dict[str, set[Storage]] = {}
    for node in graph.nodes:
        for view, _, _ in node.operands:
            if node.signature.opaque:
                kind = "the delegate" if node.kind is Kind.DELEGATE else "the operator"
                reason = f"operands of {kind} {node.name}"
            elif not view.tensor.is_static:
                reason = "tensors of dynamic shape"
            elif view.storage.pins:
                reason = "pinned tensors"
            elif to_cuts and not target.cpu and node.name.startswith("cortex_m::"):
                reason = "operands of Cortex-M operators (until the target names its cpu)"
            else:
                continue
            found.setdefault(reason, set()).add(view.storage)
    if to_cuts and (why := why_not_cut(graph)):
        found[f"tensors of a method with {why}"] = set(graph.storages())
    return found
