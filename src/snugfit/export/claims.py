"""What state could count on, in the same arenas, had the stock planner placed the draft."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from snugfit.export.slots import Draft, DraftMethod, Slot
from snugfit.formats.program import Tensor
from snugfit.ir.model import View
from snugfit.placement.claims import Claim, Extent, State, Usage, find_claims
from snugfit.target import Target


def stock_claims(draft: Draft, views: Mapping[Slot, View], target: Target) -> list[Claim]:
    if len(draft.methods) < 2:
        return []
    claims = find_claims([_usage(method, views) for method in draft.methods], join_unnamed=False)
    if not target.share_arenas:
        return claims
    for claim in (claim for claim in claims if len(claim.states) > 1):
        methods = " and ".join(state.method for state in claim.states)
        warnings.warn(
            f"{methods} each get their own {claim.name!r}, which the stock planner would put at one offset; "
            "to share it, pass share_mutable_buffers=True",
            stacklevel=1,
        )
    return []


def _extent(slot: Slot) -> Extent | None:
    if slot.hint is None or slot.shared_as or not slot.size or not slot.device.is_cpu:
        return None
    return Extent(slot.preset or 1, slot.hint, slot.hint + slot.size)


def _usage(draft: DraftMethod, views: Mapping[Slot, View]) -> Usage:
    method = draft.method
    names = {
        slot: value.name
        for i, slot in draft.slot_of.items()
        if isinstance(value := method.values[i], Tensor) and value.name
    }
    extents = {slot: extent for slot in draft.slots if not slot.inside and (extent := _extent(slot))}
    states = [
        State(method.name, views[slot].storage, at, [(names.get(slot), at)])
        for slot, at in extents.items()
        if slot.is_state
    ]
    return Usage(method.name, states, list(extents.values()))
