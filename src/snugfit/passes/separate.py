"""Split a storage that no tensor spans any more, so that its parts are placed freely."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict

from snugfit.ir.model import Graph, Home, Storage, View
from snugfit.ranges import merged


def separate_storages(graph: Graph) -> int:
    used: dict[Storage, list[View]] = defaultdict(list)
    exposed = graph.exposed()
    for view in dict.fromkeys(graph.views()):
        if len(view.storage.views) > 1:
            used[view.storage].append(view)
        if view.targets:
            exposed.update(target.storage for target in view.targets)
    count = 0
    for storage, views in used.items():
        fixed = storage.persistent or storage.sealed or storage.pins or storage in exposed
        if fixed or storage.home is not Home.ARENA or not all(view.is_plain and view.nbytes for view in views):
            continue
        runs = merged(((view.offset, view.stop) for view in views), touching=False)
        if len(runs) > 1:
            bases = [start - start % graph.alignment for start, _ in runs]  # each view stays as aligned as it was
            parts = [
                Storage(Home.ARENA, run[1] - base, storage.device, storage.mem_id)
                for run, base in zip(runs, bases, strict=True)
            ]
            for view in views:
                number = bisect_right(runs, view.offset, key=lambda run: run[0]) - 1
                view.storage, view.offset = parts[number], view.offset - bases[number]
                view.storage.views.append(view)
            count += 1
    return count
