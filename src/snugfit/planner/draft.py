"""A program on its way through the passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from snugfit.cutting.regions import CutRegion
from snugfit.formats.constants import ConstantPool
from snugfit.formats.program import Program
from snugfit.formats.xnnpack.pool import DelegatePool
from snugfit.ir.clone import clone
from snugfit.ir.liveness import peak
from snugfit.ir.model import Graph, Node, Storage
from snugfit.passes.fold import Folding, fold_constants
from snugfit.placement.claims import Claim, remapped
from snugfit.planner.result import Saving


@dataclass
class Draft:
    program: Program  # as it was before
    pool: ConstantPool  # it only grows, so copies share it
    delegates: DelegatePool  # likewise
    shared_bytes: int
    graphs: list[Graph] = field(default_factory=list)
    left_alone: dict[str, str] = field(default_factory=dict)  # method: why
    delegates_kept: dict[tuple[str, int], str] = field(default_factory=dict)  # (method, number): why it is not opened
    claims: list[Claim] = field(default_factory=list)
    folding: Folding = field(default_factory=Folding)
    regions: dict[str, list[CutRegion]] = field(default_factory=dict)  # by method
    partial_aliases: frozenset[str] = frozenset()  # the kinds that it has
    peak: int = 0  # bytes in use, summed over methods
    instructions: int = 0
    savings: dict[str, Saving] = field(default_factory=dict)
    shares_arenas: bool = False
    in_use: int = 0  # what savings are counted from: `peak`, or the largest method's if they share arenas

    def copy(self, nodes: Mapping[str, Sequence[Node]] | None = None) -> Draft:
        """With `nodes`, the graphs of those methods get these in place of their own."""
        graphs = []
        storages: dict[Storage, Storage] = {}
        for graph in self.graphs:
            twin, copied = clone(graph, (nodes or {}).get(graph.name))
            graphs.append(twin)
            storages |= copied
        claims = remapped(self.claims, storages)
        return replace(self, graphs=graphs, claims=claims, regions=dict(self.regions), savings=dict(self.savings))

    def run(self, name: str, rewrite: Callable[[Graph], int]) -> int:
        """Apply a pass to every graph, and credit what it saves to `name`."""
        changes = sum(map(rewrite, self.graphs))
        if changes:
            self._credit(name)
        return changes

    def fold(self, name: str, allowance: int) -> Folding:
        """Methods share weights, so this pass takes all graphs at once."""
        frozen = (method for method in self.program.methods if method.name in self.left_alone)
        needed = {constant for method in frozen for constant in self.pool.used_by(method)}
        folding = fold_constants(self.graphs, self.pool, allowance, needed)
        if folding.folded:
            self._credit(name)
        return folding

    def measure(self) -> None:
        peaks = list(map(peak, self.graphs))
        self.peak, self.in_use = sum(peaks), self.together(peaks)
        self.instructions = sum(bool(node.origins) for graph in self.graphs for node in graph.nodes)

    def together(self, peaks: Sequence[int]) -> int:
        return max(peaks, default=0) if self.shares_arenas else sum(peaks)

    def _credit(self, name: str) -> None:
        was, instructions, old = self.in_use, self.instructions, self.savings.get(name, Saving(name))
        self.measure()
        self.savings[name] = Saving(
            name, old.bytes + was - self.in_use, old.instructions + instructions - self.instructions
        )
