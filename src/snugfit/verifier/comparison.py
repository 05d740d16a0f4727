"""Compare a program with its original, method by method."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from snugfit.formats import program as p
from snugfit.formats.blob import Blob
from snugfit.formats.methods import SHARED_MEM_ID, arena_size
from snugfit.verifier.dynamic.cases import can_follow, has_dynamic_tensors
from snugfit.verifier.dynamic.inputs import narrowed
from snugfit.verifier.dynamic.proof import SizedProver
from snugfit.verifier.dynamic.reading import NotFollowed
from snugfit.verifier.elements import ElementProver
from snugfit.verifier.examine import Examined
from snugfit.verifier.findings import DIFFERS, UNPROVEN, Finding, Mismatch
from snugfit.verifier.goals import compare_interfaces, observable, reachable_state
from snugfit.verifier.moved import Moved
from snugfit.verifier.paths import WrongPath
from snugfit.verifier.pieces import prove_pieces
from snugfit.verifier.prover import Prover
from snugfit.verifier.roles import opaque_delegates
from snugfit.verifier.terms import Place
from snugfit.verifier.trace import Trace
from snugfit.verifier.unmatched import check_unused_calls, may_be_cut
from snugfit.verifier.values import literal_key
from snugfit.verifier.xnnpack.encoding import would_load


def _same_data(a: Blob | None, b: Blob | None) -> bool:
    return bool(a and b and a.size == b.size and all(map(bytes.__eq__, a.chunks(), b.chunks())))


def _outlines(trace: Trace) -> Counter[object]:
    return Counter(call.outline for call in trace.applications)


class Proof(NamedTuple):
    """A method that was proved equal to its original."""

    old: Trace
    new: Trace
    prover: Prover | ElementProver | SizedProver


class Comparison:
    """A file is compared with itself only to find its state."""

    def __init__(self, old: Examined, new: Examined) -> None:
        self._old, self._new = old, new
        self._shared_bytes = old.shared_bytes
        self._trains = any(method.name.startswith("__et_training") for method in old.program.methods)
        self.state: dict[str, list[Place]] = {}
        self.moved: dict[str, list[Moved]] = {}  # by method
        self.proofs: list[Proof] = []
        self.by_element = False
        self.rounding: set[str] = set()  # cut operators whose bits may differ
        self.sizes: dict[str, str] = {}  # by method, the inputs that a proof in symbols was about
        self.narrowed: list[str] = []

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
        rewritten = {method.name: method for method in reversed(new.methods)}
        for before in old.methods if self._shared_bytes else ():
            after = rewritten.get(before.name, before)
            if arena_size(after, SHARED_MEM_ID) and not arena_size(before, SHARED_MEM_ID):
                yield from self._check_shared_state_untouched(after)
        if self._shared_bytes and not self._new.shared_bytes:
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
        old, new = self._old.traces.get(before.name), self._new.traces.get(after.name)
        if before is not after:
            compare_interfaces(before, after)
            self._compare_delegates(before, after, old, new)
        if not old or not new:
            if before is after or self._is_unchanged(before, after):
                return
            raise Mismatch(UNPROVEN, "its jumps or moves cannot be followed, and it is not an exact copy")
        prover: Prover | ElementProver | SizedProver
        if lowered := narrowed(before, after):
            prover = self._prove_at_every_size(old, new, None)
        else:
            try:
                prover = self._prove_at_the_bounds(old, new)
            except Mismatch as mismatch:
                if not (has_dynamic_tensors(old) and can_follow(old) and can_follow(new)):
                    raise
                prover = self._prove_at_every_size(old, new, mismatch)
        self.narrowed += lowered
        self.state[after.name] = prover.state()
        self.moved[after.name] = prover.moved()
        if before is not after:
            self.proofs.append(Proof(old, new, prover))

    def _prove_at_the_bounds(self, old: Trace, new: Trace) -> Prover | ElementProver:
        """Each call on a dynamic tensor must be just the original's."""
        goals = observable(old, new, self._shared_bytes, trains=self._trains)
        prover = Prover(old, new)
        try:
            prover.prove(goals)
        except Mismatch as mismatch:
            # Only a program with calls of other shapes can be a cut of the original.
            if len(old.loops) > 1 or not may_be_cut(old, new):
                raise
            try:
                of_pieces, rounding = prove_pieces(old, new, goals)
            except WrongPath:
                raise
            except Mismatch as by_element:
                raise (by_element if mismatch.kind == UNPROVEN else mismatch) from None
            self.by_element = True
            self.rounding |= rounding
            return of_pieces
        if old.method is not new.method:
            check_unused_calls(old, new, prover)
        return prover

    def _prove_at_every_size(self, old: Trace, new: Trace, earlier: Mismatch | None) -> SizedProver:
        """What the proof at the bounds found says more, if the two make the same calls."""
        if not (can_follow(old) and can_follow(new)):
            raise Mismatch(UNPROVEN, "a bound was lowered, and sizes are not followed through branches and loops")
        try:
            prover = SizedProver(old, new, reachable_state(old, new, self._shared_bytes, trains=self._trains))
        except NotFollowed as error:
            raise earlier or Mismatch(UNPROVEN, f"a bound was lowered, and sizes are not followed in {error}") from None
        except Mismatch:
            if earlier and _outlines(old) == _outlines(new):
                raise earlier from None
            raise
        self.by_element |= prover.has_pieces
        self.rounding |= prover.rounding
        self.sizes[new.method.name] = prover.inputs
        return prover

    def _compare_delegates(self, before: p.Method, after: p.Method, old: Trace | None, new: Trace | None) -> None:
        """Those whose nodes the proof does not follow must be the original's."""
        olds, news = list(range(len(before.delegates))), list(range(len(after.delegates)))
        uncalled: set[int] = set()
        if old and new:
            uncalled = set(news) - {call.delegate for call in new.calls if call}
            olds = opaque_delegates(self._old.program, before, old.calls)
            news = opaque_delegates(self._new.program, after, new.calls)
        if len(olds) != len(news):
            raise Mismatch(UNPROVEN, "it has other delegates than the original, whose nodes cannot be followed")
        candidates = {number: [before.delegates[other]] for number, other in zip(news, olds, strict=True)}
        for number, delegate in enumerate(after.delegates):
            # One that is never called is loaded all the same.
            if (
                number not in candidates
                and number not in uncalled
                and would_load(self._new.program.delegate_data(delegate))
            ):
                continue
            if not any(self._is_same(other, delegate) for other in candidates.get(number, before.delegates)):
                raise Mismatch(UNPROVEN, f"delegate {number} ({delegate.backend}) has other data than in the original")

    def _is_same(self, old: p.Delegate, new: p.Delegate) -> bool:
        if (old.backend, old.compile_specs) != (new.backend, new.compile_specs):
            return False
        return _same_data(self._old.program.delegate_data(old), self._new.program.delegate_data(new))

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
