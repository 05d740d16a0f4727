"""Walk a method once, and apply each call's shape rule."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from snugfit.errors import UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.methods import members
from snugfit.formats.xnnpack.reader import graph_of
from snugfit.ops import facts as s
from snugfit.ops.calls import Call
from snugfit.ops.record import Operator
from snugfit.ops.records import record_of
from snugfit.ops.remembered import Remembered
from snugfit.ops.shaping.rule import Outline, Unknown, not_resized
from snugfit.shapes.equations import Equations
from snugfit.shapes.flow import Flow, results_of
from snugfit.shapes.result import DynamicInputs, Shapes, Sizes
from snugfit.shapes.scalars import Number, computed
from snugfit.shapes.state import Known, State, is_unwieldy
from snugfit.shapes.xnnpack import MALFORMED, xnnpack_shapes
from snugfit.symbolic import Expression, Size, lower, product, substitute

_SHAPES: Remembered[Shapes] = Remembered()
_INPUTS: Remembered[DynamicInputs] = Remembered()
_SIZE_KINDS = ("int", "ints", "number", "positive", "positives")  # of arguments that may be computed


def infer_shapes(program: p.Program, method: p.Method) -> Shapes:
    def work_out() -> Shapes:
        return _as_recorded(method) if _is_static(method) else _Walk(program, method, as_exported=False).shapes()

    return _SHAPES.get(method, work_out, list(map(program.delegate_data, method.delegates)))


def dynamic_inputs(program: p.Program, method: p.Method) -> DynamicInputs:
    """Which dims of the inputs are dynamic, and which of those go together."""
    if all(getattr(method.values[index], "is_static", True) for index in method.inputs):
        return DynamicInputs({})
    data = list(map(program.delegate_data, method.delegates))
    return _INPUTS.get(method, lambda: _Walk(program, method, as_exported=True).inputs(), data)


def _is_static(method: p.Method) -> bool:
    """Is no size dynamic, and no integer computed?"""
    values = method.values
    if any(type(value) is p.Tensor and value.dynamism for value in values):
        return False
    for instruction in (instruction for chain in method.chains for instruction in chain.instructions):
        if isinstance(instruction, p.Move):
            return False
        args = getattr(instruction, "args", ())
        if any(type(values[arg]) is p.Int for arg in (args if isinstance(instruction, p.DelegateCall) else args[-1:])):
            return False
    return not any(type(values[index]) is p.Int for index in method.inputs)


def _as_recorded(method: p.Method) -> Shapes:
    return Shapes(
        {index: value.sizes for index, value in enumerate(method.values) if type(value) is p.Tensor},
        {index: value.value for index, value in enumerate(method.values) if type(value) is p.Int},
    )


class _Walk:
    def __init__(self, program: p.Program, method: p.Method, *, as_exported: bool) -> None:
        self._program, self._method, self._values = program, method, method.values
        self._flow, self._need = Flow(program, method), Equations(as_exported=as_exported)
        self._state = State(method.values, self._flow, self._need)
        self._inputs: dict[int, Sizes] = {}
        self._delegates: dict[int, list[Sizes | None]] = {}
        self._stacks: dict[int, Sizes] = {}
        self._unruled: set[int] = set()
        self._disputed: set[int] = set()
        for position, index in enumerate(method.inputs):
            if isinstance(tensor := self._values[index], p.Tensor) and not tensor.is_static:
                sizes = (self._need.input(position, dim, bound) for dim, bound in enumerate(tensor.sizes))
                self._inputs[position] = tuple(sizes)
                self._state.set(index, self._inputs[position])
        self._run()
        for index in method.outputs:
            if isinstance(self._values[index], p.Tensor):
                self._state.shape(index)  # on some path, nothing may have resized it
        self._need.settle()

    def shapes(self) -> Shapes:
        state, resolve = self._state, self._need.resolve_all
        recorded = _as_recorded(self._method)
        tensors = {index: sizes for index, sizes in recorded.tensors.items() if state.is_fixed(index)}
        scalars = {index: number for index, number in recorded.scalars.items() if state.is_fixed(index)}
        for index in state.history.keys() - self._disputed:
            known = state.throughout(index)
            if isinstance(known, tuple):
                tensors[index] = known
            elif isinstance(known, int | Expression):
                scalars[index] = known

        def final(sizes: Sizes | None) -> Sizes | None:
            return resolve(sizes) if sizes is not None and state.is_steady(resolve(sizes)) else None

        return Shapes(
            tensors,
            scalars,
            delegates={at: list(map(final, shapes)) for at, shapes in self._delegates.items()},
            stacks={index: known for index, sizes in self._stacks.items() if (known := final(sizes))},
            limits={symbol: self._need.resolve(limit) for symbol, limit in state.limits.items()},
            unruled=frozenset(self._unruled),
        )

    def inputs(self) -> DynamicInputs:
        resolve = self._need.resolve
        return DynamicInputs(
            {position: self._need.resolve_all(sizes) for position, sizes in self._inputs.items()},
            tuple(replace(c, left=resolve(c.left), right=resolve(c.right)) for c in self._need.conditions),
        )

    def _run(self) -> None:
        flow, state = self._flow, self._state
        arriving: dict[int, list[dict[int, Known]]] = {}
        is_reached = True
        for at, (instruction, call) in enumerate(zip(flow.instructions, flow.calls, strict=True)):
            self._need.instruction, self._need.always_runs = at, at not in flow.skippable
            for other in arriving.pop(at, ()):
                state.now, is_reached = state.now if is_reached else other, True
                state.join(other)
            for inside in range(at, flow.loops.get(at, -1) + 1):
                for index in flow.sets[inside]:
                    state.now.pop(index, None)
            if call:
                self._call(at, instruction, call)
            elif isinstance(instruction, p.Move):
                is_tensor = isinstance(self._values[instruction.source], p.Tensor)
                state.set(instruction.destination, (state.shape if is_tensor else state.number)(instruction.source))
            elif isinstance(instruction, p.JumpFalse) and instruction.destination > at:
                arriving.setdefault(instruction.destination, []).append(dict(state.now))
                condition = instruction.condition
                is_reached = not (state.is_fixed(condition) and self._values[condition] == p.Bool(False))
            elif isinstance(instruction, p.JumpFalse):
                self._leave_loop(instruction.destination, at)

    def _leave_loop(self, head: int, end: int) -> None:
        """A loop that fills its results from row 0 leaves them with a row for each time round."""
        test = self._flow.calls[end - 1]
        for call in self._flow.calls[head:end]:
            if call and test and call.fills_from == head:
                stack, count = call.args[0], self._state.number(test.args[1])
                is_only_writer = sum(stack in indices for indices in self._flow.sets) == 1
                if is_only_writer and isinstance(count, int | Expression) and not self._state.is_fixed(stack):
                    self._stacks[stack] = (count, *self._tensor(stack).sizes[1:])
                    self._state.set(stack, self._stacks[stack])

    def _call(self, at: int, instruction: p.Instruction, call: Call) -> None:
        changed, record = self._flow.sets[at], record_of(call.name)
        if all(self._state.is_fixed(index) for arg in call.args for index in members(self._values, arg)):
            return
        outlines: dict[int, Outline] = {}
        if isinstance(instruction, p.DelegateCall):
            with suppress(UnsupportedError, *MALFORMED):
                outlines = self._delegate(at, instruction)
        elif call.guessed:
            pass
        elif call.signature.roles[-1] == s.WRITE:
            return self._state.set(call.args[-1], self._scalar(call))
        else:
            with suppress(*MALFORMED):
                outlines = self._row_copy(call) if call.name == s.COPY_ROW else self._kernel(record, call)
        for index in dict.fromkeys(changed):
            if isinstance(self._values[index], p.Tensor):
                self._resize(index, outlines.get(index))
            else:
                self._state.set(index, None)

    def _resize(self, index: int, outline: Outline | None) -> None:
        tensor = self._tensor(index)
        if self._state.is_fixed(index):
            if outline is not None and self._agrees(outline, tensor):
                for size, recorded in zip(outline, tensor.sizes, strict=True):
                    self._need.equal(recorded if isinstance(size, Unknown) else size, recorded)
            return
        if outline is None or not self._agrees(outline, tensor):
            if outline is not None:
                self._disputed.add(index)
            self._unruled.add(index)
            outline = (Unknown(),) * len(tensor.sizes)
        self._state.set(index, self._state.filled(index, outline))

    def _agrees(self, outline: Outline, tensor: p.Tensor) -> bool:
        """With the inputs at their bounds. The exporter's bound of a computed size may be loose."""

        def fits(size: Size | Unknown, bound: int) -> bool:
            if isinstance(size, Unknown):
                return True
            if tensor.is_static:
                return size == bound or not isinstance(size, int)
            if isinstance(size, int):
                return size == bound
            return lower(substitute(size, self._need.inputs)) <= bound

        with suppress(ZeroDivisionError):
            return len(outline) == len(tensor.sizes) and all(map(fits, outline, tensor.sizes))
        return False

    def _scalar(self, call: Call) -> Number:
        state, first = self._state, call.args[0]
        if isinstance(tensor := self._values[first], p.Tensor):
            if call.name == s.SIZE_OF_DIM:
                dim, shape = state.number(call.args[1]), state.shape(first)
                return shape[dim] if isinstance(dim, int) and 0 <= dim < len(shape) else None
            if call.name == "aten::sym_numel":
                return product(state.shape(first))
            return state.integer(call.args[-1]) if "int" in tensor.dtype.name else None
        number = computed(call.name, *map(state.number, call.args[:-1]))
        return None if is_unwieldy(number) else number

    def _row_copy(self, call: Call) -> dict[int, Outline]:
        rest = self._tensor(call.args[0]).sizes[1:]
        self._need.equal_shapes(self._state.shape(call.args[1]), rest)
        return {call.args[0]: (Unknown(), *rest)}

    def _kernel(self, record: Operator, call: Call) -> dict[int, Outline]:
        results, arguments = results_of(self._values, call), record.arguments
        if record.shape is None or record.shape is not_resized:
            return {}
        if not arguments.fit([self._recorded(arg) for arg in call.args]):
            return {}
        args = [
            self._argument(arg, name, arguments.kinds[name])
            for arg, name in zip(call.args, arguments.inputs, strict=False)
        ]
        indices = members(self._values, call.args[1]) if "indices" in arguments.kinds.values() else ()
        has_masks = any(self._tensor(index).dtype.name in ("bool", "uint8") for index in indices)
        found = arguments.call(record.shape, [*args, self._tensor(results[0])], need=self._need, has_masks=has_masks)
        return dict(zip(results, found if isinstance(found, list) else [found] * len(results), strict=True))

    def _recorded(self, index: int) -> Any:
        """As a record's kinds take it. An integer that is computed stands as 1."""
        value = self._values[index]
        if isinstance(value, p.IndexList):
            return tuple(None if item < 0 else self._recorded(item) for item in value.items)
        if isinstance(value, p.Int) and not self._state.is_fixed(index):
            return 1
        return value if isinstance(value, p.Tensor) else getattr(value, "value", None)

    def _argument(self, index: int, name: str, kind: str) -> Any:
        value = self._values[index]
        if isinstance(value, p.Tensor):
            return self._state.shape(index)
        if isinstance(value, p.IndexList):
            return tuple(None if item < 0 else self._argument(item, name, kind) for item in value.items)
        if self._state.is_fixed(index):
            return getattr(value, "value", None)
        number = self._state.number(index)
        may_vary = kind.removesuffix("?") in _SIZE_KINDS and name != "dim"
        if isinstance(number, int) or (may_vary and isinstance(number, Expression)):
            return number
        if kind.startswith("number"):
            return math.nan
        raise ValueError(f"{name} is computed")

    def _delegate(self, at: int, call: p.DelegateCall) -> dict[int, Outline]:
        graph = graph_of(self._program, self._method.delegates[call.delegate])
        if graph.unknown:
            return {}
        inputs: dict[int, Sizes] = {}
        outlines: dict[int, Outline] = {}
        for position, number in graph.arguments.items():
            if graph.values[number].is_input:
                order = self._tensor(call.args[position]).dim_order
                shape = self._state.shape(call.args[position])
                inputs[position] = tuple(shape[dim] for dim in order)
        shapes = xnnpack_shapes(graph, inputs, self._need)
        for position, number in graph.arguments.items():
            tensor, sizes = self._tensor(call.args[position]), shapes[number]
            if graph.values[number].is_output and sizes is not None:
                outline = tuple(size for _, size in sorted(zip(tensor.dim_order, sizes, strict=True)))
                outlines[call.args[position]] = outline
        is_agreed = all(self._agrees(outline, self._tensor(index)) for index, outline in outlines.items())
        self._delegates[at] = shapes if is_agreed else [None] * len(shapes)
        return outlines

    def _tensor(self, index: int) -> p.Tensor:
        if not isinstance(tensor := self._values[index], p.Tensor):
            raise TypeError(f"value {index} is not a tensor")
        return tensor
