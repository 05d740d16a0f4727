"""Do work on constants now, and store its result in the file in place of the original.

Methods share weights, so all of a program's graphs are folded together.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from snugfit.formats.alignment import Alignment
from snugfit.formats.constants import Constant, ConstantPool
from snugfit.formats.program import Tensor
from snugfit.ir.merging import copied_parts
from snugfit.ir.model import Arg, Graph, Home, Items, Node, Storage, View
from snugfit.ops import facts as s
from snugfit.ops.folds import Input, folded_bytes, may_fold
from snugfit.ops.records import OPERATORS

_SMALL = 128  # bytes; about what the instruction took in the file
_MAX_TRIED = 64 << 20
_MAX_DEPTH = 32
_FOLDABLE = {name for name, record in OPERATORS.items() if record.fold or record.copy}

Part = tuple[Constant, int]  # and an offset in it


@dataclass(frozen=True)
class Folding:
    folded: int = 0  # instructions
    growth: int = 0  # bytes spent on folds that make the file larger
    declined: int = 0  # bytes that the remaining ones would add


@dataclass(eq=False)
class _Step:
    node: Node
    reads: list[Constant]
    parents: list[_Step]
    writes: dict[Storage, Part]
    modest: bool  # neither it nor a parent makes more bytes than it is given
    depth: int


def fold_constants(graphs: Sequence[Graph], pool: ConstantPool, allowance: int, needed: set[Constant]) -> Folding:
    """The file may grow by `allowance` bytes. `needed` constants stay in it whatever is folded."""
    finder = _Finder(pool)
    for graph in graphs:
        finder.scan(graph)
    if not finder.steps:
        return Folding()
    ledger = _Ledger(graphs, needed, pool.alignment)
    groups = _groups(finder.steps)
    chosen: dict[_Step, None] = {}
    spent = declined = 0
    # What frees the most arena for the least file goes first.
    for group in sorted(groups, key=lambda steps: ledger.growth(steps) / _largest(steps)):
        for steps in (group, [step for step in group if step.modest]):
            growth = ledger.growth(steps)
            if growth <= _SMALL * len(steps) or growth <= allowance - spent:
                spent += growth if growth > _SMALL * len(steps) else 0
                chosen.update(dict.fromkeys(steps))
                ledger.commit(steps)
                break
            declined += growth if steps is group else 0
    for step in chosen:
        for storage, (constant, offset) in step.writes.items():
            Storage(Home.FILE, constant.data.size, constant=constant).absorb(storage, offset)
    for graph in graphs:
        graph.remove({step.node for step in chosen})
    return Folding(len(chosen), spent, declined)


def _largest(steps: list[_Step]) -> int:
    return max(storage.size for step in steps for storage in step.writes)


def _groups(steps: list[_Step]) -> list[list[_Step]]:
    """Steps that feed each other or share a large constant stand or fall together."""
    neighbours: dict[Hashable, list[Hashable]] = defaultdict(list)
    for step in steps:
        constants = (*step.reads, *(constant for constant, _ in step.writes.values()))
        for other in (*step.parents, *(constant for constant in constants if constant.data.size > _SMALL)):
            neighbours[step].append(other)
            neighbours[other].append(step)
    leaders: dict[Hashable, _Step] = {}
    groups = defaultdict(list)
    for step in steps:
        pending: list[Hashable] = [step]
        while pending:
            if (item := pending.pop()) not in leaders:
                leaders[item] = step
                pending += neighbours[item]
        groups[leaders[step]].append(step)
    return list(groups.values())


class _Ledger:
    """How many operands need each constant in the file."""

    def __init__(self, graphs: Sequence[Graph], needed: set[Constant], alignment: Alignment) -> None:
        self._alignment = alignment
        self._users = Counter(needed)
        self._uses: Counter[Storage] = Counter()
        for graph in graphs:
            self._users.update([constant for view in graph.views() if (constant := view.storage.constant)])
            self._uses.update([o.view.storage for node in graph.nodes for o in node.operands if o.role != s.WRITE])

    def _change(self, steps: list[_Step]) -> dict[Constant, int]:
        change: dict[Constant, int] = defaultdict(int)
        for step in steps:
            for constant in step.reads:
                change[constant] -= 1
            for storage, (constant, _) in step.writes.items():
                change[constant] += self._uses[storage]
        return change

    def growth(self, steps: list[_Step]) -> int:
        changes = self._change(steps).items()
        added = ((c, (self._users[c] + change > 0) - (self._users[c] > 0)) for c, change in changes)
        return sum(count * self._alignment.cost(constant.data.size) for constant, count in added)

    def commit(self, steps: list[_Step]) -> None:
        self._users.update(self._change(steps))


class _Finder:
    """Lists every node that could be folded, each with its result as a constant that is computed on demand."""

    def __init__(self, pool: ConstantPool) -> None:
        self._pool = pool
        self.steps: list[_Step] = []
        self._makers: dict[Storage, _Step] = {}
        self._results: dict[Hashable, Constant | None] = {}

    def scan(self, graph: Graph) -> None:
        written_once: set[Storage] | None = None
        for node in graph.nodes:
            if node.name not in _FOLDABLE or not self._reads_only_constants(node):
                continue
            if not node.is_rewritable or not (results := node.results) or not all(map(_may_become_constant, results)):
                continue
            if written_once is None:
                # A delegate or a DMA engine may not be able to read flash, or may read past the end of its input.
                written_once = _written_once(graph) - graph.exposed()
                written_once -= {o.view.storage for other in graph.nodes if other.unit for o in other.operands}
            if all(view.storage in written_once for view in results):
                self._add(node)

    def _reads_only_constants(self, node: Node) -> bool:
        for view, role, _ in node.operands:  # noqa: SIM110 (most fail at once, and a generator costs more than that)
            if role == s.READ and not self._part(view):
                return False
        return True

    def _part(self, view: View) -> Part | None:
        if view.storage.constant and view.storage.device.is_cpu:
            return view.storage.constant, view.offset
        if maker := self._makers.get(view.storage):
            constant, offset = maker.writes[view.storage]
            return constant, offset + view.offset
        return None

    def _add(self, node: Node) -> None:
        inputs = [view for view, role, _ in node.operands if role == s.READ]
        parents = [self._makers[view.storage] for view in inputs if view.storage in self._makers]
        depth = 1 + max((parent.depth for parent in parents), default=0)
        writes = self._aliased(node) or self._computed(node) if depth <= _MAX_DEPTH else None
        if not writes:
            return
        made = sum(storage.size for storage in writes)
        modest = made <= max(_SMALL, sum(view.nbytes for view in inputs)) and all(step.modest for step in parents)
        parts = (self._part(view) for view, role, _ in node.operands if role != s.WRITE)
        step = _Step(node, [part[0] for part in parts if part], parents, writes, modest, depth)
        self.steps.append(step)
        self._makers.update(dict.fromkeys(writes, step))

    def _aliased(self, node: Node) -> dict[Storage, Part] | None:
        whole, parts = copied_parts(node) or (None, [])
        source = self._part(whole) if whole else None
        if (
            not source
            or len(parts) != len(node.results)
            or any((source[1] + offset) % self._pool.alignment.required for _, offset in parts)
        ):
            return None
        return {part.storage: (source[0], source[1] + offset) for part, offset in parts}

    def _computed(self, node: Node) -> dict[Storage, Part] | None:
        record, result = OPERATORS[node.name], node.results[0]
        if not record.fold or not may_fold(record, node.plain_args()):
            return None
        if not record.fold.moves and max(operand.view.tensor.nbytes for operand in node.operands) > _MAX_TRIED:
            return None
        # Only a stored weight that stands alone is streamed; whatever else a fold reads is held in memory.
        reads = (operand for operand in node.operands if operand.role == s.READ)
        held = (o.view for o in reads if o.view.storage in self._makers or isinstance(node.args[o.position], Items))
        if sum(view.nbytes for view in held) > _MAX_TRIED:
            return None
        inputs = zip(record.arguments.inputs, node.args, node.signature.roles, strict=False)
        args = tuple(self._frozen(arg) if role == s.READ else None for _, arg, role in inputs)
        literals = [arg for arg in args if isinstance(arg, int | float)]
        key = (node.name, _layout(result.tensor), args, repr(literals))  # repr tells -0.0 from 0.0
        if key not in self._results:
            data = folded_bytes(record, args, result.tensor)
            self._results[key] = self._pool.add(data) if data else None
        constant = self._results[key]
        return {result.storage: (constant, 0)} if constant else None

    def _frozen(self, arg: Arg | None) -> Any:
        if isinstance(arg, View):
            part = self._part(arg)
            return part and Input(*part, _layout(arg.tensor))
        if isinstance(arg, Items):
            return tuple(map(self._frozen, arg.members))
        return getattr(arg.value, "value", None) if arg else None


def _written_once(graph: Graph) -> set[Storage]:
    writes = Counter([o.view.storage for node in graph.nodes for o in node.operands if o.role in s.WRITES])
    return {storage for storage, count in writes.items() if count == 1}


def _layout(tensor: Tensor) -> Tensor:
    return Tensor(tensor.dtype, tensor.sizes, tensor.dim_order)


def _may_become_constant(view: View) -> bool:
    storage = view.storage
    free = (
        storage.home is Home.ARENA
        and storage.device.is_cpu
        and not (storage.persistent or storage.pins or storage.sealed)
    )
    return (
        free and 0 < view.nbytes == storage.size and all(other.is_plain and not other.unique for other in storage.views)
    )
