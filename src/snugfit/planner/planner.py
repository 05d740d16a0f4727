"""From a program to a smaller one whose bytes have been proved."""

from __future__ import annotations

import mmap
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from snugfit.audit.scratch import check_scratch
from snugfit.audit.verify import Verification, verify_program
from snugfit.errors import InputError, ProofError, UnsupportedError
from snugfit.footprint.duplicates import find_duplicated_state
from snugfit.footprint.figure import find_needs, ram_figure
from snugfit.footprint.limits import LONGEST
from snugfit.footprint.weights import Weights
from snugfit.formats.blob import Blob, Span
from snugfit.formats.delegates import has_misplaced_delegate
from snugfit.formats.program import Program
from snugfit.formats.reader import read_program
from snugfit.formats.writer import require_understood
from snugfit.narrowing.context import find_context
from snugfit.ops.linked import has_device_kernels, new_element_types
from snugfit.ops.pins import find_pinned
from snugfit.planner import explain
from snugfit.planner.attempt import Attempt
from snugfit.planner.candidate import Candidate
from snugfit.planner.cut_search import Outcome
from snugfit.planner.delegates import has_xnnpack
from snugfit.planner.fast_bank import Filler, fast_bank_hint
from snugfit.planner.ledger import ledger
from snugfit.planner.longest import Trial, longest_that_fits
from snugfit.planner.narrowed import Narrowed
from snugfit.planner.options import Options
from snugfit.planner.refusal import refusal
from snugfit.planner.repair import repair
from snugfit.planner.result import BankFill, FastBank, PlanResult
from snugfit.planner.search import Search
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
        self._with_shapes = Narrowed(self._repaired.program).with_shapes(options.max_shapes)

    def _repairable(self, findings: list[Finding]) -> list[Finding]:
        for finding in findings:
            if finding.kind not in (*EXPORTER_FAULTS, PADDING):
                raise ProofError(f"the program is faulty in a way that snugfit does not repair: {finding}")
            if finding.kind == COND_VIEW and self._options.offsets_only:
                raise ProofError(f"the program needs a repair that offsets alone cannot make: {finding}")
        return findings

    def run(self) -> PlanResult:
        attempt, failure = self.attempt(), None
        for outcome, fast_bank in self._in_order_of_preference(attempt):
            self._require_linked(outcome.best.program)
            attempt.search.report("writing and proving", 0.85, outcome.best)
            file = self._written(outcome.best.file)
            verification = self._proof(file)
            if verification and verification.ok:
                return replace(self._result(attempt, outcome, file, verification), fast_bank=fast_bank)
            reason = str(verification.errors[0]) if verification else "the proof ran out of memory"
            failure = failure or reason
            self._warnings.append(f"a smaller plan was dropped because it could not be proved: {reason}")
        # A fault that the plan inherited is named as it is numbered in the file that the user has.
        inherited, _ = check_scratch(list(self._examined.traces.values()), self._options.target.cpu)
        raise ProofError(f"no plan could be proved, so nothing was written: {inherited[0] if inherited else failure}")

    def _in_order_of_preference(self, attempt: Attempt) -> Iterator[tuple[Outcome, FastBank | None]]:
        """Plans that fit. Each is only worked out if the one before could not be proved."""
        search, outcome = attempt.search, attempt.outcome
        if self._options.fill_fast_bank and search.fits(outcome.best):
            filler = Filler(search, outcome.best)
            filled = filler.filled()
            self._warnings += filter(None, [filler.forgone(filled or outcome.best)])
            if filled:
                best = max(filled, self._in_the_time_left(search, filled), key=filler.share)
                yield Outcome(best, filler.work), filler.describe(best)
        if outcome.best is not attempt.untouched:
            outcome = replace(outcome, best=self._in_the_time_left(search, outcome.best))
        if not search.fits(outcome.best):
            raise refusal(search, outcome, attempt.tokens)
        for candidate in attempt.ever_more_cautious(outcome.best):
            if self._options.fill_fast_bank:
                fast_bank: FastBank | None = Filler(search, candidate).describe(candidate)
            else:
                fast_bank = fast_bank_hint(search, candidate) if candidate is outcome.best else None
            yield replace(outcome, best=candidate), fast_bank

    def attempt(self) -> Attempt:
        """The best plan within the limits, not yet proved. It may not fit."""
        context = self._options.context
        if context == LONGEST:
            return self._with_longest_context()
        assert not isinstance(context, str)
        return self._attempt(context, self._options)

    def _attempt(self, tokens: int | None, options: Options) -> Attempt:
        narrowed = self._with_shapes.with_context(tokens) if tokens else self._with_shapes
        narrowed = narrowed.with_int8_io() if options.int8_io else narrowed
        pinned = find_pinned(narrowed.program, options.target.pins)
        search = Search(narrowed.program, pinned, options, self._weights, self._file_bytes)
        return Attempt(search, narrowed, tokens, is_faulty=bool(self._faults))

    def _with_longest_context(self) -> Attempt:
        context, options = find_context(self._with_shapes.program), self._options
        if context.tokens is None:
            raise UnsupportedError(f"the context cannot be shortened: {context.reason}; plan without --context")
        latest: dict[bool, Attempt] = {}  # by whether it fits

        def excess_at(tokens: int) -> int:
            def progress(doing: str) -> None:
                options.progress(Progress(f"with a context of {tokens:,} tokens: {doing}"))

            attempt = self._attempt(tokens, replace(options, progress=progress))
            latest[attempt.excess <= 0] = attempt
            return attempt.excess

        excess = excess_at(context.tokens)
        if excess > 0:
            ram = latest[False].outcome.best.ram
            shrinkable = ram.total - ram.method_allocator - ram.delegates.packed_weights
            longest_that_fits(excess_at, context.shortest, Trial(context.tokens, excess), excess - shrinkable)
        return latest.get(True) or latest[False]

    def _in_the_time_left(self, search: Search, best: Candidate) -> Candidate:
        remaining = (self._options.time_limit or 0) - (time.monotonic() - self._started)
        if remaining <= 0:
            return best
        search.report("searching for tighter offsets", best=best)
        return search.polished(best, remaining / 2)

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

    def _result(self, attempt: Attempt, outcome: Outcome, file: Span, verification: Verification) -> PlanResult:
        candidate, target, program = outcome.best, self._options.target, outcome.best.program
        as_exported, budget = replace(target, scratch_in_arena=False), self._options.budget
        # Equal weights come to share their bytes only in the file.
        needs = find_needs(read_program(file) if target.weights else program, target, self._weights, file.size, budget)
        before = explain.sizes(self._original, as_exported, self._file_bytes)
        after = explain.sizes(program, target, file.size)
        on_device = has_device_kernels(program)
        if on_device:
            self._warnings.append("kernels outside delegates are on a device, so this runs only on snugfit's executor")
        numbering = replace(self._repaired, dropped=attempt.narrowed.dropped)
        regions = tuple(explain.regions(self._original, numbering, candidate))
        savings = tuple(explain.savings(candidate, attempt.narrowed, before, after, target))
        saved_by, spent_on = ledger(savings, is_repaired=bool(self._faults), target=target)
        traffic = candidate.placement.traffic
        return PlanResult(
            before=before,
            after=after,
            arena_bound=min(candidate.placement.bound, after.arenas),
            arenas=tuple(explain.arena_changes(self._original, program, target)),
            banks=tuple(
                BankFill(b.name, b.required, b.available, traffic.get(b.mem_id, 0), needs.ram.certainty_in(b))
                for b in needs.banks
            ),
            savings=savings,
            saved_by=saved_by,
            spent_on=spent_on,
            file_cap_cost=explain.file_cap_cost(attempt.search, candidate, outcome.uncapped_ram),
            keep_inputs_cost=explain.keep_inputs_cost(attempt.search, candidate),
            new_operators=tuple(_new_operators(self._original, program)),
            repairs=tuple(map(str, self._faults)),
            left_alone=(*attempt.narrowed.left_float, *explain.left_alone(candidate, self._options)),
            regions=regions,
            recomputed=explain.recomputed(candidate, outcome.work),
            bit_exact=verification.bit_exact,
            rounding=verification.rounding,
            new_element_types=tuple(new_element_types(self._original, program)),
            stock_runtime=not on_device,
            assumptions=(_describe(program, target), *_of_xnnpack(self._original, target), *verification.assumptions),
            warnings=(*self._warnings, *map(str, verification.warnings)),
            maps=tuple(explain.maps(self._original, numbering, candidate)),
            _file=file,
            limits=attempt.narrowed.changes(),
            narrowed=tuple(map(str, verification.narrowed)),
            context_tokens=attempt.tokens,
            duplicated_state=find_duplicated_state(program, target),
            ram=needs.ram,
            ram_before=ram_figure(self._original, as_exported, self._weights, self._file_bytes, budget),
        )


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


def _describe(program: Program, target: Target) -> str:
    temp = "a" if target.has_temp_allocator else "no"
    if sum(any(method.arena_sizes[1:]) for method in program.methods) < 2:
        return f"pointers are {target.pointer_bits} bits, and there is {temp} temp allocator"
    arenas = "share their arenas" if target.share_arenas else "each have their own arenas"
    return f"pointers are {target.pointer_bits} bits, there is {temp} temp allocator, and methods {arenas}"
