"""Everything that a caller can observe of a method, as pairs that must be equal."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from snugfit.formats import program as p
from snugfit.formats.methods import SHARED_MEM_ID, arena_size, members
from snugfit.verifier.dynamic.inputs import is_lowered, narrowed
from snugfit.verifier.findings import DIFFERS, UNPROVEN, Mismatch
from snugfit.verifier.prover import Goal
from snugfit.verifier.step import THE_WORLD
from snugfit.verifier.terms import Carried, Content, Place, whole
from snugfit.verifier.trace import Trace
from snugfit.verifier.values import literal_key


def _tensor_outline(tensor: p.Tensor) -> Hashable:
    return tensor.dtype, tensor.sizes, tensor.dim_order, tensor.dynamism, bool(tensor.allocation), tensor.is_constant


def _outline(method: p.Method, index: int) -> Hashable:
    value = method.values[index]
    if isinstance(value, p.Tensor):
        return _tensor_outline(value)
    if isinstance(value, p.IndexList):
        return type(value).__name__, tuple(_outline(method, item) for item in members(method.values, index))
    return literal_key(value)


def _is_like(old: p.Method, a: int, new: p.Method, b: int, *, may_be_lower: bool) -> bool:
    before, after = old.values[a], new.values[b]
    if may_be_lower and isinstance(before, p.IndexList) and type(before) is type(after):
        olds, news = members(old.values, a), members(new.values, b)
        pairs = zip(olds, news, strict=False)
        return len(olds) == len(news) and all(_is_like(old, x, new, y, may_be_lower=True) for x, y in pairs)
    if may_be_lower and isinstance(before, p.Tensor) and isinstance(after, p.Tensor) and is_lowered(before, after):
        return _tensor_outline(replace(before, sizes=after.sizes)) == _tensor_outline(after)
    return _outline(old, a) == _outline(new, b)


def compare_interfaces(old: p.Method, new: p.Method) -> None:
    """An input's bound may have been lowered, and then those of the outputs too."""
    is_narrowed = bool(narrowed(old, new))
    for kind, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        if len(before) != len(after):
            raise Mismatch(DIFFERS, f"it has {len(after)} {kind}s, and the original {len(before)}")
        for number, (a, b) in enumerate(zip(before, after, strict=True)):
            if not _is_like(old, a, new, b, may_be_lower=is_narrowed):
                raise Mismatch(
                    DIFFERS, f"{kind} {number} differs in type, shape or who provides its memory", values=(b,)
                )
    if old.containers != new.containers:
        raise Mismatch(DIFFERS, "its inputs or outputs are nested differently")


def _named(method: p.Method) -> dict[str, int]:
    """The runtime finds the first tensor of a name."""
    named = [
        (value.name, index) for index, value in enumerate(method.values) if isinstance(value, p.Tensor) and value.name
    ]
    return dict(reversed(named))


def _at_entry(trace: Trace, index: int) -> Content:
    tensor = trace.method.values[index]
    assert isinstance(tensor, p.Tensor)
    place = trace.tensors.home(index)
    return _carried(place) if place else trace.tensors.constant(tensor)


def _carried(place: Place) -> Content:
    return whole(Carried(0, place.space), place.stop - place.start, place.start)


def reachable_state(old: Trace, new: Trace, shared_bytes: int, *, trains: bool) -> list[Goal]:
    """State that others can reach, whose place is not for the proof to choose."""
    goals = []
    if shared_bytes and arena_size(old.method, SHARED_MEM_ID):
        if arena_size(new.method, SHARED_MEM_ID) < shared_bytes:
            raise Mismatch(DIFFERS, f"arena {SHARED_MEM_ID} no longer holds the state that methods share")
        place = Place(SHARED_MEM_ID, 0, shared_bytes)
        goals.append(Goal(_carried(place), _carried(place), "shared state", place=place))
    new_names = _named(new.method)
    for name, index in _named(old.method).items():
        if name not in new_names or _outline(old.method, index) != _outline(new.method, new_names[name]):
            raise Mismatch(DIFFERS, f"the tensor named {name!r} is gone or has another shape")
        goals.append(Goal(_at_entry(old, index), _at_entry(new, new_names[name]), f"the tensor named {name!r}"))

    for number, (a, b) in enumerate(zip(old.outputs, new.outputs, strict=True)):
        if trains and a.tensor and a.tensor.is_initialised:
            # The optimiser writes through this output, so a copy of the weights will not do.
            if not (a.place and b.place):
                raise Mismatch(DIFFERS, f"output {number} is no longer the weights themselves", values=(b.value,))
            goals.insert(
                0, Goal(_carried(a.place), _carried(b.place), f"the weights in output {number}", place=b.place)
            )
    return goals


def observable(old: Trace, new: Trace, shared_bytes: int, *, trains: bool) -> list[Goal]:
    if len(old.loops) != len(new.loops):
        raise Mismatch(UNPROVEN, f"it has {len(new.loops) - 1} loops, and the original {len(old.loops) - 1}")
    goals = reachable_state(old, new, shared_bytes, trains=trains)
    for number, (a, b) in enumerate(zip(old.outputs, new.outputs, strict=True)):
        goals.append(Goal(a.content or (), b.content or (), f"output {number}", None, b.value, b.place))
        goals.append(Goal(a.shape or (), b.shape or (), f"the shape of output {number}"))
    for space in {**old.exit.spaces, **new.exit.spaces}:
        if isinstance(space, tuple):
            size = max((stop for trace in (old, new) for _, stop, _ in trace.exit.spaces.get(space, ())), default=0)
            place = Place(space, 0, size)
            goals.append(
                Goal(old.exit.read(place), new.exit.read(place), f"the caller's memory for {space[0]} {space[1]}")
            )
    goals.append(Goal(old.exit.read(THE_WORLD), new.exit.read(THE_WORLD), "the last call with an outside effect"))
    for before, after in zip(old.loops[1:], new.loops[1:], strict=True):
        goals.append(Goal(before.condition, after.condition, "the condition of a loop"))
    return goals
