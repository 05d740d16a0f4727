"""Operands that a call's signature wants aligned, since a vendor's kernel or a BLAS may depend on that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from snugfit.verifier.findings import Finding, Mismatch
from snugfit.verifier.layout import ALIGNMENT, LOOSE_ALIGNMENT
from snugfit.verifier.terms import Application
from snugfit.verifier.trace import Trace

# The position of each one's left operand. At another address these only round differently, as a piece may anyway.
_PRODUCTS = {"aten::mm.out": 0, "aten::bmm.out": 0, "aten::linear.out": 0, "aten::addmm.out": 1}


def is_product(call: Application) -> bool:
    return call.name in _PRODUCTS


def _message(call: Application, slot: int) -> str:
    return (
        f"instruction {call.instruction} ({call.name}) has value {call.operands[slot].value} at offset "
        f"{call.loose[slot]}, not a multiple of {ALIGNMENT}"
    )


def require_as_aligned(new: Application, counterparts: Sequence[Application]) -> None:
    """An operand may be loose only if it is in the original's own call."""
    for slot in new.loose:
        if not any(slot in old.loose for old in counterparts):
            raise Mismatch(LOOSE_ALIGNMENT, _message(new, slot), new.instruction, (new.operands[slot].value,))


def loose_operands(new: Trace, old: Trace | None) -> Iterator[tuple[Finding, bool]]:
    """Each, and whether it is surely the rewrite's fault. Calls that look alike are told apart by the proof."""
    loose = [call for call in new.applications if call.loose]
    if not loose:
        return
    before = old.applications if old else []
    inherited = {(call.name, slot) for call in before for slot in call.loose}
    gone = Counter(call.outline for call in before) - Counter(call.outline for call in new.applications)
    cut = list({call.outline: call for call in before if call.outline in gone and is_product(call)}.values())
    for call in loose:
        excused = not old or any(_may_be_piece(call, whole) for whole in cut)
        for slot in call.loose:
            values = (call.operands[slot].value,)
            finding = Finding(LOOSE_ALIGNMENT, new.method.name, _message(call, slot), call.instruction, values)
            yield finding, not excused and (call.name, slot) not in inherited


def _may_be_piece(call: Application, whole: Application) -> bool:
    if call.name != whole.name or call.outline == whole.outline:
        return False
    shapes, whole_shapes, left = call.outline[1], whole.outline[1], _PRODUCTS[call.name]
    if len(shapes) != len(whole_shapes) or [s[-1:] for s in shapes[left : left + 1]] != [
        s[-1:] for s in whole_shapes[left : left + 1]
    ]:
        return False
    return all(a <= b for pair in zip(shapes, whole_shapes, strict=True) for a, b in zip(*pair, strict=False))
