"""Recognise a call as a box of one of the original's. Its result is then that box of the original's result.

The reading rules say which axes of the operands go with those of the result. Every size and byte that they link is
then compared in symbols, so it does not matter that the rules themselves see only bounds.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from snugfit.formats import program as p
from snugfit.ops import facts
from snugfit.ops.facts import Kernels
from snugfit.ops.table import SIGNATURES
from snugfit.verifier.arrays import described
from snugfit.verifier.dynamic import views
from snugfit.verifier.dynamic.arguments import Given, Invocation, Made, Out, laid
from snugfit.verifier.dynamic.constants import Constant, Constants
from snugfit.verifier.dynamic.knowledge import Knowledge
from snugfit.verifier.dynamic.moves import CAT, with_size
from snugfit.verifier.dynamic.polynomials import Polynomial, Shape, Size, bounds, quotient
from snugfit.verifier.dynamic.views import View
from snugfit.verifier.findings import UNPROVEN
from snugfit.verifier.paths import WrongPath
from snugfit.verifier.pointwise import POINTWISE
from snugfit.verifier.readings import Readings, extent
from snugfit.verifier.reads import Along
from snugfit.verifier.terms import Application, Operand, Result

_MOST_TRIALS = 4096  # places for one piece
_SHORT_AXIS = 256  # along which every place is tried
_MOST_PATH_SIZES = 8
# A stand-in for an integer of run time must not choose the axes that are read.
_TAKE_NO_AXIS = POINTWISE | {"aten::native_group_norm.out", "aten::native_layer_norm.out"}

Box = dict[int, tuple[Size, Size]]  # the start and length along each axis that is cut


class _Rule(NamedTuple):
    recipe: Hashable
    periods: tuple[tuple[int, int], ...]
    axes: dict[int, tuple[Along | None, ...]]  # by slot


@dataclass(eq=False)
class _Work:
    invocation: Invocation
    shapes: list[Shape]
    view: View = views.EMPTY  # of its first result
    ends: dict[int, Size] = field(default_factory=dict)  # where its latest piece ended, on each axis


class Found(NamedTuple):
    whole: Application
    view: View
    may_round: bool


class Pieces:
    def __init__(self, known: Knowledge, constants: Constants, kernels: Kernels) -> None:
        self._known, self._constants, self._kernels = known, constants, kernels
        self._wholes: dict[Hashable, list[_Work]] = defaultdict(list)
        self._readings = Readings()
        self._rules: dict[_Work, _Rule | None] = {}

    def add_whole(self, invocation: Invocation, made: list[Made]) -> None:
        self._wholes[_family(invocation)].append(_Work(invocation, [each.shape for each in made], made[0].view))

    def find(self, invocation: Invocation, shapes: list[Shape]) -> Found | None:
        piece = _Work(invocation, shapes)
        for whole in self._wholes.get(_family(invocation), ()):
            old, new = self._rule(whole), self._rule(piece)
            if not old or not new or old.recipe != new.recipe or len(whole.shapes[0]) != len(shapes[0]):
                continue
            for box in itertools.islice(self._boxes(whole, old, piece), _MOST_TRIALS):
                if self._reads_the_same(whole, old, piece, new, box):
                    whole.ends = {axis: start + length for axis, (start, length) in box.items()}
                    result = Given(invocation.outs[0].tensor, whole.shapes[0], whole.view)
                    return Found(whole.invocation.call, _within(result, box).view, self._may_round(whole, piece, box))
        return None

    def _rule(self, work: _Work) -> _Rule | None:
        if work not in self._rules:
            self._rules[work] = _join_rule(work.invocation) or self._reading_rule(work)
        return self._rules[work]

    def _reading_rule(self, work: _Work) -> _Rule | None:
        name, args = work.invocation.call.name, work.invocation.args
        if name not in _TAKE_NO_AXIS and any(map(_symbols, args)):
            return None
        if not (reading := self._readings.of(_stand_in(work, lambda size: bounds(size)[1]))):
            return None
        recipe = reading.recipe, tuple(map(_symbols, work.invocation.args))
        slots = [slot for slot, _, _ in work.invocation.read]
        return _Rule(recipe, reading.periods, dict(zip(slots, (read.axes[:-1] for read in reading.reads), strict=True)))

    def _boxes(self, whole: _Work, rule: _Rule, piece: _Work) -> Iterator[Box]:
        shape = piece.shapes[0]
        cut = [axis for axis, size in enumerate(whole.shapes[0]) if size != shape[axis]]
        placed = {along.axis for axes in rule.axes.values() for along in axes if along}
        if placed.issuperset(cut):
            for starts in itertools.product(*(_starts(whole, rule, piece, axis) for axis in cut)):
                yield {axis: (start, shape[axis]) for axis, start in zip(cut, starts, strict=True)}

    def _reads_the_same(self, whole: _Work, old: _Rule, piece: _Work, new: _Rule, box: Box) -> bool:
        known, shape = self._known, whole.shapes[0]
        for axis, (start, length) in box.items():
            if not (known.is_at_most(0, start) and known.is_at_most(start + length, shape[axis])):
                return False
        if any(axis in box and quotient(box[axis][0], period) is None for axis, period in old.periods):
            return False
        pairs = list(zip(whole.invocation.read, piece.invocation.read, strict=True))
        # Constants last, since comparing them takes longest.
        for (slot, before, _), (other, after, view) in sorted(pairs, key=lambda pair: _is_constant(pair[0][2])):
            read = _read_by(box, shape, before, old.axes[slot], after, new.axes[other])
            if read is None:
                return False
            part = _within(before, read)
            if part.shape != after.shape or self._constants.settled(part.view, after.tensor.dtype.itemsize) != view:
                return False
        return True

    def _may_round(self, whole: _Work, piece: _Work, box: Box) -> bool:
        """Raises WrongPath if the kernel computes something else for the piece, at some size."""
        call = piece.invocation.call
        if not box or _join_rule(piece.invocation):
            return False
        if call.stage:
            return bool(call.stage.work and call.stage.work.may_round)
        signature = SIGNATURES[call.name]
        rounds = facts.lanes(signature, self._kernels) > 1
        for size_of in _corners(whole, piece) if signature.path or signature.rounds else [lambda s: bounds(s)[1]]:
            both = [described(_stand_in(work, size_of).args[:-1]) for work in (whole, piece)]
            old, new = (facts.special_path(signature, args, self._kernels) for args in both)
            for path in (old, new) if old != new else ():
                if path and not path.only_rounds:
                    what = f"{call.label} is a piece that takes another path than the whole at some size"
                    raise WrongPath(UNPROVEN, f"{what}: {path.description}", call.instruction)
            rounds |= old != new or any(facts.rounds_by_shape(signature, args, self._kernels) for args in both)
        return rounds


def _starts(whole: _Work, rule: _Rule, piece: _Work, axis: int) -> list[Size]:
    """Guesses, the likeliest first."""
    guesses: list[Size] = []
    for (slot, given, old), (_, _, new) in zip(whole.invocation.read, piece.invocation.read, strict=True):
        if old.base == new.base and old != views.EMPTY and Along(axis) in rule.axes[slot]:
            laid_axis = given.tensor.dim_order.index(rule.axes[slot].index(Along(axis)))
            digits = views.by_axis(old, views.around(given.in_bytes, laid_axis))[1][1]
            if digits and (start := quotient(new.offset - old.offset, digits[-1][1])) is not None:
                guesses.append(start)
    length = piece.shapes[0][axis]
    last = whole.shapes[0][axis] - length
    guesses += whole.ends.get(axis, 0), 0, last
    if isinstance(last, int) and isinstance(length, int):
        guesses += (*range(0, last, max(length, 1))[:_MOST_TRIALS], *range(min(last, _SHORT_AXIS)))
    return list(dict.fromkeys(guesses))


def _is_constant(view: View) -> bool:
    return isinstance(view.root, Constant)


def _family(invocation: Invocation) -> Hashable:
    """The same for a call and its pieces."""
    return invocation.call.name, *(None if _is_constant(view) else view.root for _, _, view in invocation.read)


def _join_rule(invocation: Invocation) -> _Rule | None:
    call = invocation.call
    work = call.stage.work if call.stage else None
    if call.operator == CAT:
        joined = invocation.args[1]
    elif work and work.only_moves and work.node.kind.startswith("Concatenate"):
        joined = work.node["axis"]
    else:
        return None
    out = invocation.outs[0]
    if not out.rank or any(given.rank != out.rank for _, given, _ in invocation.read):
        return None
    axes = tuple(None if axis == joined % out.rank else Along(axis) for axis in range(out.rank))
    types = [(each.tensor.dtype, each.tensor.dim_order) for each in invocation.operands]
    return _Rule((CAT, axes, *types), (), {slot: axes for slot, _, _ in invocation.read})


def _stand_in(work: _Work, size_of: Callable[[Size], int]) -> Application:
    """The call as it would be with these sizes fixed."""
    call, shapes = work.invocation.call, iter(work.shapes)
    operands: dict[object, Operand] = {}
    for given, operand in zip(work.invocation.operands, call.operands, strict=True):
        if isinstance(given, Given | Out):
            sizes = tuple(map(size_of, given.shape if isinstance(given, Given) else next(shapes)))
            operands[given] = replace(operand, tensor=replace(given.tensor, sizes=sizes, dynamism=p.STATIC))

    def fixed(arg: Any) -> Any:
        if type(arg) is tuple:
            return tuple(map(fixed, arg))
        return operands[arg] if isinstance(arg, Given | Out) else size_of(arg) if isinstance(arg, Polynomial) else arg

    args, listed = list(map(fixed, work.invocation.args)), list(operands.values())
    form = call.form, *(operand.tensor for operand in listed), *map(fixed, _scalars(work))
    stand_in = replace(call, args=args, operands=listed, form=form, is_static=True, results=[])
    slot = list(operands).index(work.invocation.outs[0])
    stand_in.results.append(Result(stand_in, slot, listed[slot].tensor))
    return stand_in


def _symbols(arg: object) -> Hashable:
    """What a stand-in hides of a literal."""
    if isinstance(arg, tuple):
        return tuple(map(_symbols, arg)) if any(isinstance(item, Polynomial) for item in arg) else None
    return arg if isinstance(arg, Polynomial) else None


def _scalars(work: _Work) -> list[Any]:
    return [operand for operand in work.invocation.operands if not isinstance(operand, Given | Out)]


def _corners(whole: _Work, piece: _Work) -> Iterator[Callable[[Size], int]]:
    """Paths depend on which sizes are 1. Each dynamic size is that or its bound, whatever the others are."""
    shapes = [given.shape for work in (whole, piece) for _, given, _ in work.invocation.read]
    sizes = list({size for shape in shapes for size in shape if isinstance(size, Polynomial) and bounds(size)[0] < 2})
    if len(sizes) > _MOST_PATH_SIZES:
        raise WrongPath(UNPROVEN, f"{piece.invocation.call.label} has too many dynamic sizes to follow its paths")
    for count in range(len(sizes) + 1):
        for ones in itertools.combinations(sizes, count):
            yield lambda size, ones=ones: 1 if size in ones else bounds(size)[1]  # type: ignore[misc]


def _read_by(
    box: Box, shape: Shape, before: Given, old: tuple[Along | None, ...], after: Given, new: tuple[Along | None, ...]
) -> Box | None:
    """The box of the whole's operand that the piece's must be. None if they pad or group it differently."""
    read: Box = {}
    for axis, (size, a, b) in enumerate(zip(before.shape, old, new, strict=True)):
        if not a or not b or a.axis not in box:
            if a != b:
                return None
            continue
        start, length = box[a.axis]
        if a == Along(a.axis, 0) and size == 1:
            continue
        if a == Along(a.axis) and b in (a, Along(a.axis, 0)) and size == shape[a.axis]:
            read[axis] = start, length
            continue
        own = after.shape[axis]
        if not (isinstance(start, int) and isinstance(length, int) and isinstance(size, int) and isinstance(own, int)):
            return None
        first, *old_extent = extent(a, start, start + length, size)
        new_first, *new_extent = extent(b, 0, length, own)
        in_step = (a.grain == b.grain and not start % b.grain) or length <= b.grain
        first -= new_first
        if old_extent != new_extent or not in_step or not 0 <= first <= size - own:
            return None
        read[axis] = first, own
    return read


def _within(given: Given, box: Box) -> Made:
    assert given.view
    shape, view = given.shape, given.view
    for axis, (start, length) in box.items():
        in_bytes = (*laid(shape, given.tensor), given.tensor.dtype.itemsize)
        view = views.sliced(view, in_bytes, given.tensor.dim_order.index(axis), start, length)
        shape = with_size(shape, axis, length)
    return Made(shape, view)
