"""The record of every known operator, by name."""

from snugfit.ops.families import (
    cortex_m,
    creation,
    indexing,
    machinery,
    moves,
    norms,
    pointwise,
    products,
    quantized,
    reductions,
    windows,
)
from snugfit.ops.record import Operator
from snugfit.ops.xnnpack import records as units

FAMILIES = (cortex_m, creation, indexing, machinery, moves, norms, pointwise, products, quantized, reductions, windows)


def full_names(names: str) -> list[str]:
    """A family lists operators that are alike under one key. The first may give their namespace, if it is not aten."""
    namespace, _, names = names.rpartition("::")
    return [f"{namespace or 'aten'}::{name}" for name in names.split()]


OPERATORS: dict[str, Operator] = {
    name: record for family in FAMILIES for names, record in family.RECORDS.items() for name in full_names(names)
}
UNKNOWN = Operator("input: modified", ordered=True, opaque=True, on_any_device=False)


def record_of(name: str) -> Operator:
    """An unknown operator has no rules."""
    return OPERATORS.get(name) or units.RECORDS.get(name, UNKNOWN)
