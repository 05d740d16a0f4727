"""What the user, the target and the program allow cuts to do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from snugfit.cutting.pieces import JOIN, SLICE
from snugfit.dtypes import DTYPES, DType
from snugfit.formats.program import Program
from snugfit.ir.model import Graph, Kind, Node
from snugfit.ops.cut_rule import Rule
from snugfit.ops.cuts_cortex_m import cortex_m_rules
from snugfit.ops.facts import SIZE_OF_DIM, VIEW
from snugfit.ops.linked import linked_kernels
from snugfit.ops.pins import matches_operator
from snugfit.ops.records import record_of
from snugfit.target import Target, Xnnpack


@dataclass(frozen=True)
class Permissions:
    rules: Mapping[str, Rule] = field(default_factory=dict)  # by operator, in place of its own
    forbidden: frozenset[tuple[str, DType]] = frozenset()  # slices, joins and views that may not be added
    in_place: bool = True
    reorders: bool = True
    xnnpack: Xnnpack = field(default_factory=Xnnpack)
    overlaps_on: str | None = None  # the kind of core for which results will slide over their operands

    @property
    def uncopied(self) -> frozenset[DType]:
        """The types that may not be sliced, or not be joined."""
        return frozenset(dtype for name, dtype in self.forbidden if name in (SLICE, JOIN))

    def allows(self, nodes: Iterable[Node]) -> bool:
        return not any((node.name, node.operands[0].view.tensor.dtype) in self.forbidden for node in nodes)


def permissions_for(program: Program, target: Target, *, new_operators: bool, skip: frozenset[str]) -> Permissions:
    linked, globs = linked_kernels(program), [pin.subject for pin in target.pins if pin.kind == "op"]

    def is_pinned(name: str) -> bool:
        return any(matches_operator(name, glob) for glob in globs)

    forbidden = frozenset(
        (name, dtype)
        for name in (SLICE, JOIN, VIEW, SIZE_OF_DIM)
        for dtype in DTYPES
        if is_pinned(name)
        or not (new_operators or dtype in linked.get(name, ()) or (name in (VIEW, SIZE_OF_DIM) and name in linked))
    )
    rules = cortex_m_rules(target.cpu) if target.cpu and any(record_of(name).needs_core for name in linked) else {}
    # A pin passes over a tensor of the caller's, but it would apply to the pieces of one.
    rules |= {name: lambda *_: None for name in linked if is_pinned(name)}
    return Permissions(
        rules, forbidden, in_place="in-place" not in skip, reorders="schedule" not in skip, xnnpack=target.xnnpack
    )


def why_not_cut(graph: Graph) -> str | None:
    """What rules out every cut of a method."""
    position = {node: time for time, node in enumerate(graph.nodes) if node.kind in (Kind.MARK, Kind.JUMP)}
    if any(node.label and position[node.label] < time for node, time in position.items()):
        return "a loop"
    return "Cadence kernels" if graph.kernels == "cadence" else None
