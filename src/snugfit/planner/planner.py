"""From a program to a smaller one whose bytes have been proved."""

from __future__ import annotations

import mmap
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from snugfit.audit.verify import Verification, verify_program
from snugfit.errors import InputError, ProofError, UnsupportedError
from snugfit.footprint.banks import bank_usage
from snugfit.footprint.weights import Weights
from snugfit.formats.blob import Blob, Span
from snugfit.formats.delegates import has_misplaced_delegate
from snugfit.formats.program import Program
from snugfit.formats.reader import read_program
from snugfit.formats.writer import require_understood
from snugfit.ops.linked import has_device_kernels, new_element_types
from snugfit.ops.pins import find_pinned
from snugfit.planner import explain
from snugfit.planner.candidate import Candidate, as_it_was
from snugfit.planner.cut_search import Outcome, cut_to_fit
from snugfit.planner.delegates import has_xnnpack
from snugfit.planner.options import Options
from snugfit.planner.refusal import refusal
from snugfit.planner.repair import repair
from snugfit.planner.result import BankFill, PlanResult
from snugfit.planner.search import Search
from snugfit.planner.stages import Recipe
from snugfit.progress import Progress
from snugfit.target import Target
from snugfit.verifier.examine import examine, is_advisory
from snugfit.verifier.findings import COND_VIEW, EXPORTER_FAULTS, Finding
from snugfit.verifier.layout import PADDING

_IN_MEMORY_BYTES = 16 << 20


