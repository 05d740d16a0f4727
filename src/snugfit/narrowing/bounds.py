"""Lower the bounds of a program's inputs, and with them those of every tensor whose size follows.

Values and instructions keep their numbers, and tensors their offsets. A kernel checks a result's new size against its
bound before it writes, so a bound that is too low gives an error, never an overrun.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from snugfit.errors import InputError, UnsupportedError, suggest
from snugfit.formats import program as p
from snugfit.formats.methods import flat_instructions, members
from snugfit.formats.xnnpack.pool import DelegatePool
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.narrowing.bounds_inputs import Bound, input_bounds
from snugfit.ops.records import record_of
from snugfit.ops.shaping.rule import not_resized
from snugfit.shapes import Shapes, infer_shapes, input_symbol
from snugfit.symbolic import Size, Symbol, substitute, symbols, upper


def lower_bounds(program: p.Program, limits: Mapping[tuple[str, int], Sequence[int]]) -> p.Program:
    """`limits` has the largest shape by method and position of input. Inputs that share a size with one follow it.

    Raise InputError or UnsupportedError, with the reason, if the program cannot be made to run at those shapes.
    """
    names = [method.name for method in program.methods]
    asked: dict[str, dict[int, Bound]] = defaultdict(dict)
    for (name, position), shape in limits.items():
        if name not in names:
            raise InputError(f"there is no method {name!r}{suggest(name, names)}")
        asked[name][position] = tuple(shape)
    pool, methods = DelegatePool(program), []
    for method in program.methods:
        bounds = input_bounds(program, method, asked[method.name]) if method.name in asked else {}
        methods.append(_lowered(program, method, bounds, pool) if bounds else method)
    is_unchanged = all(new is old for new, old in zip(methods, program.methods, strict=True))
    return program if is_unchanged else pool.store(replace(program, methods=tuple(methods)))


class _Narrower:
    """Gives each symbol its narrower range."""

    def __init__(self, method: p.Method, shapes: Shapes, bounds: dict[int, Bound]) -> None:
        self._narrowed: dict[Symbol, Size] = {}
        self._uppers: dict[Size, int | None] = {}
        for position, bound in bounds.items():
            tensor = method.values[method.inputs[position]]
            assert isinstance(tensor, p.Tensor)
            for dim, (old, new) in enumerate(zip(tensor.sizes, bound, strict=True)):
                self._narrow(input_symbol(position, dim, old), new)
        for symbol, limit in shapes.limits.items():
            self._narrow(symbol, upper(substitute(limit, self._narrowed)))
            if symbols(limit) & self._narrowed.keys():  # a shorter table may have narrowed it already
                self._narrowed.setdefault(symbol, symbol.size)

    def _narrow(self, symbol: Symbol, high: int) -> None:
        if high < symbol.high:
            self._narrowed[symbol] = replace(symbol, high=max(high, symbol.low)).size

    def bound(self, sizes: Sequence[Size] | None, recorded: Bound) -> Bound:
        if sizes is None or len(sizes) != len(recorded):
            return recorded
        highs = zip(map(self._upper, sizes), recorded, strict=True)
        return tuple(old if new is None else min(old, max(new, 1)) for new, old in highs)

    def _upper(self, size: Size) -> int | None:
        """None if it does not follow."""
        if size not in self._uppers:
            follows = symbols(size) & self._narrowed.keys()
            self._uppers[size] = upper(substitute(size, self._narrowed)) if follows else None
        return self._uppers[size]


def _lowered(program: p.Program, method: p.Method, bounds: dict[int, Bound], pool: DelegatePool) -> p.Method:
    shapes = infer_shapes(program, method)
    narrower, values = _Narrower(method, shapes, bounds), list(method.values)
    of_inputs = {method.inputs[position]: bound for position, bound in bounds.items()}
    for index, tensor in enumerate(method.values):
        if not isinstance(tensor, p.Tensor) or tensor.is_static:
            continue
        # An unknown kernel may count on the room that it had, and other methods on the size of state.
        is_kept = index in shapes.unruled or tensor.is_initialised or tensor.name
        sizes = shapes.stacks.get(index) or (None if is_kept else shapes.tensors.get(index))
        if (bound := of_inputs.get(index) or narrower.bound(sizes, tensor.sizes)) != tensor.sizes:
            values[index] = replace(tensor, sizes=bound)
    _require_resizing(method, values)
    return replace(method, values=tuple(values), delegates=_delegates(program, method, shapes, narrower, pool))


def _require_resizing(method: p.Method, values: Sequence[p.Value]) -> None:
    for at, call in enumerate(flat_instructions(method)):
        if not isinstance(call, p.KernelCall):
            continue
        name, operands = str(method.operators[call.operator]), (i for arg in call.args for i in members(values, arg))
        if record_of(name).shape is not_resized and any(values[i] is not method.values[i] for i in operands):
            raise UnsupportedError(
                f"the bounds of {method.name} cannot be lowered: {name}, at instruction {at}, does not resize its "
                "result, so it would run past a smaller operand"
            )


def _delegates(
    program: p.Program, method: p.Method, shapes: Shapes, narrower: _Narrower, pool: DelegatePool
) -> tuple[p.Delegate, ...]:
    """XNNPACK makes room by the dims that a graph declares, however small a call is."""
    calls: dict[int, list[int]] = defaultdict(list)
    for at, call in enumerate(flat_instructions(method)):
        if isinstance(call, p.DelegateCall):
            calls[call.delegate].append(at)
    delegates = list(method.delegates)
    for number, places in calls.items():
        if not shapes.delegates.keys() >= set(places):
            continue
        graph = graph_of(program, delegates[number])
        values = []
        for index, value in enumerate(graph.values):
            needed = [narrower.bound(shapes.delegates[at][index], value.dims) for at in places]
            values.append(replace(value, dims=tuple(map(max, zip(*needed, strict=True)))))
        if any(new.dims != old.dims for new, old in zip(values, graph.values, strict=True)):
            lowered = pool.delegate(replace(graph, values=tuple(values)))
            delegates[number] = replace(lowered, compile_specs=delegates[number].compile_specs)
    return tuple(delegates)
