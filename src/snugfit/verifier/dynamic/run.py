"""Run a trace with sizes in symbols. The original names each thing that it computes, and the new program must find
each of its own calls among those: as the same call, as a piece of one, or as a move whose checks are known to pass.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from snugfit.formats import program as p
from snugfit.verifier.alignment import is_product, require_as_aligned
from snugfit.verifier.arrays import NotExact
from snugfit.verifier.dynamic import views
from snugfit.verifier.dynamic.arguments import Given, Invocation, Made, Out, key_of, laid
from snugfit.verifier.dynamic.constants import Constants, only_element
from snugfit.verifier.dynamic.inputs import Inputs
from snugfit.verifier.dynamic.knowledge import ANY_INTEGER, Fails, Knowledge
from snugfit.verifier.dynamic.moves import moved
from snugfit.verifier.dynamic.node_rules import moved_by_node, node_shape
from snugfit.verifier.dynamic.pieces import Pieces
from snugfit.verifier.dynamic.polynomials import Shape, Size, Unknown, product
from snugfit.verifier.dynamic.reading import NotFollowed, Reader
from snugfit.verifier.dynamic.size_rules import gives_integer, integer, result_shapes
from snugfit.verifier.findings import UNPROVEN, Mismatch
from snugfit.verifier.rules import Unfit, require
from snugfit.verifier.terms import SHAPES, WORLD, Application, Operand, Place, whole
from snugfit.verifier.trace import Trace
from snugfit.verifier.windows import is_row_major
from snugfit.verifier.xnnpack.recipes import rows_of

_WHERE = "aten::where.self_out"
_WIDEN = "xnnpack::Widen"


class _Outcome(NamedTuple):
    calls: list[Application]  # of the original
    changed: list[Any]  # for each operand that it changes, a Made or a scalar
    world: object


@dataclass
class Case:
    """What two runs at one family of sizes share."""

    known: Knowledge
    constants: Constants
    pieces: Pieces
    inputs: Inputs
    unknowns: Mapping[Hashable, Unknown]
    outcomes: dict[Hashable, _Outcome] = field(default_factory=dict)
    rounding: set[str] = field(default_factory=set)
    has_pieces: bool = False
    has_empty_input: bool = False


class Run:
    """`state` gives the original's places for a place of this trace's state."""

    def __init__(self, trace: Trace, case: Case, state: Callable[[Place], list[Place]]) -> None:
        self.trace, self._case, self._known = trace, case, case.known
        self.reader = reader = Reader(case.known, case.constants, state)
        resized = {call.operands[slot].value for call in trace.applications for slot in call.changes}
        resized |= {write.value for write in trace.writes}
        values = enumerate(trace.method.values)
        reader.fixed_shapes = {n: value for n, value in values if isinstance(value, p.Tensor) and n not in resized}
        for number, value in enumerate(case.inputs.values_in(trace.method)):
            if isinstance(value, p.Tensor):
                shape = case.inputs.shape(number, case.known, case.unknowns)
                nbytes = product(shape) * value.dtype.itemsize
                reader.shapes["shape", number] = laid(shape, value)
                reader.tensors["input", number] = views.all_of(("input", number), nbytes), nbytes, value.nbytes
            elif isinstance(value, p.Int):
                reader.scalars["input", number] = case.known.defined(("input", number), *ANY_INTEGER)

    def execute(self, call: Application) -> None:
        if call.is_static and call.only_moves and not call.results:
            return  # the trace has moved its bytes
        if call.is_constant and not call.is_refused:
            with contextlib.suppress(NotExact):
                for result in call.results:
                    assert result.tensor
                    self._case.constants.of(whole(result, result.tensor.nbytes), result.tensor.dtype.itemsize)
                return
        invocation = self._invocation(call)
        outcome = self._outcome(invocation)
        if call.loose and not self._known.is_learning and not (is_product(call) and call.name in self._case.rounding):
            require_as_aligned(call, outcome.calls)
        self.reader.scalars[call, WORLD] = outcome.world
        for slot, changed in zip(call.changes, outcome.changed, strict=True):
            if not (tensor := call.operands[slot].tensor):
                self.reader.scalars[call, slot] = changed
                continue
            self._require_room(call, slot, tensor, changed.shape)
            self.reader.shapes[call, (SHAPES, slot)] = laid(changed.shape, tensor)
            nbytes = product(changed.shape) * tensor.dtype.itemsize
            self.reader.tensors[call, slot] = changed.view, nbytes, tensor.nbytes

    def is_in_original(self, call: Application) -> bool:
        invocation = self._invocation(call)
        key = self._key(invocation)
        return key in self._case.outcomes or _with_bounds(key, invocation) in self._case.outcomes

    def _require_room(self, call: Application, slot: int, tensor: p.Tensor, shape: Shape) -> None:
        """The runtime holds a dynamic tensor to its number of elements. A value within a delegate has no bound."""
        work = call.stage.work if call.stage else None
        if tensor.is_static:
            for size, fixed in zip(shape, tensor.sizes, strict=True):
                self._known.require_equal(size, fixed)
        elif not work or work.values[slot - len(call.operands)].is_output:
            most = math.prod(max(self._known.most(size), 0) for size in shape)
            if not self._known.is_learning and most <= math.prod(tensor.sizes):
                return
            try:
                self._known.require_at_most(product(shape), product(tensor.sizes))
            except Fails:
                raise Fails(f"makes {list(shape)}, which may not fit in {tensor.describe()}") from None

    def _invocation(self, call: Application) -> Invocation:
        found: dict[Operand, Any] = {}
        for slot, operand in enumerate(call.operands):
            if operand.tensor and not operand.tensor.device.is_cpu:
                raise NotFollowed("a tensor on a device")
            if not operand.tensor:
                found[operand] = self.reader.scalar(operand.content) if operand.content else None
            elif slot in call.changes and operand.content is None and not operand.shape:
                found[operand] = Out(operand.tensor)
            else:
                found[operand] = self.reader.given(operand)

        def resolved(arg: Any) -> Any:
            return tuple(map(resolved, arg)) if type(arg) is tuple else found[arg] if isinstance(arg, Operand) else arg

        return Invocation(call, list(map(resolved, call.args)), list(found.values()))

    def _key(self, invocation: Invocation) -> Hashable:
        call = invocation.call
        if call.stage and call.stage.work:
            return call.stage.work.recipe, rows_of(call.stage.work.node), key_of(invocation.operands)
        if call.stage:
            return call.name, None if call.name == _WIDEN else call.form, key_of(invocation.operands)
        if self._is_opaque(call):
            return call.form, key_of(invocation.operands), call.world and self.reader.scalar(call.world)
        return call.name, call.kinds, key_of(invocation.args)

    def _is_opaque(self, call: Application) -> bool:
        found = self.trace.calls[call.instruction]
        assert found
        return bool(call.world or call.is_refused or found.signature.opaque or found.signature.rigid)

    def _outcome(self, invocation: Invocation) -> _Outcome:
        call, outcomes = invocation.call, self._case.outcomes
        shapes = None
        if call.name == _WHERE and not self._is_opaque(call):
            shapes = self._shapes(invocation)
            invocation = _with_single_choices(invocation, shapes[0]) if shapes else invocation
        key = (self._key(invocation), *shapes) if shapes else self._key(invocation)
        if key not in outcomes:
            if (changed := self._worked_out(invocation)) is not None:
                outcome = _Outcome([], changed, None)
                return self._noted(key, call, outcome) if self._known.is_learning else outcome
            shapes = shapes or self._shapes(invocation)
            key = key if shapes else _with_bounds(key, invocation)
        if key in outcomes:
            return self._noted(key, call, outcomes[key])
        if self._known.is_learning:
            return self._noted(key, call, self._named(invocation, shapes))
        return self._piece(invocation, shapes or self._fixed_shapes(invocation))

    def _noted(self, key: Hashable, call: Application, outcome: _Outcome) -> _Outcome:
        if self._known.is_learning:
            self._case.outcomes[key] = outcome
            outcome.calls.append(call)
        return outcome

    def _worked_out(self, invocation: Invocation) -> list[Any] | None:
        """What a move, a fill or arithmetic on sizes gives."""
        call, known = invocation.call, self._known
        if self._is_opaque(call):
            return None
        try:
            if not invocation.outs:
                return [integer(known, invocation)]
            if call.stage and call.stage.work:
                made = [moved_by_node(known, call.stage.work, [given for _, given, _ in invocation.read])]
            else:
                made = moved(known, invocation)
            require([len(each.shape) for each in made] == [out.rank for out in invocation.outs])
        except Unfit:
            return None
        if isinstance(made[0].view.base, views.Joined) and (call.name.endswith("cat.out") or len(call.operands) > 2):
            if known.is_learning:
                self._case.pieces.add_whole(invocation, made)
            elif found := self._case.pieces.find(invocation, [made[0].shape]):
                return [made[0]._replace(view=found.view)]
        return made

    def _shapes(self, invocation: Invocation) -> list[Shape] | None:
        call, outs = invocation.call, invocation.outs
        read = [given for _, given, _ in invocation.read]
        if self._is_opaque(call):
            return None
        try:
            if call.stage and call.stage.work:
                shapes = [node_shape(self._known, call.stage.work, read)] * len(outs)
            else:
                shapes = [read[0].shape] if call.name == _WIDEN else result_shapes(self._known, invocation)
        except Unfit:
            return None
        return shapes if list(map(len, shapes)) == [out.rank for out in outs] else None

    def _fixed_shapes(self, invocation: Invocation) -> list[Shape] | None:
        return [out.tensor.sizes for out in invocation.outs] if invocation.call.is_static else None

    def _named(self, invocation: Invocation, shapes: list[Shape] | None) -> _Outcome:
        """New names for all that a call of the original changes."""
        call, ruled = invocation.call, iter(shapes or ())
        changed: list[Any] = []
        for slot in call.changes:
            operand = invocation.operands[slot]
            if not isinstance(operand, Given | Out):
                changed.append(Unknown(*ANY_INTEGER).size if gives_integer(invocation) else object())
                continue
            if shapes:
                shape = next(ruled) if isinstance(operand, Out) else operand.shape
            else:
                shape = _any_shape(operand.tensor)
            shape = tuple(self._known.at_site((call.order, slot, axis), size) for axis, size in enumerate(shape))
            changed.append(_fresh(shape, operand.tensor))
        if _only_writes(invocation) and not self._is_opaque(call) and (shapes or call.is_static):
            self._case.pieces.add_whole(invocation, changed)
        return _Outcome([], changed, object())

    def _piece(self, invocation: Invocation, shapes: list[Shape] | None) -> _Outcome:
        call, case = invocation.call, self._case
        if shapes and _only_writes(invocation) and not self._is_opaque(call):
            made = [_fresh(shape, out.tensor) for shape, out in zip(shapes, invocation.outs, strict=True)]
            if case.has_empty_input and made[0].view == views.EMPTY:
                return _Outcome([call], made, None)  # it is a piece at other sizes, and at these has nothing to do
            if found := case.pieces.find(invocation, shapes):
                case.has_pieces = True
                case.rounding.update([call.name] if found.may_round else [])
                return _Outcome([found.whole], [made[0]._replace(view=found.view), *made[1:]], None)
        sizes = " and ".join(str(list(given.shape)) for _, given, _ in invocation.read)
        message = f"{call.label}{sizes and f', on {sizes},'} is neither a call of the original nor a piece of one"
        raise Mismatch(UNPROVEN, message, call.instruction, tuple(operand.value for operand in call.operands))


def _only_writes(invocation: Invocation) -> bool:
    return 0 < len(invocation.outs) == len(invocation.call.changes)


def _with_bounds(key: Hashable, invocation: Invocation) -> Hashable:
    """A kernel with no rule may keep the sizes that it finds in a result."""
    changed = (invocation.call.operands[slot].tensor for slot in invocation.call.changes)
    return key, *((tensor.sizes, tensor.dynamism) for tensor in changed if tensor)


def _any_shape(tensor: p.Tensor) -> Shape:
    def any_size() -> Size:
        return Unknown(0, tensor.nbytes // tensor.dtype.itemsize or ANY_INTEGER[1]).size

    return tensor.sizes if tensor.is_static else tuple(any_size() for _ in tensor.sizes)


def _fresh(shape: Shape, tensor: p.Tensor) -> Made:
    return Made(shape, views.all_of(object(), product(shape) * tensor.dtype.itemsize))


def _with_single_choices(invocation: Invocation, shape: Shape) -> Invocation:
    """`where` only picks, so a choice whose elements are all alike is as good as one of them."""
    args, operands = invocation.args.copy(), invocation.operands.copy()
    if len(operands) != 4 or not all(isinstance(each, Given | Out) and is_row_major(each.tensor) for each in operands):
        return invocation
    for position in (1, 2):
        given = operands[position]
        fits = all(size in (1, full) for size, full in zip(given.shape[::-1], shape[::-1], strict=False))
        if fits and (element := only_element(given.view, given.tensor.dtype.itemsize)):
            args[position] = operands[position] = Given(replace(given.tensor, sizes=(), dim_order=()), (), element)
    return invocation._replace(args=args, operands=operands)