class Planner:
    """`scratch` is a folder with room for the new file."""

    def __init__(
        self, original: Program, file_bytes: int, options: Options, weights: Weights, scratch: Path | None
    ) -> None:
        self._started = time.monotonic()
        require_understood(original)
        if not options.offsets_only and any(map(has_misplaced_delegate, original.methods)):
            options = replace(options, moves_delegates=True)
        self._original, self._file_bytes, self._options, self._weights = original, file_bytes, options, weights
        self._scratch = scratch
        self._warnings: list[str] = []
        options.progress(Progress("checking the original", 0))
        # A plan for other kernels may overlap operands where these cannot; planning anew pulls them apart.
        self._examined = examine(original, replace(options.target, kernels="portable"))
        self._faults = self._repairable([finding for finding in self._examined.findings if not is_advisory(finding)])
        self._repaired = repair(original, self._faults)
        program = self._repaired.program
        self._search = Search(program, find_pinned(program, options.target.pins), options, weights, file_bytes)

    def _repairable(self, findings: list[Finding]) -> list[Finding]:
        for finding in findings:
            if finding.kind not in (*EXPORTER_FAULTS, PADDING):
                raise ProofError(f"the program is faulty in a way that snugfit does not repair: {finding}")
            if finding.kind == COND_VIEW and self._options.offsets_only:
                raise ProofError(f"the program needs a repair that offsets alone cannot make: {finding}")
        return findings

    def run(self) -> PlanResult:
        search, failure = self._search, None
        plain, untouched = self._without_cuts()
        outcome = cut_to_fit(search, plain)
        if outcome.best is not untouched:
            outcome = replace(outcome, best=self._in_the_time_left(outcome.best))
        if not search.fits(outcome.best):
            raise refusal(search, outcome)
        for candidate in self._ever_more_cautious(outcome.best, plain, untouched):
            self._require_linked(candidate.program)
            search.report("writing and proving", 0.85, candidate)
            file = self._written(candidate.file)
            verification = self._proof(file)
            if verification and verification.ok:
                return self._result(replace(outcome, best=candidate), file, verification)
            reason = str(verification.errors[0]) if verification else "the proof ran out of memory"
            failure = failure or reason
            self._warnings.append(f"a smaller plan was dropped because it could not be proved: {reason}")
        raise ProofError(f"no plan could be proved, so nothing was written: {failure}")

    @property
    def _may_stay_as_it_is(self) -> bool:
        options, target = self._options, self._options.target
        return not (self._faults or options.keep_inputs or options.moves_kernels or target.banks or target.share_arenas)

    def _without_cuts(self) -> tuple[Candidate, Candidate]:
        """The best such plan, and the program as it is. They are one if planning would only do harm."""
        search, target = self._search, self._options.target
        search.report("planning", 0.1)
        plain = self._within_file_cap(search.refined(search.uncut()))
        if self._options.moves_kernels and (left := plain.draft.left_alone):
            raise UnsupportedError("; ".join(f"{name} cannot be moved, because {why}" for name, why in left.items()))
        untouched = as_it_was(search.program, plain.draft, search.first, target, self._weights)
        does_harm = self._may_stay_as_it_is and (search.grew(plain) or plain.ram.total > untouched.ram.total)
        if does_harm and all(map(is_advisory, examine(search.program, target).findings)):
            return untouched, untouched
        return plain, untouched

    def _within_file_cap(self, candidate: Candidate) -> Candidate:
        """Folding estimates the growth; padding and tables can tip a small file over."""
        search = self._search
        for stricter in ({"file_growth": 0}, {"skip": candidate.recipe.skip | {"fold"}}):
            if candidate.draft.folding.folded and candidate.file.size > search.largest_file():
                candidate = search.build(replace(candidate.recipe, **stricter))
        if search.opening.opens and candidate.file.size > search.largest_file():
            candidate = search.build(_with_delegates_as_they_were(candidate.recipe))
        return candidate

    def _in_the_time_left(self, best: Candidate) -> Candidate:
        remaining = (self._options.time_limit or 0) - (time.monotonic() - self._started)
        if remaining <= 0:
            return best
        self._search.report("searching for tighter offsets", best=best)
        return self._search.polished(best, remaining / 2)

    def _ever_more_cautious(self, best: Candidate, plain: Candidate, untouched: Candidate) -> Iterator[Candidate]:
        search = self._search
        yield best
        if best.recipe.cuts is not None and search.fits(plain):
            yield plain
        if search.opening.opens:
            closed = [search.first] if plain.recipe.opens else []
            yield from filter(search.fits, map(search.build, (*closed, _with_delegates_as_they_were(search.first))))
        if not self._options.moves_kernels:
            cautious = search.build(replace(search.first, offsets_only=True))
            if search.fits(cautious) and not (self._may_stay_as_it_is and search.grew(cautious)):
                yield cautious
        if self._may_stay_as_it_is and search.fits(untouched):
            yield untouched

    def _require_linked(self, program: Program) -> None:
        if self._options.new_operators:
            return
        if added := [*_new_operators(self._original, program), *new_element_types(self._original, program)]:
            raise UnsupportedError(f"this plan needs operators that the original does not use: {', '.join(added)}")

    def _proof(self, file: Span) -> Verification | None:
        """None if memory ran out. A plan without cuts needs far less to prove."""
        try:
            new = examine(read_program(file), self._options.target, self._examined)
            return verify_program(new, self._examined, self._options.target, self._weights)
        except MemoryError:
            return None

    def _written(self, file: Blob) -> Span:
        if file.size <= _IN_MEMORY_BYTES:
            return Span.of(file.read())
        try:
            with tempfile.TemporaryFile(dir=self._scratch) as scratch:
                scratch.writelines(file.chunks())
                scratch.flush()
                return Span.of(mmap.mmap(scratch.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise InputError(f"cannot write in {self._scratch or tempfile.gettempdir()}: {error.strerror}") from error

    def _result(self, outcome: Outcome, file: Span, verification: Verification) -> PlanResult:
        candidate, target, program = outcome.best, self._options.target, outcome.best.program
        before = explain.sizes(self._original, target, self._file_bytes)
        after = explain.sizes(program, target, file.size)
        on_device = has_device_kernels(program)
        if on_device:
            self._warnings.append("kernels outside delegates are on a device, so this runs only on snugfit's executor")
        regions = tuple(explain.regions(self._original, self._repaired, candidate))
        return PlanResult(
            before=before,
            after=after,
            arena_bound=min(candidate.placement.bound, after.arenas),
            arenas=tuple(explain.arena_changes(self._original, program, target)),
            banks=tuple(
                BankFill(usage.name, usage.required, usage.available, candidate.placement.traffic.get(usage.mem_id, 0))
                for usage in bank_usage(program, target, self._weights)
            ),
            savings=tuple(explain.savings(candidate, before, after, target)),
            file_cap_cost=explain.file_cap_cost(self._search, candidate, outcome.uncapped_ram),
            keep_inputs_cost=explain.keep_inputs_cost(self._search, candidate),
            new_operators=tuple(_new_operators(self._original, program)),
            repairs=tuple(map(str, self._faults)),
            left_alone=tuple(explain.left_alone(candidate, self._options)),
            regions=regions,
            recomputed=explain.recomputed(candidate, outcome.work),
            bit_exact=verification.bit_exact,
            rounding=verification.rounding,
            new_element_types=tuple(new_element_types(self._original, program)),
            stock_runtime=not on_device,
            assumptions=(_describe(target), *_of_xnnpack(self._original, target), *verification.assumptions),
            warnings=(*self._warnings, *map(str, verification.warnings)),
            maps=tuple(explain.maps(self._original, self._repaired, candidate)),
            _file=file,
        )


def _with_delegates_as_they_were(recipe: Recipe) -> Recipe:
    return replace(recipe, skip=recipe.skip | {"delegates"}, opens=False, splits_float16=False)


def _new_operators(old: Program, new: Program) -> list[str]:
    before, after = ({str(op) for method in program.methods for op in method.operators} for program in (old, new))
    return sorted(after - before)


def _of_xnnpack(program: Program, target: Target) -> Iterator[str]:
    if has_xnnpack(program):
        build = target.xnnpack
        yield (
            f"XNNPACK's memory is estimated for {build.arch} with {build.threads} thread{'s' * (build.threads > 1)}, "
            f"{'a' if build.weights_cache else 'no'} weights cache, and workspace = {build.workspace!r}"
        )


def _describe(target: Target) -> str:
    temp = "a" if target.has_temp_allocator else "no"
    arenas = "share their arenas" if target.share_arenas else "each have their own arenas"
    return (
        f"pointers are {target.pointer_bits} bits, there is {temp} temp allocator, "
        f"and RAM is counted as if methods {arenas}"
    )
