"""A copy of a graph that can be changed without changing the original."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from snugfit.ir.model import Arg, Graph, Items, Node, Operand, Storage, View


def clone(graph: Graph, nodes: Sequence[Node] | None = None) -> tuple[Graph, dict[Storage, Storage]]:
    """The copy, and its storage for each of the original's. With `nodes`, it has those in place of the graph's own."""
    copier = _Copier()
    twins = {node: copier.node(node) for node in (graph.nodes if nodes is None else nodes)}
    for twin in twins.values():
        twin.label = twin.label and twins[twin.label]
    retained = [copier.arg(arg) for arg in graph.retained]
    copier.link()
    return replace(graph, nodes=list(twins.values()), retained=retained), copier.storages


class _Copier:
    """Scalars never change, so they and the lists of them are shared."""

    def __init__(self) -> None:
        self.storages: dict[Storage, Storage] = {}
        self._views: dict[View, View] = {}
        self._lists: dict[Items, Items] = {}

    def view(self, view: View) -> View:
        if view not in self._views:
            self._copy_storage(view.storage)
        return self._views[view]

    def _copy_storage(self, old: Storage) -> None:
        new = self.storages[old] = Storage(
            old.home, old.size, old.device, old.mem_id, old.source_offset, old.constant, [], old.persistent
        )
        new.shared, new.sealed, new.hint = old.shared, old.sealed, old.hint
        for view in old.views:
            twin = View(new, view.offset, view.tensor, view.nbytes, view.origin, view.unique, view.redirected)
            twin.shape = view.shape
            self._views[view] = twin
            new.views.append(twin)
        if old.pins:
            new.pins = [(pin, self.view(view)) for pin, view in old.pins]

    def link(self) -> None:
        for pointer in [view for view in self._views if view.targets]:
            self._views[pointer].targets = tuple(map(self.view, pointer.targets))

    def arg(self, arg: Arg) -> Arg:
        if isinstance(arg, View):
            return self.view(arg)
        if not isinstance(arg, Items) or not any(isinstance(member, View) for member in arg.members):
            return arg
        if arg not in self._lists:
            members = tuple(self.view(member) if isinstance(member, View) else member for member in arg.members)
            self._lists[arg] = Items(arg.kind, members, arg.origin)
        return self._lists[arg]

    def node(self, old: Node) -> Node:
        """Its operands are carried over, which is quicker than finding them again."""
        new = Node.__new__(Node)
        new.kind, new.name, new.signature, new.origins = old.kind, old.name, old.signature, old.origins
        new.delegate, new.label, new.kept = old.delegate, old.label, old.kept
        new.args = tuple([self.arg(arg) for arg in old.args])
        new.in_flight = tuple(map(self.view, old.in_flight))
        new.operands = [Operand(self.view(view), role, position) for view, role, position in old.operands]
        new.results = [self._views[view] for view in old.results]
        new.variables = [(self.view(v) if isinstance(v, View) else v, is_set) for v, is_set in old.variables]
        return new
