"""A program's limits: its inputs' bounds, its context, and the methods that report a length."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from snugfit.formats.program import Int, Method, Program, Tensor
from snugfit.shapes import dynamic_inputs

CONTEXT = "context"
LONGEST = "max"  # as a context: the longest that fits
STATED_CONTEXT = "get_max_context_len"
_LENGTH_METHODS = (STATED_CONTEXT, "get_max_seq_len")


@dataclass(frozen=True)
class InputBound:
    """The largest shape that a dynamic input may have."""

    method: str
    input: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class LimitChange:
    """`name` is `input:N` of `method`, `context`, or a method such as `get_max_seq_len`. Those two have one number."""

    method: str | None
    name: str
    before: tuple[int, ...]
    after: tuple[int, ...]

    def __str__(self) -> str:
        what = f"{self.name} of {self.method}" if self.method else self.name
        unit = " tokens" if self.name == CONTEXT else ""
        return f"{what}: from {format_shape(self.before)} to {format_shape(self.after)}{unit}"


@dataclass(frozen=True)
class DynamicInput:
    """A file does not mark which dims are dynamic. `dims` are those that the program does not force to one size."""

    method: str
    input: int
    shape: tuple[int, ...]
    dims: tuple[int, ...]


@dataclass(frozen=True)
class LimitCost:
    """The RAM that `plan` reaches with these options and no budget."""

    max_shape: tuple[str, ...]
    context: int | None
    ram_bytes: int


@dataclass(frozen=True)
class Limits:
    inputs: tuple[DynamicInput, ...] = ()
    context_tokens: int | None = None  # None if there is no context that can be shortened
    cache_bytes_per_token: int = 0
    costs: tuple[LimitCost, ...] = ()  # the first is with no limit lowered
    notes: tuple[str, ...] = ()  # why some limit cannot be lowered


def format_shape(shape: tuple[int, ...]) -> str:
    """As `--max-shape` takes it."""
    return "x".join(map(str, shape))


def shape_option(bound: InputBound, *, named: bool) -> str:
    method = f"{bound.method}:" if named else ""
    return f"{method}input:{bound.input}={format_shape(bound.shape)}"


def input_bounds(program: Program) -> tuple[InputBound, ...]:
    return tuple(
        InputBound(method.name, number, tensor.sizes)
        for method in program.methods
        for number, tensor in _tensor_inputs(method).items()
        if not tensor.is_static
    )


def find_dynamic_inputs(program: Program) -> tuple[DynamicInput, ...]:
    methods = {method.name: method for method in program.methods}
    return tuple(
        DynamicInput(b.method, b.input, b.shape, dynamic_inputs(program, methods[b.method]).dynamic_dims(b.input))
        for b in input_bounds(program)
    )


def limit_changes(old: Program, new: Program, contexts: tuple[int | None, int | None]) -> Iterator[LimitChange]:
    """`contexts` has the tokens of each, if they are known. Only what both programs have is compared."""
    before, after = contexts
    if before and after and before != after:
        yield LimitChange(None, CONTEXT, (before,), (after,))
    methods = {method.name: method for method in new.methods}
    for method in (method for method in old.methods if method.name in methods):
        inputs = _tensor_inputs(methods[method.name])
        for number, was in _tensor_inputs(method).items():
            if (now := inputs.get(number)) and was.sizes != now.sizes and not (was.is_static and now.is_static):
                yield LimitChange(method.name, f"input:{number}", was.sizes, now.sizes)
    lengths = stated_lengths(new)
    for name, length in stated_lengths(old).items():
        if lengths.get(name, length) != length:
            yield LimitChange(None, name, (length,), (lengths[name],))


def stated_lengths(program: Program) -> dict[str, int]:
    return {
        method.name: value.value
        for method in program.methods
        if method.name in _LENGTH_METHODS and len(method.outputs) == 1 and not method.instruction_count
        if isinstance(value := method.values[method.outputs[0]], Int)
    }


def _tensor_inputs(method: Method) -> dict[int, Tensor]:
    values = (method.values[index] for index in method.inputs)
    return {number: value for number, value in enumerate(values) if isinstance(value, Tensor)}
