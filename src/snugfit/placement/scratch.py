"""Keep a range of an arena free for the temp allocator. The written file does not record it: it is found anew there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from snugfit.device import CPU
from snugfit.footprint.method_allocator import lookup_bytes
from snugfit.footprint.scratch import scratch_bytes
from snugfit.footprint.scratch_room import (
    calls_with_scratch,
    is_used_between_calls,
    obstacle,
    scratch_mem_id,
    temp_allocator_bytes,
)
from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import Graph, Home, Kind, Storage
from snugfit.placement.subject import Subject
from snugfit.target import Target


@dataclass(frozen=True)
class Reservation:
    host: Graph  # whose arena covers it
    storage: Storage  # it has no views
    times: Mapping[Graph, Sequence[int]]  # the nodes at which no tensor may be in use there


def reserve_scratch(subject: Subject, target: Target) -> Reservation | None:
    program, graphs, mem_id = subject.program, subject.graphs, scratch_mem_id(target)
    if not target.scratch_in_arena or not scratch_bytes(program) or obstacle(program, target):
        return None
    times = {graph: calls_with_scratch(graph) for graph in graphs}
    if not any(times.values()) and not subject.left_alone:
        return None
    for graph in graphs:
        if is_used_between_calls(program, graph.name, target):
            times[graph] = [0, *times[graph], len(graph.nodes) - 1]
    # A rewrite may have brought in a kernel with more arguments, which takes more to look up.
    arguments = max((len(n.args) for graph in graphs for n in graph.nodes if n.kind is Kind.KERNEL), default=0)
    size = max(temp_allocator_bytes(program, target), lookup_bytes(arguments, target.pointer_bits))
    hosts = [g for g in graphs if times[g] and (target.bank_with_id(mem_id) or g.arena_devices.get(mem_id, CPU) == CPU)]
    if not hosts:
        return None
    host = max(hosts, key=lambda graph: _idle_bytes(graph, times[graph]))
    storage = Storage(Home.ARENA, size, mem_id=mem_id)
    return Reservation(host, storage, times if target.share_arenas else {host: times[host]})


def _idle_bytes(graph: Graph, times: Sequence[int]) -> int:
    load = liveness_of(graph).load(graph.storages())
    return max(load) - max(load[time] for time in times)
