"""Calls that only copy whole runs of bytes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from snugfit.ops.facts import is_contiguous
from snugfit.ops.records import record_of


class Copy(NamedTuple):
    """Each tensor of argument `parts` equals the bytes of argument `whole` from its offset on."""

    whole: int
    parts: int
    offsets: tuple[int, ...]


def may_copy(name: str) -> bool:
    return record_of(name).copy is not None


def as_copy(name: str, args: Sequence[Any]) -> Copy | None:
    """`args` are descriptions of static tensors, and literals."""
    record = record_of(name)
    rule, arguments = record.copy, record.arguments
    if not rule or not record.accepts(args) or (offsets := arguments.call(rule.offsets, args)) is None:
        return None
    copy = Copy(arguments.positions[rule.whole], arguments.positions[rule.parts], offsets)
    whole, parts = args[copy.whole], args[copy.parts]
    for part, offset in zip(parts if isinstance(parts, tuple) else (parts,), offsets, strict=True):
        if part.dtype != whole.dtype or offset + part.nbytes > whole.nbytes:
            return None
        if not (rule.any_dim_order or (is_contiguous(part) and is_contiguous(whole))):
            return None
    return copy
