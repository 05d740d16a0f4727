"""What a verdict on this file rests on, in words."""

from __future__ import annotations

from collections.abc import Iterator

from snugfit.formats import program as p
from snugfit.ops import facts as s
from snugfit.ops.facts import CORES_TRIED_WITH, core_kind, has_dynamic_inner_size
from snugfit.target import Target
from snugfit.verifier import layout
from snugfit.verifier.comparison import Comparison
from snugfit.verifier.cortex_m.bands import has_one_sided_bands
from snugfit.verifier.examine import Examined
from snugfit.verifier.trace import Trace


def assumptions_of(new: Examined, comparison: Comparison, target: Target, *, against: bool) -> Iterator[str]:
    program = new.program
    library = "the portable or the optimized kernels" if new.kernels == "stock" else f"{new.kernels} kernels"
    yield f"it runs on {library}, and arenas start zeroed and {layout.ALIGNMENT}-byte aligned"
    if (core := core_kind(new.target.cpu)) and any(trace.sliding for trace in new.traces.values()):
        yield (
            f"results overlap operands, so the kernels are built for a {core} core such as {new.target.cpu}, "
            f"and loop as in {CORES_TRIED_WITH}"
        )
    if any(map(has_one_sided_bands, new.traces.values())):
        yield f"Cortex-M kernels take a band's height from its result, and pad below it, as in {CORES_TRIED_WITH}"
    for name, places in comparison.state.items():
        if size := sum(place.stop - place.start for place in places):
            yield f"{name}: {size:,} bytes are state (named buffers, and whatever is read before it is written)"
    if shared := new.shared_bytes:
        yield f"arena 2 ({shared:,} bytes) is shared by the methods"
    calls = [call for trace in new.traces.values() for call in trace.calls if call]
    backends = {delegate.backend for method in program.methods for delegate in method.delegates}
    for name in sorted({call.name for call in calls if call.guessed}):
        result = "its last argument" if name in backends else "a fresh out argument"
        if any(call.name == name and s.READ in call.signature.roles for call in calls):
            yield f"{name} runs on a device, so it does not write its inputs, and only writes {result}"
        else:
            yield f"{name} may read and write all its arguments, except that it only writes {result}"
    if backends:
        yield "no delegate keeps a pointer to an argument after its call"
    unfolded = [call.unfolded for call in calls if call.unfolded]
    if against and unfolded:
        yield "an XNNPACK node gives the same bits in any delegate, apart from the fusions that snugfit knows"
    if against and any(not tensor.is_static for each in unfolded for tensor in each.tensors.values()):
        yield "no size of a dynamic argument of an XNNPACK delegate exceeds its own upper bound"
    if any(isinstance(v, p.Tensor) and not v.is_static for method in program.methods for v in method.values):
        yield "nothing reads a dynamic tensor beyond its size at run time"
    for name, inputs in comparison.sizes.items():
        if inputs:
            yield f"{name}: the caller gives {inputs}"
    if comparison.by_element:
        yield "an operator run on part of a tensor gives the same elements, where it takes the same path as the whole"
    for name in sorted({name for trace in new.traces.values() for name in _dynamic_products(trace)}):
        yield f"{name} never has an inner size of 0 at run time, for which it would leave its result unwritten"
    if against and any(not m.arena_device(mem_id).is_cpu for m in program.methods for mem_id in m.mem_ids):
        yield "an operator computes the same on every device, up to rounding"
    if any(
        isinstance(v := m.values[i], p.Tensor) and not (v.allocation or v.is_constant)
        for m in program.methods
        for i in m.outputs
    ):
        yield "the caller gives each unplanned output memory that no input or other output uses"
    if not against:
        yield "one file cannot show that its tensors do not overwrite each other; compare it with --against"
        if any(pin.kind == "value" for pin in target.pins):
            yield "value: pins count in the original file, and were not checked"


def _dynamic_products(trace: Trace) -> Iterator[str]:
    """Those that are taken to write their result."""
    for call in trace.calls:
        if call and call.signature.is_product and s.WRITE in call.signature.roles:
            operands = [value for arg in call.args if isinstance(value := trace.method.values[arg], p.Tensor)]
            if has_dynamic_inner_size(operands):
                yield call.name
