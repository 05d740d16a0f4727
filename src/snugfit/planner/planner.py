"""From a program to a smaller one whose bytes have been proved."""

from __future__ import annotations

import mmap
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from snugfit.audit.verify import Verification, verify_program
from snugfit.device import Device
from snugfit.errors import DoesNotFitError, InputError, ProofError, UnsupportedError
from snugfit.footprint.banks import bank_usage
from snugfit.footprint.ram import Ram
from snugfit.footprint.weights import Weights
from snugfit.formats.blob import Blob, Span
from snugfit.formats.delegates import has_misplaced_delegate
from snugfit.formats.program import Program
from snugfit.formats.reader import read_program
from snugfit.formats.writer import encode_program, require_understood
from snugfit.ops.linked import has_device_kernels, new_element_types
from snugfit.ops.pins import find_pinned
from snugfit.planner import explain
from snugfit.planner.candidate import Candidate, as_it_was
from snugfit.planner.cut_search import cut_to_fit
from snugfit.planner.options import Options
from snugfit.planner.repair import repair
from snugfit.planner.result import BankFill, PlanResult
from snugfit.planner.search import Search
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
        options.progress("checking the original")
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
        failure = None
        for candidate in self._candidates():
            added = sorted(_operators(candidate.program) - _operators(self._original))
            unlinked = (
                [] if self._options.new_operators else added + new_element_types(self._original, candidate.program)
            )
            if unlinked:
                raise UnsupportedError(
                    f"this plan needs operators that the original does not use: {', '.join(unlinked)}"
                )
            self._options.progress("writing and proving")
            file = self._written(encode_program(candidate.program))
            verification = self._proof(file)
            if verification and verification.ok:
                return self._result(candidate, file, verification, added)
            reason = str(verification.errors[0]) if verification else "the proof ran out of memory"
            failure = failure or reason
            self._warnings.append(f"a smaller plan was dropped because it could not be proved: {reason}")
        raise ProofError(f"no plan could be proved, so nothing was written: {failure}")

    def _proof(self, file: Span) -> Verification | None:
        """None if memory ran out. A plan without cuts needs far less to prove."""
        try:
            new = examine(read_program(file), self._options.target, self._examined)
            return verify_program(new, self._examined, self._options.target, self._weights)
        except MemoryError:
            return None

    def _candidates(self) -> Iterator[Candidate]:
        """The best first, then ever more cautious ones in case it cannot be proved."""
        search, options = self._search, self._options
        options.progress("planning")
        plain = self._within_file_cap(search.refined(search.build(search.first)))
        if options.moves_kernels and (left := plain.draft.left_alone):
            raise UnsupportedError("; ".join(f"{name} cannot be moved, because {why}" for name, why in left.items()))
        untouched = as_it_was(search.program, plain.draft, search.first, options.target, self._weights)
        target = options.target
        free = not (self._faults or options.keep_inputs or options.moves_kernels or target.banks or target.share_arenas)
        if free and (search.grew(plain) or plain.ram.total > untouched.ram.total):
            sound = not any(not is_advisory(finding) for finding in examine(search.program, target).findings)
            plain = untouched if sound else plain

        best = cut_to_fit(search, plain)
        if options.time_limit and best is not untouched:
            remaining = options.time_limit - (time.monotonic() - self._started)
            if remaining > 0:
                options.progress("searching for tighter offsets")
                best = search.best_of(best, search.build(best.recipe, best.draft, remaining / 2))
        if not search.fits(best):
            raise DoesNotFitError(self._why_not(best), max(best.ram.by_device().values()))
        yield best
        if best.recipe.cuts is not None and search.fits(plain):
            yield plain
        if not options.moves_kernels:
            cautious = search.build(replace(search.first, offsets_only=True))
            if search.fits(cautious) and not (free and search.grew(cautious)):
                yield cautious
        if free and search.fits(untouched):
            yield untouched

    def _within_file_cap(self, candidate: Candidate) -> Candidate:
        """Folding estimates the growth; padding and tables can tip a small file over."""
        for stricter in ({"file_growth": 0}, {"skip": candidate.recipe.skip | {"fold"}}):
            if candidate.draft.folding.folded and self._search.is_too_large(candidate):
                candidate = self._search.build(replace(candidate.recipe, **stricter))
        return candidate

    def _why_not(self, smallest: Candidate) -> str:
        reached = smallest.ram.by_device()
        device = max(reached, key=lambda device: reached[device])
        summary = f"the smallest RAM reached is {reached[device]:,} bytes{'' if device.is_cpu else f' on {device}'}"
        holders = explain.peak_holders(smallest, self._options.target)
        if (uncapped := min(self._search.beyond_file_cap, default=smallest.ram.total)) < smallest.ram.total:
            holders += f"; with a larger --max-file-growth, cuts reach {uncapped:,} bytes or less"
        pools = _pools(smallest.ram, device)
        if smallest.misfit:
            return f"it does not fit the target: {smallest.misfit}; {summary}: {pools}, and {holders}"
        return (
            f"it does not fit {self._options.budget:,} bytes: {summary}, {self._search.excess(smallest):,} too many; "
            f"{pools}, and {holders}"
        )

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

    def _result(self, candidate: Candidate, file: Span, verification: Verification, added: list[str]) -> PlanResult:
        target, program = self._options.target, candidate.program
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
            file_cap_cost=explain.file_cap_cost(self._search, candidate),
            keep_inputs_cost=explain.keep_inputs_cost(self._search, candidate),
            new_operators=tuple(added),
            repairs=tuple(map(str, self._faults)),
            left_alone=tuple(explain.left_alone(candidate, self._options)),
            regions=regions,
            recomputed=explain.recomputed(candidate, self._search.work),
            bit_exact=verification.bit_exact,
            rounding=verification.rounding,
            new_element_types=tuple(new_element_types(self._original, program)),
            stock_runtime=not on_device,
            assumptions=(_describe(target), *verification.assumptions),
            warnings=(*self._warnings, *map(str, verification.warnings)),
            maps=tuple(explain.maps(self._original, self._repaired, candidate)),
            _file=file,
        )


def _pools(ram: Ram, device: Device) -> str:
    """All that holds the device's RAM."""
    arenas = sum(size for (_, owner), size in ram.arenas.items() if owner == device)
    parts = [f"the arenas take {arenas:,}"]
    if device.is_cpu:
        parts.append(f"the method allocator takes {ram.method_allocator:,}")
        if ram.scratch:
            parts.append(f"scratch takes {ram.scratch:,}")
        if ram.resident:
            parts.append(f"delegate data that must lie in RAM takes {ram.resident:,}")
    return ", ".join(parts)


def _operators(program: Program) -> set[str]:
    return {str(operator) for method in program.methods for operator in method.operators}


def _describe(target: Target) -> str:
    temp = "a" if target.has_temp_allocator else "no"
    arenas = "share their arenas" if target.share_arenas else "each have their own arenas"
    return (
        f"pointers are {target.pointer_bits} bits, there is {temp} temp allocator, "
        f"and RAM is counted as if methods {arenas}"
    )
