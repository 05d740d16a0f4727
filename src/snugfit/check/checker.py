"""Run the same calls on both files, with methods loaded in both ways."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from snugfit.check import outputs
from snugfit.check.arenas import sharing_of
from snugfit.check.domain import domain_of
from snugfit.check.outputs import Tolerance
from snugfit.check.quantized_io import Caller
from snugfit.check.result import FAILED, NOT_CHECKED, PASSED, Check, Difference
from snugfit.check.schedule import accept, propose
from snugfit.footprint.limits import stated_lengths
from snugfit.formats.program import Method, Program
from snugfit.stock.job import Call, Job
from snugfit.stock.process import Outcome, StockRuntime

Output = tuple[str, int]  # a method, and a position among its outputs

_ORIGINAL_SECONDS = 900.0
_LEAST_SECONDS, _SLOWDOWN = 60.0, 50  # a planned file that takes longer than both allow is taken to hang
_RANDOM = re.compile(r"::(rand|bernoulli|multinomial|normal|uniform|exponential|poisson|(native_)?dropout)")
_REPEATS_IF_RANDOM = 4


@dataclass(frozen=True)
class File:
    program: Program
    path: str
    data: str | None


class Checker:
    """`repaired` names the methods that are meant to answer differently; they must only run.

    `context` is the tokens that the planned file's caches hold, if it has any.
    """

    def __init__(
        self,
        runtime: StockRuntime,
        *,
        original: File,
        planned: File,
        exact: bool,
        repaired: Collection[str],
        progress: Callable[[str], None],
        context: int | None = None,
    ) -> None:
        self._runtime, self._original, self._planned = runtime, original, planned
        self._exact, self._repaired, self._progress = exact, repaired, progress
        self._context, self._caller = context, Caller(original.program, planned.program)
        self._methods = {method.name: method for method in original.program.methods}
        self._tolerances = {
            name: Tolerance() if exact else Tolerance.for_rounding(original.program, method)
            for name, method in self._methods.items()
        }
        self._is_random = any(_RANDOM.search(op.name) for method in self._methods.values() for op in method.operators)
        self._unchecked: list[str] = []
        self._unsteady: set[Output] = set()

    def run(self, given: Sequence[Call]) -> Check:
        on_device = [m.name for m in self._planned.program.methods if _needs_device(m)]
        self._unchecked += [f"{name}: it has arenas on a device, and the check runs on the host" for name in on_device]
        # A method that reports a lowered limit is meant to answer differently, and the proof covers its number.
        was, now = (stated_lengths(file.program) for file in (self._original, self._planned))
        lowered = [name for name, length in was.items() if now.get(name, length) < length]
        methods = [method for name, method in self._methods.items() if name not in (*on_device, *lowered)]
        planned = {method.name: method for method in self._planned.program.methods}
        domains = [domain_of(self._original.program, m, planned.get(m.name), self._context) for m in methods]
        accepted = accept(
            propose(domains, given, exact=self._exact), lambda calls: self._run(self._original, calls, shared=False)
        )
        self._unchecked += accepted.unchecked
        calls, apart = accepted.calls, accepted.outcome
        if not calls:
            return Check(NOT_CHECKED, unchecked=tuple(self._unchecked or ["the program has no methods"]))
        difference = self._compare(calls, apart, shared=False)
        if difference is None and (together := self._original_in_shared_arenas(calls, apart)):
            difference = self._compare(calls, together, shared=True)
        compared = self._compared(calls, apart)
        return Check(
            FAILED if difference else PASSED if compared else NOT_CHECKED,
            methods=tuple(compared),
            calls=sum(call.method in compared for call in calls),
            tolerance=max((self._tolerances[name].share for name in compared), default=0.0),
            difference=difference,
            unchecked=tuple(self._unchecked),
        )

    def _run(self, file: File, calls: Sequence[Call], *, shared: bool, seconds: float = _ORIGINAL_SECONDS) -> Outcome:
        self._progress(f"running the {'original' if file is self._original else 'planned file'} on the stock runtime")
        called = {call.method for call in calls}
        names = tuple(name for name in self._methods if name in called)
        groups = [names]
        if not shared:  # each loaded program holds the weights again, so methods without arenas share one
            needy = [method.name for method in file.program.methods if method.name in called and _has_arenas(method)]
            first = tuple(name for name in names if name not in needy[1:])
            groups = [first, *((name,) for name in needy[1:])]
        given = calls if file is self._original else self._caller.quantize(calls)
        outcome = self._runtime.run(Job(file.path, file.data, tuple(groups), tuple(given), seconds))
        return outcome if file is self._original else self._caller.dequantize(calls, outcome)

    def _original_in_shared_arenas(self, calls: Sequence[Call], apart: Outcome) -> Outcome | None:
        """None if that way of loading is no different, or the original is not right in it."""
        called = {call.method for call in calls}
        files = (self._original, self._planned)
        if all(sum(m.name in called and _has_arenas(m) for m in file.program.methods) < 2 for file in files):
            return None
        sharing = sharing_of(self._original.program)
        if sharing.clash:
            why = f"in the original, {sharing.clash}"
        elif sharing.shares_state and called.intersection(self._repaired):
            why = "they share state with a method that was repaired"
        elif (together := self._run(self._original, calls, shared=True)).failure:
            why = f"the original then fails: {together.failure.reason}"
        elif sharing.shares_state or self._is_random or self._changed(calls, apart, together) <= self._unsteady:
            return together
        else:
            why = "the original then gives other answers"
        self._unchecked.append(f"methods in the same arenas: {why}")
        return None

    def _compare(self, calls: Sequence[Call], expected: Outcome, *, shared: bool) -> Difference | None:
        seconds = max(_LEAST_SECONDS, _SLOWDOWN * expected.longest_seconds)
        actual = self._run(self._planned, calls, shared=shared, seconds=seconds)
        difference = next(self._differences(calls, expected, actual, shared), None)
        if difference is None or difference.output is None:
            return difference
        # An output that varies by itself shows nothing. Without a random operator, only the original's may.
        for _ in range(_REPEATS_IF_RANDOM if self._is_random else 1):
            self._unsteady |= self._changed(calls, expected, self._run(self._original, calls, shared=shared))
        if self._is_random:
            again = self._run(self._planned, calls, shared=shared, seconds=seconds)
            self._unsteady |= self._changed(calls, actual, again)
        return next(self._differences(calls, expected, actual, shared), None)

    def _differences(
        self, calls: Sequence[Call], expected: Outcome, actual: Outcome, shared: bool
    ) -> Iterator[Difference]:
        scales = {key: outputs.largest(values) for key, values in _by_output(calls, expected).items()}
        for at, (call, wanted, got) in enumerate(zip(calls, expected.outputs, actual.outputs, strict=False)):
            name, number = call.method, _call_number(calls, at)
            if len(wanted) != len(got):
                yield Difference(name, number, None, shared, f"it has {len(got)} outputs, the original {len(wanted)}")
            if name in self._repaired:
                continue
            for position, pair in enumerate(zip(wanted, got, strict=False)):
                if (name, position) in self._unsteady:
                    continue
                if message := outputs.mismatch(*pair, self._tolerances[name], scales[name, position]):
                    yield Difference(name, number, position, shared, message)
        if failure := actual.failure:
            failed = None if failure.call is None else _call_number(calls, failure.call)
            what = "does not load, though the original does" if failed is None else "fails where the original runs"
            yield Difference(failure.method, failed, None, shared, f"it {what}: {failure.reason}")

    def _changed(self, calls: Sequence[Call], first: Outcome, second: Outcome) -> set[Output]:
        return {
            (call.method, position)
            for call, before, after in zip(calls, first.outputs, second.outputs, strict=False)
            for position, pair in enumerate(zip(before, after, strict=False))
            if call.method not in self._repaired and not outputs.identical(*pair)
        }

    def _compared(self, calls: Sequence[Call], expected: Outcome) -> list[str]:
        """The methods with an output that could show a difference. The other outputs are noted."""
        compared = []
        for (name, position), values in _by_output(calls, expected).items():
            if name in self._repaired:
                continue
            if (name, position) in self._unsteady:
                self._unchecked.append(f"{name}, output {position}: it varies from run to run")
            elif all(map(outputs.is_all_nan, values)):
                self._unchecked.append(f"{name}, output {position}: it was always NaN, so give other --inputs")
            else:
                compared.append(name)
        for name in dict.fromkeys(call.method for call in calls):
            if name in self._repaired:
                self._unchecked.append(f"{name}: its outputs, since the original has a fault that changes them")
            elif not self._methods[name].outputs:
                self._unchecked.append(f"{name}: it has no outputs")
        return list(dict.fromkeys(compared))


def _by_output(calls: Sequence[Call], outcome: Outcome) -> dict[Output, list[object]]:
    values: dict[Output, list[object]] = {}
    for call, returned in zip(calls, outcome.outputs, strict=True):
        for position, value in enumerate(returned):
            values.setdefault((call.method, position), []).append(value)
    return values


def _call_number(calls: Sequence[Call], at: int) -> int:
    return sum(call.method == calls[at].method for call in calls[: at + 1])


def _has_arenas(method: Method) -> bool:
    return any(method.arena_sizes[mem_id] for mem_id in method.mem_ids)


def _needs_device(method: Method) -> bool:
    return any(not method.arena_device(mem_id).is_cpu for mem_id in method.mem_ids)
