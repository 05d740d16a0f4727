"""Which tensors of a program a target's pins name."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from snugfit.errors import InputError, suggest
from snugfit.formats.methods import members
from snugfit.formats.program import KernelCall, Method, Move, Program, Tensor
from snugfit.ops import facts as s
from snugfit.ops.calls import Call, resolve_calls
from snugfit.target import Pin


@dataclass(frozen=True)
class PinnedTensor:
    pin: Pin
    method: str
    value: int
    instruction: int | None = None  # for an op: pin, with the argument's position
    position: int | None = None
    holders: tuple[int, ...] = ()  # whose bytes it names at run time: itself, a view's base or a cond's results


def matches_operator(name: str, glob: str) -> bool:
    """With or without the overload, so `aten::add` matches `aten::add.out`."""
    return fnmatchcase(name, glob) or fnmatchcase(name.partition(".")[0], glob)


def find_pinned(program: Program, pins: tuple[Pin, ...]) -> list[PinnedTensor]:
    """Raise if a pin names nothing, or something that is not in an arena."""
    names = [method.name for method in program.methods]
    wanted = any(pin.kind == "op" for pin in pins)
    calls = {method.name: resolve_calls(program, method) if wanted else [] for method in program.methods}
    sources = {method.name: _sources(method) for method in program.methods} if pins else {}
    found = []
    for pin in pins:
        if pin.method is not None and pin.method not in names:
            raise InputError(f"pin {pin.match!r}: unknown method {pin.method!r}{suggest(pin.method, names)}")
        methods = [method for method in program.methods if pin.method in (None, method.name)]
        hits = [(method, hit) for method in methods for hit in _matches(pin, method, calls[method.name])]
        hits = [(method, replace(hit, holders=_holders(hit.value, sources[method.name]))) for method, hit in hits]
        planned = [hit for m, hit in hits if any(getattr(m.values[i], "allocation", None) for i in hit.holders)]
        if hits and not planned:
            raise InputError(f"pin {pin.match!r} names a constant, a scalar or the caller's memory; no bank holds it")
        most = max(len(_occurrences(pin, calls[method.name])) for method in methods) if methods else 0
        if most and pin.nth and max(pin.nth) >= most:
            raise InputError(f"pin {pin.match!r}: nth has {max(pin.nth)}, but the occurrences are 0 to {most - 1}")
        if not hits:
            raise InputError(f"pin {pin.match!r} matches nothing{_hint(pin, methods, bool(most))}")
        found += planned
    return found


def _sources(method: Method) -> dict[int, list[int]]:
    """What each tensor that is redirected at run time gets pointed at."""
    views = {index for index, operator in enumerate(method.operators) if str(operator) == s.VIEW}
    sources = defaultdict(list)
    for step in (step for chain in method.chains for step in chain.instructions):
        if isinstance(step, Move):
            sources[step.destination].append(step.source)
        elif isinstance(step, KernelCall) and step.operator in views and step.args:
            sources[step.args[-1]].append(step.args[0])
    return dict(sources)


def _holders(value: int, sources: dict[int, list[int]]) -> tuple[int, ...]:
    reached, pending = {value: None}, [value]
    while pending:
        fresh = [source for source in sources.get(pending.pop(), ()) if source not in reached]
        reached.update(dict.fromkeys(fresh))
        pending += fresh
    return tuple(index for index in reached if index not in sources)


def _occurrences(pin: Pin, calls: list[Call | None]) -> list[tuple[int, Call]]:
    glob = pin.subject if pin.kind == "op" else ""
    return [(index, call) for index, call in enumerate(calls) if call and matches_operator(call.name, glob)]


def _matches(pin: Pin, method: Method, calls: list[Call | None]) -> list[PinnedTensor]:
    if pin.kind == "op":
        return [
            PinnedTensor(pin, method.name, value, index, position)
            for nth, (index, call) in enumerate(_occurrences(pin, calls))
            if pin.nth is None or nth in pin.nth
            for position in _positions(pin, call)
            for value in members(method.values, call.args[position])
            if getattr(method.values[value], "nbytes", 1)
        ]
    if pin.kind == "state":
        values = [
            index for index, name in _state_names(method) if name == pin.subject or fnmatchcase(name, pin.subject)
        ]
    else:
        listed = {"input": method.inputs, "output": method.outputs, "value": range(len(method.values))}[pin.kind]
        values = list(listed[int(pin.subject) : int(pin.subject) + 1])
    return [PinnedTensor(pin, method.name, value) for value in values]


def _positions(pin: Pin, call: Call) -> list[int]:
    roles = call.signature.roles
    if pin.operand != "out":
        return list(range(len(roles))[int(pin.operand[4:]) :][:1])
    written = [position for position, role in enumerate(roles) if role == s.WRITE]
    return written or [position for position, role in enumerate(roles) if role == s.MODIFY][-1:]


def _state_names(method: Method) -> list[tuple[int, str]]:
    return [(i, v.name) for i, v in enumerate(method.values) if isinstance(v, Tensor) and v.name and not v.is_constant]


def _hint(pin: Pin, methods: list[Method], operator_found: bool) -> str:
    if operator_found:
        return f"; the operator has no tensor as {pin.operand}"
    if pin.kind == "op":
        used = [str(o) for m in methods for o in m.operators] + [d.backend for m in methods for d in m.delegates]
        return suggest(pin.subject, used)
    if pin.kind == "state":
        hint = suggest(pin.subject, (name for method in methods for _, name in _state_names(method)))
        return hint or "; no state has a name (export with emit_mutable_buffer_names=True)"
    count = max((len(getattr(method, pin.kind + "s")) for method in methods), default=0)
    return f"; the last one is {pin.kind}:{count - 1}" if count else ""
