"""Drop instructions whose results nothing reads."""

from __future__ import annotations

from collections import Counter

from snugfit.ir.liveness import Thinned, liveness_of
from snugfit.ir.model import Graph, Home, Kind, Node
from snugfit.ops import facts as s


def drop_dead(graph: Graph) -> int:
    live = Thinned(liveness_of(graph))
    readers = Counter(variable for node in graph.nodes for variable in {v for v, _ in node.variables})
    dead: set[Node] = set()
    for time in reversed(range(len(graph.nodes))):
        node = graph.nodes[time]
        if node.kind is not Kind.KERNEL or node.signature.ordered or node.kept:
            continue
        if any(is_set and readers[variable] > 1 for variable, is_set in node.variables):
            continue
        written = (view for view, role, _ in node.operands if role in s.WRITES)
        if any(
            v.storage.home is Home.POINTER or live.is_live_after(time, v.storage, v.offset, v.stop) for v in written
        ):
            continue
        dead.add(node)
        readers.subtract({variable for variable, _ in node.variables})
        live.forget(time)
    graph.remove(dead)
    return len(dead)
