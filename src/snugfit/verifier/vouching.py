"""Show that each call runs if the original does, whether or not an output needs it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from snugfit.verifier.alignment import is_product, require_as_aligned
from snugfit.verifier.arrays import Array
from snugfit.verifier.findings import ARGUMENTS, UNPROVEN, Mismatch
from snugfit.verifier.terms import Application
from snugfit.verifier.trace import Trace

_LOOK_UPS = ("aten::embedding.out", "aten::index.Tensor_out", "aten::index_select.out")
_DIVISIONS = ("aten::div.", "aten::floor_divide.", "aten::fmod.", "aten::remainder.")


class Evidence(NamedTuple):
    """What is known of one call. A piece has the `recipe` of its whole; only the same call has its `identity`."""

    call: Application
    recipe: Hashable
    identity: int | None = None  # of a call that may have a loose operand
    elements: Array | None = None  # of a call that its data can make fail


def fails_on_some_data(call: Application) -> bool:
    """An index may be out of range, and an integer divisor zero."""
    types = [operand.tensor.dtype.name for operand in call.operands if operand.tensor]
    is_integral = not all(name.startswith(("float", "bfloat")) for name in types)
    return call.name in _LOOK_UPS or (call.name.startswith(_DIVISIONS) and is_integral)


def unmatched(call: Application) -> Mismatch:
    message = (
        f"instruction {call.instruction} ({call.name}) has other arguments than any call of the original; "
        "no output depends on it, but it may fail"
    )
    return Mismatch(UNPROVEN, message, call.instruction, tuple(operand.value for operand in call.operands))


def require_no_new_refusals(old: Trace, new: Trace) -> None:
    """One doubtful copy in the original excuses no other. If it has none, the finding itself is the error."""
    doubtful = {call.form for call in old.applications if call.is_refused}
    for call in new.applications if doubtful else ():
        if call.is_refused and call.form not in doubtful:
            message = f"instruction {call.instruction} ({call.name}) would be refused, and is not the original's"
            raise Mismatch(ARGUMENTS, message, call.instruction, tuple(operand.value for operand in call.operands))


def require_vouched(old: list[Evidence], new: list[Evidence]) -> None:
    """For a cut program: each call is one of the original's, or a piece of one."""
    by_recipe = defaultdict(list)
    for evidence in old:
        by_recipe[evidence.recipe].append(evidence)
    computed: dict[Hashable, Array] = {}
    for call, recipe, identity, elements in new:
        if not (originals := by_recipe.get(recipe)):
            raise unmatched(call)
        if elements is not None and elements.size:
            if recipe not in computed:
                parts = [other.elements for other in originals if other.elements is not None]
                computed[recipe] = np.sort(np.concatenate([np.zeros(1, np.uint64), *parts]))
            known = computed[recipe]
            if (known[np.searchsorted(known, elements, side="right") - 1] != elements).any():
                raise unmatched(call)
        if call.loose:
            same = [other.call for other in originals if other.identity == identity]
            if same or not is_product(call):
                require_as_aligned(call, same or [other.call for other in originals])
