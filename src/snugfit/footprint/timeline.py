"""Where each tensor of a method lies, and when. Instruction -1 is the entry; the exit follows the last one."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from snugfit.errors import SnugfitError
from snugfit.footprint import storage_copies
from snugfit.footprint.labels import delegate_label
from snugfit.formats import program as p
from snugfit.ir.model import Graph, Kind, Node, Storage, leaves
from snugfit.ir.occupancy import occupancy
from snugfit.ops import facts as s
from snugfit.ranges import RangeMap

ENTRY = -1


class Block(NamedTuple):
    """Bytes [start, stop) are in use from instruction `first` to `last`, both included."""

    start: int
    stop: int
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class PlannedTensor:
    """A tensor with all its views. Where pieces are joined without a copy, it is the whole that they make."""

    name: str  # input:N, output:N, state:NAME or value:N, as a pin would match it
    kind: str  # input, output, state, scratch or activation
    type: str  # of its largest view
    bytes: int
    mem_id: int
    offset: int
    first: int
    last: int
    producer: str | None  # the operator or delegate that first writes it
    dynamic: bool  # its size is an upper bound
    source: str | None  # the model's line that produces it, if the file has stack traces
    blocks: tuple[Block, ...] = field(repr=False)
    _storage: Storage = field(repr=False)
    _copier: storage_copies.Copier = field(repr=False)
    producer_label: str | None = None  # as reports show it: an XNNPACK delegate goes by its main node

    @property
    def storage(self) -> storage_copies.Storage:
        """Deprecated: use `mem_id`, `offset`, `bytes`, `kind` and `type`, and the tensor itself as a key."""
        warnings.warn(
            "PlannedTensor.storage is deprecated; use the tensor's own fields, and the tensor itself as a key",
            DeprecationWarning,
            stacklevel=2,
        )
        return self._copier.storage(self._storage)

    def bytes_at(self, instruction: int) -> int:
        return sum(block.stop - block.start for block in self.blocks if block.first <= instruction <= block.last)


@dataclass(frozen=True)
class Timeline:
    """Without a graph the method is not understood, and only its arenas' sizes are known."""

    method: p.Method
    graph: Graph | None
    not_understood: str | None
    instructions: tuple[str, ...]
    tensors: tuple[PlannedTensor, ...]
    live: dict[int, list[int]]  # by mem_id: bytes in use at the entry, at each instruction and at the exit
    labels: tuple[str, ...] = ()  # of the instructions

    def instruction_name(self, instruction: int) -> str:
        if 0 <= instruction < len(self.instructions):
            return self.instructions[instruction]
        return "entry" if instruction == ENTRY else "exit"

    def instruction_label(self, instruction: int) -> str:
        return self.labels[instruction] if 0 <= instruction < len(self.labels) else self.instruction_name(instruction)


def trace_timeline(program: p.Program, method: p.Method) -> Timeline:
    try:
        graph, occupied = occupancy(program, method)
    except SnugfitError as error:
        return Timeline(method, None, str(error), (), (), {})
    blocks: dict[Storage, list[Block]] = defaultdict(list)
    for used in occupied:
        blocks[used.storage].append(Block(used.start, used.stop, int(used.first), int(used.last)))
    delegates = [delegate_label(program, delegate) for delegate in method.delegates]
    labels = tuple(delegates[n.delegate] if n.kind is Kind.DELEGATE else n.name for _, n in instructions_of(graph))
    describe = _Describer(method, graph, labels)
    tensors = sorted(map(describe, blocks, blocks.values()), key=lambda t: (t.first, t.mem_id, t.offset))
    names = tuple(node.name for _, node in instructions_of(graph))
    by_arena: dict[int, list[Block]] = defaultdict(list)
    for tensor in tensors:
        by_arena[tensor.mem_id] += tensor.blocks
    live = {mem_id: live_bytes(by_arena[mem_id], len(names)) for mem_id in method.mem_ids}
    return Timeline(method, graph, None, names, tuple(tensors), live, labels)


