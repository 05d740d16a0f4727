"""Drop instructions whose results nothing reads."""

from __future__ import annotations

from collections import Counter

from snugfit.ir.liveness import Liveness, Thinned, liveness_of
from snugfit.ir.model import Graph, Home, Kind, Node
from snugfit.ops import facts as s


def drop_dead(graph: Graph) -> int:
    live = Thinned(liveness_of(graph))
    readers = Counter(variable for node in graph.nodes if node.variables for variable in dict(node.variables))
    dead: set[Node] = set()
    for time, node in reversed(list(enumerate(graph.nodes))):
        if node.signature.ordered or node.kept or _writes_what_is_read(live, time, node):
            continue
        if node.kind is Kind.KERNEL and not any(is_set and readers[key] > 1 for key, is_set in node.variables):
            dead.add(node)
            readers.subtract({variable for variable, _ in node.variables})
            live.forget(time)
    graph.remove(dead)
    return len(dead)


def _writes_what_is_read(live: Liveness, time: int, node: Node) -> bool:
    for view, role, _ in node.operands:
        if role in s.WRITES and (
            live.is_live_after(time, view.storage, view.offset, view.stop) or view.storage.home is Home.POINTER
        ):
            return True
    return False
