"""Plans made, proved and thrown away, to see what some options reach."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from snugfit.errors import DoesNotFitError, MissingExtraError, SnugfitError
from snugfit.footprint.methods import Certainty
from snugfit.footprint.weights import Weights
from snugfit.formats.program import Program
from snugfit.planner.options import Options
from snugfit.planner.planner import Planner
from snugfit.planner.result import PlanResult
from snugfit.progress import Progress


class Reached(NamedTuple):
    """`plan` with exactly these options gives this result."""

    options: Options
    result: PlanResult
    fits: bool | None

    @property
    def ram(self) -> int:
        return self.result.after.ram

    @property
    def may_go_further(self) -> bool:
        """Can `--smallest` have stopped for the time that more calls would take?"""
        return bool(self.result.after.delegates or self.options.target.cpu)

    @property
    def certainty(self) -> Certainty:
        return self.result.ram.certainty


@dataclass(frozen=True)
class Subject:
    program: Program
    file_bytes: int
    weights: Weights


def limit_of(options: Options) -> int | None:
    sizes = [bank.size for bank in options.target.banks]
    in_banks = None if not sizes or None in sizes else sum(filter(None, sizes))
    return min((limit for limit in (options.budget, in_banks) if limit is not None), default=None)


def is_surely_over(unlimited: Reached, options: Options) -> bool:
    """A budget is for each device. An arena that outgrows its bank spans reserved ranges that one within it may not."""
    limit = limit_of(options)
    reserved = sum(stop - start for bank in options.target.banks for start, stop in bank.reserved)
    is_on_host = all(arena.device.is_cpu for arena in unlimited.result.arenas)
    return limit is not None and is_on_host and unlimited.ram - reserved > limit


def has_limit(options: Options) -> bool:
    return options.budget is not None or any(bank.size is not None for bank in options.target.banks)


def without_limits(options: Options, *, smallest: bool) -> Options:
    smallest = smallest and not options.offsets_only
    target = options.target._without_bank_sizes()
    return replace(options, target=target, budget=None, smallest=smallest, fill_fast_bank=False)


class Trials:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._outcomes: dict[Options, PlanResult | SnugfitError] = {}
        self.doing = "planning"

    def remember(self, options: Options, error: DoesNotFitError) -> None:
        self._outcomes[options] = error

    def outcome(self, options: Options) -> PlanResult | SnugfitError:
        if options not in self._outcomes:
            subject, quiet = self._subject, replace(options, progress=lambda _: None)
            options.progress(Progress(f"working out the ways forward: {self.doing}"))
            try:
                self._outcomes[options] = Planner(
                    subject.program, subject.file_bytes, quiet, subject.weights, None
                ).run()
            except SnugfitError as error:
                self._outcomes[options] = error
        return self._outcomes[options]

    @property
    def missing_extra(self) -> MissingExtraError | None:
        return next((each for each in self._outcomes.values() if isinstance(each, MissingExtraError)), None)

    def within_limits(self, options: Options) -> Reached | None:
        found = self.outcome(options) if has_limit(options) else None
        return Reached(options, found, True) if isinstance(found, PlanResult) else None

    def unlimited(self, options: Options, *, smallest: bool) -> Reached | None:
        """For options that are not known to fit. Banks keep their sizes if only the budget is in the way."""
        roomy = without_limits(options, smallest=smallest)
        if options.budget is not None and roomy.target != options.target:
            found = self.outcome(in_banks := replace(roomy, target=options.target))
            if isinstance(found, PlanResult) and (smallest or not found.regions):
                return Reached(in_banks, found, False)
        found = self.outcome(roomy)
        return Reached(roomy, found, False if has_limit(options) else None) if isinstance(found, PlanResult) else None

    def best(self, options: Options) -> Reached | None:
        """The plan that fits with the fewest cuts, or else the smallest. None if the options are refused."""
        least = self.unlimited(options, smallest=True)
        if not least and self.missing_extra:  # only cuts need it
            least = self.unlimited(options, smallest=False)
        return (self.within_limits(options) or least) if least and _may_fit(least, options) else least


def _may_fit(least: Reached, options: Options) -> bool:
    """A limit makes `plan` cut delegates and Cortex-M operators further than `--smallest` does."""
    limit, after = limit_of(options), least.result.after
    if limit is None or not is_surely_over(least, options):
        return True
    return least.may_go_further and after.delegate_parts.packed_weights < limit
