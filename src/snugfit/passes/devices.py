"""Decide where each call runs, give each storage a device, and copy tensors across the boundaries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from snugfit.device import CPU, Device
from snugfit.errors import UnsupportedError
from snugfit.formats.delegates import target_device
from snugfit.ir.model import (
    Graph,
    Home,
    Kind,
    Node,
    Operand,
    Scalar,
    Storage,
    View,
    fresh,
    kernel,
    on_device,
    substitute,
)
from snugfit.ops import facts as s
from snugfit.ops.cuda_kernels import cuda_lacks
from snugfit.ops.pins import matches_operator
from snugfit.ops.records import record_of
from snugfit.target import DeviceRule


def assign_devices(graph: Graph, default: Device | None, rules: Sequence[DeviceRule], *, io_on_device: bool) -> int:
    """Without a default or a rule, a kernel stays where its tensors are."""
    where = {node: _device_of(graph, node, default, rules) for node in graph.nodes}
    moved = sum(any(o.view.storage.device != device for o in _data(node)) for node, device in where.items() if device)
    if not moved and not io_on_device:
        return 0
    if graph.kernels == "cadence":
        raise UnsupportedError("a program with Cadence operators cannot be moved to another device")
    router = _Router(graph, where, io_on_device)
    _choose_homes(graph, where, io_on_device)
    router.run()
    return moved


def _data(node: Node) -> list[Operand]:
    return [operand for operand in node.operands if operand.role != s.SHAPE]


def _device_of(graph: Graph, node: Node, default: Device | None, rules: Sequence[DeviceRule]) -> Device | None:
    """None where the node is not work on one device."""
    data = _data(node)
    if node.kind in (Kind.MARK, Kind.MOVE, Kind.FREE) or not data or node.name in (s.VIEW, *s.TRANSFERS):
        return None
    current = max(data, key=lambda operand: operand.view.nbytes).view.storage.device
    if node.kind is Kind.DELEGATE:
        return target_device(graph.delegates[node.delegate]) or current
    if node.kind is Kind.JUMP or (isinstance(node.args[-1], Scalar) and node.name != s.COPY_ROW):
        return CPU
    wanted = next((rule.device for rule in rules if matches_operator(node.name, rule.match.removeprefix("op:"))), None)
    if wanted is None and record_of(node.name).on_any_device and not node.signature.opaque:
        wanted = default
    if wanted and wanted.type == "cuda" and cuda_lacks(node.name, [operand.view.tensor.dtype for operand in data]):
        return CPU
    return wanted or current


def _choose_homes(graph: Graph, where: dict[Node, Device | None], io_on_device: bool) -> None:
    """A storage lives where it is first written, or if it never is, where it is first read."""
    written: dict[Storage, Device] = {}
    read: dict[Storage, Device] = {}
    for node in graph.nodes:
        stays = node.name in s.TRANSFERS or (node is graph.nodes[0] and not io_on_device)
        for view, role, _ in _data(node):
            if device := view.storage.device if stays and role == s.WRITE else where[node]:
                surely = role in s.WRITES and not (node.signature.opaque and role == s.MODIFY)
                (written if surely else read).setdefault(view.storage, device)
    for storage, device in (read | written).items():
        if not storage.shared and (storage.home is Home.ARENA or (storage.home is Home.CALLER and io_on_device)):
            _settle(storage, device)


def _settle(storage: Storage, device: Device) -> None:
    if storage.device != device:
        storage.device, storage.mem_id, storage.source_offset = device, 0, None
        for view in storage.views:
            view.tensor = on_device(view.tensor, device)


def _twin(view: View, device: Device) -> View:
    twin = fresh(on_device(replace(view.tensor, allocation=None, data_index=0, info=None), device))
    twin.unique, twin.origin = twin.unique or view.unique, view.origin
    return twin


class _Router:
    """Rebuilds the list of nodes, with a transfer wherever a node is not where its operand lives."""

    def __init__(self, graph: Graph, where: dict[Node, Device | None], io_on_device: bool) -> None:
        self._graph, self._where, self._io_on_device = graph, where, io_on_device
        self._before = {view: view.storage.device for view in graph.views()}
        self._nodes: list[Node] = []
        self._mirrors: dict[Storage, dict[Hashable, View]] = defaultdict(dict)  # copies that are still true
        self._weights: dict[tuple[View, Device], View] = {}
        self._sources: dict[View, list[View]] = defaultdict(list)

    def run(self) -> None:
        for node in self._graph.nodes:
            self._route(node)
        self._graph.nodes = self._nodes
        for pointer in self._sources:
            reached, pending = {pointer: None}, [pointer]
            while pending:
                sources = [view for view in self._sources.get(pending.pop(), ()) if view not in reached]
                reached.update(dict.fromkeys(sources))
                pending += sources
            pointer.targets = tuple(view for view in reached if view not in self._sources)

    def _wanted(self, node: Node, view: View) -> Device:
        if node.name in s.TRANSFERS or (node is self._graph.nodes[-1] and not self._io_on_device):
            return self._before[view]
        if node.kind is Kind.MOVE and isinstance(node.args[1], View) and node.args[1] in self._sources:
            return node.args[1].storage.device
        device = self._where[node]
        if device and record_of(node.name).updates_input:
            return node.operands[0].view.storage.device
        return device or view.storage.device

    def _route(self, node: Node) -> None:
        if node.kind is Kind.MARK and node.name == "block":
            self._mirrors.clear()
        swaps: dict[View, View] = {}
        for view, role, _ in sorted(_data(node), key=lambda operand: operand.role not in s.READS):
            device = self._wanted(node, view)
            if role != s.ALIAS and view.storage.device != device and view not in swaps:
                swaps[view] = self._mirror(view, device, node) if role in s.READS else _twin(view, device)
        changed = {view: None for view, role, _ in node.operands if role in s.WRITES + s.ALIAS}
        node.rebind(tuple(substitute(arg, lambda view: swaps.get(view, view)) for arg in node.args))
        self._nodes.append(node)
        for view in changed:
            if view in swaps and view.nbytes:
                self._transfer(swaps[view], view, node)
            for target in (view, *view.targets):
                self._mirrors.pop(target.storage, None)
        for pointer, role, _ in node.operands:
            if role == s.ALIAS and pointer.storage.home is Home.POINTER:
                source = node.operands[0].view
                _settle(pointer.storage, source.storage.device)
                self._sources[pointer].append(source)

    def _mirror(self, view: View, device: Device, reader: Node) -> View:
        storage = view.storage
        if storage.home in (Home.FILE, Home.EXTERNAL) and view.is_plain and reader.is_call:
            if (view, device) not in self._weights:
                weights = Storage(storage.home, storage.size, device, constant=storage.constant)
                self._weights[view, device] = weights.view(
                    on_device(view.tensor, device), view.offset, view.origin, unique=view.unique
                )
            return self._weights[view, device]
        twin = _twin(view, device)
        key = (device, (view.offset, view.nbytes) if view.is_plain else view)
        if known := self._mirrors[storage].get(key):
            if not view.is_plain:
                return known
            known.storage.absorb(twin.storage, 0)
        elif view.nbytes:
            self._transfer(view, twin, reader)
            self._mirrors[storage][key] = twin
        return twin

    def _transfer(self, source: View, destination: View, cause: Node) -> None:
        if not source.storage.device.is_cpu and not destination.storage.device.is_cpu:
            source = self._mirror(source, CPU, cause)
        name = s.TO_HOST if destination.storage.device.is_cpu else s.TO_DEVICE
        self._nodes.append(kernel(name, source, destination, origins=cause.origins))
