"""Carry a target's pins onto a graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from snugfit.errors import InputError
from snugfit.graph.model import Graph, Home, View, leaves
from snugfit.ops import signatures as s
from snugfit.ops.pins import PinnedTensor, matches_operator


def attach_pins(graph: Graph, pinned: Sequence[PinnedTensor]) -> None:
    """Also keep every node that a pin counts or touches, so that the pin names the same thing in the new file."""
    pinned = [found for found in pinned if found.method == graph.method.name]
    if not pinned:
        return
    calls = {node.origins[0]: node for node in graph.nodes if node.origins and node.name in s.TRANSFERS}
    calls |= {node.origins[0]: node for node in graph.nodes if node.origins and node.name not in s.TRANSFERS}
    for found in pinned:
        pin = found.pin
        if found.instruction is not None and found.position is not None:
            args = leaves(calls[found.instruction].args[found.position])
            views = [view for view in args if isinstance(view, View) and view.origin == found.value]
        elif pin.kind in ("input", "output"):
            end = (graph.inputs if pin.kind == "input" else graph.outputs)[int(pin.subject)]
            views = [end] if isinstance(end, View) else []
        else:
            views = [view for view in graph.views() if view.origin == found.value][:1]
        for view in (target for named in views for target in named.targets or (named,)):
            if view.storage.home is not Home.ARENA:
                raise InputError(f"pin {pin.match!r} names a tensor that is not always in an arena")
            view.storage.pins.append((pin, view))

    by_operator = {found.pin for found in pinned if found.pin.kind == "op"}
    for node in graph.nodes:
        counted = [pin for pin in by_operator if node.is_call and matches_operator(node.name, pin.subject)]
        touched = any(view.storage.pins and not view.storage.persistent for view, _, _ in node.operands)
        node.kept = touched or bool(counted)
        if any(pin.nth is not None for pin in counted):
            node.signature = replace(node.signature, ordered=True)
