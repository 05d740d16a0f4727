"""Shrink a fill to one element where its only reader picks elements from it, and broadcasts.

Attention does this with zeros as large as its scores.
"""

from __future__ import annotations

from collections import Counter

from snugfit.ir.model import (
    Graph,
    Home,
    Node,
    Storage,
    View,
    described,
    fresh,
    is_variable,
    literal,
    substitute,
)
from snugfit.ops import facts as s
from snugfit.ops.facts import is_contiguous
from snugfit.ops.folds import evaluate, may_fold
from snugfit.ops.records import record_of


def shrink_fills(graph: Graph) -> int:
    if not any(record_of(node.name).picks for node in graph.nodes):
        return 0
    uses = Counter(view.storage for view in graph.views())
    exposed = graph.exposed()
    fills: dict[Storage, Node] = {}
    count = 0
    for node in (node for node in graph.nodes if node.has_known_sizes):
        record = record_of(node.name)
        is_fill = record.is_fill and not any(map(is_variable, node.args))
        if is_fill and _is_anonymous(result := node.results[0]) and result.storage not in exposed:
            fills[result.storage] = node
        for position in record.positions(record.picks):
            view = node.args[position]
            if isinstance(view, View) and view.storage in fills and uses[view.storage] == 2:
                count += _is_spare(node, view) and _shrink(fills[view.storage], node, view)
    return count


def _is_anonymous(view: View) -> bool:
    storage = view.storage
    free = not (storage.persistent or storage.sealed or storage.pins or (view.unique and view.tensor.is_static))
    return free and storage.home is Home.ARENA and storage.device.is_cpu


def _is_spare(reader: Node, view: View) -> bool:
    """The others give the result its shape, and one is broadcast already, so the kernel takes no slower path."""
    tensors = [operand.view.tensor for operand in reader.operands]
    others = [o.view.sizes or () for o in reader.operands if o.role == s.READ and o.view is not view]
    shape = reader.results[0].sizes or ()
    given = {(back, size) for sizes in others for back, size in enumerate(reversed(sizes))}
    return all(map(is_contiguous, tensors)) and len(set(others)) > 1 and given.issuperset(enumerate(reversed(shape)))


def _shrink(fill: Node, reader: Node, view: View) -> bool:
    [whole] = fill.results
    tensor = described(view.tensor, (1,) * len(view.tensor.sizes))
    if view.nbytes <= tensor.nbytes or (whole.tensor.dtype, whole.nbytes) != (tensor.dtype, view.nbytes):
        return False
    record = record_of(fill.name)
    inputs = fill.plain_args()[: len(record.arguments.inputs)]
    if not may_fold(record, (*inputs, tensor)) or evaluate(record, inputs, tensor) is None:
        return False
    element = fresh(tensor, whole.storage.mem_id)
    shape = element if fill.signature.roles[0] == s.SHAPE else literal(tensor.sizes)
    fill.rebind((shape, *fill.args[1:-2], element, element))
    reader.rebind(tuple(substitute(arg, lambda old: element if old is view else old) for arg in reader.args))
    return True
