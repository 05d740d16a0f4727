"""Which cuts hold for a call whose operands are dynamic. A rule sees only their bounds."""

from __future__ import annotations

import math
from dataclasses import replace

from snugfit.ir.model import Node, View
from snugfit.ops import facts as s
from snugfit.ops.cut_rule import Cut
from snugfit.ops.facts import is_contiguous
from snugfit.symbolic import Size


def has_only_dynamic_operands(node: Node) -> bool:
    """Nothing else about it changes at run time, and it takes no size from a tensor that it does not read."""
    if not node.has_known_sizes or node.reads_variable:
        return False
    return all(role in (s.READ, s.WRITE) and is_contiguous(view.tensor) for view, role, _ in node.operands)


def size_along(view: View, axis: int) -> Size:
    assert view.sizes is not None
    return view.sizes[axis]


def outer_size(view: View, axis: int) -> Size:
    """Two shapes of one tensor have the same ranges along two axes if this is the same."""
    assert view.sizes is not None
    return math.prod(view.sizes[:axis])


def has_fixed_literals(cut: Cut, node: Node) -> bool:
    """A kernel's new literals may hold its other sizes, which would then stay at their bounds."""
    return bool(node.unit) or not cut.literals(cut.multiple, False)


def at_every_size(cut: Cut, node: Node, axis: int) -> Cut | None:
    """The cut, if it runs along axes of constant size."""
    axes = [(view, cut.follows[at].axis) for view, _, at in node.operands if at in cut.follows]
    axes += ((view, axis) for view in node.results)
    if not all(its < len(view.tensor.sizes) and size_along(view, its) == view.tensor.sizes[its] for view, its in axes):
        return None
    if not has_fixed_literals(cut, node):
        return None
    # With two rows or more, a piece has a size of 1 just where the whole does, and so takes its path.
    return replace(cut, multiple=math.lcm(cut.multiple, 2 * cut.grain)) if node.signature.path else cut
