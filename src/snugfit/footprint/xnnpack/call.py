"""What one call of one graph needs. Answers are kept for as long as the graph, since planning asks very often."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from snugfit.footprint.malloc import block_bytes
from snugfit.footprint.xnnpack.buffers import Call, buffers_of
from snugfit.footprint.xnnpack.loading import load
from snugfit.footprint.xnnpack.machines import MACHINES
from snugfit.footprint.xnnpack.results import WorkspacePeak
from snugfit.footprint.xnnpack.workspace import plan_workspace
from snugfit.formats.xnnpack import graph as x
from snugfit.formats.xnnpack.shapes import shapes_of
from snugfit.target import Xnnpack


@dataclass(frozen=True)
class CallNeeds:
    workspace: int
    indirection: int  # that stays after the call
    peak: WorkspacePeak | None


_NEEDS: WeakKeyDictionary[x.Graph, dict[object, CallNeeds]] = WeakKeyDictionary()


def call_needs(graph: x.Graph, inputs: Mapping[int, x.Shape], build: Xnnpack, pointer_bits: int = 64) -> CallNeeds:
    """`inputs` has the shapes by position. Raise UnsupportedError if they do not suit the graph, or it is not known."""
    known, key = _NEEDS.setdefault(graph, {}), (tuple(inputs.items()), build.arch, build.threads, pointer_bits)
    if (needs := known.get(key)) is None:
        call = call_of(graph, inputs, build, pointer_bits)
        buffers = [buffers_of(operator, call) for operator in call.runtime.operators]
        workspace, peak = plan_workspace(call, [each.scratch for each in buffers])
        needs = known[key] = CallNeeds(workspace, sum(block_bytes(each.kept) for each in buffers), peak)
    return needs


def call_of(graph: x.Graph, inputs: Mapping[int, x.Shape], build: Xnnpack, pointer_bits: int) -> Call:
    shapes, runtime = shapes_of(graph, inputs), load(graph, build.arch).runtime
    return Call(graph, runtime, shapes, MACHINES[build.arch], build.threads, pointer_bits // 8)
