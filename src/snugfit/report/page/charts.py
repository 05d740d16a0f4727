"""What a chart draws: the steps of a method or a delegate, and where its tensors lie at each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from snugfit.footprint.banks import ARENA, BankUsage
from snugfit.footprint.causes import largest_workspace_first, peak_of
from snugfit.footprint.labels import delegate_label
from snugfit.footprint.timeline import Block, Timeline, live_bytes, shares_at
from snugfit.footprint.xnnpack.layout import Layout, Placed, workspace_layout
from snugfit.footprint.xnnpack.results import DelegateMemory, MethodDelegates
from snugfit.formats.program import DelegateCall, Method, Program
from snugfit.report.inside import delegate_table
from snugfit.report.layout import amount, counted
from snugfit.report.text import plain
from snugfit.target import Target

_DELEGATES_LISTED, _WORKSPACES_DRAWN = 10, 200
_WORKSPACE_ID = 0


class _Tensor(NamedTuple):
    name: str
    kind: str
    type: str
    producer: str | None
    source: str | None
    mem_id: int
    blocks: Sequence[Block]


def method_chart(timeline: Timeline, target: Target, banks: Sequence[BankUsage]) -> dict[str, Any]:
    method = timeline.method
    tensors = [
        _Tensor(t.name, t.kind, t.type, t.producer_label, t.source, t.mem_id, t.blocks) for t in timeline.tensors
    ]
    arenas = [
        _arena(method, mem_id, target, banks) | _liveness(timeline.live.get(mem_id, [0, 0]))
        for mem_id in method.mem_ids
        if method.arena_sizes[mem_id] or any(tensor.mem_id == mem_id for tensor in tensors)
    ]
    return _schedule(plain(method.name), "instruction", timeline.labels, tensors, arenas) | {
        "notUnderstood": timeline.not_understood and plain(timeline.not_understood)
    }


def _schedule(
    name: str, unit: str, steps: Sequence[str], tensors: Sequence[_Tensor], arenas: list[dict[str, Any]]
) -> dict[str, Any]:
    numbers: dict[str, int] = {}

    def word(text: str | None) -> int:
        """Types and operators repeat, so each is stored once."""
        return numbers.setdefault(text or "", len(numbers))

    shares = _shares_of_peaks(tensors, arenas)
    rows = [
        [plain(t.name), word(t.kind), word(t.type), word(t.producer), word(t.source), t.mem_id, t.blocks, shares[at]]
        for at, t in enumerate(tensors)
    ]
    schedule = {"name": name, "unit": unit, "steps": list(map(word, steps)), "tensors": rows, "arenas": arenas}
    return schedule | {"words": list(map(plain, numbers)), "cuts": []}


def _shares_of_peaks(tensors: Sequence[_Tensor], arenas: Sequence[dict[str, Any]]) -> dict[int, int]:
    """By the tensor's place in `tensors`."""
    shares: dict[int, int] = {}
    for arena in arenas:
        blocks = {at: tensor.blocks for at, tensor in enumerate(tensors) if tensor.mem_id == arena["memId"]}
        shares.update(zip(blocks, shares_at(list(blocks.values()), arena["peak"]), strict=True))
    return shares


def _liveness(live: list[int]) -> dict[str, Any]:
    return {"live": live, "peak": peak_of(live)}


def _arena(method: Method, mem_id: int, target: Target, banks: Sequence[BankUsage]) -> dict[str, Any]:
    device, bank = method.arena_device(mem_id), target.bank_with_id(mem_id)
    title = f"arena {mem_id}" + ("" if device.is_cpu else f" on {device}")
    arena = {"memId": mem_id, "noun": "arena", "size": method.arena_sizes[mem_id], "name": title, "title": title}
    slots = (slot for usage in banks if bank and usage.name == bank.name for slot in usage.slots)
    slot = next((slot for slot in slots if slot.kind == ARENA and method.name in slot.methods), None)
    if not (bank and slot and bank.device == device):
        return arena | {"bankEnd": None, "address": None, "reserved": ()}
    # The chart's offsets count from the start of this arena, which may follow those of other methods.
    return arena | {
        "name": plain(bank.name),
        "title": f"arena {mem_id} ({plain(bank.name)})",
        "bankEnd": None if bank.size is None else bank.size - slot.offset,
        "address": None if bank.address is None else f"{bank.address + slot.offset:#x}",
        "reserved": [(start - slot.offset, stop - slot.offset) for start, stop in bank.reserved],
    }


def delegate_charts(
    program: Program, method: Method, xnnpack: MethodDelegates, target: Target
) -> dict[str, Any] | None:
    """None if the method has no XNNPACK delegate that can be read."""
    if not (delegates := largest_workspace_first(xnnpack.delegates)):
        return None
    labels = [delegate_label(program, delegate) for delegate in method.delegates]
    instructions = [instruction for chain in method.chains for instruction in chain.instructions]
    calls = [
        (each, call)
        for each in delegates
        if each.peak
        and each.instruction is not None
        and isinstance(call := instructions[each.instruction], DelegateCall)
    ]
    return {
        "delegates": delegate_table(delegates, labels, _DELEGATES_LISTED),
        "workspaces": [
            _workspace(each, labels[each.delegate], workspace_layout(program, method, call, target))
            for each, call in calls[:_WORKSPACES_DRAWN]
        ],
        "undrawn": len(calls[_WORKSPACES_DRAWN:]),
    }


def _workspace(delegate: DelegateMemory, label: str, layout: Layout) -> dict[str, Any]:
    nodes, kinds = zip(*layout.steps, strict=True)
    tensors = [_workspace_tensor(placed, kinds[placed.first]) for placed in layout.placed]
    arena = {"memId": _WORKSPACE_ID, "noun": "workspace", "name": "workspace", "size": delegate.workspace}
    arena |= {"bankEnd": None, "reserved": ()}
    arena |= _liveness(live_bytes((block for tensor in tensors for block in tensor.blocks), len(nodes)))
    summary = (
        f"Delegate {delegate.delegate} ({plain(label)}) has {counted(delegate.nodes, 'node')}, "
        f"and at instruction {delegate.instruction} needs a workspace of {amount(delegate.workspace)}."
    )
    name = f"delegate {delegate.delegate}"
    return _schedule(name, "node", kinds, tensors, [arena]) | {"nodes": nodes, "summary": summary}


def _workspace_tensor(placed: Placed, made_by: str) -> _Tensor:
    blocks = [Block(placed.offset, placed.offset + placed.size, placed.first, placed.last)]
    if (tensor := placed.tensor) is None:
        return _Tensor("scratch", "scratch", "", made_by, None, _WORKSPACE_ID, blocks)
    shape = f"{tensor.datatype}{list(tensor.shape)}"
    return _Tensor(f"value {tensor.value}", "activation", shape, made_by, None, _WORKSPACE_ID, blocks)
