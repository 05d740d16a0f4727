"""Check a proposed shortening of a whole program, and put the guards on it that the proof relies on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from snugfit.formats import program as p
from snugfit.formats.blob import Blob, Span
from snugfit.formats.methods import SHARED_MEM_ID, flat_instructions
from snugfit.formats.xnnpack import graph as x
from snugfit.verifier.context.guards import furthest, guarded
from snugfit.verifier.context.method import MethodProof
from snugfit.verifier.context.positions import Position, Sum
from snugfit.verifier.context.steps import Refused, Steps
from snugfit.verifier.initial_state import check_initial_state
from snugfit.verifier.shared_state import shared_state_bytes

_SIZE_OPTIONS = {"StaticReshape": "shape", "StaticSlice": "sizes"}  # the steps' arguments hold them


@dataclass(frozen=True)
class Shortening:
    program: p.Program  # with its guards
    reaches: dict[str, dict[Position, Sum]]  # by method: what its guards keep below the new length
    rounding: frozenset[str]  # operators that now run over fewer entries


def prove_shortening(old: Sequence[Steps], proposal: p.Program, tokens: int, *, with_data: bool = True) -> Shortening:
    """Raise Refused unless `proposal`, once guarded, computes what the original does on positions below `tokens`.

    Without `with_data`, its constants and initial state are not looked at, and nothing is proved.
    """
    original = old[0].program
    if tokens < 2 or len(old) != len(proposal.methods):
        raise Refused("the programs have different methods, or the context is below 2")
    methods, reaches, proofs = [], {}, []
    for before, method in zip(old, proposal.methods, strict=True):
        try:
            after = Steps(proposal, method)
            proof = MethodProof(before, after, tokens)
            proof.run()
            _require_same_frame(before, after)
            reaches[method.name] = furthest(proof.reaches)
        except Refused as refusal:
            raise Refused(f"in {method.name}, {refusal}") from None
        proofs.append(proof)
        methods.append(guarded(method, before, reaches[method.name], tokens))
    _require_state_agrees(old, proofs, is_shared=bool(shared_state_bytes(original)))
    if with_data:
        _require_prefixes(original, proposal)
    rounding = frozenset(name for proof in proofs for name in proof.rounding)
    return Shortening(replace(proposal, methods=tuple(methods)), reaches, rounding)


def _require_same_frame(old: Steps, new: Steps) -> None:
    """All that the steps leave out."""
    before, after = old.method, new.method
    rest = replace(after, values=before.values, chains=before.chains, delegates=before.delegates)
    kept = zip(before.values, after.values, strict=False)
    is_same = rest == before and all(isinstance(a, p.Tensor) or a is b or a == b for a, b in kept)
    if not is_same or before.instruction_count != after.instruction_count or len(before.chains) != len(after.chains):
        raise Refused("it differs in more than the length of the context")
    for at, (one, other) in enumerate(zip(flat_instructions(before), flat_instructions(after), strict=True)):
        if isinstance(one, p.KernelCall) and isinstance(other, p.KernelCall):
            is_same = one.operator == other.operator and len(one.args) == len(other.args)
            is_same = is_same and all(a == b for a, b in zip(one.args, other.args, strict=True) if a in old.tensors)
        elif isinstance(one, p.DelegateCall) and isinstance(other, p.DelegateCall):
            first, second = before.delegates[one.delegate], after.delegates[other.delegate]
            is_same = (one.args, first.backend, first.compile_specs) == (
                other.args,
                second.backend,
                second.compile_specs,
            )
            if is_same and not _same_bytes(old.program.delegate_data(first), new.program.delegate_data(second)):
                is_same = at in old.graphs and at in new.graphs and _bare(old.graphs[at][0]) == _bare(new.graphs[at][0])
        else:
            is_same = one == other
        if not is_same:
            raise Refused(f"instruction {at} differs in more than the length of the context")


def _bare(graph: x.Graph) -> Any:
    """Without the sizes that the steps have checked, or that each call works out anew."""
    nodes = [
        node.with_options(**{_SIZE_OPTIONS[node.kind]: ()}) if _is_spelt_out(graph, node) else node
        for node in graph.nodes
    ]
    return nodes, [_plain(value if value.data else replace(value, dims=())) for value in graph.values]


def _is_spelt_out(graph: x.Graph, node: x.Node) -> bool:
    return node.kind in _SIZE_OPTIONS and not node.limits and graph.values[node.inputs[0]].datatype in ("fp32", "fp16")


def _plain(item: Any) -> Any:
    if isinstance(item, Blob):
        return item.digest()
    return (type(item), [_plain(getattr(item, field.name)) for field in fields(item)]) if is_dataclass(item) else item


def _same_bytes(one: Span, other: Span) -> bool:
    if one.size != other.size:
        return False
    is_one = one.source is other.source and one.start == other.start
    return is_one or all(a == b for a, b in zip(one.chunks(), other.chunks(), strict=True))


def _require_state_agrees(methods: Sequence[Steps], proofs: Sequence[MethodProof], *, is_shared: bool) -> None:
    """Bytes that outlast a call must be shortened alike by every tensor that names them."""

    def layout(at: int, value: int) -> object:
        tensor, axes = methods[at].tensors[value], proofs[at].shortened.get(value, ())
        return [(tensor.allocation, tensor.nbytes, math.prod(tensor.sizes[:axis]), tensor.sizes[axis]) for axis in axes]

    placed = [
        [(v, a.mem_id, a.offset, a.offset + t.nbytes) for v, t in steps.tensors.items() if (a := t.allocation)]
        for steps in methods
    ]
    for at, steps in enumerate(methods):
        for state in steps.state:
            (_, arena), start, stop = steps.place(state)
            own = layout(at, state)
            for other in range(len(methods)) if is_shared and arena == SHARED_MEM_ID else (at,):
                overlapping = (
                    v for v, mem_id, low, high in placed[other] if mem_id == arena and low < stop and start < high
                )
                if any(layout(other, value) != own for value in overlapping):
                    name = methods[other].method.name
                    raise Refused(f"{name} uses the bytes of a cache in a way that cannot be followed")


def _require_prefixes(old: p.Program, new: p.Program) -> None:
    for key in dict((*(old.named_data or ()), *(new.named_data or ()))):
        one, other = old.named(key), new.named(key)
        if not (one and other and _same_bytes(one, other)):
            raise Refused(f"the named data {key!r} differs")
    states = check_initial_state(old).data, check_initial_state(new).data
    for before, after in zip(old.methods, new.methods, strict=True):
        for value, (long, short) in enumerate(zip(before.values, after.values, strict=False)):
            if not (isinstance(long, p.Tensor) and isinstance(short, p.Tensor) and long.data_index) or long.is_external:
                continue
            if long.allocation:
                one, other = (each[before.name].get(value) for each in states)
            else:
                one, other = old.constant(long), new.constant(short)
            if not (one and other and _same_bytes(prefix(one, long, short.sizes), other)):
                raise Refused(f"in {before.name}, the data of value {value} is not the start of the original's")


def prefix(data: Span, tensor: p.Tensor, sizes: tuple[int, ...]) -> Span:
    if sizes == tensor.sizes:
        return data
    elements = np.frombuffer(data.view(), np.uint8).reshape(*tensor.sizes, tensor.dtype.itemsize)
    return Span.of(elements[tuple(map(slice, sizes))].tobytes())
