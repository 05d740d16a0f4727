"""Carry a target's pins onto a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from snugfit.device import Device
from snugfit.errors import DoesNotFitError, InputError
from snugfit.ir.model import Graph, Home, View, leaves
from snugfit.ops import facts as s
from snugfit.ops.pins import PinnedTensor, matches_operator
from snugfit.target import Pin, Target


class Demand(NamedTuple):
    """What all the pins on one storage ask of it."""

    bank: str | None = None
    offset: int | None = None
    not_in: tuple[str, ...] = ()


def combine_pins(pins: Sequence[tuple[Pin, int]], name: str, device: Device, target: Target) -> Demand:
    """Each pin comes with the offset, within the storage, of the tensor that it names."""
    banks = {target.bank(pin.bank).name for pin, _ in pins if pin.bank}
    offsets = {pin.offset - within for pin, within in pins if pin.offset is not None}
    forbidden = {target.bank(bank).name for pin, _ in pins for bank in pin.not_in}
    matches = " and ".join(dict.fromkeys(repr(pin.match) for pin, _ in pins))
    if len(banks) > 1 or len(offsets) > 1 or banks & forbidden:
        raise DoesNotFitError(f"the pins {matches} ask for different places for {name}")
    if any(offset < 0 for offset in offsets):
        raise DoesNotFitError(f"pin {matches} leaves no room below it for the rest of {name}")
    for bank in banks:
        if target.bank(bank).device != device:
            raise DoesNotFitError(f"pin {matches}: {name} is on {device}, and bank {bank!r} is not")
    forbidden = {bank for bank in forbidden if target.bank(bank).device == device}
    return Demand(min(banks, default=None), min(offsets, default=None), tuple(sorted(forbidden)))


def attach_pins(graph: Graph, pinned: Sequence[PinnedTensor], share_branch_results: Callable[[Graph], int]) -> None:
    """Also keep every node that a pin counts or that writes its tensor, so that it names the same thing afterwards."""
    pinned = [found for found in pinned if found.method == graph.name]
    if not pinned:
        return
    named = _named_views(graph, pinned)
    if any(pin.offset is not None and len(view.targets) > 1 for pin, view in named):
        share_branch_results(graph)  # or else the arms of a cond would collide at that offset
    for pin, pointer in named:
        for view in pointer.targets or (pointer,):
            if view.storage.home is not Home.ARENA:
                raise InputError(f"pin {pin.match!r} names a tensor that is not always in an arena")
            view.storage.pins.append((pin, view))

    by_operator = {found.pin for found in pinned if found.pin.kind == "op"}
    fixed = {view.storage for pin, p in named if pin.offset is not None for view in p.targets or (p,)}
    for node in graph.nodes:
        counted = [pin for pin in by_operator if node.is_call and matches_operator(node.name, pin.subject)]
        touched = {view.storage for o in node.operands for view in o.view.targets or (o.view,)}
        touched = {storage for storage in touched if storage.pins and not storage.persistent}
        written = {o.view.storage for o in node.operands if o.role != s.READ}
        node.kept = bool(touched & written or counted)
        # Tensors that take turns at one address do so only in the order that they have now.
        if any(pin.nth is not None for pin in counted) or (len(fixed) > 1 and touched & fixed):
            node.signature = replace(node.signature, ordered=True)


def _named_views(graph: Graph, pinned: Sequence[PinnedTensor]) -> list[tuple[Pin, View]]:
    calls = {node.origins[0]: node for node in graph.nodes if node.origins and node.name in s.TRANSFERS}
    calls |= {node.origins[0]: node for node in graph.nodes if node.origins and node.name not in s.TRANSFERS}
    named = []
    for found in pinned:
        pin = found.pin
        if found.instruction is not None and found.position is not None:
            if found.instruction not in calls:
                raise InputError(f"pin {pin.match!r} names a transfer that moving kernels makes needless")
            args = leaves(calls[found.instruction].args[found.position])
            views = [view for view in args if isinstance(view, View) and view.origin == found.value]
        elif pin.kind in ("input", "output"):
            end = (graph.inputs if pin.kind == "input" else graph.outputs)[int(pin.subject)]
            views = [end] if isinstance(end, View) else []
        else:
            views = [view for view in graph.views() if view.origin == found.value][:1]
        named += [(pin, view) for view in views]
    return named
