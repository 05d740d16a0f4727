"""What reports call a delegate. "XnnpackBackend" says little when a program has hundreds of them."""

from __future__ import annotations

from collections import Counter

from snugfit.errors import UnsupportedError
from snugfit.formats.program import Delegate, Program
from snugfit.formats.xnnpack import kinds
from snugfit.formats.xnnpack.graph import Graph
from snugfit.formats.xnnpack.reader import graph_of

_PRODUCTS = frozenset(
    {"BatchMatrixMultiply", "ConvTranspose2d", "FullyConnected", "ScaledDotProductAttention", *kinds.CONVOLUTIONS}
)
_MOVES = frozenset(
    {"Convert", "Copy", "StaticConstantPad", "StaticReshape", "StaticSlice", "StaticTranspose", *kinds.CONCATENATIONS}
)


def delegate_label(program: Program, delegate: Delegate) -> str:
    """Its main node and how many others it has, as in "XNNPACK Conv2d +2"; or else its back end."""
    try:
        graph = graph_of(program, delegate)
    except UnsupportedError:
        return delegate.backend
    others = len(graph.nodes) - 1
    return f"XNNPACK {main_kind(graph)} +{others}" if others > 0 else f"XNNPACK {main_kind(graph)}"


def main_kind(graph: Graph) -> str:
    """The commonest kind of product; or else of other arithmetic; or else of node."""
    counts = Counter(node.kind for node in graph.nodes)
    return max(counts, key=lambda kind: (kind in _PRODUCTS, kind not in _MOVES, counts[kind]), default="(empty)")
