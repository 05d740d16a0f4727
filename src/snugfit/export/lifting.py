"""A draft's method to a graph in which each outermost slot is one storage."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

from snugfit.dtypes import BY_NAME
from snugfit.errors import DoesNotFitError, UnsupportedError
from snugfit.export.slots import DraftMethod, Slot
from snugfit.formats import program as p
from snugfit.formats.constants import ConstantPool
from snugfit.ir.lift import lift
from snugfit.ir.merging import Merger
from snugfit.ir.model import Arg, Graph, Home, Kind, Node, Storage, View, leaves
from snugfit.ops import facts as s


def lift_slots(program: p.Program, draft: DraftMethod, alignment: int) -> tuple[Graph, dict[Slot, View]]:
    """With a view of all the bytes of each slot. Where slots share a storage, the last at its start speaks for it."""
    method = replace(draft.method, values=tuple(map(_bounded, draft.method.values)))
    graph = lift(program, method, ConstantPool(program), keep_table=True)
    graph.alignment = max(graph.alignment, alignment)
    slot_of = {view: draft.slot_of[i] for i, view in enumerate(graph.retained) if i in draft.slot_of}
    for node in (node for node in graph.nodes if node.signature.rigid):
        _hold_together(node, slot_of)
    views = _views_of_slots(draft.slots)
    for traced in graph.storages():
        slots = {view.offset: slot_of[view] for view in traced.views if not view.redirected}
        for view in traced.views:
            home = views[slots[view.offset] if view.redirected else slot_of[view]]
            view.storage, view.offset = home.storage, home.offset
            home.storage.views.append(view)
    graph.retained += views.values()
    _settle_roles(graph)
    _compute_into_cond_results(graph, slot_of, views)
    return graph, views


def bytes_view(storage: Storage, size: int, offset: int = 0) -> View:
    return storage.view(p.Tensor(BY_NAME["uint8"], (size,), (0,)), offset)


def _bounded(value: p.Value) -> p.Value:
    """`lift` refuses tensors that could not be rewritten, but nothing is rewritten here."""
    if isinstance(value, p.Tensor) and (value.dynamism == p.DYNAMIC_UNBOUND or value.layout):
        return replace(value, dynamism=p.DYNAMIC_BOUND, layout=0)
    return value


def _hold_together(node: Node, slot_of: Mapping[Arg, Slot]) -> None:
    """The operator moves nothing: its result is what already lies at its address."""
    ends = [*leaves(node.args[0]), *leaves(node.args[-1])]
    slots = [slot_of[end] for end in ends if end in slot_of and isinstance(end, View) and not end.targets]
    if len(slots) < len(ends):
        raise UnsupportedError(f"{node.name} needs all its tensors in an arena, at places that are known at export")
    if node.name == s.DMA_WAIT and not slots[1].inside and slots[0].locate()[0] is not slots[1]:
        slots[1].inside = (slots[0], 0)
    if len({slot.locate() if node.name == s.DMA_WAIT else slot.locate()[0] for slot in slots}) > 1:
        raise UnsupportedError(
            f"{node.name} ({slots[-1].name}) is right only if its tensors lie inside each other; give them a "
            "storage_base, or export with Cadence's planner and use snugfit.plan on the result"
        )


def _views_of_slots(slots: list[Slot]) -> dict[Slot, View]:
    storages = {slot: Storage(Home.ARENA, slot.size, slot.device) for slot in slots if not slot.inside}
    views = {}
    for slot in sorted(slots, key=lambda slot: not slot.inside):
        root, offset = slot.locate()
        storage = storages[root]
        if slot.preset and storage.mem_id not in (0, slot.preset):
            presets = sorted((storage.mem_id, slot.preset))
            raise DoesNotFitError(f"{root.name} and what lies inside it have different preset mem_ids: {presets}")
        storage.mem_id = slot.preset or storage.mem_id
        storage.persistent |= slot.is_state
        views[slot] = bytes_view(storage, slot.size, offset)
    return views


def _settle_roles(graph: Graph) -> None:
    """Say what the exporter knows and a file does not: each slot was made to receive a result."""
    named = {storage for storage in graph.storages() if storage.persistent}
    for node in graph.nodes:
        roles = list(node.signature.roles.replace(s.SHAPE, s.READ))  # as the exporter's own check of a plan counts
        for position in (position for position, role in enumerate(roles) if role == s.MODIFY):
            views = [view for view in leaves(node.args[position]) if isinstance(view, View)]
            if node.signature.is_product:  # with an inner size of 0, it is right only on bytes that nothing else uses
                views[0].storage.persistent = True
            elif all(view.targets for view in views):  # only one arm's tensor is changed, so they may still share
                roles[position] = s.READ
            elif node.name != s.COPY_ROW and named.isdisjoint(view.storage for view in views):
                roles[position] = s.WRITE
        named.update(operand.view.storage for operand in node.operands)
        node.signature = replace(node.signature, roles="".join(roles))
        node.rebind(node.args)


def _compute_into_cond_results(graph: Graph, slot_of: Mapping[Arg, Slot], views: dict[Slot, View]) -> None:
    """A move copies no bytes, so what the arms make can lie in the slot of the cond's result."""
    pins = {view: slot.pins for slot, view in views.items()}

    def demands(storage: Storage) -> Hashable:
        asked = frozenset((pin.bank, pin.offset, pin.not_in) for view in storage.views for pin in pins.get(view, ()))
        return asked, storage.mem_id, storage.persistent

    merger = Merger(graph, in_place=False)
    for result in (node.args[1] for node in graph.nodes if node.kind is Kind.MOVE):
        if isinstance(result, View) and result in slot_of:
            slot, arms = slot_of[result], [arm for arm in result.targets if arm.storage.home is Home.ARENA]
            if len({demands(arm.storage) for arm in arms}) == 1:  # what is asked of one arm must not bind another
                for arm in arms:
                    merger.merge(views[slot], [(arm, 0)], exclusive=True)
                views[slot] = views.pop(slot)  # last, since the stock plan keeps its bytes through both arms
    merger.finish()
