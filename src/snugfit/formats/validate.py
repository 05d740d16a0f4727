"""Check that every index in a Program leads somewhere, so that no other code has to."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from snugfit.errors import InputError, UnsupportedError
from snugfit.formats import program as p
from snugfit.formats.limits import MAX_ARENAS, MAX_BYTES, MAX_OPERANDS, check_limit


def validate(program: p.Program) -> None:
    if any(index >= len(program.segments) for _, index in program.named_data or ()):
        raise InputError("named data refers to a segment that is not in the file")
    for table in (program.constant_segment, *(program.mutable_segments or ())):
        if table and len(table.offsets) > 1 and table.segment >= len(program.segments):
            raise InputError("tensor data refers to a segment that is not in the file")
    if len({method.name for method in program.methods}) < len(program.methods):
        raise InputError("two methods have the same name")
    for method in program.methods:
        try:
            _validate_method(program, method)
        except (InputError, UnsupportedError) as error:
            raise type(error)(f"method {method.name!r}: {error}") from None
    check_limit(sum(map(_count_operands, program.methods)), MAX_OPERANDS, "operands")


def _count_operands(method: p.Method) -> int:
    """Many calls may name one long list, so the work that a method takes is not bounded by its size."""
    lengths = [1 + len(getattr(value, "items", ())) for value in method.values]
    named = [method.inputs, method.outputs]
    for chain in method.chains:
        named += (chain.inputs, chain.outputs, *(getattr(step, "args", ()) for step in chain.instructions))
    return sum(map(lengths.__getitem__, itertools.chain.from_iterable(named)))


def _within(indices: Iterable[int], count: int, what: str) -> None:
    for index in indices:
        if not 0 <= index < count:
            raise InputError(f"{what} {index} does not exist; the file is damaged")


def _validate_method(program: p.Program, method: p.Method) -> None:
    values = method.values
    check_limit(len(method.mem_ids), MAX_ARENAS, "arenas")
    for size in method.arena_sizes[1:]:
        if size < 0:
            raise InputError("an arena has a negative size; the file is damaged")
        check_limit(size, MAX_BYTES, "bytes in one arena")
    _within((*method.inputs, *method.outputs), len(values), "value")
    _within((mem_id for mem_id, _ in method.arena_devices or ()), len(method.arena_sizes), "arena")
    for delegate in method.delegates:
        blobs = program.segments if delegate.in_segment else program.inline_delegate_data
        _within([delegate.data_index], len(blobs), "delegate data")
    seen: set[int] = set()  # the reader makes equal values one object
    for index, value in enumerate(values):
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, p.Tensor):
            _validate_tensor(program, value, index)
        elif isinstance(value, p.IntList):
            _validate_members(values, value.items, (p.Int, p.Bool, p.Double, p.Null), index)
        elif isinstance(value, p.TensorList):
            _validate_members(values, value.items, p.Tensor, index)
        elif isinstance(value, p.OptionalTensorList):
            _validate_members(values, [item for item in value.items if item != -1], (p.Tensor, p.Null), index)
    for chain in method.chains:
        _within((*chain.inputs, *chain.outputs), len(values), "value")
        calls = [step for step in chain.instructions if isinstance(step, p.KernelCall)]
        _within({call.operator for call in calls}, len(method.operators), "operator")
        if not all(call.args for call in calls):  # even one that returns nothing has a slot for that
            raise InputError("a kernel call has no arguments; the file is damaged")
        _within({index for call in calls for index in call.args}, len(values), "value")
        for instruction in chain.instructions:
            if not isinstance(instruction, p.KernelCall):
                _validate_instruction(method, instruction, len(chain.instructions))


def _validate_members(values: tuple[p.Value, ...], items: Iterable[int], kinds: Any, index: int) -> None:
    for item in items:
        if not 0 <= item < len(values) or not isinstance(values[item], kinds):
            raise InputError(f"list {index} holds value {item}, which is not of its kind; the file is damaged")


def _validate_tensor(program: p.Program, tensor: p.Tensor, index: int) -> None:
    if sorted(tensor.dim_order) != list(range(len(tensor.sizes))) or min(tensor.sizes, default=0) < 0:
        raise InputError(f"tensor {index} has an impossible shape or dim order; the file is damaged")
    if tensor.nbytes > MAX_BYTES or (tensor.allocation and tensor.allocation.offset > MAX_BYTES):
        raise UnsupportedError(f"tensor {index} reaches beyond the limit of {MAX_BYTES:,} bytes")
    if tensor.is_external and not tensor.name:
        raise InputError(f"external tensor {index} has no name; the file is damaged")
    if tensor.is_constant and not tensor.is_external:
        program.constant(tensor)


def _validate_instruction(method: p.Method, instruction: p.Instruction, chain_length: int) -> None:
    count = len(method.values)
    if isinstance(instruction, p.DelegateCall):
        _within([instruction.delegate], len(method.delegates), "delegate")
        _within(instruction.args, count, "value")
    elif isinstance(instruction, p.Move):
        _within((instruction.source, instruction.destination), count, "value")
    elif isinstance(instruction, p.JumpFalse):
        _within([instruction.condition], count, "value")
        _within([instruction.destination], chain_length + 1, "instruction")
    elif isinstance(instruction, p.Free):
        _within([instruction.value], count, "value")
