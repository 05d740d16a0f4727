"""A cached analysis is never stale, however the graph is edited."""

import pytest

from snugfit.ir.clone import clone
from snugfit.ir.liveness import Liveness, liveness_of
from snugfit.ir.model import Home, kernel
from snugfit.ops.facts import Signature
from tests.ir.schedules import Schedule

TEXT = "input a:4; label top; b = neg a; c = flip a; d = add b c; branch top; label end; state s:4; s = neg d; output d"


def swap(nodes):
    nodes[3], nodes[4] = nodes[4], nodes[3]


def point(schedule):
    schedule["c"].home, schedule.views["c"].targets = Home.POINTER, (schedule.views["a"],)
    schedule.graph.nodes[3].signature = Signature("mrax")
    schedule.graph.nodes[3].rebind(schedule.graph.nodes[3].args)


EDITS = {
    "a new list of nodes": lambda x: setattr(x.graph, "nodes", x.graph.nodes[:4] + x.graph.nodes[5:]),
    "nodes swapped in their list": lambda x: swap(x.graph.nodes),
    "a node inserted": lambda x: x.graph.nodes.insert(7, kernel("aten::neg.out", x.views["b"], x.views["c"])),
    "a node removed": lambda x: x.graph.remove({x.graph.nodes[4]}),
    "other arguments": lambda x: x.graph.nodes[-1].rebind((x.views["b"],)),
    "another destination": lambda x: setattr(x.graph.nodes[5], "label", x.graph.nodes[6]),
    "storages joined": lambda x: x["b"].absorb(x["d"], 0),
    "a view moved": lambda x: setattr(x.views["b"], "offset", 16),
    "a view shortened": lambda x: setattr(x.views["b"], "nbytes", 8),
    "a storage kept": lambda x: setattr(x["b"], "persistent", True),
    "state let go": lambda x: setattr(x["s"], "persistent", False),
    "a tensor made a pointer": point,
}


def answers(live, graph):
    return [sorted(live.of(storage)) for storage in graph.storages()], live.load(graph.storages())


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_drops_what_was_cached(edit):
    schedule = Schedule(TEXT)
    graph = schedule.graph
    before = answers(liveness_of(graph), graph)
    EDITS[edit](schedule)
    assert answers(liveness_of(graph), graph) == answers(Liveness(graph), graph) != before


def test_an_unchanged_graph_is_analysed_once():
    graph = Schedule(TEXT).graph
    live = liveness_of(graph)
    graph.remove(set())
    assert liveness_of(graph) is live


def test_a_clone_has_analyses_of_its_own():
    graph = Schedule(TEXT).graph
    live = liveness_of(graph)
    twin, _ = clone(graph)
    assert answers(liveness_of(twin), twin) == answers(live, graph)
    twin.remove({twin.nodes[4]})
    assert liveness_of(graph) is live is not liveness_of(twin)
