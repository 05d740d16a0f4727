"""What one call of one graph needs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from snugfit.footprint.xnnpack.results import WorkspacePeak, WorkspaceTensor
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.shapes import shapes_of
from snugfit.target import Xnnpack


@dataclass(frozen=True)
class CallNeeds:
    workspace: int
    indirection: tuple[int, ...]  # that stays, for each operator that has some
    peak: WorkspacePeak | None


_NEEDS: WeakKeyDictionary[x.Graph, dict[object, CallNeeds]] = WeakKeyDictionary()


def workspace_bytes(graph: x.Graph, inputs: Mapping[int, x.Shape], build: Xnnpack) -> int:
    """`inputs` and the error are as for `shapes_of`."""
    return call_needs(graph, inputs, build).workspace


def call_needs(graph: x.Graph, inputs: Mapping[int, x.Shape], build: Xnnpack) -> CallNeeds:
    known, key = _NEEDS.setdefault(graph, {}), (tuple(inputs.items()), build)
    if key not in known:
        known[key] = _needs(graph, shapes_of(graph, inputs))
    return known[key]


def _needs(graph: x.Graph, shapes: list[x.Shape]) -> CallNeeds:
    best = CallNeeds(0, (), None)
    for at, node in enumerate(graph.nodes):
        live = tuple(
            WorkspaceTensor(
                n, v.datatype, shapes[n], math.prod(shapes[n]) * x.BITS[v.datatype] // 8, graph.nodes[w].kind
            )
            for n, w in graph.writers.items()
            if (v := graph.values[n]).position is None and w <= at <= max(graph.readers[n], default=w)
        )
        if (size := sum(tensor.size for tensor in live)) > best.workspace:
            best = CallNeeds(size, (), WorkspacePeak(at, node.kind, 0, live))
    return best
