"""Let results slide over their operands, where that lowers the arena.

Each slide moves a chain of tensors further down, so which results slide, and how far, is a question of placement.
This pass places the storages itself, joins those that then share bytes, and leaves its offsets as hints.
"""

from __future__ import annotations

from collections import defaultdict

from snugfit.ir.liveness import liveness_of
from snugfit.ir.model import Graph, Storage
from snugfit.passes.overlap.beam import lowest_offsets
from snugfit.passes.overlap.conflicts import Conflicts


def slide_over_operands(graph: Graph, core: str) -> int:
    if graph.has_jumps:
        return 0
    count = 0
    for storages in _by_arena(graph):
        conflicts = Conflicts(graph, storages, core)
        apart = max(liveness_of(graph).load(storages))
        offsets = lowest_offsets(conflicts, below=apart) if conflicts.sliding else None
        if offsets:
            pairs = [pair for pair in conflicts.sliding if conflicts.slides_at(pair, offsets)]
            _join(conflicts.storages, offsets, pairs)
            count += len(pairs)
    return count


def _by_arena(graph: Graph) -> list[list[Storage]]:
    usual = min((mem_id for mem_id, device in graph.arena_devices.items() if device.is_cpu), default=0)
    groups: dict[int, list[Storage]] = defaultdict(list)
    for storage in graph.storages():
        if storage.device.is_cpu and not storage.shared:
            groups[(storage.mem_id or usual) if graph.keeps_banks else 0].append(storage)
    return list(groups.values())


def _join(storages: list[Storage], offsets: list[int], pairs: list[tuple[int, int]]) -> None:
    families = [[number] for number in range(len(storages))]
    for a, b in pairs:
        if families[a] is not families[b]:
            family = families[a] + families[b]
            for number in family:
                families[number] = family
    for family in {id(family): family for family in families}.values():
        lowest, *others = sorted(family, key=offsets.__getitem__)
        host = storages[lowest]
        host.hint = offsets[lowest]
        for number in others:
            guest, start = storages[number], offsets[number] - offsets[lowest]
            host.size = max(host.size, start + guest.size)
            host.mem_id, host.source_offset = host.mem_id or guest.mem_id, None
            host.absorb(guest, start)
