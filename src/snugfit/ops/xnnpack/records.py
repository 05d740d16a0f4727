"""The record of each kind of unit. These operators exist only in a graph: a file holds them as delegates."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

from snugfit.formats.program import Tensor
from snugfit.formats.xnnpack import kinds
from snugfit.ops.cut_rule import NamedCut
from snugfit.ops.facts import Signature
from snugfit.ops.record import CopyRule, CutRule, Operator
from snugfit.ops.xnnpack import copies
from snugfit.ops.xnnpack.cuts import INPUTS, cut_unit
from snugfit.ops.xnnpack.unit import Unit
from snugfit.ops.xnnpack_facts import may_run_in_place

NAMESPACE = "xnnpack::"
SEVERAL = f"{NAMESPACE}Subgraph"  # a unit with several results, or more inputs than any one node has


def _cut(axis: int, unit: Unit, input: Tensor, second: Tensor | None, third: Tensor | None) -> NamedCut | None:
    return cut_unit(axis, unit, [tensor for tensor in (input, second, third) if tensor])


def _record(kind: str) -> Operator:
    if kind in kinds.CONCATENATIONS:
        return Operator(
            "tensors: tensors, unit: unit -> out",
            on_any_device=False,
            copy=CopyRule(copies.joined, whole="result", parts="tensors"),
            cut=CutRule(lambda axis, unit, tensors: cut_unit(axis, unit, tensors)),
        )
    return Operator(
        "input, second: tensor?, third: tensor?, unit: unit -> out",
        on_any_device=False,
        copy=CopyRule(copies.PARTS[kind]) if kind in copies.PARTS else None,
        cut=CutRule(_cut),
    )


RECORDS = {NAMESPACE + kind: _record(kind) for kind in kinds.FIELDS}
RECORDS[SEVERAL] = Operator("tensors: tensors, unit: unit -> out: tensors", on_any_device=False)


def name_of(unit: Unit) -> str:
    has_room = len(unit.inputs) <= len(INPUTS) or unit.main.kind in kinds.CONCATENATIONS
    return NAMESPACE + unit.main.kind if has_room and len(unit.outputs) == 1 else SEVERAL


def takes_a_list(name: str) -> bool:
    return RECORDS[name].arguments.inputs[0] == "tensors"


def signature_for(unit: Unit, *, is_dynamic: bool) -> Signature:
    name, graph = name_of(unit), unit.graph
    broadcasts = any(node.kind in kinds.BINARY for node in graph.nodes)
    # At run time a dynamic operand may shrink to one row, and be broadcast against a constant.
    may_be_broadcast = is_dynamic and broadcasts and any(v.data and math.prod(v.dims) > 1 for v in graph.values)
    places = () if takes_a_list(name) or may_be_broadcast else range(len(unit.inputs))
    in_place = tuple(at for at in places if may_run_in_place(graph, unit.inputs[at], unit.outputs[0]))
    return _signature(name, in_place, broadcasts)


@cache
def _signature(name: str, in_place: tuple[int, ...], broadcasts: bool) -> Signature:
    return replace(RECORDS[name].signature, in_place=in_place, broadcasts=broadcasts)
