"""Plain questions about a method, which the file answers by itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from snugfit.formats import program as p

ORDINARY_MEM_ID = 1  # where the exporter puts tensors unless told otherwise
SHARED_MEM_ID = 2  # where the exporter puts state that methods share
_LISTS = (p.IntList, p.TensorList, p.OptionalTensorList)


def flat_instructions(method: p.Method) -> list[p.Instruction]:
    """All chains as one, in the order they run."""
    flat: list[p.Instruction] = []
    for chain in method.chains:
        base = len(flat)
        flat += (
            p.JumpFalse(i.condition, i.destination + base) if base and isinstance(i, p.JumpFalse) else i
            for i in chain.instructions
        )
    return flat


def members(values: Sequence[p.Value], index: int) -> tuple[int, ...]:
    """The value itself, or what it lists."""
    value = values[index]
    return tuple([item for item in value.items if item >= 0]) if isinstance(value, _LISTS) else (index,)


def arena_size(method: p.Method, mem_id: int) -> int:
    return method.arena_sizes[mem_id] if mem_id in method.mem_ids else 0


def plain_value(values: Sequence[p.Value], index: int) -> Any:
    """As operators' rules take an argument: a tensor's description, a number, a tuple of integers or None."""
    value = values[index]
    if isinstance(value, p.IntList):
        return tuple(plain_value(values, item) for item in value.items)
    return value if isinstance(value, p.Tensor) else getattr(value, "value", None)
