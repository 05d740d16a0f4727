"""Run every check on a program, alone or against its original."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from snugfit.errors import UnsupportedError
from snugfit.ops import signatures as s
from snugfit.ops.calls import resolve_calls
from snugfit.ops.in_place import kernel_library
from snugfit.ops.pins import find_pinned
from snugfit.ops.sharing import SHARED_MEM_ID, arena_size, shared_state_bytes
from snugfit.pte import program as p
from snugfit.pte.blob import Blob
from snugfit.pte.weights import Weight
from snugfit.target import Target
from snugfit.verifier import board, layout
from snugfit.verifier.elements import ElementProver
from snugfit.verifier.findings import (
    COND_OVERWRITE,
    COND_VIEW,
    DIFFERS,
    DMA_RESULT,
    DMA_SOURCE,
    STATE_INDEX,
    UNPROVEN,
    Finding,
    Mismatch,
)
from snugfit.verifier.goals import compare_interfaces, observable
from snugfit.verifier.initial_state import check_initial_state
from snugfit.verifier.loop_views import check_loop_views
from snugfit.verifier.prover import Goal, Prover
from snugfit.verifier.scratch import check_scratch
from snugfit.verifier.tensors import literal_key
from snugfit.verifier.terms import Place
from snugfit.verifier.trace import Trace
from snugfit.verifier.unmatched import check_unused_calls, may_be_cut

EXPORTER_FAULTS = (COND_OVERWRITE, COND_VIEW, STATE_INDEX, DMA_SOURCE, DMA_RESULT)


@dataclass(frozen=True)
class Verification:
    """`verdict` is sound or invalid for one file; against an original, equal, differs, unproven or invalid."""

    ok: bool
    verdict: str
    errors: tuple[Finding, ...]
    warnings: tuple[Finding, ...]
    assumptions: tuple[str, ...]
    corrected: tuple[Finding, ...] = ()  # the exporter's faults in the original, which was read as it was meant


@dataclass
class Examined:
    """What one file shows by itself."""

    program: p.Program
    kernels: str
    traces: dict[str, Trace] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def examine(program: p.Program, target: Target, original: Examined | None = None) -> Examined:
    examined = Examined(program, kernel_library(program, target.kernels))
    initial = check_initial_state(program)
    examined.findings += initial.findings
    for method in program.methods:
        before = original.traces.get(method.name) if original else None
        calls = resolve_calls(program, method, before.calls if before else ())
        try:
            trace = examined.traces[method.name] = Trace(
                program, method, calls, initial.data[method.name], examined.kernels
            )
            found = list(trace.tensors.findings.values())
        except UnsupportedError as error:
            found = [Finding("unchecked", method.name, f"not followed: {error}")]
        examined.findings += [*layout.check_layout(method, calls), *layout.check_devices(method, calls), *found]
    return examined


def is_advisory(finding: Finding) -> bool:
    return finding.kind in (*layout.ADVISORY, "unchecked")


def verify_program(
    new: Examined, old: Examined | None, target: Target, weights: Mapping[str, Weight] | None = None
) -> Verification:
    program = new.program
    tolerated = {(finding.kind, finding.method) for finding in (old or new).findings if is_advisory(finding)}
    warnings = [finding for finding in new.findings if (finding.kind, finding.method) in tolerated]
    errors = [finding for finding in new.findings if (finding.kind, finding.method) not in tolerated]
    warnings += [Finding("unchecked", None, f"not understood: {what}") for what in program.unknown]
    if weights:
        errors += [finding for method in program.methods for finding in layout.check_weights(method, weights)]
    errors += board.check_banks(program, target, weights)
    pinned = find_pinned(program, tuple(pin for pin in target.pins if pin.kind != "value"))
    errors += board.check_pins(program, pinned, target)
    by_value = find_pinned(old.program, tuple(pin for pin in target.pins if pin.kind == "value")) if old else []
    warnings += board.check_addresses(program, pinned + by_value, target)

    comparison = _Comparison(old or new, new, target)
    mismatches = list(comparison.run())
    shared_bytes = shared_state_bytes((old or new).program)
    # A rewrite keeps the original's wrong answers, but may hide the sign of them.
    for trace in (old or new).traces.values():
        found = check_loop_views(trace, shared_bytes)
        warnings += (Finding(f.kind, f.method, f"in the original, {f.message}") for f in found) if old else found
    errors += board.check_state_apart(program, comparison.state, shared_bytes, share_arenas=target.share_arenas)
    short_of_scratch, assumed = check_scratch(list(new.traces.values()), target.cpu)
    errors += short_of_scratch
    assumptions = [*_assumptions(new, comparison, target, against=old is not None), *assumed]
    if not old:
        return Verification(
            not errors, "invalid" if errors else "sound", tuple(errors), tuple(warnings), tuple(assumptions)
        )
    kinds = {finding.kind for finding in mismatches}
    invalid = "pin" in kinds or any(finding.kind != "unchecked" for finding in errors)
    verdict = DIFFERS if DIFFERS in kinds else "invalid" if invalid else UNPROVEN if kinds or errors else "equal"
    corrected = tuple(finding for finding in old.findings if finding.kind in EXPORTER_FAULTS)
    return Verification(
        verdict == "equal", verdict, (*errors, *mismatches), tuple(warnings), tuple(assumptions), corrected
    )


def _same_data(a: Blob | None, b: Blob | None) -> bool:
    return bool(a and b and a.size == b.size and all(map(bytes.__eq__, a.chunks(), b.chunks())))


class _Comparison:
    """A file is compared with itself only to find its state."""

    def __init__(self, old: Examined, new: Examined, target: Target) -> None:
        self._old, self._new, self._target = old, new, target
        self._shared_bytes = shared_state_bytes(old.program)
        self.state: dict[str, list[Place]] = {}
        self.by_element = False

    def run(self) -> Iterator[Finding]:
        old, new = self._old.program, self._new.program
        if old is not new:
            yield from self._compare_containers()
        originals = {method.name: method for method in old.methods}
        for method in (method for method in new.methods if method.name in originals):
            try:
                self._compare(originals[method.name], method)
            except Mismatch as found:
                yield Finding(found.kind, method.name, str(found), found.instruction, found.values)

    def _compare_containers(self) -> Iterator[Finding]:
        old, new = self._old.program, self._new.program
        for name in sorted({method.name for method in old.methods} ^ {method.name for method in new.methods}):
            yield Finding(DIFFERS, name, "only one of the two files has this method")
        for key, _ in old.named_data or ():
            if not _same_data(old.named(key), new.named(key)):
                yield Finding(DIFFERS, None, f"the named data {key!r} is gone or has other bytes")
        if old.unknown or new.unknown:
            yield Finding(UNPROVEN, None, f"a file has {(old.unknown + new.unknown)[0]}, whose meaning is not known")
        for finding in self._old.findings:
            if finding.kind in ("overlap", "overwrite", "unassigned", "no-memory", "state-data"):
                yield replace(finding, kind=UNPROVEN, message=f"the original has no sure meaning: {finding.message}")
        for before in old.methods if self._shared_bytes else ():
            after = next((method for method in new.methods if method.name == before.name), before)
            if arena_size(after, SHARED_MEM_ID) and not arena_size(before, SHARED_MEM_ID):
                yield from self._check_shared_state_untouched(after)
        if self._shared_bytes and not shared_state_bytes(new):
            yield Finding(DIFFERS, None, "the arena of shared state no longer has one size in all methods")

    def _check_shared_state_untouched(self, method: p.Method) -> Iterator[Finding]:
        shared = Place(SHARED_MEM_ID, 0, self._shared_bytes)
        for index, value in enumerate(method.values):
            at = value.allocation if isinstance(value, p.Tensor) else None
            if (
                isinstance(value, p.Tensor)
                and at
                and shared.overlaps(Place(at.mem_id, at.offset, at.offset + value.nbytes))
            ):
                message = f"value {index} ({value.describe()}) lies in the state that other methods share, {shared}"
                yield Finding(DIFFERS, method.name, message, None, (index,))

    def _compare(self, before: p.Method, after: p.Method) -> None:
        if before is not after:
            compare_interfaces(before, after)
            self._compare_delegates(before, after)
        old, new = self._old.traces.get(before.name), self._new.traces.get(after.name)
        if not old or not new:
            if before is after or self._is_unchanged(before, after):
                return
            raise Mismatch(UNPROVEN, "its jumps or moves cannot be followed, and it is not an exact copy")
        goals = observable(old, new, self._shared_bytes)
        prover: Prover | ElementProver = Prover(old, new)
        try:
            prover.prove(goals)
        except Mismatch as mismatch:
            # Only a program with calls of other shapes can be a cut of the original.
            if len(old.loops) > 1 or not may_be_cut(old, new):
                raise
            prover, self.by_element = ElementProver(old, new, self._shared_bytes), True
            try:
                prover.prove(goals)
            except Mismatch as by_element:
                raise (by_element if mismatch.kind == UNPROVEN else mismatch) from None
        self.state[after.name] = prover.state()
        if before is not after:
            if isinstance(prover, Prover):
                check_unused_calls(old, new, prover)
            self._check_value_pins(old, new, prover)

    def _compare_delegates(self, before: p.Method, after: p.Method) -> None:
        if len(before.delegates) != len(after.delegates):
            raise Mismatch(UNPROVEN, "it has other delegates than the original")
        for number, (a, b) in enumerate(zip(before.delegates, after.delegates, strict=True)):
            same = _same_data(self._old.program.delegate_data(a), self._new.program.delegate_data(b))
            if not same or (a.backend, a.compile_specs) != (b.backend, b.compile_specs):
                raise Mismatch(UNPROVEN, f"delegate {number} ({b.backend}) has other data than in the original")

    def _is_unchanged(self, before: p.Method, after: p.Method) -> bool:
        def keys(program: p.Program, method: p.Method) -> Iterator[object]:
            for value in method.values:
                if isinstance(value, p.Tensor) and value.data_index and not value.is_external:
                    data = program.initial_state(value) if value.allocation else program.constant(value)
                    yield replace(value, data_index=1), data.digest()
                else:
                    yield literal_key(value)

        same_values = list(keys(self._old.program, before)) == list(keys(self._new.program, after))
        return same_values and replace(before, values=()) == replace(after, values=())

    def _check_value_pins(self, old: Trace, new: Trace, prover: Prover | ElementProver) -> None:
        """`value:N` counts in the original, so look for what it holds there at the place that the pin names."""
        pins = tuple(pin for pin in self._target.pins if pin.kind == "value")
        for found in find_pinned(self._old.program, pins):
            held = old.first_content(found.value) if found.method == old.method.name else None
            if held is None:
                continue
            candidates = (c for c, place in new.contents() if board.obeys(found.pin, place, self._target))
            for content in candidates:
                with contextlib.suppress(Mismatch):
                    prover.fresh().prove([Goal(held, content, "a pinned tensor")])
                    break
            else:
                raise Mismatch("pin", f"pin {found.pin.match!r} is not met: nothing at that place holds what it held")


def _assumptions(new: Examined, comparison: _Comparison, target: Target, *, against: bool) -> Iterator[str]:
    program = new.program
    library = "the portable or the optimized kernels" if new.kernels == "stock" else f"{new.kernels} kernels"
    yield f"it runs on {library}, and arenas start zeroed and {layout.ALIGNMENT}-byte aligned"
    for name, places in comparison.state.items():
        if size := sum(place.stop - place.start for place in places):
            yield f"{name}: {size:,} bytes are state, being named or read before they are written"
    if shared := shared_state_bytes(program):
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
    if any(isinstance(v, p.Tensor) and not v.is_static for method in program.methods for v in method.values):
        yield "nothing reads a dynamic tensor beyond its size at run time"
    if comparison.by_element:
        yield "an operator run on part of a tensor gives the same elements, up to a BLAS's rounding"
    if against and any(not m.arena_device(mem_id).is_cpu for m in program.methods for mem_id in m.mem_ids):
        yield "an operator computes the same on every device, up to rounding"
    if any(
        isinstance(v := m.values[i], p.Tensor) and not (v.allocation or v.is_constant)
        for m in program.methods
        for i in m.outputs
    ):
        yield "the caller gives each unplanned output memory that no input or other output uses"
    if not against:
        yield "one file cannot show that its tensors do not overwrite each other; compare it with its original"
        if any(pin.kind == "value" for pin in target.pins):
            yield "value: pins count in the original file, and were not checked"
