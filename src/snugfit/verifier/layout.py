"""Checks that need no execution: bounds, alignment, padding and devices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from snugfit.formats import program as p
from snugfit.formats.delegates import arena_padding
from snugfit.formats.weights import Weight
from snugfit.ops import facts as s
from snugfit.verifier.findings import ARGUMENTS, Finding
from snugfit.verifier.roles import Call
from snugfit.verifier.values import Values
from snugfit.verifier.xnnpack.unfolding import understood_graph

ALIGNMENT = 16
_XNNPACK_OVERREAD = 16
# The exporter can be told to allow these, so they are faults only in a rewrite of a file that was free of them.
LOOSE_ALIGNMENT, SHORT_PADDING = "loose-alignment", "short-padding"
ADVISORY = (LOOSE_ALIGNMENT, SHORT_PADDING, ARGUMENTS)
PADDING = "padding"


def check_layout(table: Values, calls: Sequence[Call | None]) -> Iterator[Finding]:
    method = table.method
    strict = {*method.inputs, *method.outputs}
    for call in calls:
        if call and call.signature.opaque and not call.signature.rigid:
            strict.update(index for index, _ in call.uses(method.values))
    devices = {mem_id: method.arena_device(mem_id) for mem_id in method.mem_ids}
    ends: dict[int, int] = {}
    for index, tensor in table.tensors.items():
        if not tensor.allocation:
            continue
        mem_id, start, size = tensor.allocation.mem_id, tensor.allocation.offset, tensor.nbytes
        kind, device, stop = None, tensor.device, start + size
        if mem_id not in devices:
            kind, problem = "bounds", f"is in arena {mem_id}, which does not exist"
        elif stop > (room := method.arena_sizes[mem_id]):
            kind, problem = "bounds", f"takes bytes {start} to {stop} of arena {mem_id}, which has {room}"
        elif not size:
            continue
        elif device is not devices[mem_id] and device != devices[mem_id]:
            kind, problem = "device", f"is tagged {device}, but arena {mem_id} is on {devices[mem_id]}"
        elif start % tensor.dtype.itemsize:
            kind, problem = "alignment", f"is at offset {start} of arena {mem_id}, not a multiple of its element's size"
        elif start % ALIGNMENT and (index in strict or not device.is_cpu):
            kind, problem = LOOSE_ALIGNMENT, f"is at offset {start} of arena {mem_id}, not a multiple of {ALIGNMENT}"
        if kind:
            yield Finding(kind, method.name, f"value {index} ({tensor.describe()}) {problem}", None, (index,))
        if kind != "bounds" and stop > ends.get(mem_id, 0) and device.is_cpu:
            ends[mem_id] = stop
    for index, value in enumerate(method.values):
        if type(value) is p.Tensor:
            if value.storage_offset or value.dynamism == p.DYNAMIC_UNBOUND:
                message = f"value {index} is unbounded or has a storage offset"
                yield Finding("unloadable", method.name, message, None, (index,))
        elif isinstance(value, (p.TensorList, p.OptionalTensorList)) and any(item >= index for item in value.items):
            yield Finding("unloadable", method.name, f"list {index} comes before one of its members", None, (index,))
    wanted = arena_padding(method)
    for mem_id, end in ends.items():
        if (spare := method.arena_sizes[mem_id] - end) < wanted:
            message = f"arena {mem_id} has {spare} spare bytes at its end, and XNNPACK expects {wanted}"
            yield Finding(PADDING if spare < _XNNPACK_OVERREAD else SHORT_PADDING, method.name, message)


def check_devices(table: Values, calls: Sequence[Call | None]) -> Iterator[Finding]:
    method = table.method
    if all(tensor.device.is_cpu for tensor in table.tensors.values() if tensor.info):
        return
    for at, call in enumerate(calls):
        if not call:
            continue
        used = {
            index: value.device
            for index, role in call.uses(method.values)
            if isinstance(value := method.values[index], p.Tensor) and value.nbytes and role != s.SHAPE
        }
        on_host = [device.is_cpu for device in used.values()]
        if call.name in s.TRANSFERS:
            sound = not used or on_host == [call.name == s.TO_DEVICE, call.name == s.TO_HOST]
        else:
            sound = len(set(used.values())) < 2
        if not sound:
            listed = ", ".join(f"value {index} on {device}" for index, device in used.items())
            yield Finding(
                "device", method.name, f"instruction {at} ({call.name}) cannot take {listed}", at, tuple(used)
            )


def check_delegate_weights(program: p.Program, method: p.Method, weights: Mapping[str, Weight]) -> Iterator[Finding]:
    for number, delegate in enumerate(method.delegates):
        graph = understood_graph(program, delegate)
        for value in graph.values if graph else ():
            for data in (value.data, getattr(value.quantization, "scale_data", None)):
                if not data or data.key is None or program.named(data.key):
                    continue
                if data.key not in weights or weights[data.key].data.size < data.size:
                    problem = "is shorter in" if data.key in weights else "is not in"
                    yield Finding(
                        "weights", method.name, f"the weight {data.key!r} of delegate {number} {problem} the .ptd"
                    )


def check_weights(method: p.Method, weights: Mapping[str, Weight]) -> Iterator[Finding]:
    for index, value in enumerate(method.values):
        if isinstance(value, p.Tensor) and value.is_external:
            weight = weights.get(value.name or "")
            layout = weight.layout if weight else None
            if not weight:
                problem = "is not in the .ptd"
            elif weight.data.size < value.nbytes or (
                layout and (layout.dtype, layout.nbytes) != (value.dtype, value.nbytes)
            ):
                problem = f"is {value.describe()} here, but {layout.describe() if layout else 'shorter'} in the .ptd"
            else:
                continue
            yield Finding("weights", method.name, f"the external weight {value.name!r} {problem}", None, (index,))
