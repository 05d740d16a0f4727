"""A graph module's tensor specs to slots, and their places back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from executorch.exir import memory
from executorch.exir.memory_planning import get_node_tensor_specs, greedy
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.schema import DeviceType, NonConstBufferDevice
from executorch.exir.tensor import TensorSpec

from snugfit.device import CPU, Device
from snugfit.errors import UnsupportedError
from snugfit.export.slots import Slot
from snugfit.formats.program import Allocation, Method

_UNPLACED = -1  # the emitter refuses it, so a method that is never placed cannot be written


@dataclass
class Intake:
    """One method, with the branches and loop bodies in it."""

    name: str
    module: Any
    signature: Any
    slots: dict[Any, Slot] = field(default_factory=dict)  # by spec

    def nodes(self) -> Iterator[Any]:
        for module in self.module.modules():
            if isinstance(module, torch.fx.GraphModule):
                yield from module.graph.nodes

    def placeholders(self) -> Iterator[tuple[Any, str]]:
        """The spec and the name of each parameter, buffer and constant."""
        names = {spec.arg.name: spec.target for spec in self.signature.input_specs} if self.signature else {}
        for node in self.module.graph.find_nodes(op="placeholder"):
            if names.get(node.target) and isinstance(node.meta["spec"], TensorSpec):
                yield node.meta["spec"], names[node.target]


def take_in(options: Any, name: str, module: Any, signature: Any) -> Intake:
    """The stock pass decides which tensors are planned at all, and its plan is the one to beat."""
    method = Intake(name, module, signature)

    def record(alignment: int, specs: Sequence[Any], graph: Any, _: Any, padding: int) -> list[int]:
        groups = defaultdict(list)
        for spec in specs:
            groups[_device(spec) if options.enable_non_cpu_memory_planning else CPU].append(spec)
        sizes = [0, 0]
        for device, group in groups.items():
            stock = greedy(alignment, group, graph, signature, padding)
            sizes = stock.bufsizes if device.is_cpu else sizes
            bottom = 0 if device.is_cpu else min(found.mem_offset for found in stock.spec_dict.values())
            for spec in group:
                hint = stock.spec_dict[spec].mem_offset - bottom
                method.slots[spec] = Slot("a tensor", spec.allocated_memory, device, spec.mem_id, hint)
                spec.mem_id, spec.mem_offset, spec.mem_obj_id = spec.mem_id or 1, _UNPLACED, None
        return sizes

    _forget_earlier_plan(method)
    stock_pass = MemoryPlanningPass(
        record,
        alloc_graph_input=options.alloc_graph_input,
        alloc_graph_output=options.alloc_graph_output,
        alloc_mutable_buffers=options.alloc_mutable_buffers and not options.share_mutable_buffers,
        alignment=options.alignment,
    )
    try:
        stock_pass.run(module, signature)
    except AssertionError as error:  # its closing check, after all is planned, expects a tensor at either end
        if str(error) not in ("graph_input_allocated not set", "graph_output_allocated not set"):
            raise
    _unplan_loop_operands(method)
    _point_views(method)
    _describe(method)
    module.meta.pop("non_const_buffer_device", None)
    if any(not slot.device.is_cpu for slot in method.slots.values()):
        module.meta["non_const_buffer_device"] = []
    return method


def _device(spec: Any) -> Device:
    return Device(spec.device.name.lower(), spec.device_index)


def _forget_earlier_plan(method: Intake) -> None:
    """A delegate's results keep their specs from one export to the next, and an old mem_id is no preset."""
    for spec in (spec for node in method.nodes() for spec in get_node_tensor_specs(node)):
        if spec.mem_offset is not None and spec.lifetime[0] is not None:
            spec.mem_id, spec.mem_offset, spec.lifetime = None, None, [None, None]


def _unplan_loop_operands(method: Intake) -> None:
    """Of a body's inputs only the rows have bytes of their own. A view of any other would address unwritten ones."""
    for node in method.nodes():
        if node.target is torch.ops.higher_order.map_impl:
            rows = range(len(node.args[1]))
        elif node.target is torch.ops.higher_order.scan:
            rows = range(len(node.args[1]), len(node.args[1]) + len(node.args[2]))
        else:
            continue
        body = getattr(node.graph.owning_module, node.args[0].target)
        for number, operand in enumerate(body.graph.find_nodes(op="placeholder")):
            for spec in get_node_tensor_specs(operand) if number not in rows else ():
                method.slots.pop(spec, None)
                spec.mem_id = spec.mem_offset = None


def _point_views(method: Intake) -> None:
    """A view with no place of its own is pointed at its base at run time, which two kinds of base need.

    A cond's result is not known earlier. A view of an in-place result has the place of a spec that nothing writes.
    """
    conds = (node for node in method.nodes() if node.target is torch.ops.higher_order.cond)
    results = {spec for node in conds for spec in get_node_tensor_specs(node)}
    for node in (node for node in method.nodes() if node.target is memory.view):
        view, base = node.meta["spec"], node.args[0].meta["spec"]
        if base in results or getattr(view, "_base", base) is not base:
            spec = node.meta["spec"] = TensorSpec(view.dtype, view.shape)
            spec.shape_dynamism, spec.device, spec.device_index = view.shape_dynamism, view.device, view.device_index


def _describe(method: Intake) -> None:
    for node in reversed([node for node in method.nodes() if node.op != "output"]):
        for spec in get_node_tensor_specs(node) if node.target not in (memory.alloc, memory.view) else ():
            if spec in method.slots:
                method.slots[spec].name = node.name
    for spec, _ in method.placeholders():
        if spec in method.slots:
            method.slots[spec].is_state = True
    for spec, slot in method.slots.items():
        if spec.storage_base is not None:
            slot.inside = (method.slots[spec.storage_base], spec.storage_base_offset)


def share_state(methods: Sequence[Intake], alignment: int, *, apart: bool) -> None:
    """A buffer that any method changes is state in all that name it. With `apart`, it goes in the shared arena."""
    changed = {name for method in methods if method.signature for name in method.signature.buffers_to_mutate.values()}
    for method in methods:
        for spec, name in method.placeholders():
            if name not in changed:
                continue
            if not _device(spec).is_cpu:
                raise UnsupportedError(f"methods share state only on the host, and {name!r} is on {_device(spec)}")
            size, shared_as = spec.realign(alignment), name if apart else None
            method.slots[spec] = Slot(f"state {name}", size, CPU, spec.mem_id, is_state=True, shared_as=shared_as)


def write_back(method: Intake, placed: Method, places: Mapping[Slot, Allocation]) -> None:
    for spec, slot in method.slots.items():
        spec.mem_id, spec.mem_offset = places[slot].mem_id, places[slot].offset
    # The exporter has copied the meta by now, so only the lists in it are still shared.
    method.module.meta["non_const_buffer_sizes"][:] = placed.arena_sizes
    if placed.arena_devices:
        method.module.meta["non_const_buffer_device"][:] = [
            NonConstBufferDevice(mem_id, DeviceType[device.type.upper()], device.index)
            for mem_id, device in placed.arena_devices
        ]
