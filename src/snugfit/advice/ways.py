"""Try the ways forward in the order of what they cost the user."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from snugfit.advice.bounds import ever_lower_bounds
from snugfit.advice.command import Command
from snugfit.advice.cores import exported_for, needs_core
from snugfit.advice.costs import cost_of, cost_of_export, restrictions_of
from snugfit.advice.result import Advice, Floor, Way
from snugfit.advice.trials import Reached, Subject, Trials, has_limit, is_surely_over, limit_of, without_limits
from snugfit.errors import DoesNotFitError, InputError, SnugfitError
from snugfit.footprint.banks import bank_usage
from snugfit.footprint.figure import ram_figure
from snugfit.footprint.holders import find_holders
from snugfit.footprint.limits import LONGEST
from snugfit.footprint.ram import measure_ram
from snugfit.footprint.scratch_room import obstacle
from snugfit.formats.reader import read_program
from snugfit.narrowing.context import find_context
from snugfit.narrowing.int8_io import convert_io
from snugfit.ops.facts import core_kind
from snugfit.planner.options import Options
from snugfit.sizes import align_up

_MODERATE_HALVINGS = 4  # of a bound, where no bound is enough by itself
_MODERATE_CONTEXT = 4  # times shorter, likewise
_AMPLE_GROWTH = 1 << 20  # or ten times the file
_OF_THE_TARGET = ("share_arenas", "scratch_in_arena")
_MOST_UNASKED = 3000  # instructions that are cut just to show what cuts reach


def advise(subject: Subject, options: Options, command: Command, refusal: DoesNotFitError | None = None) -> Advice:
    """`refusal` is what `plan` has already said to these options."""
    trials = Trials(subject)
    if refusal:
        trials.remember(options, refusal)
    options = replace(options, smallest=False, time_limit=None)
    adviser = _Adviser(
        subject, replace(options, context=None) if options.context == LONGEST else options, trials, command
    )
    floor = adviser.explore()
    ram = ram_figure(subject.program, options.target, subject.weights, subject.file_bytes, options.budget)
    return Advice(
        ram_bytes=ram.bytes,
        holders=find_holders(subject.program, options.target),
        ways=tuple(adviser.ways),
        limit_bytes=limit_of(options),
        floor=floor,
        notes=tuple(adviser.notes),
        ram=ram,
    )


class _Adviser:
    """`_so_far` has the options of every way that helped and was not enough; `_least` is what they reach."""

    def __init__(self, subject: Subject, options: Options, trials: Trials, command: Command) -> None:
        self._subject, self._program, self._trials, self._command = subject, subject.program, trials, command
        self._given = self._so_far = options
        self._least: Reached
        self._extremes: dict[str, object] = {}  # the lowest limits that can be asked for
        self.ways: list[Way] = []
        self.notes: list[str] = []

    def explore(self) -> Floor | None:
        self._given = self._so_far = self._with_a_core(self._given)
        plain = self._trials.unlimited(self._given, smallest=False)
        if not plain:
            self.notes.append(
                f"No plan can be made: {self._trials.outcome(without_limits(self._given, smallest=False))}"
            )
            return None
        self._least = plain
        if self._plan_or_cuts(plain):
            return None
        self._without_narrowing()
        if has_limit(self._given):
            self._lower_bounds()
            self._shorter_context()
            self._larger_file()
        if missing := self._trials.missing_extra:
            self.notes.append(f"Cuts were not tried, as {missing}")
        has_tried_all = not missing and bool(self._given.target.cpu or not needs_core(self._program))
        floor = self._floor() if has_tried_all and has_limit(self._given) and not self._has_fit else None
        self.ways += self._at_export(floor)
        return floor

    @property
    def _has_fit(self) -> bool:
        return any(way.fits for way in self.ways)

    def _list(self, name: str, reached: Reached, caveat: str = "") -> None:
        cost, command = caveat + cost_of(name, reached, self._given), self._command.of(reached.options)
        self.ways.append(Way(name, cost, reached.ram, reached.fits, command, self._excess(reached), reached.certainty))

    def _excess(self, reached: Reached) -> int:
        """A budget is for each device. Banks also hold what RAM leaves out: weights, and reserved ranges."""
        if limit_of(self._given) is None or reached.fits:
            return 0
        program, target = read_program(reached.result._file), reached.options.target
        over = [0]
        if self._given.budget is not None:
            over.append(max(measure_ram(program, target).by_device().values()) - self._given.budget)
        if (room := limit_of(replace(self._given, budget=None))) is not None:
            over.append(sum(bank.required for bank in bank_usage(program, target, self._subject.weights)) - room)
        return max(over)

    def _plan_or_cuts(self, plain: Reached) -> bool:
        """Is there nothing more to look for?"""
        trials = self._trials
        fitting = None if is_surely_over(plain, self._given) else trials.within_limits(self._given)
        if fitting and not (fitting.result.regions and not self._given.fill_fast_bank):
            self._list("plan", fitting)
            return True
        self._list("plan", plain)
        if not has_limit(self._given) and plain.result.after.instructions > _MOST_UNASKED:
            self.notes.append("Cuts were not tried on so long a program; give --budget, or run plan --smallest.")
            return True
        trials.doing = "cuts"
        cut = fitting or trials.best(self._given)
        if cut and (cut.fits or cut.ram < plain.ram):
            self._offer("cuts", self._given, cut)
        elif cut and cut.ram == plain.ram:
            self._least = cut  # it knows what the cap on the file costs
        return self._has_fit

    def _with_a_core(self, options: Options) -> Options:
        """Cortex-M operators are only cut for a named core."""
        if options.target.cpu or not needs_core(self._program):
            return options
        if not (cpu := exported_for(self._program)):
            self.notes.append("Cuts and --overlap need the core: give --cpu NAME, with the executorch extra installed.")
            return options
        bits = self._command.target_with(cpu).pointer_bits
        self.notes.append(f"These ways are for a {cpu} with {bits}-bit pointers; give --cpu if yours is another.")
        return replace(options, target=replace(options.target, cpu=cpu, pointer_bits=bits))

    def _offer(self, name: str, options: Options, reached: Reached | None) -> None:
        """Even one that saves nothing by itself, since it may once a later one has lowered the peak."""
        if reached and (reached.fits or reached.ram <= self._least.ram):
            is_idle = not reached.fits and reached.ram == self._least.ram
            if is_idle and name == "scratch-in-arena":  # a lower peak leaves it only less room
                return
            self._list(name, reached, "saves nothing by itself; " * is_idle)
            if not reached.fits:
                self._so_far, self._least = options, reached

    def _try(self, name: str, **changes: object) -> None:
        """With the earlier ways, unless it fits without them."""
        self._trials.doing = name
        options = _changed(self._so_far, changes)
        reached = self._trials.best(options)
        if reached and reached.fits:
            with suppress(InputError):  # it cannot go with a restriction that an earlier way lifted
                simpler = self._trials.best(_changed(self._given, changes))
                reached = simpler if simpler and simpler.fits else reached
        self._offer(name, options, reached)

    def _without_narrowing(self) -> None:
        given, program = self._given, self._program
        if restrictions_of(given):
            self._try("restrictions", offsets_only=False, new_operators=True, keep_inputs=False, skip=frozenset())
        if not given.overlap and core_kind(given.target.cpu) and needs_core(program):
            self._try("overlap", overlap=True)
        if not (given.int8_io or self._so_far.offsets_only) and _has_conversions(self._subject):
            self._try("int8-io", int8_io=True)
        if not given.target.share_arenas and sum(any(method.arena_sizes[1:]) for method in program.methods) > 1:
            self._try("share-arenas", share_arenas=True)
        board = given.target
        has_scratch = board.has_temp_allocator and not board.scratch_in_arena and measure_ram(program, board).scratch
        if has_scratch and not obstacle(program, board):
            self._try("scratch-in-arena", scratch_in_arena=True)

    def _lower_bounds(self) -> None:
        self._trials.doing = "max-shape"
        if not (series := ever_lower_bounds(self._program, self._given.max_shapes)):
            return

        def fits(at: int) -> bool:
            reached = self._trials.best(replace(self._so_far, max_shapes=series[at]))
            return bool(reached and reached.fits)

        moderate, last = min(_MODERATE_HALVINGS - 1, len(series) // 2), len(series) - 1
        if fits(moderate):
            moderate = bisect_left(range(moderate), True, key=fits)
        elif fits(last):
            moderate = bisect_left(range(last), True, lo=moderate, key=fits)
        self._extremes["max_shapes"] = series[last]
        self._try("max-shape", max_shapes=series[moderate])

    def _shorter_context(self) -> None:
        self._trials.doing, context = "context", find_context(self._program)
        if not context.tokens:
            self.notes += [f"The context cannot be shortened: {context.reason}."] if context.caches else []
            return
        self._extremes["context"] = context.shortest
        tokens = self._given.context if isinstance(self._given.context, int) else context.tokens
        if not self._longest_context(self._so_far) and tokens // _MODERATE_CONTEXT >= context.shortest:
            self._try("context", context=tokens // _MODERATE_CONTEXT)

    def _longest_context(self, options: Options) -> bool:
        shortest = self._trials.best(_changed(options, {"context": self._extremes["context"]}))
        longest = shortest and shortest.fits and self._trials.within_limits(replace(options, context=LONGEST))
        if longest:  # the same plan, without the search
            self._list("context", longest._replace(options=replace(options, context=longest.result.context_tokens)))
        return bool(longest)

    def _larger_file(self) -> None:
        """Twice the size, or else far more. A plan does not know of every cut that its cap ruled out."""
        size = align_up(self._subject.file_bytes, 1024)
        self._trials.doing, ample = "file-growth", max(10 * size, _AMPLE_GROWTH)
        if ample <= self._so_far.file_growth or (self._has_fit and not self._least.result.file_cap_cost):
            return
        largest = self._trials.best(replace(self._so_far, file_growth=ample))
        if not largest or not (largest.fits or largest.ram < self._least.ram):
            return
        doubled = size > self._so_far.file_growth and self._trials.best(replace(self._so_far, file_growth=size))
        is_enough = doubled and (doubled.fits or (not largest.fits and doubled.ram <= largest.ram))
        self._try("file-growth", file_growth=size if is_enough else ample)

    def _floor(self) -> Floor | None:
        """None if it fits after all."""
        self._trials.doing, options = "the floor", _changed(self._so_far, self._extremes)
        lowest = self._trials.best(options)
        if lowest and lowest.fits:
            if "context" not in self._extremes or not self._longest_context(options):
                self._list("max-shape", lowest)
            return None
        lowest = min(filter(None, (lowest, self._least)), key=lambda reached: reached.ram)
        refused = self._trials.outcome(options) if lowest.may_go_further else None
        if isinstance(refused, DoesNotFitError) and refused.smallest_ram and refused.smallest_ram < lowest.ram:
            deeper = replace(without_limits(options, smallest=False), budget=refused.smallest_ram)
            if reached := self._trials.within_limits(deeper):
                lowest = reached._replace(fits=False)  # it fits only the budget that was made up for it
        floor = self._floor_at(lowest)
        if not floor.excess and isinstance(refused := self._trials.outcome(options), DoesNotFitError):
            self.notes.append(f"Even at the floor, {(refused.details or [refused])[0]}.")
        return floor

    def _floor_at(self, lowest: Reached) -> Floor:
        self.notes += [f"Left alone: {line}." for line in lowest.result.left_alone if line.endswith("of the peak")]
        holders = find_holders(read_program(lowest.result._file), lowest.options.target)
        return Floor(lowest.ram, self._command.of(lowest.options), holders, self._excess(lowest), lowest.certainty)

    def _at_export(self, floor: Floor | None) -> Iterator[Way]:
        least = self._least
        if extra := sum(state.extra_bytes for state in least.result.duplicated_state):
            cost = "one copy of the state, by MemoryPlanningPass(share_mutable_buffers=True), and the options so far"
            excess = max(self._excess(least) - extra, 0)
            in_banks = any(bank.size is not None for bank in self._given.target.banks)  # only a plan shows that it fits
            fits = None if least.fits is None or (in_banks and not excess) else not excess
            yield Way("export", cost, least.ram - extra, fits, None, excess, least.certainty)
        if floor and floor.excess:
            yield Way("export", cost_of_export(floor), None, None, None, 0, least.certainty)


def _changed(options: Options, changes: dict[str, object]) -> Options:
    of_target = {name: value for name, value in changes.items() if name in _OF_THE_TARGET}
    of_options = {name: value for name, value in changes.items() if name not in of_target}
    return replace(options, target=replace(options.target, **of_target), **of_options)  # type: ignore[arg-type]


def _has_conversions(subject: Subject) -> bool:
    try:
        return convert_io(subject.program).program is not subject.program
    except SnugfitError:
        return False
