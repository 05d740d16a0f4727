"""Named state, such as a KV cache, of which several methods each hold a copy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from snugfit.formats.methods import SHARED_MEM_ID
from snugfit.formats.program import Program, Tensor
from snugfit.ops.sharing import shared_state_bytes
from snugfit.target import Target


@dataclass(frozen=True)
class DuplicatedState:
    """Tensors that have the same name, type and shape in all of `methods`, and do not share their bytes."""

    methods: tuple[str, ...]
    names: tuple[str, ...]
    bytes: int  # of one copy of them all
    extra_bytes: int  # of the other copies


def find_duplicated_state(program: Program, target: Target) -> tuple[DuplicatedState, ...]:
    shares_state = bool(shared_state_bytes(program))
    homes: dict[tuple[str, str, int], dict[str, Hashable]] = defaultdict(dict)
    for method in program.methods:
        for tensor in method.values:
            if type(tensor) is Tensor and (name := tensor.name) and (place := tensor.allocation) and tensor.nbytes:
                is_shared = target.share_arenas or (shares_state and place.mem_id == SHARED_MEM_ID)
                home = (place, method.arena_device(place.mem_id)) if is_shared else method.name
                homes[name, tensor.describe(), tensor.nbytes].setdefault(method.name, home)
    groups: dict[tuple[str, ...], dict[str, tuple[int, int]]] = defaultdict(dict)
    for (name, _, size), by_method in homes.items():
        if extra := len(set(by_method.values())) - 1:
            groups[tuple(by_method)].setdefault(name, (size, extra * size))  # a view may carry the name too
    return tuple(
        DuplicatedState(methods, tuple(found), *map(sum, zip(*found.values(), strict=True)))
        for methods, found in groups.items()
    )
