"""Give every argument of every call in a method its role, by the table where it can, and cautiously otherwise."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from snugfit.device import CPU
from snugfit.formats import program as p
from snugfit.formats.delegates import declared_arguments, target_device
from snugfit.formats.methods import flat_instructions, members
from snugfit.formats.xnnpack.graph import BACKEND as XNNPACK
from snugfit.ops import facts as s
from snugfit.ops.facts import Signature, may_leave_unwritten
from snugfit.ops.remembered import Remembered
from snugfit.ops.table import SIGNATURES


@dataclass(frozen=True, slots=True)
class Call:
    name: str  # the operator, or the delegate's back end
    signature: Signature
    args: tuple[int, ...]
    guessed: bool = False  # no table or delegate data gave the roles
    is_delegate: bool = False
    in_flight: tuple[int, ...] = ()  # on a DMA wait: the sources, which are being read until now
    fills_from: int | None = None  # on a row copy: the head of the loop that fills the destination from row 0


_NUMBERS = (p.Int, p.Bool, p.Double)
_RESOLVED: Remembered[list[Call | None]] = Remembered()


def operands(values: Sequence[p.Value], call: Call) -> Iterator[tuple[int, int, str]]:
    """(position, value, role) for each tensor and scalar that a call names, directly or in a list."""
    for position, (arg, role) in enumerate(zip(call.args, call.signature.roles, strict=True)):
        if role == s.UNUSED or (role == s.ALIAS and arg == call.args[0]):
            continue
        value = values[arg]
        if type(value) is p.IntList:
            role = s.READ
        for index in (arg,) if type(value) is p.Tensor else members(values, arg):
            member = values[index]
            if type(member) is p.Tensor:
                yield position, index, s.READ if role == s.MODIFY and member.is_constant else role
            elif type(member) in _NUMBERS:
                yield position, index, role
    for index in call.in_flight:
        yield len(call.args), index, s.READ


def resolve_calls(program: p.Program, method: p.Method) -> list[Call | None]:
    """One entry for each of `flat_instructions`; None where it is not a call."""
    data = list(map(program.delegate_data, method.delegates))
    return list(_RESOLVED.get(method, lambda: _resolved(program, method), data))


def _resolved(program: p.Program, method: p.Method) -> list[Call | None]:
    instructions = flat_instructions(method)
    names = [str(operator) for operator in method.operators]
    values, seen = method.values, set(method.inputs)
    calls: list[Call | None] = []
    counted = 0  # `seen` has what the instructions before this one name; only a guess needs more
    for at, instruction in enumerate(instructions):
        call = None
        if isinstance(instruction, p.KernelCall):
            call = _known_call(values, names[instruction.operator], instruction.args)
        if not call and isinstance(instruction, p.KernelCall | p.DelegateCall):
            seen.update(index for earlier in instructions[counted:at] for index in _named(values, earlier))
            counted = at
            if isinstance(instruction, p.KernelCall):
                call = _guessed_call(values, names[instruction.operator], instruction.args, seen)
            else:
                call = _delegate_call(program, method, instruction, seen)
        calls.append(call)
    if s.DMA_WAIT in names or any(name in s.DMA_STARTS for name in names):
        _pair_transfers(method.values, calls)
    if s.COPY_ROW in names:
        _find_fills(method.values, instructions, calls)
    return calls


def _named(values: Sequence[p.Value], instruction: p.Instruction) -> Sequence[int]:
    if isinstance(instruction, p.Move):
        return instruction.source, instruction.destination
    return [index for arg in getattr(instruction, "args", ()) for index in members(values, arg)]


def _is_fresh(values: Sequence[p.Value], arg: int, seen: set[int]) -> bool:
    """Could the exporter have made this argument to receive a result?"""
    return all(
        index not in seen
        and isinstance(tensor := values[index], p.Tensor)
        and not (tensor.is_constant or tensor.is_initialised or tensor.name)
        for index in members(values, arg)
    )


def _overlap(a: p.Value, b: p.Value) -> bool:
    if not (isinstance(a, p.Tensor) and isinstance(b, p.Tensor) and a.allocation and b.allocation):
        return False
    start = max(a.allocation.offset, b.allocation.offset)
    stop = min(a.allocation.offset + a.nbytes, b.allocation.offset + b.nbytes)
    return a.allocation.mem_id == b.allocation.mem_id and start < stop


def _fits(values: Sequence[p.Value], signature: Signature, args: tuple[int, ...]) -> bool:
    """Is this call laid out as the table expects? Another release may have given the operator other arguments."""
    roles = signature.roles
    if len(roles) != len(args) or (roles[-1] == s.ALIAS and not isinstance(values[args[0]], p.Tensor)):
        return False
    for arg, role in zip(args, roles, strict=True):
        if role in (s.READ, s.UNUSED):
            continue
        value = values[arg]
        if role == s.WRITE and roles[-1] == s.WRITE:
            if not isinstance(value, _NUMBERS):
                return False
        elif not isinstance(value, p.Tensor) and (role != s.WRITE or not isinstance(value, p.TensorList)):
            return False
    if roles[-1] != s.UNUSED or args[-1] == args[-2]:
        return True
    results = [i for arg, role in zip(args, roles, strict=True) if role == s.WRITE for i in members(values, arg)]
    return isinstance(values[args[-1]], p.TensorList) and list(members(values, args[-1])) == results


def _as_it_writes(values: Sequence[p.Value], known: Signature, args: tuple[int, ...]) -> Signature:
    """A result that may stay unwritten keeps what its bytes held, like one that is written in part."""
    if known.roles[-1] != s.UNUSED:
        return known
    tensors: dict[str, list[p.Tensor]] = defaultdict(list)
    for arg, role in zip(args, known.roles, strict=True):
        value = values[arg]
        if type(value) is p.Tensor:
            tensors[role].append(value)
        elif type(value) in (p.TensorList, p.OptionalTensorList):
            tensors[role] += (member for i in members(values, arg) if isinstance(member := values[i], p.Tensor))
    if not may_leave_unwritten(known, tensors[s.READ], tensors[s.WRITE]):
        return known
    return replace(known, roles=known.roles.replace(s.WRITE, s.MODIFY), in_place=())


def _known_call(values: Sequence[p.Value], name: str, args: tuple[int, ...]) -> Call | None:
    known = SIGNATURES.get(name)
    return Call(name, _as_it_writes(values, known, args), args) if known and _fits(values, known, args) else None


def _guessed_call(values: Sequence[p.Value], name: str, args: tuple[int, ...], seen: set[int]) -> Call:
    # An out variant ends with its results, and then the same again. All else may be read and written.
    roles, in_place = [s.MODIFY] * len(args), name.partition(".")[0].endswith("_")
    if len(args) > 1 and isinstance(values[args[-1]], p.Tensor | p.TensorList):
        returned = members(values, args[-1])
        count = 1 if members(values, args[-2]) == returned else len(returned)
        if (count == 1 and members(values, args[-2]) == returned) or (count and args[-1 - count : -1] == returned):
            others = [index for arg in args[: -1 - count] for index in members(values, arg)]
            # A result that the exporter laid on an operand may have to stay there.
            apart = not any(a == b or _overlap(values[a], values[b]) for a in returned for b in others)
            # relu_(x) is laid out like a call whose only argument is its result.
            fresh = apart and not in_place and _is_fresh(values, args[-1], seen)
            roles[-1 - count :] = (s.WRITE if fresh else s.MODIFY) * count + s.UNUSED
        elif in_place and all(isinstance(values[args[i]], p.Tensor) for i in (0, -1)):
            roles[-1] = s.ALIAS
    return Call(name, Signature("".join(roles), ordered=True, opaque=True), args, guessed=True)


def _delegate_call(program: p.Program, method: p.Method, call: p.DelegateCall, seen: set[int]) -> Call:
    delegate, args = method.delegates[call.delegate], call.args
    listed = declared_arguments(delegate.backend, program.delegate_data(delegate), len(args))
    declared = listed and [
        s.READ if at in listed.inputs else s.WRITE if at in listed.outputs else s.MODIFY for at in range(len(args))
    ]
    if declared and delegate.backend == XNNPACK:  # it writes all of each output, and reads none
        signature = Signature("".join(declared), ordered=True, opaque=True)
        return Call(delegate.backend, signature, args, is_delegate=True)
    fresh = [args.count(arg) == 1 and _is_fresh(method.values, arg, seen) for arg in args]
    # Inputs come first and outputs last, so of an unknown back end only the last argument is surely an output.
    guess = s.MODIFY * (len(args) - 1) + s.WRITE
    if not (target_device(delegate) or CPU).is_cpu:
        # The exporter hands such a delegate copies of its inputs and copies nothing back, so it only reads them.
        # A number may be an output, and does not show that what precedes it is an input.
        tensors = [at for at, arg in enumerate(args[:-1]) if isinstance(method.values[arg], p.Tensor)]
        inputs = max((at + 1 for at in tensors if not fresh[at]), default=0)
        guess = s.READ * inputs + guess[inputs:]
    roles = (
        s.MODIFY if role == s.WRITE and not new else role for role, new in zip(declared or guess, fresh, strict=False)
    )
    signature = Signature("".join(roles), ordered=True, opaque=True)
    return Call(delegate.backend, signature, args, guessed=not declared, is_delegate=True)


def _pair_transfers(values: Sequence[p.Value], calls: list[Call | None]) -> None:
    """A transfer that nothing waits for runs until the last call, as far as anyone can tell."""

    def place(index: int) -> object:
        return getattr(values[index], "allocation", None) or index

    running: list[Call] = []
    last = max(index for index, call in enumerate(calls) if call) if any(calls) else 0
    for index, call in enumerate(calls):
        if not call:
            continue
        awaited = place(call.args[0]) if call.name == s.DMA_WAIT and not call.guessed else None
        done = [start for start in running if index == last or place(start.args[-1]) == awaited]
        if done:
            ends = [start.args[0] for start in done] + [d.args[-1] for d in done if place(d.args[-1]) != awaited]
            calls[index] = replace(call, in_flight=tuple(ends))
            running = [start for start in running if start not in done]
        if call.name in s.DMA_STARTS and not call.guessed:
            running.append(call)


def _find_fills(values: Sequence[p.Value], instructions: list[p.Instruction], calls: list[Call | None]) -> None:
    """Mark row copies in loops that count 0, 1, ... and reset their counter, as `map` and `scan` do."""
    writers: dict[int, int] = {}
    for call in filter(None, calls):
        for _, index, role in operands(values, call):
            writers[index] = writers.get(index, 0) + (role in s.WRITES)
    for instruction in instructions:
        if isinstance(instruction, p.Move):
            writers[instruction.destination] = writers.get(instruction.destination, 0) + 1
    targets = {i.destination for i in instructions if isinstance(i, p.JumpFalse)}

    for end, jump in enumerate(instructions):
        if not isinstance(jump, p.JumpFalse) or not jump.destination < end - 2 or end + 1 == len(calls):
            continue
        step, test, reset = calls[end - 2], calls[end - 1], calls[end + 1]
        if not (step and test and reset) or step.guessed or test.guessed or reset.guessed:
            continue
        names = [call.name.removeprefix("executorch_prim::") for call in (step, test, reset)]
        if names != ["add.Scalar", "eq.Scalar", "sub.Scalar"]:
            continue
        counter, stride, limit = step.args[0], step.args[1], test.args[1]
        if (step.args[2], test.args, reset.args) != (
            counter,
            (counter, limit, jump.condition),
            (counter, limit, counter),
        ):
            continue
        if (values[counter], values[stride], writers[counter], writers.get(stride)) != (p.Int(0), p.Int(1), 2, 0):
            continue
        # Only what every iteration runs: the stretch with no jump out of it or into it.
        for index in range(end - 3, jump.destination - 1, -1):
            if index + 1 in targets or isinstance(instructions[index], p.JumpFalse):
                break
            copy = calls[index]
            if copy and copy.name == s.COPY_ROW and not copy.guessed and copy.args[2] == counter:
                calls[index] = replace(copy, fills_from=jump.destination)
