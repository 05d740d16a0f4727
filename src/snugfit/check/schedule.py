"""Find calls that the original accepts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from snugfit.check.domain import Domain, Shapes
from snugfit.check.outputs import identical
from snugfit.check.samples import Floats, Integers, Recipe, sample, takes_indices
from snugfit.formats.program import Method
from snugfit.stock.job import Call
from snugfit.stock.process import Failure, Outcome

Run = Callable[[Sequence[Call]], Outcome]


@dataclass(eq=False)
class Slot:
    """One call, and what to try if the original refuses it. `recipe` is None for the user's own."""

    domain: Domain
    call: Call
    recipe: Recipe | None = None
    fallbacks: list[Recipe] = field(default_factory=list)
    optional: bool = False  # it goes unsaid if the original refuses it

    @property
    def method(self) -> Method:
        return self.domain.method

    @property
    def is_smaller(self) -> bool:
        return self.recipe is not None and self.recipe.shapes != self.domain.largest

    def fall_back(self) -> bool:
        if not self.fallbacks:
            return False
        self.recipe = self.fallbacks.pop(0)
        self.call = sample(self.method, self.recipe)
        return True


@dataclass(frozen=True)
class Accepted:
    calls: list[Call]
    outcome: Outcome
    unchecked: list[str]


def propose(domains: Sequence[Domain], given: Sequence[Call], *, exact: bool) -> list[Slot]:
    """Methods take turns, so that each runs between two calls of every other. The user's calls are made twice."""
    by_name = {domain.method.name: domain for domain in domains}
    given = [call for call in given if call.method in by_name]
    seeded = [domain for name, domain in by_name.items() if all(call.method != name for call in given)]
    # Extreme values would magnify rounding beyond any tolerance. They come last, since they may leave NaN in state.
    kinds = [Floats.POSITIVE, Floats.NORMAL, Floats.NEGATIVE, *((Floats.WHOLE, Floats.TINY) if exact else ())]
    slots = []
    for turn, floats in enumerate(kinds):
        if turn < 2:
            slots += [Slot(by_name[call.method], call, optional=turn > 0) for call in given]
        for domain in seeded:
            method, smaller = domain.method, _smaller(domain, turn)
            integers = list(Integers) if takes_indices(method) else [Integers.ZEROS]
            for shapes in filter(None, ([domain.largest], smaller)):
                first, *others = (
                    Recipe(turn, floats, kind, sizes, domain.context) for kind in integers for sizes in shapes
                )
                slots.append(Slot(domain, sample(method, first), first, others, optional=shapes is smaller))
    return slots


def _smaller(domain: Domain, turn: int) -> list[Shapes]:
    """A smaller call follows one at the bound, so sizes shrink and grow. Halved dims are tried from either end."""
    return {0: domain.smallest(), 1: domain.halved(), 2: domain.halved()[::-1]}.get(turn, [])


def accept(slots: list[Slot], run: Run) -> Accepted:
    """Change or drop calls until the original runs them all."""
    refusals: dict[str, str] = {}
    unchecked: list[str] = []
    while True:
        outcome = run([slot.call for slot in slots]) if slots else Outcome()
        failure = outcome.failure
        if failure is None:
            if not (doubtful := _reads_stale_bytes(slots, outcome, run)):
                break
            if not _find_fallback(doubtful, slots, run):
                slots.remove(doubtful)
        elif failure.call is None or failure.timed_out:
            verb = "load" if failure.call is None else "finish"
            unchecked.append(f"{failure.method}: the original does not {verb}: {failure.reason}")
            refusals.pop(failure.method, None)
            slots = [slot for slot in slots if slot.method.name != failure.method]
        elif not _find_fallback(slot := slots[failure.call], slots, run):
            slots.remove(slot)
            if not slot.optional:
                refusals.setdefault(failure.method, _refusal(slot, failure))
    for name, domain in {slot.method.name: slot.domain for slot in slots if slot.recipe}.items():
        if domain.halved() and not any(slot.is_smaller for slot in slots if slot.domain is domain):
            unchecked.append(f"{name}: shapes below the bound, since none was found that the original takes")
    for name, refusal in refusals.items():
        partly = any(slot.method.name == name for slot in slots)
        unchecked.append(f"{name}{', some calls' if partly else ''}: {refusal}")
    return Accepted([slot.call for slot in slots], outcome, unchecked)


def _refusal(slot: Slot, failure: Failure) -> str:
    if slot.recipe is None:
        return f"the original fails on the inputs given: {failure.reason}"
    return f"the original fails on seeded inputs, so give --inputs: {failure.reason}"


def _find_fallback(slot: Slot, slots: list[Slot], run: Run) -> bool:
    while slot.fall_back():
        failure = run([slot.call]).failure
        if failure is None:
            _pass_on(slot, slots[slots.index(slot) + 1 :])
            return True
        if failure.timed_out:
            break
    return False


def _pass_on(found: Slot, later: list[Slot]) -> None:
    """Later calls of the method skip the integers that it has refused."""
    assert found.recipe
    least = found.recipe.integers.value
    for slot in later:
        if slot.method is found.method and slot.recipe and slot.is_smaller == found.is_smaller:
            slot.fallbacks = [recipe for recipe in slot.fallbacks if recipe.integers.value >= least]
            if slot.recipe.integers.value < least:
                slot.fall_back()


def _reads_stale_bytes(slots: list[Slot], outcome: Outcome, run: Run) -> Slot | None:
    """A delegate may take a shape that it was not made for, and read past the tensor what earlier calls left there.

    A method with a cache is meant to read what they left, so its calls cannot be compared with lone ones.
    """
    for slot, outputs in zip(slots, outcome.outputs, strict=True):
        if slot.is_smaller and slot.method.delegates and not slot.domain.context:
            alone = run([slot.call])
            if alone.failure or not all(map(identical, alone.outputs[0], outputs)):
                return slot
    return None
