"""The program as ExecuTorch's emitter will write it, but without weights, and with no two slots at one address.

Lifetimes, pins and the method allocator are then read from the very instructions that will run.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from executorch.exir import schema
from executorch.exir._serialize import _PTEFile, _serialize_pte_binary
from executorch.exir.emit._emitter import _EmitterState, _ProgramState, _TopLevelEmitter
from executorch.exir.tensor import TensorSpec, make_allocation_info, make_tensor_value
from torch.export.graph_signature import ExportGraphSignature, OutputKind
from torch.utils._pytree import tree_leaves

from snugfit.errors import InputError
from snugfit.export.intake import Intake
from snugfit.export.pins import is_pinned, pin_of
from snugfit.export.slots import Draft, DraftMethod
from snugfit.formats.program import Tensor
from snugfit.formats.reader import read_program
from snugfit.ir.model import ALIGNMENT
from snugfit.sizes import align_up
from snugfit.target import Pin


class _WeightlessEmitter(_TopLevelEmitter):  # type: ignore[misc]
    def _tensor_spec_to_evalue(self, spec: Any, constant_tag: str | None = None) -> Any:
        planned = spec.mem_id is not None and spec.mem_offset is not None
        allocation = make_allocation_info(spec.mem_id, spec.mem_offset) if planned else None
        return schema.EValue(make_tensor_value(0, allocation, spec))


def draft_program(methods: Sequence[Intake], constant_methods: Mapping[str, Any] | None) -> Draft:
    data, plans, node_pins = _ProgramState(), [], []
    for method in methods:
        with _left_as_found(method):
            emitter = _emitted(method, data)
            plans.append(emitter.plan())
            node_pins.append(dict(_node_pins(method, emitter.emitter_state)))
    plans += emitter._emit_prim_getters(constant_methods or {})
    nothing = schema.SubsegmentOffsets(0, [])
    emitted = schema.Program(0, plans, data.constant_buffer, data.backend_delegate_data, [], nothing)
    program = read_program(bytes(_serialize_pte_binary(_PTEFile(emitted), extract_delegate_segments=True)))
    if data.backend_delegate_data_cache:  # a delegate may bring named data, which loading pays a little for
        program = replace(program, named_data=())

    drafts = []
    for method, written, pins in zip(methods, program.methods, node_pins, strict=False):
        by_address = dict(zip(_addresses(method), method.slots.values(), strict=True))
        tensors = ((index, value) for index, value in enumerate(written.values) if isinstance(value, Tensor))
        slots = {index: by_address[tensor.allocation.offset] for index, tensor in tensors if tensor.allocation}
        end = max((address + slot.size for address, slot in by_address.items()), default=0)
        written = replace(written, arena_sizes=(0, end), arena_devices=None)
        drafts.append(DraftMethod(written, list(method.slots.values()), slots, pins))
    return Draft(program, drafts)


def _addresses(method: Intake) -> Iterator[int]:
    address = 0
    for slot in method.slots.values():
        yield address
        address += align_up(slot.size + 1, ALIGNMENT)


@contextmanager
def _left_as_found(method: Intake) -> Iterator[None]:
    """Emitting writes debug handles, names and flags into nodes and specs, and the real run must not see them."""
    nodes = list(method.nodes())
    specs = {spec: None for node in nodes for spec in tree_leaves(node.meta.get("spec")) if type(spec) is TensorSpec}
    tables = [*(node.meta for node in nodes), *(spec.__dict__ for spec in specs | method.slots)]
    saved = [dict(table) for table in tables]
    for spec in specs:
        spec.extra_tensor_info = copy.copy(spec.extra_tensor_info)
    try:
        yield
    finally:
        for table, before in zip(tables, saved, strict=True):
            table.clear()
            table.update(before)


def _emitted(method: Intake, data: Any) -> Any:
    for spec, address in zip(method.slots, _addresses(method), strict=True):
        spec.mem_id, spec.mem_offset = 1, address
    signature = method.signature or ExportGraphSignature([], [])
    weights = {name: torch.empty(spec.shape, dtype=spec.dtype, device="meta") for spec, name in method.placeholders()}
    program = SimpleNamespace(
        graph_signature=signature, state_dict=weights, call_spec=SimpleNamespace(in_spec=None, out_spec=None)
    )
    program.constants = {}
    state = _EmitterState([], [], [], {}, emit_stacktrace=False, emit_mutable_buffer_names=True)
    emitter = _WeightlessEmitter(method.name, program, method.module, data, state)
    emitter.given_mutable_buffer_warning = True
    emitter.run()
    hidden = {at for at, output in enumerate(signature.output_specs) if output.kind == OutputKind.BUFFER_MUTATION}
    emitter.outputs = [value for at, value in enumerate(emitter.outputs) if at not in hidden]
    return emitter


def _node_pins(method: Intake, state: Any) -> Iterator[tuple[Pin, str]]:
    """Each with its node's name."""
    for node in filter(is_pinned, method.nodes()):
        specs = [spec for spec in tree_leaves(node.meta.get("spec")) if isinstance(spec, TensorSpec)]
        values = [state.spec2id_dict.get(spec, _row_of_a_loop(spec, state)) for spec in specs]
        if not values or None in values:
            raise InputError(f"the pin on node {node.name!r} names no tensor of its own; pin the node that makes it")
        yield from ((pin_of(node, value, method.name), node.name) for value in values)


def _row_of_a_loop(spec: Any, state: Any) -> int | None:
    """The emitter does not note which value it gives one."""
    if spec in state.spec2id_dict or spec.mem_offset is None:
        return None
    wanted = make_allocation_info(spec.mem_id, spec.mem_offset)
    return next(
        (at for at, value in enumerate(state.values) if getattr(value.val, "allocation_info", None) == wanted), None
    )
