"""Run the original at every size: once with no input empty, and once for each set of the inputs' sizes that are 0.

Kernels treat empty tensors in their own ways, and a size that is not 0 cancels from an equation.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from weakref import WeakKeyDictionary

from snugfit.formats import program as p
from snugfit.verifier.dynamic.constants import Constants
from snugfit.verifier.dynamic.inputs import Inputs
from snugfit.verifier.dynamic.knowledge import Fails, Knowledge
from snugfit.verifier.dynamic.pieces import Pieces
from snugfit.verifier.dynamic.polynomials import Size
from snugfit.verifier.dynamic.reading import NotFollowed
from snugfit.verifier.dynamic.run import Case, Run
from snugfit.verifier.trace import Trace

_MOST_FREE_SIZES = 8
_MOST_CALLS = 16384  # over all cases, within which a short method may have more free sizes
_MOST_ROUNDS = 32
_CONSTANTS: WeakKeyDictionary[Trace, Constants] = WeakKeyDictionary()


def can_follow(trace: Trace) -> bool:
    return not any(isinstance(instruction, p.JumpFalse | p.Move) for instruction in trace.instructions)


def has_dynamic_tensors(trace: Trace) -> bool:
    return any(isinstance(value, p.Tensor) and not value.is_static for value in trace.method.values)


def cases(old: Trace, new: Trace) -> Iterator[tuple[Case, Run]]:
    """Those in which the original may run, within the bounds of the new inputs. The first has no empty input."""
    inputs = Inputs(new.method)
    forced: dict[Hashable, Size] = {}
    try:
        yield _settled(old, new, inputs, forced)
    except Fails as error:
        raise NotFollowed(f"an original that {error}") from None
    # What a call's result is forced to be may differ where a tensor is empty.
    of_inputs = {site: size for site, size in forced.items() if site in inputs.unknowns}
    free = [site for site in inputs.unknowns if site not in forced]
    if (
        len(free) > _MOST_FREE_SIZES
        and 2 ** len(free) * (len(new.applications) + len(old.applications) + 1) > _MOST_CALLS
    ):
        raise NotFollowed(f"inputs with more than {_MOST_FREE_SIZES} independent sizes")
    for count in range(1, len(free) + 1):
        for empty in itertools.combinations(free, count):
            try:
                case, run = _settled(old, new, inputs, of_inputs | dict.fromkeys(empty, 0))
            except Fails:
                continue
            case.has_empty_input = True
            yield case, run


def _settled(old: Trace, new: Trace, inputs: Inputs, forced: dict[Hashable, Size]) -> tuple[Case, Run]:
    """Run it again with each size that it turns out to force, which is added to `forced`."""
    constants = _CONSTANTS.setdefault(new, Constants())
    for round_ in itertools.count():
        known = Knowledge(forced, inputs.unknowns)
        case = Case(known, constants, Pieces(known, constants, new.kernels), inputs, inputs.unknowns)
        run = Run(old, case, lambda place: [place])
        for call in old.applications:
            run.execute(call)
        if not known.lessons or round_ == _MOST_ROUNDS:
            break
        forced.update(known.lessons)
    known.is_learning = False
    return case, run
