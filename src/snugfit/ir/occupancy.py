"""Which bytes of a method's arenas, as its file lays them out, are in use at each instruction."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

from snugfit.formats.constants import ConstantPool
from snugfit.formats.program import Method, Program
from snugfit.ir.lift import lift
from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import Graph, Storage
from snugfit.ops.sharing import shared_state_bytes


@dataclass(frozen=True)
class Occupied:
    """Bytes [start, stop) of an arena are in use from instruction `first` to `last`, both included.

    The entry, where inputs are set, is instruction -1. The exit follows the last instruction.
    """

    mem_id: int
    start: int
    stop: int
    first: int
    last: int
    storage: Storage


def instruction_numbers(graph: Graph) -> tuple[list[int], list[int]]:
    """For each node, the first instruction at or after it, and the last at or before it."""
    counts = list(accumulate(1 if node.origins else 0 for node in graph.nodes))
    at_or_after = [-1, *counts[:-1]]
    return at_or_after, [*(count - 1 for count in counts[:-1]), counts[-1]]


def occupancy(program: Program, method: Method) -> tuple[Graph, list[Occupied]]:
    """Raise UnsupportedError if the method cannot be understood."""
    graph = lift(program, method, ConstantPool(program), shared_bytes=shared_state_bytes(program))
    liveness = liveness_of(graph)
    after, before = instruction_numbers(graph)
    return graph, [
        Occupied(storage.mem_id, base + start, base + stop, after[lower], before[upper - 1], storage)
        for storage in graph.storages()
        for base in [storage.source_offset or 0]
        for lower, upper, start, stop in liveness.spans(storage)
        if after[lower] <= before[upper - 1]
    ]
