"""What planning has to leave as it is, and the storages that each reason holds."""

from __future__ import annotations

from snugfit.cutting.permissions import why_not_cut
from snugfit.ir.model import Graph, Kind, Storage
from snugfit.ops.records import record_of
from snugfit.target import Target


def obstacles(graph: Graph, target: Target, *, to_cuts: bool) -> dict[str, set[Storage]]:
    found: dict[str, set[Storage]] = {}
    for node in graph.nodes:
        for view, _, _ in node.operands:
            if node.signature.opaque:
                kind = "the delegate" if node.kind is Kind.DELEGATE else "the operator"
                reason = f"operands of {kind} {node.name}"
            elif view.sizes is None:
                reason = "tensors whose sizes are only known at run time"
            elif to_cuts and not view.tensor.is_static:
                reason = "the dynamic axes of tensors"
            elif view.storage.pins:
                reason = "pinned tensors"
            elif to_cuts and not target.cpu and record_of(node.name).needs_core:
                reason = "operands of Cortex-M operators (until the target names its cpu)"
            else:
                continue
            found.setdefault(reason, set()).add(view.storage)
    if to_cuts and (why := why_not_cut(graph)):
        found[f"tensors of a method with {why}"] = set(graph.storages())
    return found