def instructions_of(graph: Graph) -> Iterator[tuple[int, Node]]:
    return ((node.origins[0], node) for node in graph.nodes if node.origins)


def live_bytes(blocks: Iterable[Block], instructions: int) -> list[int]:
    """From the entry to the exit. Bytes that an operator overwrites in place count once."""
    changes = [0] * (instructions + 3)
    busy_until: RangeMap[int] = RangeMap()
    for start, stop, first, last in sorted(blocks, key=lambda block: block.first):
        busy = [part for part in busy_until.within(start, stop) if part[2] >= first]
        busy_until.assign(start, stop, last)
        changes[first - ENTRY] += stop - start
        changes[last + 1 - ENTRY] -= stop - start
        for low, high, until in busy:  # counted already, for as long as both last
            changes[first - ENTRY] -= high - low
            changes[min(until, last) + 1 - ENTRY] += high - low
            if until > last:
                busy_until.assign(low, high, until)
    return list(accumulate(changes[:-1]))


def shares_at(tensors: Sequence[Sequence[Block]], instruction: int) -> list[int]:
    """What each tensor of one arena adds to the bytes in use. Shared bytes count once, for the larger."""
    live = [[block for block in blocks if block.first <= instruction <= block.last] for blocks in tensors]
    shares, counted = [0] * len(tensors), RangeMap[bool]()
    for at in sorted(range(len(live)), key=lambda at: -sum(block.stop - block.start for block in live[at])):
        for start, stop, _, _ in live[at]:
            shares[at] += sum(high - low for low, high in counted.gaps(start, stop))
            counted.assign(start, stop, True)
    return shares


class _Describer:
    def __init__(self, method: p.Method, graph: Graph, labels: tuple[str, ...]) -> None:
        self._labels = labels
        self._frames = method.chains[0].stacktrace or ()
        self._copier = storage_copies.Copier()
        self._writers: dict[Storage, tuple[int, Node, str]] = {}
        for instruction, node in instructions_of(graph):
            for view, role, _ in node.operands:
                if role in s.WRITES:
                    self._writers.setdefault(view.storage, (instruction, node, role))
        self._exposed: dict[Storage, tuple[str, int]] = {}
        for kind, args in (("input", graph.inputs), ("output", graph.outputs)):
            for number, arg in enumerate(args):
                for member in leaves(arg):
                    if storage := getattr(member, "storage", None):
                        self._exposed.setdefault(storage, (kind, number))

    def __call__(self, storage: Storage, blocks: list[Block]) -> PlannedTensor:
        largest = max(storage.views, key=lambda view: view.nbytes)
        instruction, writer, role = self._writers.get(storage, (ENTRY, None, ""))
        kind, name = "scratch" if role == s.SCRATCH else "activation", f"value:{largest.origin}"
        if storage in self._exposed:
            kind, number = self._exposed[storage]
            name = f"{kind}:{number}"
        elif storage.persistent:
            named = next((view.tensor.name for view in storage.views if view.tensor.name), None)
            kind, name = "state", f"state:{named}" if named else "shared state" if storage.shared else name
        offset = min(block.start for block in blocks)
        is_made_here = writer is not None and kind != "input"
        return PlannedTensor(
            name=name,
            kind=kind,
            type=largest.tensor.describe(),
            bytes=max(block.stop for block in blocks) - offset,
            mem_id=storage.mem_id,
            offset=offset,
            first=min(block.first for block in blocks),
            last=max(block.last for block in blocks),
            producer=writer.name if writer and is_made_here else None,
            dynamic=not largest.tensor.is_static,
            source=self._source(instruction) if is_made_here else None,
            blocks=tuple(blocks),
            _storage=storage,
            _copier=self._copier,
            producer_label=self._labels[instruction] if is_made_here else None,
        )

    def _source(self, instruction: int) -> str | None:
        frames = self._frames[instruction] if instruction < len(self._frames) else ()
        return f"{frames[-1].filename}:{frames[-1].line}" if frames else None
