"""Compute only the rows that are read.

logits = linear(h); y = logits[:, -1]      becomes      y = linear(h[:, -1:])[:, 0]

The new slice may then move ahead of whatever made `h`, in turn.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from snugfit.cutting.dynamic import has_only_dynamic_operands, outer_size, size_along
from snugfit.cutting.permissions import Permissions
from snugfit.cutting.pieces import SLICE, mem_id_for
from snugfit.ir.model import (
    Arg,
    Graph,
    Home,
    Node,
    Storage,
    View,
    is_variable,
    kernel,
    literal,
    substitute,
)
from snugfit.ir.reshaping import fresh_with_sizes, reshaped
from snugfit.ops import facts as s
from snugfit.ops.cut_rule import Cut, Follow, with_size
from snugfit.ops.cuts import cut_along
from snugfit.ops.facts import is_contiguous
from snugfit.ops.xnnpack.copies import only_moves
from snugfit.symbolic import Size

_SELECT = "aten::select_copy.int_out"
_LARGEST_SHARE = 0.5  # of the rows
_LEAST_BYTES = 4096  # saved; a move adds an instruction or two
_MOST_MOVES = 64


class _Rows(NamedTuple):
    """What a call reads of its operand."""

    axis: int
    range: tuple[Arg, ...]  # a slice's start, end and step
    size: Size
    bound: int


def compute_only_rows_read(graph: Graph, permissions: Permissions) -> int:
    if graph.has_jumps:
        return 0
    count = 0
    while count < _MOST_MOVES and _move_one(graph, permissions):
        count += 1
    return count


def _move_one(graph: Graph, permissions: Permissions) -> bool:
    readers = [(node, rows) for node in reversed(graph.nodes) if (rows := _rows_read(node))]
    uses = _Uses(graph) if readers else None
    for reader, rows in readers:
        maker, *views = (uses and uses.only_source(reader)) or (None,)
        nodes = maker and _on_few_rows(maker, reader, rows, permissions)
        if nodes and permissions.allows(nodes):
            replacements = {reader: nodes, **{node: [] for node in (maker, *views)}}
            graph.nodes = [new for node in graph.nodes for new in replacements.get(node, (node,))]
            return True
    return False


class _Uses:
    def __init__(self, graph: Graph) -> None:
        self._nodes, self._exposed = graph.nodes, graph.exposed()
        self._times: dict[Storage, list[int]] = defaultdict(list)
        for time, node in enumerate(graph.nodes):
            for storage in dict.fromkeys(operand.view.storage for operand in node.operands):
                self._times[storage].append(time)

    def only_source(self, reader: Node) -> list[Node] | None:
        """The call that made its operand for it alone, and that may as well run just before it; then any views."""
        storage = reader.operands[0].view.storage
        times = self._times[storage]
        *before, last = (self._nodes[time] for time in times)
        if not before or last is not reader or any(node.name != s.VIEW for node in before[1:]):
            return None
        made = [view.storage for view in before[0].results]
        if made[:1] != [storage] or any(len(self._times[further]) > 1 for further in made[1:]):
            return None
        if any(x.home is not Home.ARENA or x.persistent or x.pins or x in self._exposed for x in made):
            return None
        read = {view.storage for view, role, _ in before[0].operands if role == s.READ}
        between = (operand for node in self._nodes[times[0] + 1 : times[-1]] for operand in node.operands)
        return None if any(role in s.WRITES and view.storage in read for view, role, _ in between) else before


def _rows_read(node: Node) -> _Rows | None:
    is_unit = node.name == "xnnpack::StaticSlice" and node.is_rewritable and node.unit and only_moves(node.unit)
    if not (is_unit or node.name in (SLICE, _SELECT)) or not node.has_known_sizes or len(node.operands) != 2:
        return None
    source, result = (operand.view for operand in node.operands)
    if result.nbytes > min(source.nbytes * _LARGEST_SHARE, source.nbytes - _LEAST_BYTES) or not result.nbytes:
        return None
    if not (is_contiguous(source.tensor) and is_contiguous(result.tensor)):
        return None
    if node.unit:
        axis, *more = (at for at, size in enumerate(source.tensor.sizes) if size != result.tensor.sizes[at])
        start, count = node.unit.main["offsets"][axis], result.tensor.sizes[axis]
        return None if more else _Rows(axis, tuple(map(literal, (start, start + count, 1))), count, count)
    dim, index = node.plain_args()[1:3]
    if not isinstance(dim, int) or is_variable(node.args[1]):
        return None
    axis = dim % len(source.tensor.sizes)
    if node.name == SLICE:
        if node.plain_args()[4] != 1 or is_variable(node.args[4]):
            return None  # the proof knows only pieces whose rows are next to each other
        return _Rows(axis, node.args[2:5], size_along(result, axis), result.tensor.sizes[axis])
    if not isinstance(index, int) or is_variable(node.args[2]):
        return None
    return _Rows(axis, tuple(map(literal, (index, index + 1 or None, 1))), 1, 1)


def _on_few_rows(maker: Node, reader: Node, rows: _Rows, permissions: Permissions) -> list[Node] | None:
    """The calls that take the place of both."""
    source, result = (operand.view for operand in reader.operands)
    if not has_only_dynamic_operands(maker) or maker.signature.path or source.nbytes != maker.results[0].nbytes:
        return None
    made = maker.results[0]
    wanted = outer_size(source, rows.axis), size_along(source, rows.axis)
    axes = (at for at in range(len(made.tensor.sizes)) if (outer_size(made, at), size_along(made, at)) == wanted)
    if (axis := next(axes, None)) is None or not (cut := _row_by_row(maker, axis, permissions)):
        return None
    nodes, args = [], list(maker.args)

    def sliced(its_axis: int, view: View) -> View:
        part = _with_rows(view, its_axis, rows)
        nodes.append(kernel(SLICE, view, literal(its_axis), *rows.range, part, origins=reader.origins))
        return part

    for position, follow in cut.follows.items():
        args[position] = substitute(args[position], partial(sliced, follow.axis))
    pieces = {view: _with_rows(view, axis, rows) for view in maker.results}
    first = maker.signature.roles.index(s.WRITE)
    args[first:] = (substitute(arg, pieces.__getitem__) for arg in args[first:])
    nodes.append(Node(maker.kind, maker.name, maker.signature, tuple(args), maker.origins))
    found = reshaped(pieces[made], *_shape_with_rows(source, rows.axis, rows), reader.origins)
    if not found:
        return None
    name, whole = (_SELECT, (0,)) if reader.name == _SELECT else (SLICE, (None, None, 1))
    last = kernel(name, found[0], *map(literal, (rows.axis, *whole)), result, origins=reader.origins)
    return [*nodes, *found[1], last]


def _row_by_row(node: Node, axis: int, permissions: Permissions) -> Cut | None:
    """Its cut, if each row of the result needs just that row of the operands that follow."""
    inputs = node.plain_args()[: node.signature.roles.index(s.WRITE)]
    cut = cut_along(node.name, inputs, [view.tensor for view in node.results], axis, permissions.rules)
    if not cut or not cut.follows or cut.multiple > 1 or cut.grain > 1 or cut.scratch or cut.literals(1, False):
        return None
    if any(follow != Follow(follow.axis) for follow in cut.follows.values()):
        return None
    axes = [(view, cut.follows[at].axis) for view, _, at in node.operands if at in cut.follows]
    axes += ((view, axis) for view in node.results)
    size = size_along(node.results[0], axis)
    is_regular = all(its < len(view.tensor.sizes) and size_along(view, its) == size for view, its in axes)
    return cut if is_regular and all(view.storage.home is not Home.EXTERNAL for view, _ in axes) else None


def _shape_with_rows(view: View, axis: int, rows: _Rows) -> tuple[tuple[int, ...], Sequence[Size]]:
    assert view.sizes is not None
    return with_size(view.tensor.sizes, axis, rows.bound), (*view.sizes[:axis], rows.size, *view.sizes[axis + 1 :])


def _with_rows(view: View, axis: int, rows: _Rows) -> View:
    return fresh_with_sizes(view.tensor, *_shape_with_rows(view, axis, rows), mem_id_for(view))
