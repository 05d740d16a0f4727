"""Make one transpose of two in a row. Where they cancel, what is left is a copy, which `alias` removes."""

from __future__ import annotations

from collections import Counter

from snugfit.formats.program import Tensor
from snugfit.formats.xnnpack import graph as x
from snugfit.ir.model import Graph, Home, Node, Storage, View
from snugfit.ir.units import unit_call
from snugfit.ops import facts as s
from snugfit.ops.facts import is_contiguous
from snugfit.ops.xnnpack.copies import only_moves
from snugfit.ops.xnnpack.unit import transposing


def compose_transposes(graph: Graph) -> int:
    if not graph.opened or graph.has_jumps:
        return 0
    uses = Counter(view.storage for view in graph.views())
    writes = Counter(o.view.storage for node in graph.nodes for o in node.operands if o.role in s.WRITES)
    firsts: dict[Storage, Node] = {}  # by their result, which one node reads
    dead = set()
    for time, node in enumerate(graph.nodes):
        if not _is_transpose(node):
            continue
        source, result = (operand.view for operand in node.operands)
        first = firsts.get(source.storage)
        if first and _long_sizes(first.results[0]) == _long_sizes(source):
            dead.add(first)
            node = graph.nodes[time] = _composed(first, node)
        read, made = node.operands[0].view.storage, result.storage
        is_steady = read.home is Home.FILE or (read.home is Home.ARENA and writes[read] == 1 and not read.persistent)
        if is_steady and uses[made] == 2 and result.nbytes == made.size and not (made.persistent or made.pins):
            firsts[made] = node
    graph.remove(dead)
    return len(dead)


def _is_transpose(node: Node) -> bool:
    if not (node.unit and node.unit.main.kind == "StaticTranspose" and only_moves(node.unit) and node.is_rewritable):
        return False
    return all(is_contiguous(operand.view.tensor) for operand in node.operands)


def _long_sizes(view: View) -> list[int]:
    return [size for size in view.tensor.sizes if size > 1]


def _order(node: Node) -> list[int]:
    """Its permutation, as if there were no axes of size 1."""
    assert node.unit
    moved = [axis for axis in node.unit.main["perm"] if node.operands[0].view.tensor.sizes[axis] > 1]
    return [sorted(moved).index(axis) for axis in moved]


def _composed(first: Node, second: Node) -> Node:
    """It takes the first's operand in a shape of its result's rank, with the axes of size 1 last."""
    assert second.unit
    source, result, earlier = first.operands[0].view, second.results[0], _order(first)
    long, rank = iter([earlier[axis] for axis in _order(second)]), len(result.tensor.sizes)
    short = iter(range(len(earlier), rank))
    perm = tuple(next(long if size > 1 else short) for size in result.tensor.sizes)
    sizes = (*_long_sizes(source), *(1 for _ in range(len(earlier), rank)))
    view = source.storage.view(Tensor(source.tensor.dtype, sizes, tuple(range(rank))), source.offset)
    value = second.unit.graph.values[0]
    unit = transposing(x.Value(value.datatype, (), value.quantization), sizes, perm)
    return unit_call(unit, [view], [result], tuple(dict.fromkeys((*second.origins, *first.origins))))
