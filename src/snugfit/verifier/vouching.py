"""Show that each call runs if the original does, whether or not an output needs it."""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from snugfit.verifier.alignment import is_product, require_as_aligned
from snugfit.verifier.arrays import Evaluator, NotExact
from snugfit.verifier.boxes import Box
from snugfit.verifier.elements import ElementProver, Origin
from snugfit.verifier.findings import ARGUMENTS, UNPROVEN, Mismatch
from snugfit.verifier.readings import are_alike
from snugfit.verifier.terms import Application
from snugfit.verifier.trace import Trace

_LOOK_UPS = ("aten::embedding.out", "aten::index.Tensor_out", "aten::index_select.out")
_DIVISIONS = ("aten::div.", "aten::floor_divide.", "aten::fmod.", "aten::remainder.")
_MOST_TRIALS = 20_000  # places to try for a piece that nothing needs


def fails_on_some_data(call: Application) -> bool:
    """An index may be out of range, and an integer divisor zero."""
    if call.name.startswith(_DIVISIONS):
        return not all(o.tensor.dtype.name.startswith(("float", "bfloat")) for o in call.operands if o.tensor)
    return call.name in _LOOK_UPS


def unmatched(call: Application) -> Mismatch:
    message = (
        f"{call.label} has other arguments than any call of the original; no output depends on it, but it may fail"
    )
    return Mismatch(UNPROVEN, message, call.instruction, tuple(operand.value for operand in call.operands))


def require_no_new_refusals(old: Trace, new: Trace) -> None:
    """One doubtful copy in the original excuses no other. If it has none, the finding itself is the error."""
    doubtful = {call.form for call in old.applications if call.is_refused}
    for call in new.applications if doubtful else ():
        if call.is_refused and call.form not in doubtful:
            message = f"instruction {call.instruction} ({call.name}) would be refused, and is not the original's"
            raise Mismatch(ARGUMENTS, message, call.instruction, tuple(operand.value for operand in call.operands))


class Vouching:
    """For a cut program whose goals are proved: each call is one of the original's, or a piece of one."""

    def __init__(self, old: Trace, prover: ElementProver) -> None:
        self._prover = prover
        self._by_form: dict[Hashable, list[Application]] = defaultdict(list)
        self._by_recipe: dict[Hashable, list[Application]] = defaultdict(list)
        self._unread: dict[str, list[Application]] = defaultdict(list)
        for call in reversed(old.applications):
            if not call.only_moves:
                self._by_form[call.form].append(call)
                self._unread[call.name].append(call)

    def require(self, call: Application) -> None:
        prover = self._prover
        if call not in prover.claims or fails_on_some_data(call):
            self._require_that_it_runs(call)
        if call.loose:
            origins = [origin.call for origin in prover.claims.get(call, {})]
            same = [other for other in origins if other.form == call.form]
            same = same or ([] if origins else self._same_call(call))
            if same or not is_product(call):
                require_as_aligned(call, same or origins or self._wholes(call))

    def _require_that_it_runs(self, call: Application) -> None:
        claims = self._prover.claims.get(call, {})
        if any(origin.shift is None for origin in claims):
            return
        if wholes := self._wholes(call):
            if not fails_on_some_data(call) or _is_worked_out(call) or self._computes_nothing_new(call, wholes):
                return
        elif self._same_call(call):
            return
        raise unmatched(call)

    def _computes_nothing_new(self, call: Application, wholes: list[Application]) -> bool:
        """Did the original compute every element of it, needed or not?"""
        prover = self._prover

        def is_covered() -> bool:
            return _covers(list(prover.claims.get(call, {}).values()), _sizes(call))

        if is_covered():
            return True
        for origin in list(prover.claims.get(call, {})):
            prover.admits(call, origin, _overlap(call, origin))
        if is_covered():
            return True
        places = itertools.islice(self._places(call, wholes), _MOST_TRIALS)
        return any(prover.admits(call, origin, _overlap(call, origin)) for origin in places)

    def _same_call(self, call: Application) -> list[Application]:
        """The original's call on the same operands, if there is one. The one found is tried last from then on."""
        candidates = self._by_form[call.form]
        for at, other in enumerate(candidates):
            if self._prover.admits(call, Origin(other)):
                candidates.append(candidates.pop(at))
                return [other]
        return []

    def _recipe(self, call: Application) -> Hashable:
        reading = self._prover.readings.of(call)
        return reading and (reading.recipe, self._prover.paths.of_values(call))

    def _wholes(self, call: Application) -> list[Application]:
        for other in self._unread.pop(call.name, ()):
            if recipe := self._recipe(other):
                self._by_recipe[recipe].append(other)
        return self._by_recipe[self._recipe(call)]

    def _places(self, call: Application, wholes: Iterable[Application]) -> Iterator[Origin]:
        for whole in wholes:
            old, new = self._prover.readings.of(whole), self._prover.readings.of(call)
            assert old and new
            rooms = (
                range(size - own + 1)[:_MOST_TRIALS] for size, own in zip(_sizes(whole), _sizes(call), strict=True)
            )
            yield from (Origin(whole, shift) for shift in itertools.product(*rooms) if are_alike(old, new, shift))


def _sizes(call: Application) -> tuple[int, ...]:
    assert call.results[0].tensor
    return call.results[0].tensor.sizes


def _overlap(call: Application, origin: Origin) -> Box:
    """The part of the call's result that lies within the origin's."""
    axes = list(zip(origin.shift or (), _sizes(call), _sizes(origin.call), strict=True))
    return Box(tuple(max(-by, 0) for by, _, _ in axes), tuple(min(own, size - by) for by, own, size in axes))


def _is_worked_out(call: Application) -> bool:
    """Which shows that its data suit it."""
    with contextlib.suppress(NotExact):
        return call.is_constant and Evaluator().bytes_of(call.results[0], 0, 0) is not None
    return False


def _covers(boxes: list[Box], sizes: tuple[int, ...]) -> bool:
    """Is every index of this shape in some box?"""
    if 0 in sizes or not sizes:
        return bool(boxes or sizes)
    for at in {0, *(box.high[0] for box in boxes)} - {sizes[0]}:
        crossed = [Box(box.low[1:], box.high[1:]) for box in boxes if box.low[0] <= at < box.high[0]]
        if not _covers(crossed, sizes[1:]):
            return False
    return True
